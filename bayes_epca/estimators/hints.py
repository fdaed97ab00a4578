"""Advice on the model, given as warnings and repeated in the summary."""

from typing import Any

import numpy as np

from bayes_epca.core.problem import Factors, Problem
from bayes_epca.data.schema import suggest
from bayes_epca.families import Multinomial, NegativeBinomial, Poisson

#: An axis tracks the row totals when it moves every column one way, and correlates this much.
TRACKING = 0.85


#: The default family. It is built at run time so that it is a different object from any
#: "gaussian" that a user writes: leaving the family out can then be told from asking for it.
GAUSSIAN = "".join(("gauss", "ian"))


def about_family(problem: Problem, standardized: bool) -> list[str]:
    (block,) = problem.blocks
    if standardized or np.any(block.x[:8] % 1) or np.any(block.x % 1) or block.x.min() < 0:
        return []
    kind = "only 0 and 1" if block.x.max() <= 1 else "only whole numbers from 0 up"
    return [
        f"The table holds {kind}, but no family was given, so it was fitted as Gaussian. Consider "
        f"the family {suggest(block.x)}. To keep this fit without the warning, ask for 'gaussian'."
    ]


def about_row_totals(problem: Problem, factors: Factors) -> list[str]:
    counts = [b for b in problem.blocks if isinstance(b.family, Poisson | NegativeBinomial)]
    if problem.row_effect or len(counts) < len(problem.blocks) or min(problem.shape) < 3:
        return []
    seen = sum(block.weigh(np.ones_like(block.x)).sum(axis=1) for block in counts)
    means: Any = sum(block.weigh(block.x).sum(axis=1) for block in counts) / np.maximum(seen, 1)
    depth: Any = np.log(means + 0.01 * np.mean(means) + 1e-300)[seen > 0]
    for index, (scores, loadings) in enumerate(
        zip(factors.scores.T, factors.loadings, strict=True)
    ):
        one_way = abs(loadings.sum()) > 0.6 * np.abs(loadings).sum()
        if one_way and depth.std() > 1e-9 and scores[seen > 0].std() > 0:
            correlation = abs(np.corrcoef(depth, scores[seen > 0])[0, 1])
            if correlation > TRACKING:
                return [
                    f"Component {index + 1} mostly tracks the row totals (correlation "
                    f"{correlation:.2f} with their log). If they reflect depth or effort, set "
                    "row_effect=True."
                ]
    return []


def about_units(problem: Problem) -> list[str]:
    for block in problem.blocks:
        family = block.family
        free = isinstance(family, Multinomial) and family.total is None
        if (free or isinstance(family, Poisson | NegativeBinomial)) and np.any(block.x % 1):
            return [
                f"The {family.name} cells are not whole numbers, so the widths of the intervals "
                "depend on their units: multiplying the table by 100 would narrow them tenfold. "
                "Use raw counts, or Multinomial(total=…) to say what a row is worth."
            ]
    return []
