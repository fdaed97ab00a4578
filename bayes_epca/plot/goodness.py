"""Plots of how well the fit describes the cells."""

from typing import Any

import numpy as np
import scipy.stats
from matplotlib.axes import Axes

from bayes_epca.checks import quantile_residuals
from bayes_epca.checks.subsamples import observed_chunks, sample_rows, some_of
from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.plot import canvas
from bayes_epca.results import Result, result_of
from bayes_epca.results.cellwise import select_rows

MOST_POINTS, MOST_DRAWS, BINS = 5000, 50, 12


def observed_fitted(estimator: Any, *, family: str | None = None, ax: Axes | None = None) -> Axes:
    """Observed cells against their fitted means, and the averages of both in bins of the latter.

    Families share no scale, so a mixed table shows the one named by `family`, or its first.
    Gaussian columns are standardised, lest their levels alone make the fit look good.
    """
    result = result_of(estimator)
    families = {each.name: each for each in result.problem.families}
    name = next(iter(families)) if family is None else family
    if name not in families:
        raise InputError(f"The fit has no family {name!r}. Choose from {some(families, 20)}.")
    rows = sample_rows(result)
    fitted, observed = _pairs(result, name, rows)
    if not len(fitted):
        raise InputError(f"No observed {name} cell has a finite fitted mean to plot.")

    ax = canvas.axes(ax, (5.4, 5))
    shown = some_of(len(fitted), MOST_POINTS)
    alpha = float(np.clip(300 / len(shown), 0.12, 0.6))
    ax.scatter(fitted[shown], observed[shown], 9, canvas.BLUE, alpha=alpha, linewidths=0)
    bins = np.array_split(np.argsort(fitted), np.clip(len(fitted) // 15, 1, BINS))
    means = np.array([(fitted[at].mean(), observed[at].mean()) for at in bins])
    ax.plot(*means.T, "D", color=canvas.ORANGE, markersize=5, markeredgecolor="white", zorder=4)

    low, high = min(fitted.min(), observed.min()), max(fitted.max(), observed.max())
    ax.plot([low, high], [low, high], color=canvas.GREY, linewidth=1)
    if not families[name].quadratic and low >= 0 and high > 15 * max(np.median(observed), low):
        _compress(ax, families[name].discrete, observed.min(), high)
    units = " (standardised)" * families[name].quadratic
    ax.set(xlabel=f"Fitted mean{units}", ylabel=f"Observed{units}")
    sampled = len(shown) < len(fitted) or len(rows) < result.problem.shape[0]
    count = f"A sample of {len(shown):,}" if sampled else f"All {len(shown):,}"
    canvas.note(ax, f"{count} {canvas.text(name)} cells", "Diamonds: means in bins of equal count")
    return ax


def _compress(ax: Axes, discrete: bool, least: float, most: float) -> None:
    """Log scales for skewed values. Counts are linear below 1, so that zeros show."""
    for scale, axis in ((ax.set_xscale, ax.xaxis), (ax.set_yscale, ax.yaxis)):
        if discrete and most > 15:
            scale("symlog", linthresh=1, linscale=0.5)
            axis.set_major_formatter("{x:g}")
        elif not discrete and least > 0:
            scale("log")


def _pairs(result: Result, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fitted means and the values of one family's observed cells, flat."""
    problem, draws = select_rows(result.problem, result.thinned(MOST_DRAWS), rows)
    both, schema, quadratic = np.full((2, *problem.shape), np.nan), result.schema, False
    for at, index, block, eta, weight in observed_chunks(problem, draws):
        if block.family.name == name:
            group = schema.groups[index]
            pair = schema.means(group, np.stack([block.family.cell_mean(eta).mean(0), block.x]))
            if block.family.ordered:
                pair[0] = schema.expected(group, block.family, eta).mean(axis=0)
            both[:, at, block.columns] = np.where(weight > 0, pair, np.nan)
            quadratic = block.family.quadratic
    if quadratic:
        observed = np.ma.masked_invalid(both[1])
        spread = observed.std(axis=0).filled(1)
        both = (both - observed.mean(axis=0).filled(0)) / np.where(spread > 0, spread, 1)
    fitted, values = both[:, np.isfinite(both).all(axis=0)]
    return fitted, values


def qq(estimator: Any, *, random_state: Any = 0, ax: Axes | None = None) -> Axes:
    """Quantile residuals against the normal's quantiles, with a pointwise 95% band."""
    result = result_of(estimator)
    rows = sample_rows(result)
    values = quantile_residuals(estimator, rows=rows, random_state=random_state).to_numpy()
    values = np.sort(values[~np.isnan(values)])
    count = len(values)
    if not count:
        raise InputError("The sampled rows have no observed cells to plot.")
    # Even steps in the normal's quantiles keep every point of the tails and thin the middle.
    normal = scipy.stats.norm.ppf((np.arange(count) + 0.5) / count)
    at = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 1000)))
    band = scipy.stats.norm.ppf(scipy.stats.beta.ppf([[0.025], [0.975]], at + 1, count - at))

    ax = canvas.axes(ax, (5.4, 5))
    ax.fill_between(normal[at], *band, color=canvas.FAINT, alpha=0.6, linewidth=0)
    ax.plot(normal[[0, -1]], normal[[0, -1]], color=canvas.GREY, linewidth=1)
    ax.scatter(normal[at], values[at], 9, canvas.BLUE, linewidths=0, zorder=3)
    ax.set(xlabel="Normal quantile", ylabel="Quantile residual")
    sampled = f" in {len(rows):,} of the rows" * (len(rows) < result.problem.shape[0])
    canvas.note(ax, f"{count:,} cells{sampled}", "Band: pointwise 95% limits under a true model")
    return ax
