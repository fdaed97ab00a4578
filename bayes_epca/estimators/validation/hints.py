"""Advice on the model, given as warnings and repeated in the summary."""

from typing import Any

import numpy as np

from bayes_epca.core import Parameters, Problem
from bayes_epca.data.encoding import Encoding
from bayes_epca.data.schema import suggest
from bayes_epca.data.table import Table, show
from bayes_epca.families import Likelihood
from bayes_epca.wording import either, make_missing, option

#: An axis tracks the row totals when it moves every column one way, and correlates this much.
TRACKING = 0.85
#: A count is outlying if it is this many times the tenth largest.
OUTLYING, PLACE = 100, 10


def about_family(problem: Problem, standardized: bool) -> list[str]:
    (block,) = problem.blocks
    if standardized or not block.whole or any(np.any(x < 0) for x in block.values()):
        return []
    most = max(x.max(initial=0) for x in block.values())
    kind = "only 0 and 1" if most <= 1 else "only whole numbers from 0 up"
    return [
        f"The table holds {kind}, but no family was given, so it was fitted as Gaussian. Consider "
        f"the family {suggest(np.array([0, most]))}. To keep this fit without the warning, ask for "
        "'gaussian'."
    ]


def about_row_totals(problem: Problem, params: Parameters) -> list[str]:
    counts = [b for b in problem.blocks if b.family.expects_counts and b.family.width == 1]
    # With no intercepts, some axis has to carry the table's level.
    exempt = problem.row_effect or not problem.intercept or min(problem.shape) < 3
    if exempt or len(counts) < len(problem.blocks):
        return []
    sums, seen = np.sum([block.by_row() for block in counts], axis=0)
    means: Any = sums / np.maximum(seen, 1)
    depth: Any = np.log(means + 0.01 * np.mean(means) + 1e-300)[seen > 0]
    for index, (scores, loadings) in enumerate(zip(params.scores.T, params.loadings, strict=True)):
        one_way = abs(loadings.sum()) > 0.6 * np.abs(loadings).sum()
        if one_way and depth.std() > 1e-9 and scores[seen > 0].std() > 0:
            correlation = abs(np.corrcoef(depth, scores[seen > 0])[0, 1])
            if correlation > TRACKING:
                return [
                    f"Component {index + 1} mostly tracks the row totals (correlation "
                    f"{correlation:.2f} with their log). If they reflect depth or effort, set "
                    f"{option('row_effect', True)}."
                ]
    return []


def _fractional_counts(problem: Problem) -> Likelihood | None:
    return next((b.family for b in problem.blocks if b.family.expects_counts and not b.whole), None)


def about_units(problem: Problem) -> list[str]:
    if (family := _fractional_counts(problem)) is None:
        return []
    return [
        f"The {family.name} cells are not whole numbers, so the widths of the intervals "
        "depend on their units: multiplying the table by 100 would narrow them tenfold. "
        f"Use raw counts, or {either('Multinomial(total=…)', '--total N')} to say what a "
        "multinomial row is worth."
    ]


def about_layers(problem: Problem, table: Table) -> list[str]:
    if table.layers is None or (family := _fractional_counts(problem)) is None:
        return []
    return [table.layers.not_counts(f"the {family.name} family")]


def about_outliers(problem: Problem, encoding: Encoding, table: Table) -> list[str]:
    """One count, such as a code for a missing cell, can outweigh all the others."""
    for group, block in zip(encoding.schema.groups, problem.blocks, strict=True):
        if not block.family.log_counts and not block.family.compositional:
            continue
        top = np.zeros(PLACE)
        for values in block.values():
            top = np.sort(np.concatenate([top, values[values > top[0]]]))[-PLACE:]
        if not top[0] or top[-1] < OUTLYING * top[0]:
            continue
        for rows, columns, values in table.nonzeros(group.sources):
            if (found := np.flatnonzero(values == top[-1])).size:
                cell = table.cell(rows[found[0]], group.sources[columns[found[0]]])
                return [
                    f"The count {show(top[-1])} at {cell} is {top[-1] / top[0]:,.0f} times the "
                    "tenth largest, so the fit and its share of the deviance mostly describe that "
                    f"one cell. If it is an error or a code, make it {make_missing()}."
                ]
    return []


def about_offsets(problem: Problem) -> list[str]:
    """An offset that varies far more than the log of the row totals was probably not logged."""
    block = problem.blocks[0]
    if block.offset is None or block.offset.shape[1] > 1 or not block.family.log_counts:
        return []
    sums, seen = block.by_row()
    used = (seen > 0) & (len(block.offset) > 1)
    if used.sum() < 2:
        return []
    spread, own = block.offset[used].std(), np.log((sums[used] + 0.5) / seen[used]).std()
    if spread < max(2, 3 * own):
        return []
    return [
        f"The offset has a standard deviation of {spread:.1f}, but the log of the row totals only "
        f"{own:.1f}. An offset is on the link scale: check that it is the log of the effort."
    ]
