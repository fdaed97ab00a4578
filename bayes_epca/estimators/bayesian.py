"""BayesianEPCA: the posterior."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_epca import arguments
from bayes_epca.core import Problem
from bayes_epca.data.encoding import Encoding, with_first_guess
from bayes_epca.errors import ConvergenceWarning, InputError
from bayes_epca.estimators.attributes import attribute, costly
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.fitting.posterior import estimate_posterior
from bayes_epca.estimators.fitting.prepare import ModelOptions
from bayes_epca.estimators.point import EPCA
from bayes_epca.estimators.validation.settings import checked_settings
from bayes_epca.inference.mcmc.convergence import Convergence
from bayes_epca.priors.smooth import Smooth
from bayes_epca.results import Result, effects, idata, intervals, prediction


class BayesianEPCA(BaseEPCA):
    """Bayesian exponential-family PCA: the posterior of the model, by NUTS or variationally.

    The first twelve parameters are those of `EPCA`.

    Parameters
    ----------
    method : "nuts", or "vi" for a variational approximation. Of the options below, that uses only
        `draws`, which is then 1,000 in all, or as few as 100 for a large table.
    chains : how many chains to run. They share the machine's cores.
    draws : draws from each chain. "auto" samples until R-hat is below 1.01 and the effective
        sample size above 400. From 1,500 draws it settles for 1.025 and 200, up to 5,000.
    warmup : tuning draws for each chain. "auto" is 200, or 30 for a large table, whose
        chains start from a variational fit.
    target_accept : "auto" starts at 0.85, and after a divergence samples again at 0.95, then 0.99.
    max_tree_depth : a draw takes fewer than 2 ** max_tree_depth gradients.
    """

    _sampled = True

    def __init__(
        self,
        n_components: int | float | str = 2,
        family: Any = None,
        *,
        formula: str | None = None,
        score_formula: str | None = None,
        score_prior: Smooth | None = None,
        epsilon: float | str = "auto",
        mu0: Any = "auto",
        fit_intercept: bool = True,
        row_effect: bool = False,
        standardize: bool = False,
        random_state: Any = 0,
        progress: bool | str = "auto",
        method: str = "nuts",
        chains: int = 4,
        draws: int | str = "auto",
        warmup: int | str = "auto",
        target_accept: float | str = "auto",
        max_tree_depth: int = 10,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.formula = formula
        self.score_formula = score_formula
        self.score_prior = score_prior
        self.epsilon = epsilon
        self.mu0 = mu0
        self.fit_intercept = fit_intercept
        self.row_effect = row_effect
        self.standardize = standardize
        self.random_state = random_state
        self.progress = progress
        self.method = method
        self.chains = chains
        self.draws = draws
        self.warmup = warmup
        self.target_accept = target_accept
        self.max_tree_depth = max_tree_depth

    def _estimate(self, encoding: Encoding, problem: Problem, options: ModelOptions) -> Result:
        if self.method not in ("nuts", "vi"):
            raise InputError(f"Unknown method {self.method!r}. Choose 'nuts' or 'vi'.")
        asked = self.chains, self.draws, self.warmup, self.target_accept, self.max_tree_depth
        settings = checked_settings(*asked, options.seed, allow_auto=True)
        return estimate_posterior(encoding, problem, options, settings, self.method == "nuts")

    idata_ = attribute(idata.as_arviz, kind=costly)

    @costly
    def map_(self) -> EPCA:
        """The point estimate of the same model, as a fitted `EPCA`. It is found when first read."""
        result, problem = self._result, self._result.problem
        if "map" not in result.cache:
            shared = self.get_params().keys() & EPCA().get_params().keys()
            epsilon = "auto" if problem.priors.learned else self.epsilon_
            mode = EPCA(**{name: getattr(self, name) for name in shared})
            mode.set_params(n_components=result.rank, epsilon=epsilon)
            blocks = tuple(with_first_guess(block, problem.row_weight) for block in problem.blocks)
            job = result.metric, result.encoding, problem.replace(blocks=blocks), mode._options()
            result.cache["map"] = mode._holding(mode._estimate_under(*job))
            if not mode.converged_:
                warnings.warn(f"map_: {mode._result.verdict}", ConvergenceWarning, stacklevel=2)
        return result.cache["map"]

    @property
    def diagnostics_(self) -> pd.DataFrame:
        """The R-hat and bulk ESS on which `converged_` rests."""
        judged = self._result.posterior_for().convergence
        if not isinstance(judged, Convergence):
            raise AttributeError("A variational fit has no chains, so no R-hat. See summary().")
        return pd.DataFrame({"r_hat": judged.r_hat, "ess_bulk": judged.ess})

    def component_table(self, prob: float = 0.9) -> pd.DataFrame:
        """Each singular value with its interval, and whether its axis can be trusted.

        `distinct_from_noise` is false if the draws do not agree on the component. `too_close_to`
        names the axes with which it turns from draw to draw: only their plane is identified.
        """
        return intervals.component_table(self._result, prob)

    def interval(
        self,
        kind: str,
        prob: float = 0.9,
        *,
        rows: Any = None,
        columns: Any = None,
        noise: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper limits of central credible intervals, shaped like the quantity.

        `kind` is a variable of `idata_.posterior`; "rank", each row's place from 1 on each axis;
        "residual_correlation" or "covariate_correlation"; or for each cell "natural", "mean" or
        "predictive". For the last five, `rows` and `columns` are positions that select a part of
        the table. `noise` is as for `residual_correlation`.
        """
        lower, upper = intervals.interval(self._result, kind, prob, rows, columns, noise)
        return lower, upper

    def frame(self, kind: str = "scores", prob: float = 0.9) -> pd.DataFrame:
        """Labelled posterior means, as for `EPCA`. All but "fitted" have their intervals too."""
        if kind in effects.KINDS:
            return effects.long_frame(self._result, kind, prob)
        means = super().frame(kind)
        if kind == "fitted" or not self.n_components_:
            return means
        lower, upper = (x.T if kind == "loadings" else x for x in self.interval(kind, prob))
        names = [name + end for name in means.columns for end in ("", "_lower", "_upper")]
        values = np.stack([means.to_numpy(), lower, upper], axis=2).reshape(len(means), -1)
        return pd.DataFrame(values, means.index, names)

    def add_log_likelihood(self) -> Self:
        """Add each observed cell's log density to `idata_`, for `az.loo` and `az.compare`."""
        self.idata_["log_likelihood"] = idata.log_likelihood(self._result)
        return self

    def add_posterior_predictive(self) -> Self:
        """Add a simulated value of each observed cell, for each draw, to `idata_`."""
        self.idata_["posterior_predictive"] = idata.posterior_predictive(self._result)
        return self

    def transform_draws(self, X: Any, draws: int = 400, **sides: Any) -> np.ndarray:
        """Draws of new rows' scores, (draws, n, k), with their uncertainty and the loadings'."""
        problem = prediction.new_problem(self._result, *self._new_rows(X, **sides))
        count = arguments.whole("draws", draws, 1)
        return prediction.place(self._result, problem, count)[0].params.scores

    def impute(self, X: Any = None, *, draws: int | None = None, **sides: Any) -> Any:
        """As for `EPCA`, with posterior means. With `draws`, a list of that many completed tables.

        Each has its missing cells drawn from the posterior predictive, for multiple imputation.
        """
        count = None if draws is None else arguments.whole("draws", draws, 1)
        new = None if X is None else self._new_rows(X, **sides)
        return prediction.impute(self._result, new, count)
