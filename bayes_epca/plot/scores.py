"""Plots of the rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from bayes_epca import arguments
from bayes_epca.checks.subsamples import some_of
from bayes_epca.errors import InputError
from bayes_epca.plot import canvas
from bayes_epca.plot.annotations import Names
from bayes_epca.plot.colors import coloring
from bayes_epca.results import result_of

#: Up to this many rows, a biplot names them, and a ranking grows to name them.
NAMED_POINTS, NAMED_PLACES = 50, 120
MOST_INTERVALS = 1000
#: The height of one named row, in inches.
LINE = 0.125


def biplot(
    estimator: Any,
    components: tuple[int, int] = (1, 2),
    *,
    color: Any = None,
    prob: float = 0.9,
    arrows: int = 8,
    regions: int = 120,
    labels: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Rows as points on two components, and the `arrows` columns with the longest loadings.

    `color` has a label or a number for each row; a Series is matched by label. For a posterior,
    up to `regions` rows get an ellipse that holds `prob` of their draws. `labels` says whether to
    name the rows; by default they are named if few. A fit with one component gives `ranking`.
    """
    result = result_of(estimator)
    if np.shape(components) != (2,) or components[0] == components[1]:
        raise InputError(f"components must be two different numbers, not {components!r}.")
    if canvas.rank(result) == 1 and tuple(components) == (1, 2):
        return ranking(estimator, color=color, prob=prob, ax=ax)
    pair = [canvas.position(result, component) for component in components]
    prob = canvas.probability(prob)
    points, vectors = result.point.scores[:, pair], result.point.loadings[pair].T
    n, lengths = len(points), np.hypot(*vectors.T)
    longest = np.argsort(-lengths, kind="stable")[: arguments.whole("arrows", arrows, 0)]
    ringed = some_of(n, arguments.whole("regions", regions, 0) * (result.posterior is not None))
    colors = coloring(color, result.encoding)

    ax = canvas.axes(ax, (7.2, 6))
    canvas.zero_line(ax)
    ax.axhline(0, color=canvas.FAINT, linewidth=0.8, zorder=0)
    if len(ringed):
        rings, shades = (
            ellipses(result.draws.params.scores[:, ringed][:, :, pair], prob),
            colors.rgba[ringed],
        )
        ax.add_collection(
            PolyCollection(
                list(rings), facecolors=shades * [1, 1, 1, min(0.035, 2 / len(ringed))],
                edgecolors=shades * [1, 1, 1, 0.3], linewidths=0.5, zorder=1,
            )
        )  # fmt: skip
    colors.scatter(ax, points[:, 0], points[:, 1], float(np.clip(500 / np.sqrt(n) / 2, 1.5, 24)))

    names, stretch = Names(ax), _stretch(points, lengths.max())
    tips = stretch * vectors[longest]
    if len(tips):
        ax.quiver(
            *np.zeros_like(tips.T), *tips.T, angles="xy", scale_units="xy", scale=1,
            color=canvas.INK, width=0.0025, headwidth=5, headlength=6, headaxislength=5.5, zorder=4,
        )  # fmt: skip
        ax.update_datalim([*tips, (0, 0)])
    names.add(result.schema.labels[longest], tips, canvas.INK, 9)
    if n <= NAMED_POINTS if labels is None else labels:
        outermost = np.argsort(-np.hypot(*points.T))[: 4 * NAMED_POINTS]
        names.add(result.encoding.rows[outermost], points[outermost], canvas.GREY, 6.5)

    ax.margins(0.08)
    ax.autoscale_view()
    ax.set_aspect("equal", adjustable="datalim")
    ax.set(xlabel=canvas.axis_name(result, pair[0]), ylabel=canvas.axis_name(result, pair[1]))
    which = f", the longest {len(tips)} of {len(vectors):,}" * (len(tips) < len(vectors))
    sampled = f" of {len(ringed)} random rows" * (len(ringed) < n)
    canvas.note(
        ax,
        f"Arrows: loadings × {stretch:g}{which}" * bool(len(tips)),
        f"Ellipses: {prob:.0%} credible regions{sampled}" * bool(len(ringed)),
    )
    return ax


def ellipses(draws: np.ndarray, prob: float) -> np.ndarray:
    """From (draws, m, 2) points, the outlines of m ellipses that each hold `prob` of theirs."""
    centre = draws.mean(axis=0)
    spread = draws - centre
    variances, directions = np.linalg.eigh(np.einsum("sia,sib->iab", spread, spread) / len(draws))
    lengths = np.sqrt(np.maximum(variances, 1e-300))
    whitened = np.einsum("sia,iab->sib", spread, directions) / lengths
    radius = np.quantile(np.linalg.norm(whitened, axis=2), prob, axis=0)
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return centre[:, None] + np.einsum("iab,ib,i,vb->iva", directions, lengths, radius, circle)


def _stretch(points: np.ndarray, longest: float) -> float:
    """A round factor that takes the longest arrow to the edge of the bulk of the points."""
    reach = np.quantile(np.hypot(*points.T), 0.95)
    return float(f"{reach / longest:.2g}") if reach > 0 and longest > 0 else 1.0


def ranking_size(rows: int) -> tuple[float, float]:
    return canvas.SIZE[0], max(3, 1.2 + LINE * rows) if rows <= NAMED_PLACES else 5.5


def ranking(
    estimator: Any,
    component: int = 1,
    *,
    color: Any = None,
    prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Every row in order of its score, with `prob` intervals for a posterior.

    Where the axes have no room for every name, evenly spaced rows are named.
    """
    result = result_of(estimator)
    index = canvas.position(result, component)
    scores, prob = result.point.scores[:, index], canvas.probability(prob)
    n, order = len(scores), np.argsort(scores, kind="stable")
    colors, places = coloring(color, result.encoding), np.argsort(order)

    ax = canvas.axes(ax, ranking_size(n))
    canvas.zero_line(ax)
    barred = order[_evenly(n, MOST_INTERVALS)]
    if result.posterior is not None:
        draws = result.draws.params.scores[:, barred, index]
        lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        few = n <= NAMED_PLACES
        ax.hlines(
            places[barred], lower, upper, colors.rgba[barred], linewidth=1.2 if few else 0.6,
            alpha=0.6 if few else 0.25,
        )  # fmt: skip
    colors.scatter(ax, scores, places, 16 if n <= NAMED_PLACES else 4)

    height = ax.figure.bbox.height / ax.figure.dpi * ax.get_position().height
    fits = n * LINE <= height / 0.77
    named = _evenly(n, n if fits else max(2, int(height / LINE / 2)))
    ax.set_yticks(named, [canvas.text(x) for x in result.encoding.rows[order[named]]], fontsize=7)
    ax.set_ylim(-0.7 - 0.01 * n, n - 0.3 + 0.01 * n)
    ax.set_xlabel(canvas.axis_name(result, index))
    sampled = f" of {len(barred):,} evenly spaced rows" * (len(barred) < n)
    canvas.note(
        ax,
        f"{n:,} rows in order; {len(named)} are named" * (len(named) < n),
        f"Bars: {prob:.0%} intervals{sampled}" * (result.posterior is not None),
    )
    return ax


def _evenly(size: int, most: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)
