"""Names for points, moved apart each time the figure is drawn, when its size is known."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from bayes_epca.plot import canvas

#: The places tried for a name: distances in points, and turns from the outward direction.
DISTANCES = (3, 12, 22, 34, 48, 64)
TURNS = np.radians([0, 30, -30, 60, -60, 90, -90, 135, -135, 180])


class Names(Artist):
    """Earlier names get the better places. One that fits nowhere is hidden."""

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._notes: list[Annotation] = []
        self.set_in_layout(False)
        ax.add_artist(self)

    def add(self, labels: Iterable[Any], points: np.ndarray, color: str, size: float) -> None:
        for label, (x, y) in zip(labels, points, strict=True):
            note = self._ax.annotate(
                canvas.text(label), (x, y), (0, 0), textcoords="offset points", ha="center",
                va="center", fontsize=size, color=color, zorder=6, in_layout=False,
                path_effects=[withStroke(linewidth=2.2, foreground="white")],
                arrowprops={"arrowstyle": "-", "color": canvas.GREY, "linewidth": 0.5,
                            "linestyle": ":", "shrinkA": 0, "shrinkB": 1},
            )  # fmt: skip
            self._notes.append(note)

    def draw(self, renderer: Any) -> None:
        to_pixels, frame = self._ax.transData.transform, self._ax.bbox
        point, origin = renderer.points_to_pixels(1), to_pixels((0, 0))
        anchors = [to_pixels(note.xy) for note in self._notes]
        taken = [Bbox([anchor - point, anchor + point]) for anchor in anchors]
        for note, anchor in zip(self._notes, anchors, strict=True):
            note.set_visible(True)
            half = np.array(Text.get_window_extent(note, renderer).size) / 2 + point / 2
            outward = np.arctan2(*(anchor - origin)[::-1])
            for shift in _shifts(outward, half, point):
                box = Bbox([anchor + shift - half, anchor + shift + half])
                inside = frame.contains(*box.min) and frame.contains(*box.max)
                if inside and not box.count_overlaps(taken):
                    note.xyann = tuple(shift / point)
                    taken.append(box)
                    break
            else:
                note.set_visible(False)


def _shifts(outward: float, half: np.ndarray, point: float) -> Iterable[np.ndarray]:
    """From an anchor to the centre of a box with these half-widths, in pixels, nearest first."""
    for distance in DISTANCES:
        for angle in outward + TURNS:
            direction = np.array([np.cos(angle), np.sin(angle)])
            yield direction * distance * point + half * direction / np.abs(direction).max()
