"""Statistics of the data against those of tables simulated from the fit."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca import arguments
from bayes_epca.checks.subsamples import LEAST_VARIANCE, observed_chunks
from bayes_epca.results import result_of
from bayes_epca.results.cellwise import select_rows

TOTAL = "column total"


def predictive_checks(
    estimator: Any, *, draws: int = 200, prob: float = 0.9, rows: Any = None, random_state: Any = 0
) -> pd.DataFrame:
    """Compare the observed cells with `draws` simulated copies of them.

    The index is (check, of). The checks are the share of "zeros" in each discrete family; the
    "dispersion" of each family, the mean of (x − mean)² / variance, less counts whose variance is
    under 0.1; and each "column total".

    The columns are `observed`; the simulated median, `expected`, and central interval, `lower` to
    `upper`; and `p_value`, the share of copies above the data, with ties counted as half.

    Each copy comes from its own draw of a posterior. For `EPCA` all come from the point estimate,
    so the intervals omit its uncertainty. `rows` are positions that select a part of the table.
    """
    result, rng = result_of(estimator), np.random.default_rng(arguments.seed(random_state))
    count, tail = arguments.whole("draws", draws, 2), (1 - arguments.real("prob", prob, 0, 1)) / 2
    problem, every = select_rows(result.problem, result.thinned(count), rows)
    chosen, schema = every[np.arange(count) % len(every)], result.schema

    # Each sum has the axes (data or copy, draw).
    sums: dict[tuple[str, str], Any] = defaultdict(float)
    masses: dict[tuple[str, str], Any] = defaultdict(float)
    totals = np.zeros((2, count, problem.shape[1]))
    for _, index, block, eta, weight in observed_chunks(problem, chosen):
        family = block.family
        both = np.stack([np.broadcast_to(block.x, eta.shape), family.draw(rng, eta)])
        both = np.where(weight > 0, both, 0)
        in_units = schema.means(schema.groups[index], both)
        totals[:, :, block.columns] += np.einsum("bsij,ij->bsj", in_units, weight)
        if family.discrete:
            sums["zeros", family.name] += np.einsum("bsij,ij->bs", both == 0, weight)
            masses["zeros", family.name] += weight.sum()
        variance = family.variance(eta)
        least = LEAST_VARIANCE if family.discrete else 0
        usable = np.isfinite(variance) & (variance > least) & (weight > 0)
        with np.errstate(all="ignore"):
            pearson = np.where(usable, (both - block.family.cell_mean(eta)) ** 2 / variance, 0)
        sums["dispersion", family.name] += np.einsum("bsij,ij->bs", pearson, weight)
        masses["dispersion", family.name] += np.einsum("sij,ij->s", usable, weight)

    kept = [key for key in sums if np.all(masses[key] > 0)]
    data, copies = np.dstack([*(sums[key] / masses[key] for key in kept), totals])
    lower, middle, upper = np.quantile(copies, [tail, 0.5, 1 - tail], axis=0)
    tied = np.isclose(copies, data, rtol=1e-12, atol=0)
    labels = [*kept, *((TOTAL, label) for label in schema.labels)]
    table = pd.DataFrame(index=pd.MultiIndex.from_tuples(labels, names=["check", "of"]))
    table = table.assign(observed=np.median(data, 0), expected=middle, lower=lower, upper=upper)
    return table.assign(p_value=np.where(tied, 0.5, copies > data).mean(axis=0))
