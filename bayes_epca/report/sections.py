"""The page's pictures and tables."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bayes_epca import plot
from bayes_epca.checks import predictive
from bayes_epca.checks.subsamples import sample_rows
from bayes_epca.errors import InputError
from bayes_epca.inference.mcmc.convergence import arviz
from bayes_epca.plot import chains, colors, scores
from bayes_epca.report import facts
from bayes_epca.results import Result

DPI, HALF = 130, (5.0, 4.0)
#: The components whose loadings are drawn, and the column totals that are listed.
MOST_LOADINGS, WORST_TOTALS = 6, 5
CHECKED_CELLS, CHECKED_DRAWS = 30_000, 100


@dataclass(frozen=True)
class Item:
    """A picture or a table with its caption. With neither, the caption says what is absent."""

    title: str
    caption: str
    image: str = ""  # a PNG in base 64
    table: pd.DataFrame | None = None
    wide: bool = False


def _figure(size: tuple[float, float]) -> Figure:
    """A figure that pyplot never sees, so it needs no display and no closing."""
    figure = Figure(size, DPI, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def _encoded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI)
    return base64.b64encode(buffer.getvalue()).decode()


def _picture(
    title: str, caption: str, draw: Callable[..., Any], size: tuple[float, float] = HALF
) -> Item:
    figure = _figure(size)
    try:
        draw(ax=figure.add_subplot())
    except InputError as error:
        return Item(title, f"Left out. {error}")
    return Item(title, caption, _encoded(figure), wide=size[0] > HALF[0])


def components(result: Result, color: Any) -> list[Item]:
    # A bad argument is the caller's to mend, where a plot that cannot be drawn is just left out.
    colors.coloring(color, result.encoding)
    k, (n, d) = result.rank, result.problem.shape
    if not k:
        return [Item("None", "The model has no components: it holds only the other terms.")]
    rows = partial(plot.biplot, result, color=color)
    items = [
        _picture(
            "Biplot",
            "Each point is a row. A column's predictor rises in the direction of its arrow.",
            rows, (8, 6.2),
        )
        if k > 1
        else _picture("Rows", "The rows along the component.", rows, scores.ranking_size(n)),
        Item("Strength", "The drop in deviance as each axis is added.",
             table=facts.components(result)),
    ]  # fmt: skip
    if k > 1:
        caption = "Weak components level off towards the size that noise alone would give."
        items.append(_picture("Scree", caption, partial(plot.scree, result), (HALF[0], 3)))
    for index, name in enumerate(result.component_labels[:MOST_LOADINGS]):
        draw = partial(plot.loadings, result, index + 1)
        size = HALF[0], 1.3 + 0.18 * min(d, 15)
        items.append(_picture(f"Loadings of {name}", "The columns that it moves most.", draw, size))
    if k > 1 and d > 2:
        caption = "Through the components alone: with no noise, it exceeds the data's."
        draw = partial(plot.correlation, result)
        items.append(_picture("Correlation", caption, draw, (7.5, 6.6) if d > 12 else HALF))
    return items


def convergence(result: Result) -> list[Item]:
    if result.trace is not None and not len(result.trace):
        return [Item("Optimiser", f"No steps were taken. {result.verdict}")]
    if result.posterior is None:
        caption = "The objective should fall steadily."
        return [_picture("Optimiser", caption, partial(plot.trace, result), (HALF[0], 3.2))]
    if not result.posterior.sampled:
        limits = (
            "The approximation treats the rows and the columns as independent and normal. Its "
            "intervals are least reliable for rare columns, weak components and small tables. To "
            "check them, run NUTS on a part of the table."
        )
        return [Item("Variational fit", f"{result.verdict} {limits}", wide=True)]
    idata = chains.watched(result)
    table = arviz().summary(idata, round_to="none").astype(float)
    table = table[["r_hat", "ess_bulk", "ess_tail", "mean", "sd", "mcse_mean"]]
    shown = table.map(facts.number).assign(r_hat=table["r_hat"].map("{:.3f}".format))
    items = [
        Item(
            "ArviZ summary",
            "The leading singular values, then the slowest to mix of the other identified "
            "quantities. Aim for R-hat below 1.01 and effective sample sizes above 400.",
            table=shown.rename(lambda name: name.replace(r"\$", "$")), wide=True,
        )
    ]  # fmt: skip
    captions = {
        "trace": "The chains should overlap, with no drift. Black ticks mark any divergences.",
        "rank": "Chains that sample the same distribution have uniform ranks: flat in this plot.",
        "energy": "Transitions much narrower than the marginal energy mean slow exploration.",
    }
    for kind, caption in captions.items():
        wide = kind != "energy"
        figure = _figure(chains.figure_size(idata, kind) if wide else (HALF[0], 3.2))
        image = _encoded(chains.draw(idata, kind, figure))
        items.append(Item(f"ArviZ {kind} plot", caption, image, wide=wide))
    return items


def checks(result: Result) -> list[Item]:
    caption = "Tails steeper than the line mean more spread than the family allows."
    if result.posterior is None:
        caption += " A point estimate absorbs some noise, which flattens the slope."
    items = [_picture("Quantile residuals", caption, partial(plot.qq, result))]
    caption = "The diamonds should follow the line. A large ε tilts them, as it shrinks the means."
    for name in dict.fromkeys(family.name for family in result.problem.families):
        draw = partial(plot.observed_fitted, result, family=name)
        items.append(_picture("Observed and fitted", caption, draw))
    return [*items, _predictive(result)]


def _predictive(result: Result) -> Item:
    title = "Predictive checks"
    rows = sample_rows(result, CHECKED_CELLS)
    try:
        table = predictive.predictive_checks(result, draws=CHECKED_DRAWS, rows=rows)
    except InputError as error:
        return Item(title, f"Left out. {error}")
    is_total = table.index.get_level_values("check") == predictive.TOTAL
    totals = table[is_total]
    outside = ((totals.observed < totals.lower) | (totals.observed > totals.upper)).sum()
    # Many p-values tie at 0 or 1, so the miss, in widths of the interval, breaks ties.
    miss = (totals.observed - totals.expected).abs() / (totals.upper - totals.lower)
    worst = np.lexsort([-miss.fillna(0), -(totals.p_value - 0.5).abs()])[:WORST_TOTALS]
    kept = pd.concat([table[~is_total], totals.iloc[worst]])
    shown = (
        kept.drop(columns="p_value").map(facts.number).assign(p=kept.p_value.map("{:.2f}".format))
    )
    shown.index = pd.Index([f"{check}: {of}" for check, of in kept.index])
    source = "the point estimate" if result.posterior is None else "the posterior"
    part = "The data" if len(rows) == result.problem.shape[0] else f"A sample of {len(rows):,} rows"
    caption = (
        f"{part} against {CHECKED_DRAWS} copies simulated from {source}, with 90% intervals. A "
        f"p-value near 0 or 1 marks a feature that the model misses. Of {len(totals):,} column "
        f"totals, {outside:,} fell outside, as up to a tenth do by chance. The most extreme are "
        "listed."
    )
    if result.posterior is None:
        caption += " A point estimate's shrinkage and overfitting can also give extreme p-values."
    return Item(title, caption, table=shown, wide=True)
