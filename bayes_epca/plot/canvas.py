"""What the plots share: axes, colours, and the wording of labels."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_epca import arguments
from bayes_epca.errors import InputError
from bayes_epca.results import Result, estimates

#: Okabe and Ito's colours for colour-blind readers, with yellow last because it is faint on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442")
BLUE, ORANGE = PALETTE[:2]
INK, GREY, FAINT = "#222222", "#767676", "#D0D0D0"
SIZE = 6.4, 4.2


def new_figure(size: tuple[float, float]) -> Figure:
    # Importing pyplot is left to the callers who want a figure that it manages.
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    ax = new_figure(size).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: Any, most: int = 26) -> str:
    """A user's label on one short line, safe from mathtext. Long ones often differ at the end."""
    line = " ".join(str(label).split())
    if len(line) > most:
        line = f"{line[: most - most // 2 - 1]}…{line[-(most // 2) :]}"
    return line.replace("$", r"\$")


def note(ax: Axes, *parts: str) -> None:
    """Say above the axes what the marks mean, and what was left out."""
    ax.set_title("\n".join(filter(None, parts)), loc="left", fontsize=8.5, color="#555555")


def zero_line(ax: Axes) -> None:
    ax.axvline(0, color=FAINT, linewidth=0.8, zorder=0)


def rank(result: Result) -> int:
    """The number of components, for a plot that needs some."""
    if not result.rank:
        raise InputError("The fit has no components to plot. Fit it with n_components=1 or more.")
    return result.rank


def position(result: Result, component: int) -> int:
    return arguments.whole("component", component, 1, rank(result)) - 1


def axis_name(result: Result, index: int) -> str:
    share = f"{estimates.deviance_shares(result)[index]:.1%} of deviance" * estimates.has_shares(
        result
    )
    details = ", ".join(filter(None, [result.rotation_name, share]))
    return result.component_labels[index] + f" ({details})" * bool(details)


def probability(prob: float) -> float:
    return arguments.real("prob", prob, 0, 1)
