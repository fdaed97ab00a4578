"""The public attributes of a fitted estimator. Each is read from its `Result`."""

from collections.abc import Callable
from typing import cast

import numpy as np

from bayes_epca._jax import T
from bayes_epca.core import Problem
from bayes_epca.data.encoding import densified
from bayes_epca.inference.start.separation import with_separation
from bayes_epca.results import HasResult, Result, effects, estimates


class costly(property):
    """An attribute that takes work, or that a large table refuses.

    `dir` leaves it out, because notebooks and debuggers evaluate whatever that lists.
    """


def attribute(read: Callable[[Result], T], doc: str = "", kind: type[property] = property) -> T:
    def get(self: HasResult) -> T:
        return read(self._result)

    get.__doc__ = doc or read.__doc__
    return cast(T, kind(get))


class FittedAttributes(HasResult):
    """Before a fit, each of these raises scikit-learn's NotFittedError."""

    n_components_ = attribute(lambda x: x.rank, "The number of components.")
    scores_ = attribute(lambda x: x.point.scores, "Each row's position on each component, (n, k).")
    components_ = attribute(estimates.components)
    singular_values_ = attribute(estimates.singular_values, kind=costly)

    intercept_ = attribute(estimates.intercept)
    row_effects_ = attribute(estimates.row_effects)
    coef_ = attribute(estimates.coef)
    trait_coef_ = attribute(estimates.trait_coef)
    score_coef_ = attribute(
        effects.estimate("score_coef"), "Each covariate's effect on each component."
    )
    group_coef_ = attribute(effects.estimate("group_coef"), "Each group's effect on each column.")
    fourth_corner_ = attribute(
        effects.estimate("fourth_corner"), "How each trait changes each coefficient.", costly
    )
    phylogenetic_signal_ = attribute(effects.phylogenetic_signal)
    dispersion_ = attribute(estimates.dispersion)

    deviance_ = attribute(lambda x: float(x.deviances[1]), "The deviance of the observed cells.")
    null_deviance_ = attribute(lambda x: float(x.deviances[0]), "The deviance with no components.")
    explained_deviance_ratio_ = attribute(estimates.deviance_shares, kind=costly)
    explained_variance_ = attribute(estimates.explained_variance, kind=costly)
    explained_variance_ratio_ = attribute(estimates.variance_shares, kind=costly)

    epsilon_ = attribute(lambda x: float(x.problem.epsilon), "The weight of the conjugate prior.")
    mu0_ = attribute(estimates.mu0, kind=costly)
    prior_scales_ = attribute(estimates.prior_scales, kind=costly)
    converged_ = attribute(lambda x: x.converged, "Whether the fit converged. `summary` says more.")
    choices_ = attribute(lambda x: x.choices, "The precision, start, warm-up and stopping rule.")

    row_labels_ = attribute(lambda x: x.encoding.rows, "The label of each row.")
    column_labels_ = attribute(lambda x: x.schema.labels, "The label of each loading's column.")
    component_labels_ = attribute(lambda x: x.component_labels, "PC1, PC2 and so on.")
    constant_columns_ = attribute(estimates.constant_columns, kind=costly)
    n_features_in_ = attribute(lambda x: len(x.schema.columns), "The table's number of columns.")

    @costly
    def problem_(self) -> Problem:
        """The argument of `bayes_epca.model` and `map_model`, at the fitted dispersions."""
        return with_separation(densified(self._result.problem, "The table"))

    @property
    def feature_names_in_(self) -> np.ndarray:
        columns = self._result.schema.columns
        if not all(isinstance(name, str) for name in columns):
            raise AttributeError("The table's columns had no text names.")
        return columns.to_numpy(dtype=object)

    def __dir__(self) -> list[str]:
        names = object.__dir__(self)
        cheap = (x for x in names if not isinstance(getattr(type(self), x, None), costly))
        return [name for name in cheap if hasattr(self, name)]
