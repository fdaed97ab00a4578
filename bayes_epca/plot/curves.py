"""Plots of a search: over the optimiser's steps, and over ranks."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayes_epca.errors import InputError
from bayes_epca.plot import canvas
from bayes_epca.results import result_of


def trace(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """How far the objective of an `EPCA` stood above its least value, at each step."""
    result = result_of(estimator)
    if result.trace is None:
        raise InputError("A posterior has no optimiser's trace. Use plot.diagnostics, or its map_.")
    if not len(result.trace):
        raise InputError("The fit took no optimiser steps, so it has no trace to plot.")
    gaps = np.asarray(result.trace) - np.min(result.trace)
    ax = canvas.axes(ax)
    ax.plot(np.arange(1, len(gaps) + 1), gaps, ".-", color=canvas.BLUE, linewidth=1, markersize=3)
    if gaps.any():
        ax.set_yscale("log", nonpositive="mask")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Step", ylabel="Objective above its least value")
    # The curve plunges at the last step of any run, so it cannot be left to give the verdict.
    canvas.note(ax, "The optimiser " + ("converged" if result.converged else "did not converge"))
    return ax


def rank_curve(selection: Any, *, ax: Axes | None = None) -> Axes:
    """The held-out scores of `select_rank`'s result, with one line for each ε that was tried."""
    if not (hasattr(selection, "table") and hasattr(selection, "best_rank")):
        raise InputError(f"Expected the result of select_rank, not {type(selection).__name__}.")
    table = selection.table.sort_values("rank", kind="stable")
    # An automatic ε differs from rank to rank, and still makes one curve.
    fixed = table["epsilon"].duplicated(keep=False) | (table["rank"].nunique() == 1)
    curves = table.groupby(table["epsilon"].map("ε = {:.3g}".format).where(fixed, "automatic ε"))

    ax = canvas.axes(ax)
    for number, (label, part) in enumerate(curves):
        shade = canvas.PALETTE[number % len(canvas.PALETTE)]
        ax.errorbar(
            part["rank"], part["score"], part["se"], marker="o", markersize=4,
            linewidth=1.2, color=shade, label=label * (len(curves) > 1),
        )  # fmt: skip
    failed = table[~table["converged"].astype(bool)]
    if len(failed):
        ax.scatter(
            failed["rank"], failed["score"], 70, canvas.INK, marker="x", zorder=4,
            label="did not converge",
        )  # fmt: skip
    chosen = f"chosen rank: {selection.best_rank}"
    ax.axvline(selection.best_rank, color=canvas.GREY, linestyle="--", linewidth=1, label=chosen)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="Rank", ylabel="Mean held-out log density")
    ax.legend(frameon=False, fontsize=8.5)
    canvas.note(ax, "Higher is better. Bars: one standard error of the difference from the highest")
    return ax
