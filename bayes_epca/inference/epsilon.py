"""The default ε: formulas in the spectrum of the no-component model's residuals.

A fit keeps 1 / (1 + ε) of what its components find, so the best ε is about the noise that they
pick up over their signal. The constants were tuned on held-out cells by
`benchmarks/tune_epsilon.py`.
"""

from typing import NamedTuple

import numpy as np

from bayes_epca.core.problem import Problem
from bayes_epca.families.moments import column_means, column_sums
from bayes_epca.inference.spectral import Spectrum

#: Even a nearly exact fit keeps enough prior to hold an empty line.
LEAST = 1e-6


class Evidence(NamedTuple):
    ratio: float  # parameters for each observed cell
    noise_to_signal: float  # in the k leading directions, at most 10
    surplus: float  # the mean share of a component that noise could give
    dispersion: float  # of what the k directions leave, at least 1


def evidence(problem: Problem, spectrum: Spectrum) -> Evidence:
    ratio = problem.parameters / problem.observed
    share = float(spectrum.shares.sum())
    rest = max(1 - share, 0.0) / max(1 - ratio, 0.05)
    # The share that the leading direction of pure noise takes (Marchenko and Pastur).
    edge = rest * (problem.row_weight.sum() ** -0.5 + problem.shape[1] ** -0.5) ** 2
    noise = problem.n_components * edge
    if share <= 0 or ratio >= 1 or not problem.n_components:
        return Evidence(min(max(ratio, 0.0), 1.0), 1.0, 1.0, 1.0)
    surplus = np.mean(edge / np.maximum(spectrum.shares, max(edge, 1e-300)))
    noise_to_signal = noise / max(share - noise, noise / 10)
    return Evidence(ratio, noise_to_signal, float(surplus), max(spectrum.dispersion * rest, 1.0))


def for_mode(problem: Problem, spectrum: Spectrum) -> float:
    """The second term is for a surplus component, which fits noise however strong the rest."""
    found = evidence(problem, spectrum)
    shrinkage = 1.15 * found.noise_to_signal * found.dispersion**0.75 * found.ratio**0.25
    return max(shrinkage, 4 * found.ratio * found.surplus**2, _thinness(problem, found), LEAST)


def _thinness(problem: Problem, found: Evidence) -> float:
    """0, but for a table that is nearly all zeros: each line has few counts for its parameters."""
    return float(np.clip(found.ratio * (1 / _filled_share(problem) - 10), 0, 2) ** 0.75)


def _filled_share(problem: Problem) -> float:
    """About the share of cells that are off the nearer end of their range: mean² / mean square."""
    shares = []
    for block in problem.blocks:
        summary, weight = block.by_column(problem.row_weight)
        if not block.family.discrete:
            shares.append(np.ones(len(block.columns)))
            continue
        low, high = summary.family.limits()
        x = summary.x - low
        if np.isfinite(high).all():
            down = high - summary.x
            x = np.where(column_sums(down, weight) < column_sums(x, weight), down, x)
        shares.append(column_means(x, weight) ** 2 / (column_means(x * x, weight) + 1e-300))
    used = np.concatenate(shares)
    return float(used[used > 0].mean()) if used.any() else 1.0


def for_posterior(problem: Problem, spectrum: Spectrum) -> float:
    """Small, since the measure already shrinks and a large ε biases the intervals.

    Under over-dispersion the intervals are too narrow anyway, and ε must hold wild imputations.
    In a thin table a component can separate the few counts, and then run off to huge lengths.
    """
    found = evidence(problem, spectrum)
    # ε shortens a component by the same share however many rows measure it, so its cap must fall.
    cap = min(0.04, 0.2 / np.sqrt(max(problem.row_weight.sum(), problem.shape[1])))
    # Only counted cells can sit on the edge of their range, where the likelihood levels off.
    need = 1.0 if any(family.discrete for family in problem.families) else 0.15
    base = need * min(0.04 * found.noise_to_signal, cap)
    return max(base * min(found.dispersion, 4) ** 2, 0.1 * _thinness(problem, found), LEAST)
