"""Whether chains have converged, judged on quantities that the model identifies."""

import warnings
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import xarray as xr

from bayes_epca._jax import Array
from bayes_epca.core import Parameters, Problem
from bayes_epca.inference import axes
from bayes_epca.inference.draws import Draws
from bayes_epca.wording import option

#: The pass mark, which is the same for a table of any size.
PASS_R_HAT, PASS_ESS = 1.05, 100
SCALES = "prior scales"
CELLS = 300
#: The share of the sampled cells of Θ, and coefficients, that must meet a mark.
CELL_SHARE = 0.95


def arviz() -> ModuleType:
    """Import ArviZ when it is first needed, without its notice about other versions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    return arviz


@dataclass(frozen=True)
class Convergence:
    """The worst R-hat and bulk ESS of each kind of identified quantity, and the divergences."""

    r_hat: dict[str, float]
    ess: dict[str, float]
    divergences: int
    #: The share of draws that stopped at the greatest tree depth.
    saturated: float

    def shortfall(self, r_hat: float, ess: float) -> float:
        """By what factor the draws fall short of a mark. The priors' scales need only pass."""
        # R-hat − 1 and 1 / ESS both fall as 1 / draws.
        marks = dict.fromkeys(self.ess, (r_hat, ess)) | {SCALES: (PASS_R_HAT, PASS_ESS)}
        return max(
            max((self.r_hat[name] - 1) / (marks[name][0] - 1), marks[name][1] / max(size, 1.0))
            for name, size in self.ess.items()
        )

    @property
    def passed(self) -> bool:
        return not self.divergences and self.shortfall(PASS_R_HAT, PASS_ESS) < 1

    @property
    def stuck(self) -> bool:
        """Whether draws are both so costly and so poor that more of them would not help."""
        return self.saturated > 0.2 and self.worst_r_hat > 1.2

    @property
    def worst_r_hat(self) -> float:
        return max(self.r_hat.values())

    @property
    def least_ess(self) -> float:
        return min(self.ess.values())

    def verdict(self) -> str:
        """One or two sentences for the user, with the remedies for a failure."""
        figures = (
            f"R-hat {self.worst_r_hat:.3f}, effective sample size {self.least_ess:.0f}, "
            f"{self.divergences} divergence{'s' * (self.divergences != 1)}"
        )
        if self.passed:
            return f"The sampler converged: {figures}."
        remedies, epsilon = [], option("epsilon")
        if self.divergences:
            higher = f"a higher {option('target_accept')} (up to 0.999)"
            remedies.append(f"{higher} or a larger {epsilon}")
        if self.saturated > 0.1:
            deeper = f"a larger {option('max_tree_depth')}"
            remedies.append(deeper + f" or {epsilon}" * (not self.divergences))
        if self.worst_r_hat >= PASS_R_HAT or self.least_ess <= PASS_ESS:
            slowest = min(self.ess, key=self.ess.__getitem__)
            remedies.append(f"more {option('draws')} (the slowest are the {slowest})")
        remedies.append("fewer components, since one that the data barely support mixes badly")
        return f"The sampler did not converge: {figures}. Try {'; or '.join(remedies)}."


def sampled_cells(shape: tuple[int, int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    n, d = shape
    return np.divmod(np.random.default_rng(seed).choice(n * d, min(CELLS, n * d), replace=False), d)


def theta(problem: Problem, params: Parameters, seed: int, group_coef: Array = None) -> np.ndarray:
    """Draws of a seeded sample of Θ's cells, less any offset."""
    rows, columns = sampled_cells(problem.shape, seed)
    cells = np.einsum("sik,ski->si", params.scores[:, rows], params.loadings[:, :, columns])
    cells += np.einsum("ip,spi->si", problem.row_design[rows], params.column_coef[:, :, columns])
    cells += np.einsum("siq,iq->si", params.row_coef[:, rows], problem.column_design[columns])
    if (groups := problem.terms.groups) is not None and group_coef is not None:
        cells += np.sum(
            groups.values[rows] * group_coef[:, groups.codes[rows], columns[:, None]], 2
        )
    return cells


def identified(problem: Problem, draws: Draws, seed: int) -> dict[str, np.ndarray]:
    """Draws of the quantities that the model identifies, from draws that are principal axes."""
    params = draws.params
    cells = theta(problem, params, seed, draws.group_coef)
    coefs = params.column_coef[:, int(problem.terms.rows.constant) :].reshape(len(draws), -1)
    if (design := problem.terms.scores) is not None and params.rank:
        through_scores = np.linalg.pinv(design.covariates) @ params.scores @ params.loadings
        coefs = np.hstack([coefs, through_scores.reshape(len(draws), -1)])
    chosen = np.random.default_rng(seed).permutation(coefs.shape[1])[: CELLS // 3]
    dispersions = [u.reshape(len(draws), -1) for u in draws.dispersions if u is not None]
    return {
        "cells of Θ": cells,
        "singular values": axes.singular_values(params, problem.row_weight),
        "dispersions": np.hstack([cells[:, :0], *dispersions]),
        "coefficients": coefs[:, chosen],
        SCALES: draws.hyper[:, ~problem.priors.many],
    }


def mixing(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of (chains, draws, size) values."""
    az = arviz()
    # ArviZ's R-hat needs two chains, so one is judged by its halves.
    half = chains.shape[1] // 2
    split = chains if len(chains) > 1 else np.stack([chains[0, :half], chains[0, half : 2 * half]])
    whole, parts = (
        xr.Dataset({"x": (("chain", "draw", "item"), x.astype(float))}) for x in (chains, split)
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        r_hat, ess = az.rhat(parts)["x"].values, az.ess(whole, method="bulk")["x"].values
    return np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf), np.nan_to_num(ess)


def assess(
    quantities: dict[str, np.ndarray], statistics: dict[str, np.ndarray], max_tree_depth: int
) -> Convergence:
    """Judge the quantities. Every array has (chains, draws) as its leading axes."""
    r_hats, sizes = {}, {}
    for name, chains in quantities.items():
        if chains.size:
            r_hat, ess = mixing(chains)
            share = CELL_SHARE if name in ("cells of Θ", "coefficients") else 1.0
            r_hats[name] = float(np.quantile(r_hat, share, method="higher"))
            sizes[name] = float(np.quantile(ess, 1 - share, method="lower"))
    saturated = float(np.mean(statistics["tree_depth"] >= max_tree_depth))
    return Convergence(r_hats, sizes, int(statistics["diverging"].sum()), saturated)
