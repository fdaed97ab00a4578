"""Plots of the components and the columns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy

from bayes_epca import arguments
from bayes_epca.plot import canvas
from bayes_epca.results import estimates, result_of
from bayes_epca.results.correlation import residual_correlation
from bayes_epca.results.intervals import interval

#: A scree plot of up to this many components gives each one's share of the deviance.
ANNOTATED = 10


def scree(estimator: Any, *, prob: float = 0.9, ax: Axes | None = None) -> Axes:
    """The singular values, with `prob` intervals for a posterior."""
    result = result_of(estimator)
    k, prob = canvas.rank(result), canvas.probability(prob)
    numbers, values = np.arange(1, k + 1), estimates.singular_values(result)
    ax = canvas.axes(ax)
    ax.plot(numbers, values, "o-", color=canvas.BLUE, linewidth=1, markersize=5 if k < 30 else 3)
    if result.posterior is not None:
        lower, upper = interval(result, "singular_values", prob)
        ax.vlines(numbers, lower, upper, canvas.BLUE, linewidth=2)
    annotated = k <= ANNOTATED and estimates.has_shares(result)
    if annotated:
        shares = zip(numbers, estimates.deviance_shares(result), strict=True)
        ax.set_xticks(numbers, [f"{number}\n{share:.1%}" for number, share in shares], fontsize=8.5)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlim(0.5, k + 0.5)
    ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    ax.set_xlabel("Component" + ", and its share of the deviance" * annotated)
    ax.set_ylabel("Length of the rotated scores" if result.rotation_name else "Singular value")
    canvas.note(ax, f"Bars: {prob:.0%} intervals" * (result.posterior is not None))
    return ax


def loadings(
    estimator: Any, component: int = 1, *, top: int = 15, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """A component's `top` loadings by size, with `prob` intervals for a posterior."""
    result = result_of(estimator)
    index = canvas.position(result, component)
    values, prob = result.point.loadings[index], canvas.probability(prob)
    largest = np.argsort(-np.abs(values), kind="stable")[: arguments.whole("top", top, 1)]
    order, places = largest[np.argsort(values[largest], kind="stable")], np.arange(len(largest))

    ax = canvas.axes(ax, (canvas.SIZE[0], max(2.5, 1.2 + 0.2 * len(order))))
    canvas.zero_line(ax)
    shades = np.where(values[order] < 0, canvas.ORANGE, canvas.BLUE).tolist()
    if result.posterior is not None:
        lower, upper = (bound[index, order] for bound in interval(result, "loadings", prob))
        ax.hlines(places, lower, upper, shades, linewidth=1.5)
    ax.scatter(values[order], places, 24, shades, zorder=3)
    ax.set_yticks(places, [canvas.text(x) for x in result.schema.labels[order]], fontsize=8.5)
    ax.set_ylim(-0.7, len(order) - 0.3)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.grid(axis="y", color="#EEEEEE")
    ax.set_axisbelow(True)
    ax.set_xlabel(f"Loading on {canvas.axis_name(result, index)}")
    canvas.note(
        ax,
        f"The largest {len(order)} of {len(values):,}" * (len(order) < len(values)),
        f"Bars: {prob:.0%} intervals" * (result.posterior is not None),
    )
    return ax


def correlation(estimator: Any, *, top: int = 40, ax: Axes | None = None) -> Axes:
    """`residual_correlation()` among the `top` columns that load most, in clustered order."""
    canvas.rank(result := result_of(estimator))
    # Weighting by the singular values would fill the map with one component, and so with ±1.
    strength = np.linalg.norm(result.point.loadings, axis=0)
    chosen = np.argsort(-strength, kind="stable")[: arguments.whole("top", top, 2)]
    matrix = residual_correlation(result, chosen)
    if len(matrix) > 2:
        tree = hierarchy.linkage(np.nan_to_num(matrix.to_numpy()), "average", optimal_ordering=True)
        order = hierarchy.leaves_list(tree)
        matrix = matrix.iloc[order, order]

    ax = canvas.axes(ax, (7.2, 6.4))
    image = ax.imshow(matrix.to_numpy(), "RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Correlation on the link scale", shrink=0.6)
    named = np.arange(0, len(matrix), -(-len(matrix) // 45))
    names = [canvas.text(label, 22) for label in matrix.index[named]]
    size = 7 if len(named) > 20 else 9
    ax.set_xticks(named, names, rotation=90, fontsize=size)
    ax.set_yticks(named, names, fontsize=size)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    some = len(chosen) < len(strength)
    canvas.note(ax, f"The {len(chosen)} of {len(strength):,} columns that load most" * some)
    return ax
