"""BayesianEPCA: the posterior."""

import functools
import warnings
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import scipy.stats

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.core.weights import with_copies
from bayes_epca.data.encoding import Encoding, densified, with_first_guess
from bayes_epca.errors import ConvergenceWarning, InputError
from bayes_epca.estimators import arguments, hints, idata, outputs, reading
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.fitted import SUMMARY_DRAWS, Fit, computed
from bayes_epca.estimators.point import EPCA
from bayes_epca.inference import (
    new_rows,
    posterior,
    scales,
    variational,
    variational_draws,
)
from bayes_epca.inference.convergence import Convergence
from bayes_epca.inference.deviances import deviance
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.keeper import Keeper
from bayes_epca.inference.setup import for_posterior
from bayes_epca.wording import either, option

#: Requests for more stored numbers than this many bytes are refused.
MOST_BYTES = 4 * 2**30
#: New rows are placed under this many of the draws.
ROW_DRAWS = 100
#: NUTS samples a weighted row as copies, up to this many for each row or this many cells in all.
MOST_COPIES, MOST_COPIED_CELLS = 4, 500_000


class BayesianEPCA(BaseEPCA):
    """Bayesian exponential-family PCA: the posterior of the model, by NUTS or variationally.

    The first nine parameters are those of `EPCA`.

    Parameters
    ----------
    method : "nuts", or "vi" for a variational approximation. Of the options below, that uses only
        `draws`, which is then 1,000 in all, or as few as 100 for a large table.
    chains : how many chains to run. They share the machine's cores.
    draws : draws from each chain. "auto" samples until R-hat is below 1.01 and the effective
        sample size above 400. From 1,500 draws it settles for 1.025 and 200, up to 5,000. With over
        30,000 parameters it stops at the pass mark, 1.05 and 100.
    warmup : tuning draws for each chain. "auto" is 200, or at most 30 for a large table, whose
        chains start from a variational fit.
    target_accept : "auto" starts at 0.85, and after a divergence samples again at 0.95, then 0.99.
    max_tree_depth : a draw takes fewer than 2 ** max_tree_depth gradients.
    """

    _sampled = True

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
        method: str = "nuts",
        chains: int = 4,
        draws: int | str = "auto",
        warmup: int | str = "auto",
        target_accept: float | str = "auto",
        max_tree_depth: int = 10,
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
        self.method = method
        self.chains = chains
        self.draws = draws
        self.warmup = warmup
        self.target_accept = target_accept
        self.max_tree_depth = max_tree_depth

    def _settings(self) -> posterior.Settings:
        if self.method not in ("nuts", "vi"):
            raise InputError(f"Unknown method {self.method!r}. Choose 'nuts' or 'vi'.")
        return arguments.sampling(
            self.chains, self.draws, self.warmup, self.target_accept, self.max_tree_depth,
            self.random_state, allow_auto=True,
        )  # fmt: skip

    def _point_estimator(self, **changes: Any) -> EPCA:
        shared = self.get_params().keys() & EPCA().get_params().keys()
        settings: dict[str, Any] = {name: getattr(self, name) for name in shared}
        return EPCA(**settings).set_params(epsilon="auto").set_params(**changes)

    def _solve(self, coding: Encoding, problem: Problem, keeper: Keeper) -> Fit:
        self._settings()
        if self.method == "nuts":
            problem = densified(problem, "For NUTS, the table", f"Use {option('method', 'vi')}")
        elif problem.bounded:
            raise InputError(
                "A normal approximation would put θ outside a canonical link's domain. Use the log "
                f"link, or {option('method', 'nuts')}."
            )
        if not arguments.is_share(self.n_components):
            return super()._solve(coding, problem, keeper)
        rank = self._point_estimator()._solve(coding, problem, Keeper()).point.rank
        return self._solve_at(rank, coding, problem, keeper)

    def _finish(self, coding: Encoding, problem: Problem, keeper: Keeper) -> Fit:
        settings, by_nuts, notes = (
            self._settings(),
            self.method == "nuts",
            hints.about_units(problem),
        )
        (n, d), copies = problem.shape, np.maximum(np.ceil(problem.row_weight), 1).sum()
        if by_nuts and copies > max(MOST_COPIES * n, MOST_COPIED_CELLS / d) and not problem.bounded:
            by_nuts = False
            notes.append(
                f"The weights stand for {copies:,.0f} rows, which are too many to sample, so this "
                "is the variational fit."
            )
        self._check_sizes(problem, settings, by_nuts)
        setup = self._setup(with_copies(problem) if by_nuts else problem, keeper)
        setup = variational.for_passes(setup.at(for_posterior(setup.problem)))
        with arguments.progress_bars(self.progress) as stage:
            setup, state = variational.approximate(setup, stage("variational fit", None), by_nuts)
            if by_nuts:
                start = variational_draws.sampler_start(setup, state, settings.seed)
                result = posterior.sample(setup, start, settings, stage)
            else:
                result = variational_draws.as_posterior(setup, state, settings)

        mean, sampled = result.draws.mean(), setup.problem
        levels = sampled.priors.levels.at(mean.hyper)
        setup = setup.at(sampled.at_dispersions(mean.free).with_priors(levels=levels))
        return Fit(
            coding, scales.held(setup, state), mean.factors, setup.smoothing,
            (deviance(setup, None), deviance(setup, mean.factors)),
            result.convergence.passed, result.convergence.verdict(),
            notes=tuple(notes), posterior=result,
        )  # fmt: skip

    def _check_sizes(self, problem: Problem, settings: posterior.Settings, by_nuts: bool) -> None:
        count = settings.draws or (
            posterior.FIRST_DRAWS if by_nuts else variational_draws.default_draws(problem)
        )
        count *= settings.chains if by_nuts else 1
        size = posterior.stored_bytes(problem, count)
        size = int(size * max(problem.row_weight.mean(), 1)) if by_nuts else size
        other = option("method", "vi") if by_nuts else either("EPCA", "bayes-epca fit")
        _check_size(size, f"{count:,} draws", f"Use fewer draws or components, or use {other}")
        if not size:
            raise InputError("The model has nothing to sample. Add a component or the intercepts.")
        if problem.spare < 1 and jax.tree.leaves(problem.free):
            raise InputError(
                f"{option('n_components', problem.n_components)} fits every cell exactly, which "
                "leaves nothing to tell the noise from. Use fewer components"
                + either(", or fix the family's dispersion.", ".")
            )

    @computed
    def idata_(self) -> Any:
        """The ArviZ object: aligned draws, sampler statistics and the observed cells."""
        derived = self._derived()
        if "idata" not in derived:
            derived["idata"] = idata.build(self._fitted)
        return derived["idata"]

    @computed
    def map_(self) -> EPCA:
        """The point estimate of the same model, as a fitted `EPCA`. It is found when first read."""
        derived, fit = self._derived(), self._fitted
        if "map" not in derived:
            epsilon = "auto" if fit.problem.priors.learned else self.epsilon_
            mode = self._point_estimator(n_components=fit.point.rank, epsilon=epsilon)
            blocks = (with_first_guess(b, fit.problem.row_weight) for b in fit.problem.blocks)
            problem = fit.problem.replace(blocks=tuple(blocks))
            mode._fit = mode._solve_under(fit.metric, fit.encoding, problem, Keeper())
            if not mode.converged_:
                warnings.warn(f"map_: {mode._fit.verdict}", ConvergenceWarning, stacklevel=2)
            derived["map"] = mode
        return derived["map"]

    @property
    def diagnostics_(self) -> pd.DataFrame:
        """The R-hat and bulk ESS on which `converged_` rests."""
        judged = self._posterior.convergence
        if not isinstance(judged, Convergence):
            raise AttributeError("A variational fit has no chains, so no R-hat. See summary().")
        return pd.DataFrame({"r_hat": judged.r_hat, "ess_bulk": judged.ess})

    @property
    def _posterior(self) -> posterior.Posterior:
        assert self._fitted.posterior is not None
        return self._fitted.posterior

    def component_table(self, prob: float = 0.9) -> pd.DataFrame:
        """Each singular value with its interval, and whether its axis can be trusted.

        `distinct_from_noise` is false if the draws do not agree on the component. `too_close_to`
        names the axes with which it turns from draw to draw: only their plane is identified.
        """
        prob = arguments.real("prob", prob, 0, 1)
        return reading.component_table(self._fitted, self.component_labels_, prob)

    def interval(
        self,
        kind: str,
        prob: float = 0.9,
        *,
        rows: Any = None,
        columns: Any = None,
        noise: bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(lower, upper): central intervals, shaped like the quantity.

        `kind` is a variable of `idata_.posterior`; "rank", each row's place from 1 on each axis;
        "residual_correlation"; or for each cell "natural", "mean" or "predictive". For the last
        four, `rows` and `columns` are positions that select a part of the table. `noise` is as
        for `residual_correlation`.
        """
        fit, tail = self._fitted, (1 - arguments.real("prob", prob, 0, 1)) / 2
        method: Any = "inverted_cdf" if kind in ("rank", "predictive") else "linear"
        bounds: Any = functools.partial(np.quantile, q=[tail, 1 - tail], axis=0, method=method)
        if kind in ("natural", "mean", "predictive"):
            lower, upper = outputs.reduce_cells(
                fit.encoding.schema, fit.problem, fit.thinned(), kind, bounds, 0, rows, columns
            )
            return lower, upper
        if kind == "residual_correlation":
            chosen = outputs.positions(fit.problem.shape[1], columns, "columns")
            roots = reading.correlation_roots(fit, SUMMARY_DRAWS, chosen, noise)
            lower, upper = np.stack(
                [bounds(root[:, None] @ roots)[:, 0] for root in roots.T.swapaxes(1, 2)], axis=1
            )
            same = chosen[:, None] == chosen
            return np.where(same, 1.0, lower), np.where(same, 1.0, upper)
        variables = idata.posterior_variables(fit)[0]
        name = {"rank": "scores", "components": "loadings"}.get(kind, kind)
        if name not in variables:
            choices = ", ".join(
                [*variables, "rank", "residual_correlation", "natural", "mean", "predictive"]
            )
            raise InputError(f"Unknown kind {kind!r}. Choose from {choices}.")
        values = variables[name][1]
        lower, upper = bounds(scipy.stats.rankdata(values, axis=1) if kind == "rank" else values)
        return lower, upper

    def frame(self, kind: str = "scores", prob: float = 0.9) -> pd.DataFrame:
        """Labelled posterior means. Scores and loadings have `_lower` and `_upper` columns too."""
        means = super().frame(kind)
        if kind == "fitted" or not self.n_components_:
            return means
        lower, upper = (x.T if kind == "loadings" else x for x in self.interval(kind, prob))
        names = [name + end for name in means.columns for end in ("", "_lower", "_upper")]
        values = np.stack([means.to_numpy(), lower, upper], axis=2).reshape(len(means), -1)
        return pd.DataFrame(values, means.index, names)

    def add_log_likelihood(self) -> Self:
        """Add each observed cell's log density to `idata_`, for `az.loo` and `az.compare`."""
        self._check_cells("The pointwise log likelihood")
        self.idata_["log_likelihood"] = idata.log_likelihood(self._fitted)
        return self

    def add_posterior_predictive(self) -> Self:
        """Add a simulated value of each observed cell, for each draw, to `idata_`."""
        self._check_cells("The posterior predictive draws")
        seed = self._posterior.settings.seed
        self.idata_["posterior_predictive"] = idata.posterior_predictive(self._fitted, seed)
        return self

    def _check_cells(self, what: str) -> None:
        self._fitted.refuse_metric(what)
        size = 8 * len(self._posterior.draws) * int(np.prod(self._fitted.problem.shape))
        _check_size(size, what, "Compare models on held-out cells with select_rank or score")

    def _new_posterior(self, fit: Fit, problem: Problem, count: int) -> tuple[Draws, Factors]:
        assert fit.posterior is not None
        chosen, seed = fit.posterior.draws.evenly(count), fit.posterior.settings.seed
        return new_rows.row_posterior(problem, chosen, fit.problem.row_weight, seed)

    def _place_with(self, fit: Fit, problem: Problem) -> Factors:
        return self._new_posterior(fit, problem, ROW_DRAWS)[1]

    def _draws_for(self, problem: Problem, count: int) -> Draws:
        fit, problem, back = self._fitted.for_new_rows(problem)
        draws = self._new_posterior(fit, problem, count)[0]
        return draws.with_factors(back(draws.factors))

    def _row_draws(self, problem: Problem) -> Draws:
        return self._draws_for(problem, ROW_DRAWS)

    def transform_draws(self, X: Any, draws: int = 400, **sides: Any) -> np.ndarray:
        """(draws, n, k) scores of new rows, with their own uncertainty and the loadings'."""
        problem = self._new_rows(X, **sides)[1]
        count = arguments.whole("draws", draws, 1)
        return self._draws_for(problem, count).factors.scores

    def impute(self, X: Any = None, *, draws: int | None = None, **sides: Any) -> Any:
        """As for `EPCA`, with posterior means. With `draws`, a list of that many completed tables.

        Each has its missing cells drawn from the posterior predictive, for multiple imputation.
        """
        if draws is None:
            return super().impute(X, **sides)
        fit, count, every = self._fitted, arguments.whole("draws", draws, 1), self._posterior.draws
        if X is None:
            table, problem = fit.table(), fit.problem
            chosen = every.evenly(count)
        else:
            table, problem = self._new_rows(X, **sides)
            chosen = self._draws_for(problem, count)
        _check_size(16 * count * int(np.prod(problem.shape)), f"{count} tables", "Ask for fewer")
        schema, seed = fit.encoding.schema, self._posterior.settings.seed
        guesses = outputs.reduce_cells(schema, problem, chosen, "predictive", np.asarray, seed)
        return [outputs.fill(schema, problem, table, guess) for guess in guesses]


def _check_size(size: int, what: str, remedy: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:.1f} GiB; the limit is {MOST_BYTES >> 30}. {remedy}."
        )
