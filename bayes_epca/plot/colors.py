"""Points coloured by a label or a number for each row."""

import itertools
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.lines import Line2D

from bayes_epca.data.encoding import Encoding
from bayes_epca.data.table import matched
from bayes_epca.errors import InputError
from bayes_epca.plot import canvas

MARKERS = "os^Dv"
#: Rarer labels than the first this many share one grey.
MOST_LEVELS = 20
#: Whole numbers with no more values than this are labels.
FEW = 7
CROWD, LAYERS = 5000, 12


@dataclass(frozen=True)
class Coloring:
    rgba: np.ndarray  # (n, 4)
    group: np.ndarray  # (n,) which marker each row takes
    title: str = ""
    names: tuple[str, ...] = ()  # of the groups
    scale: ScalarMappable | None = None

    def scatter(self, ax: Axes, x: np.ndarray, y: np.ndarray, size: float) -> None:
        """Draw every row, and the key."""
        n, counts = len(x), np.bincount(self.group)
        alpha = float(np.clip(2000 / n, 0.35, 0.9))
        # Small groups go on top. A crowd is dealt into layers, or the last group would paint it.
        layer = np.arange(n) % (LAYERS if n > CROWD and self.names else 1)
        for number, group in itertools.product(np.unique(layer), np.argsort(-counts, stable=True)):
            at = (self.group == group) & (layer == number)
            ax.scatter(
                x[at], y[at], size, self.rgba[at], marker=_marker(group), alpha=alpha,
                linewidths=0, rasterized=n > CROWD, zorder=3,
            )  # fmt: skip
        if self.scale is not None:
            ax.figure.colorbar(self.scale, ax=ax, label=self.title, shrink=0.7)
        elif self.names:
            handles = [
                Line2D([], [], ls="", marker=_marker(group), color=self.rgba[first])
                for group, first in zip(*np.unique(self.group, return_index=True), strict=True)
            ]
            ax.legend(
                handles, self.names, title=self.title,
                loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8,
                title_fontsize=8.5, handletextpad=0.2, alignment="left",
            )  # fmt: skip


def _marker(group: int | np.integer) -> str:
    return MARKERS[group % len(MARKERS)]


def coloring(color: Any, encoding: Encoding) -> Coloring:
    rows, n = encoding.rows, len(encoding.rows)
    if color is None:
        return Coloring(np.repeat(to_rgba_array(canvas.BLUE), n, axis=0), np.zeros(n, int))
    color = matched(color, rows, encoding.named_rows or not rows.equals(pd.RangeIndex(n)), "color")
    if np.shape(color) not in ((n,), (n, 1)):
        raise InputError(
            f"color needs a label or a number for each of the {n:,} rows, but its shape is "
            f"{np.shape(color)}."
        )
    values = pd.DataFrame(color).iloc[:, 0] if np.ndim(color) == 2 else pd.Series(color)
    title = canvas.text(values.name) if isinstance(values.name, str) else ""
    if values.dtype.kind in "iuf":
        numbers = np.ma.masked_invalid(values.to_numpy(float, na_value=np.nan))
        distinct = np.unique(numbers.compressed())
        if len(distinct) > FEW or np.any(distinct % 1):
            shades = matplotlib.colormaps["viridis"].with_extremes(bad=canvas.FAINT)
            scale = ScalarMappable(Normalize(distinct[0], distinct[-1]), shades)
            return Coloring(scale.to_rgba(numbers), np.zeros(n, int), title, scale=scale)
    return _by_label(values, title)


def _by_label(values: pd.Series, title: str) -> Coloring:
    labels = pd.Categorical(values).remove_unused_categories()
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories))
    kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
    names = [
        canvas.text(f"{level:.15g}" if isinstance(level, float) else level)
        for level in labels.categories[kept]
    ]
    shades = [canvas.PALETTE[at % len(canvas.PALETTE)] for at in range(len(kept))]
    group, missing = np.searchsorted(kept, labels.codes), labels.codes < 0
    rare = ~missing & ~np.isin(labels.codes, kept)
    for at, name, shade in ((rare, "(other)", canvas.GREY), (missing, "(missing)", canvas.FAINT)):
        if at.any():
            group[at] = len(names)
            names.append(name)
            shades.append(shade)
    return Coloring(to_rgba_array(shades)[group], group, title, tuple(names))
