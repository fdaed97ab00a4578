"""The state of a fitted estimator, and the public attributes that are read from it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Terms
from bayes_epca.data.encoding import Encoding, densified
from bayes_epca.data.metric import Metric
from bayes_epca.data.table import Table, check_dense
from bayes_epca.errors import InputError
from bayes_epca.estimators import outputs
from bayes_epca.families.moments import column_variances
from bayes_epca.inference import axes
from bayes_epca.inference.baseline import Smoothing, with_open_lines
from bayes_epca.inference.deviances import partial_deviances
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.exact import is_pca
from bayes_epca.inference.posterior import Posterior

#: Cell-by-cell summaries of a posterior use at most this many evenly spaced draws.
SUMMARY_DRAWS = 1000


@dataclass(frozen=True)
class Fit:
    encoding: Encoding
    problem: Problem
    point: Factors  # principal axes: the mode, or the posterior mean
    smoothing: Smoothing
    deviances: tuple[float, float]  # with no components, and with all
    converged: bool
    verdict: str
    notes: tuple[str, ...] = ()
    objective: float | None = None
    trace: np.ndarray | None = None
    posterior: Posterior | None = None
    rotation_name: str = ""
    metric: Metric | None = None
    #: For a mode under learned priors: the factors on which the held priors act, their penalty,
    #: how many components are zero, and (k, d) R, where RᵀR is the covariance between columns
    #: that the components give.
    raw: Factors | None = None
    penalty: float = 0.0
    faded: int = 0
    covariance_root: np.ndarray | None = None

    def mapped(self, change: Callable[[Factors], Factors], problem: Problem) -> "Fit":
        """The fit of another problem, with a linear map applied to the point and every draw."""
        posterior = self.posterior
        if posterior is not None:
            draws = posterior.draws.with_factors(change(posterior.draws.factors))
            posterior = dataclasses.replace(posterior, draws=draws)
        point, raw = change(self.point), self.raw and change(self.raw)
        return dataclasses.replace(self, problem=problem, point=point, raw=raw, posterior=posterior)

    def in_units_of(self, terms: Terms) -> "Fit":
        """From the standard covariates, on which it was made, to the user's."""
        return self.mapped(terms.from_standard, self.problem.with_terms(terms))

    def lengths(self, draws: Draws) -> np.ndarray:
        """(draws, k) singular values, under the row weights or the row metric."""
        if draws.roots is not None:
            return np.linalg.norm(draws.roots, axis=-2)
        whitened = draws.factors if self.metric is None else self.metric.forward(draws.factors)
        return axes.singular_values(whitened, self.problem.row_weight)

    def for_new_rows(self, problem: Problem) -> tuple["Fit", Problem, Callable[[Factors], Factors]]:
        """The fit and new rows where the column metric is the identity, and the map back."""
        if self.metric is None or self.metric.columns is None:
            return self, problem, lambda factors: factors
        metric = Metric(None, self.metric.columns)
        return self.mapped(metric.forward, self.problem), metric.whiten(problem), metric.backward

    def refuse_metric(self, what: str) -> None:
        if self.metric is not None:
            raise InputError(f"{what} is not defined under a metric, which mixes the cells.")

    def thinned(self, most: int = SUMMARY_DRAWS) -> Draws:
        """Evenly spaced draws, or the point estimate as the only one."""
        if self.posterior is None:
            return Draws.single(self.problem, self.point)
        return self.posterior.draws[:: -(-len(self.posterior.draws) // most)]

    def table(self) -> Table:
        """The training table, rebuilt from the problem."""
        schema = self.encoding.schema
        values = outputs.observed(schema, self.problem)
        for block, sums in zip(self.problem.blocks, self.encoding.row_sums, strict=True):
            if sums is not None:
                values[:, block.columns] *= sums / block.family.limits()[1]
        frame = outputs.to_frame(schema, values, self.encoding.rows)
        return Table(frame, True, schema.named)


class computed(property):
    """An attribute that takes work, or that a large table refuses.

    `dir` leaves it out, because notebooks and debuggers evaluate whatever that lists.
    """


class FittedAttributes:
    """Before a fit, each of these raises scikit-learn's NotFittedError."""

    _fit: Fit

    @property
    def _fitted(self) -> Fit:
        raise NotImplementedError

    def __dir__(self) -> list[str]:
        names = object.__dir__(self)
        cheap = (x for x in names if not isinstance(getattr(type(self), x, None), computed))
        return [name for name in cheap if hasattr(self, name)]

    def _derived(self) -> dict[str, Any]:
        """Results that are built from the fit when first asked for."""
        fit = self._fitted
        if vars(self).get("_cache", (None,))[0] is not fit:
            self._cache: tuple[Fit, dict[str, Any]] = fit, {}
        return self._cache[1]

    @property
    def n_components_(self) -> int:
        return self._fitted.point.rank

    @property
    def scores_(self) -> np.ndarray:
        """(n, k)."""
        return self._fitted.point.scores

    @property
    def components_(self) -> np.ndarray:
        """(k, d) with orthonormal rows, strongest first. Rotated rows keep unit length."""
        fit = self._fitted
        loadings = fit.point.loadings
        if fit.posterior is None or not fit.point.rank or fit.metric:
            return loadings
        # The mean of unit vectors is a little short.
        if fit.rotation_name:
            return loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
        left, _, right = np.linalg.svd(loadings, full_matrices=False)
        return left @ right

    @computed
    def singular_values_(self) -> np.ndarray:
        fit = self._fitted
        draws = fit.thinned(1) if fit.posterior is None else fit.posterior.draws
        return fit.lengths(draws).mean(axis=0)

    @property
    def intercept_(self) -> np.ndarray:
        """(d,) on the link scale; zeros without `fit_intercept`."""
        fit = self._fitted
        return fit.point.column_coef[: int(fit.problem.intercept)].sum(axis=0)

    @property
    def row_effects_(self) -> np.ndarray | None:
        """(n,) row effects; (n, q) with column covariates; None with neither."""
        coef = self._fitted.point.row_coef
        return None if not coef.size else coef[:, 0] if coef.shape[1] == 1 else coef

    @property
    def coef_(self) -> pd.DataFrame:
        """(row covariates, d): each covariate's effect on each column."""
        fit = self._fitted
        coef = fit.point.column_coef[int(fit.problem.intercept) :]
        return pd.DataFrame(coef, list(fit.encoding.row_design.kept), self.column_labels_)

    @property
    def trait_coef_(self) -> pd.DataFrame:
        """(n, column covariates): each covariate's effect in each row, about its mean effect."""
        fit = self._fitted
        coef = fit.point.row_coef[:, int(fit.problem.row_effect) :]
        return pd.DataFrame(coef, self.row_labels_, list(fit.encoding.column_design.kept))

    @property
    def deviance_(self) -> float:
        return float(self._fitted.deviances[-1])

    @property
    def null_deviance_(self) -> float:
        return float(self._fitted.deviances[0])

    @computed
    def explained_deviance_ratio_(self) -> np.ndarray:
        """(k,): the successive drops in deviance along the axes, over the null deviance."""
        fit, derived = self._fitted, self._derived()
        null, final = fit.deviances
        if not fit.point.rank or null <= 0:
            return np.zeros(fit.point.rank)
        if (
            fit.posterior is None
            and is_pca(fit.problem)
            and not fit.problem.epsilon
            and not fit.rotation_name
        ):
            return self.singular_values_**2 / null
        if "path" not in derived:
            problem, point = fit.problem, fit.point
            if fit.metric is not None:
                problem, point = fit.metric.whiten(problem), fit.metric.forward(point)
            path = pd.Series([null, *partial_deviances(problem, point), final])
            # A few of the axes alone can leave a bounded domain. They then explain nothing yet.
            derived["path"] = path.where(np.isfinite(path)).ffill().to_numpy()
        return -np.diff(derived["path"]) / null

    @computed
    def explained_variance_(self) -> np.ndarray:
        """For Gaussian fits: the variance of each component's scores."""
        self._need_gaussian()
        return self.singular_values_**2 / max(self._fitted.problem.row_weight.sum() - 1, 1)

    @computed
    def explained_variance_ratio_(self) -> np.ndarray:
        self._need_gaussian()
        return self.explained_deviance_ratio_

    def _need_gaussian(self) -> None:
        if not all(family.quadratic for family in self._fitted.problem.families):
            raise AttributeError(
                "Only Gaussian fits explain variance. Use explained_deviance_ratio_."
            )

    @property
    def epsilon_(self) -> float:
        return float(self._fitted.problem.epsilon)

    @computed
    def prior_scales_(self) -> pd.Series:
        """The learned scale of each term's prior, on the link scale. It is empty for a numeric ε.

        A component's is the root mean square of its part of Θ. A covariate's is the spread of most
        columns' effects about their mean, for one standard deviation or for one level of a factor.
        """
        fit = self._fitted
        found = outputs.prior_scales(fit.encoding, fit.problem, fit.thinned().hyper)
        if fit.problem.priors.learned:
            cells = fit.problem.row_weight.sum() * fit.problem.shape[1]
            sizes = self.singular_values_ / np.sqrt(cells)
            found = dict(zip(self.component_labels_, sizes, strict=True)) | found
        return pd.Series({name: np.mean(x) for name, x in found.items()}, dtype=float)

    @computed
    def mu0_(self) -> np.ndarray:
        """(d,), or (n, d) where row effects, offsets or covariates make the rows differ."""
        problem, schema = self._fitted.problem, self._fitted.encoding.schema
        if problem.blocks[0].mu0 is None and not problem.rows_alike:
            check_dense(
                problem.shape, "mu0_", "Its rows are fitted(rows=…) of a fit with no components"
            )
        if any(family.width > 1 for family in problem.families):
            problem = densified(problem, "mu0_")
        parts = [np.atleast_2d(problem.mu0(block)) for block in problem.blocks]
        height = max(len(part) for part in parts)
        parts = [
            np.broadcast_to(p, (height, b.x.shape[1]))
            for p, b in zip(parts, problem.blocks, strict=True)
        ]
        values = schema.shift + schema.scale * problem.whole(parts, axis=1)
        return values[0] if height == 1 else values

    @property
    def dispersion_(self) -> dict[str, Any]:
        """Each dispersion, given or estimated: one number, or values labelled by column."""
        fit = self._fitted
        found = outputs.dispersions(fit.encoding.schema, fit.problem)
        return {
            name: float(values)
            if labels is None
            else (pd.Series, pd.DataFrame)[values.ndim - 1](values, labels)
            for name, (labels, values) in found.items()
        }

    @property
    def converged_(self) -> bool:
        return self._fitted.converged

    @computed
    def problem_(self) -> Problem:
        """The argument of `bayes_epca.model` and `map_model`, at the fitted dispersions."""
        return with_open_lines(densified(self._fitted.problem, "The table"))

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.encoding.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        columns = self._fitted.encoding.schema.columns
        if not all(isinstance(name, str) for name in columns):
            raise AttributeError("The table's columns had no text names.")
        return columns.to_numpy(dtype=object)

    @property
    def row_labels_(self) -> pd.Index:
        return self._fitted.encoding.rows

    @property
    def column_labels_(self) -> pd.Index:
        """One for each column of `components_`: `column=level` for a categorical column."""
        return self._fitted.encoding.schema.labels

    @computed
    def constant_columns_(self) -> pd.Index:
        """The columns with one value or none. They are fitted, but say little about the axes."""
        problem = self._fitted.problem
        summaries = (block.by_column(problem.row_weight) for block in problem.blocks)
        varies = [(column_variances(b.x, w) > 0) & w.any(axis=0) for b, w in summaries]
        return self.column_labels_[~problem.whole(varies)]

    @property
    def component_labels_(self) -> list[str]:
        return [f"PC{number + 1}" for number in range(self.n_components_)]

    def frame(self, kind: str = "scores") -> pd.DataFrame:
        """Labelled "scores" (n, k), "loadings" (d, k), or "fitted" means (n, d)."""
        this: Any = self
        if kind == "scores":
            return pd.DataFrame(self.scores_, self.row_labels_, self.component_labels_)
        if kind == "loadings":
            return pd.DataFrame(
                self._fitted.point.loadings.T, self.column_labels_, self.component_labels_
            )
        if kind == "fitted":
            return pd.DataFrame(this.fitted(), self.row_labels_, self.column_labels_)
        raise InputError(f"Unknown kind {kind!r}. Choose 'scores', 'loadings' or 'fitted'.")
