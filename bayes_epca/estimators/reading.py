"""What a fit says about its own components and columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_epca.core.measure import rows_are_long
from bayes_epca.core.problem import Factors, Problem
from bayes_epca.data.encoding import densified
from bayes_epca.data.schema import Schema
from bayes_epca.errors import InputError
from bayes_epca.estimators import outputs
from bayes_epca.inference import axes
from bayes_epca.inference.coordinates import Draws, long_frames
from bayes_epca.inference.gauge import CLEARANCE

#: Two axes are too close to tell apart if the sine of the angle by which the draws turn in their
#: plane has a standard deviation above this: about 9°. A free turn gives 0.43.
TURNING = 0.15
MOST_CORRELATED = 10_000


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-2, keepdims=True), 1e-300)


def component_table(
    problem: Problem, draws: Factors, labels: list[str], prob: float
) -> pd.DataFrame:
    """A component is distinct from noise if each draw nearly spans its mean direction."""
    lengths = axes.singular_values(draws, problem.row_weight)
    sides = _unit(draws.scores), _unit(draws.loadings.mT)
    direction = _unit(sides[0 if rows_are_long(problem) else 1].mean(axis=0))
    spanned = np.linalg.norm(long_frames(problem, draws).mT @ direction, axis=1)
    distinct = np.all(
        [x.mean(axis=0) > CLEARANCE * x.std(axis=0) for x in (lengths, spanned)], axis=0
    )
    turning = np.min([(side.mT @ _unit(side.mean(axis=0))).std(axis=0) for side in sides], axis=0)
    close = (np.maximum(turning, turning.T) > TURNING) & np.outer(distinct, distinct)
    np.fill_diagonal(close, False)
    lower, upper = np.quantile(lengths, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    columns = {
        "singular_value": lengths.mean(axis=0), "lower": lower, "upper": upper,
        "distinct_from_noise": distinct,
        "too_close_to": [", ".join(np.array(labels)[row]) for row in close],
    }  # fmt: skip
    return pd.DataFrame(columns, pd.Index(labels, name="component"))


def correlation_roots(draws: Factors, weight: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(draws, k, m) R with RᵀR the correlation of some columns of the low-rank part."""
    if len(columns) > MOST_CORRELATED:
        raise InputError(
            f"The correlations of {len(columns):,} columns would take "
            f"{len(columns) ** 2 * 8 / 2**30:.1f} GiB. Choose up to "
            f"{MOST_CORRELATED:,} with columns=…"
        )
    scores = draws.scores - np.average(draws.scores, axis=1, weights=weight, keepdims=True)
    triangle = np.linalg.qr(scores * np.sqrt(weight)[:, None], mode="r")
    return _unit(triangle @ draws.loadings[:, :, columns])


@dataclass(frozen=True)
class Compression:
    #: The table's numbers over the code's, with the loadings and intercepts counted once.
    ratio: float
    #: The same for each further row.
    row_ratio: float
    #: The root mean square error of the observed cells, in the table's units.
    rmse: float
    #: `rmse` over that of the column means.
    relative_error: float


def compression(schema: Schema, problem: Problem, factors: Factors) -> Compression:
    problem = densified(problem, "The table", "Pass some of its rows as X")
    values = outputs.observed(schema, problem)
    decoded = outputs.mean_cells(schema, problem, Draws.single(problem, factors), "mean")
    for block in problem.blocks:
        if block.family.width > 1:
            values[:, block.columns] /= block.family.limits()[1]
    n, d = len(values), len(schema.columns)
    per_row = factors.rank + factors.row_coef.shape[1]
    cells = np.ma.masked_invalid(values)
    rmse, spread = (
        float(np.sqrt(np.mean((cells - x) ** 2))) for x in (decoded, cells.mean(axis=0))
    )
    size = n * per_row + factors.loadings.size + factors.column_coef.size
    return Compression(
        n * d / max(size, 1),
        d / per_row if per_row else np.inf,
        rmse,
        rmse / spread if spread else np.nan,
    )
