"""Studies that cannot be fitted as they are given."""

import numpy as np
import pandas as pd

from bayes_epca.core import Problem
from bayes_epca.data.table import check_bytes, some
from bayes_epca.errors import InputError
from bayes_epca.wording import option

#: A mean weight above this is more likely a survey's expansion factor than a count of rows.
HEAVY_WEIGHT = 100
RESCALING = (
    "Weights count as rows. Scale survey weights w to their effective sample size, "
    "w * w.sum() / (w**2).sum()"
)


def check_total_weight(problem: Problem) -> None:
    total, k = float(problem.row_weight.sum()), problem.n_components
    if total < k + 1 and np.any(problem.row_weight != 1):
        raise InputError(
            f"{option('sample_weight')} adds up to {total:.3g}, and learning the scales of {k} "
            f"components needs at least {k + 1}. {RESCALING}."
        )


def check_groups(problem: Problem) -> None:
    if (groups := problem.terms.groups) is not None:
        # A fit holds a few copies of the curvature between each effect and its column's parameters.
        d, width = problem.shape[1], problem.n_components + problem.row_design.shape[1]
        size = 32 * d * (sum(groups.sizes) * (width + 1) + len(groups.ends) + groups.crossed**2)
        what = f"The effects of {sum(groups.sizes):,} groups on each of {d:,} columns"
        check_bytes(
            size, what, f"Use fewer columns, or move the groups to {option('score_formula')}"
        )


def about_weights(problem: Problem) -> list[str]:
    mean, total = problem.row_weight.mean(), problem.row_weight.sum()
    if mean <= HEAVY_WEIGHT:
        return []
    return [
        f"The mean {option('sample_weight')} is {mean:,.0f}, so the fit is as sure as if it had "
        f"{total:,.0f} rows. {RESCALING}, unless each really is a number of repeats."
    ]


def check_linked(problem: Problem, rows: pd.Index, columns: pd.Index) -> None:
    """Refuse parts that share no row and no column: each could turn its components by itself."""
    if not problem.n_components or any(block.complete for block in problem.blocks):
        return
    if problem.sparse and problem.observed_share > 0.95:
        return  # the mask would outweigh the table, and only a sliver could be cut off
    seen = np.zeros(problem.shape, bool)
    for block in problem.blocks:
        for at, piece in block.chunks():
            seen[at, block.columns] = piece.cell_weights(problem.row_weight[at]) > 0
    parts, counts = list[str](), seen.sum(axis=0)
    while counts.any() and len(parts) < 2:
        inside, reached = np.zeros(len(counts), bool), np.arange(len(counts)) == counts.argmax()
        own = np.zeros(len(seen), bool)
        while (new := reached & ~inside).any():
            inside |= new
            fresh = seen[:, new].any(axis=1) & ~own
            own, reached = own | fresh, seen[fresh].any(axis=0)
        # A part with fewer cells than this says nothing about any component.
        if counts[inside].sum() > own.sum() + 2 * inside.sum():
            parts.append(f"rows {some(rows[own], 3)} with columns {some(columns[inside], 3)}")
        counts[inside] = 0
    if len(parts) > 1:
        raise InputError(
            f"The observed cells fall into parts that share no row and no column: {parts[0]}; and "
            f"{parts[1]}. Nothing links their components, so the cells between them cannot be "
            "predicted. Fit each part by itself, or add rows or columns that both have."
        )
