"""EPCA: the point estimate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.data.encoding import Encoding
from bayes_epca.errors import InputError
from bayes_epca.estimators import arguments, hints
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.fitted import Fit
from bayes_epca.inference import axes, exact, fitting, rows
from bayes_epca.inference.deviances import bregman_sums, deviance, unit_of
from bayes_epca.inference.keeper import Keeper
from bayes_epca.inference.mode import penalty
from bayes_epca.wording import either, option


class EPCA(BaseEPCA):
    """Exponential-family PCA: the mode of the model, found by SVI.

    Parameters
    ----------
    n_components : the rank; "auto" for the components that stand clear of the noise; or a share,
        such as 0.9, of the deviance to explain.
    family : a name, an object from `bayes_epca.families`, or a mapping from column to either.
    epsilon : "auto" learns a prior for each term. A number gives the plain EPCA objective instead,
        whose only regulariser is that many imaginary observations of `mu0` in each cell.
    mu0 : their value. "auto" is the mean under the model with no components.
    fit_intercept, row_effect : whether each column, and each row, has its own level.
    standardize : whether to scale Gaussian columns to unit variance.
    random_state : the seed of the start.
    progress : whether to draw a progress bar. "auto" does so for long work on a terminal.
    tol : stop when less than this share of the objective remains. "auto" is 1e-6, and less for a
        small table.
    max_iter : the most gradients to spend on the mode, and the most rounds on its priors.
    """

    _sampled = False

    def __init__(
        self,
        n_components: int | float | str = 2,
        family: Any = hints.GAUSSIAN,
        *,
        epsilon: float | str = "auto",
        mu0: Any = "auto",
        fit_intercept: bool = True,
        row_effect: bool = False,
        standardize: bool = False,
        random_state: Any = 0,
        progress: bool | str = "auto",
        tol: float | str = "auto",
        max_iter: int = 5000,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.epsilon = epsilon
        self.mu0 = mu0
        self.fit_intercept = fit_intercept
        self.row_effect = row_effect
        self.standardize = standardize
        self.random_state = random_state
        self.progress = progress
        self.tol = tol
        self.max_iter = max_iter

    def _point_estimator(self, **changes: Any) -> "EPCA":
        return EPCA(**self.get_params() | changes)

    def _plain_epsilon(self, problem: Problem) -> float | None:
        terms = problem.terms
        covariates = (terms.rows.widths or terms.columns.widths) and not terms.mixed
        if arguments.is_auto(self.epsilon) and exact.is_pca(problem) and not covariates:
            return 0.0
        return super()._plain_epsilon(problem)

    def _solve(self, coding: Encoding, problem: Problem, keeper: Keeper) -> Fit:
        if not arguments.is_share(self.n_components):
            return super()._solve(coding, problem, keeper)
        share, most = float(self.n_components), arguments.greatest_rank(problem)
        return _for_share(lambda k: self._solve_at(k, coding, problem, keeper), share, most)

    def _finish(self, coding: Encoding, problem: Problem, keeper: Keeper) -> Fit:
        tol = None if arguments.is_auto(self.tol) else arguments.real("tol", self.tol, 0, np.inf)
        max_iter = arguments.whole("max_iter", self.max_iter, 1)
        with arguments.progress_bars(self.progress) as stage:
            mode = fitting.fit_mode(
                self._setup(problem, keeper), tol, max_iter, stage("fitting", None)
            )
        setup, learned = mode.setup, mode.setup.problem.priors.learned
        if mode.deviances:
            half_deviance, prior, null = mode.deviances[0] / 2, 0.0, mode.deviances[1]
        else:
            half_deviance, prior = map(float, bregman_sums(setup, mode.factors))
            null = deviance(setup, None)
        steps = len(mode.trace)
        if mode.converged:
            verdict = f"The optimiser converged in {steps} steps." if steps else "The fit is exact."
        else:
            verdict = (
                f"The optimiser did not converge in {steps} steps. Try a larger "
                f"{option('max_iter')}; a larger {option('epsilon')}, since near 0 there may be no "
                "finite optimum; or fewer components."
            )
        return Fit(
            coding, setup.problem, mode.factors, setup.smoothing,
            (null, 2 * half_deviance), mode.converged, verdict,
            objective=half_deviance + prior, trace=mode.trace, raw=mode.raw if learned else None,
            penalty=penalty(setup.problem, mode.raw) / unit_of(setup.problem),
            faded=setup.faded, covariance_root=mode.covariance_root,
        )  # fmt: skip

    def _place_with(self, fit: Fit, problem: Problem) -> Factors:
        fitted = fit.raw or fit.point
        centre = np.average(fitted.scores, axis=0, weights=fit.problem.row_weight)
        placed = rows.project_rows(problem, fitted, centre)
        return placed if fit.raw is None else axes.expressed(problem, placed, fit.point)

    @property
    def objective_(self) -> float:
        """The EPCA objective at the fit, with unit scale for an all-Gaussian table."""
        return float(self._fitted.objective or 0.0)

    @property
    def penalty_(self) -> float:
        """What the learned priors add to `objective_`. The fit minimises their sum."""
        return self._fitted.penalty

    @property
    def objective_trace_(self) -> np.ndarray:
        """The objective plus the penalty after each step. It is empty for a closed-form fit."""
        return np.asarray(self._fitted.trace)

    @property
    def n_iter_(self) -> int:
        return max(1, len(self.objective_trace_))


def _for_share(fit_at: Callable[[int], Fit], share: float, most: int) -> Fit:
    """The least rank that explains the share. Axes are not nested, so each rank is refitted."""
    fits: dict[int, Fit] = {}

    def enough(rank: int) -> bool:
        fits[rank] = fit_at(rank)
        return bool(fits[rank].deviances[-1] <= (1 - share) * fits[rank].deviances[0])

    rank = _least(enough, most)
    if rank is None:
        best = max(1 - fit.deviances[-1] / fit.deviances[0] for fit in fits.values())
        raise InputError(
            f"No rank explains {share:.0%} of the deviance: the most was {best:.0%}, since the "
            "rest is noise that the priors hold back. Ask for less, or use "
            f"{either('select_rank', 'bayes-epca rank')}."
        )
    return fits[rank]


def _least(enough: Callable[[int], bool], most: int) -> int | None:
    """The least rank up to `most` that is enough, by doubling and then bisection."""
    low, high = 0, min(1, most)
    while not enough(high):
        if high == most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
