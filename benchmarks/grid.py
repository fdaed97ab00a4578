"""The default point estimate at rank 3 against the model with no components, on simulated tables.

    python benchmarks/grid.py [SEED] [KIND …]

There are 72 tables, each with 0, 50, 90 and 95% of its cells missing. A further tenth of the rest
is hidden. A line's `gain` is the mean log density of the cells that the fit did not see, less the
no-component model's. Those cells are drawn afresh many times, so that luck does not decide.
`gain_of_means` gives both fits the same Gaussian scale, the no-component model's.
"""

import itertools
import sys
import warnings

import numpy as np
import pandas as pd
import scipy.stats
from scipy.special import expit

import bayes_epca as be

SHAPES, SIGNALS, RANKS = ((40, 15), (400, 12), (150, 100)), (0.3, 0.7, 1.4), (1, 3)
FAMILIES = {"binary": "bernoulli", "counts": "poisson", "clumped": "poisson", "real": "gaussian"}
MISSING, REPLICATES = (0.0, 0.5, 0.9, 0.95), 50


def simulate(kind, shape, signal, rank, rng):
    """The table, and then `REPLICATES` more from the same Θ."""
    (n, d), shape = shape, (1 + REPLICATES, *shape)
    low_rank = rng.normal(size=(n, rank)) @ rng.uniform(-1.7, 1.7, (rank, d))
    theta = rng.normal(0, 1, d) + signal * low_rank / np.sqrt(rank)
    if kind == "binary":
        return 1.0 * (rng.random(shape) < expit(1.5 * theta))
    if kind == "real":
        return theta + rng.normal(size=shape)
    clumps = 3 * rng.gamma(1.0, 1.0, shape) if kind == "clumped" else np.ones(shape)
    return 1.0 * rng.poisson(np.exp(theta + 0.5) * clumps)


def gains(tables, hidden, family):
    """The two gains, the largest mean over the largest cell, and whether the fit converged."""
    X = np.where(hidden, np.nan, tables[0])
    fit, null = (be.EPCA(rank, family).fit(X) for rank in (3, 0))

    def score(means, spread):
        x, mean = tables[1:, hidden], means.fitted()[hidden]
        if family == "gaussian":
            return scipy.stats.norm(mean, spread.dispersion_["scale"]).logpdf(x).mean()
        return getattr(scipy.stats, family)(mean).logpmf(x).mean()

    found = np.array([score(fit, fit), score(fit, null)]) - score(null, null)
    return *found.round(4), round(fit.fitted().max() / np.nanmax(X), 2), fit.converged_


def main(seed, kinds):
    warnings.simplefilter("ignore")
    columns = ["kind", "n", "d", "signal", "rank", "missing", "gain", "gain_of_means"]
    columns += ["largest_mean", "converged"]
    print(*columns, sep=",")
    lines = []
    for number, (kind, shape, *truth) in enumerate(
        itertools.product(FAMILIES, SHAPES, SIGNALS, RANKS)
    ):
        rng = np.random.default_rng([seed, number])
        X, family = simulate(kind, shape, *truth, rng), FAMILIES[kind]
        for missing in MISSING if kind in kinds else ():
            hidden = rng.random(shape) > 0.9 * (1 - missing)
            try:
                found = gains(X, hidden, family)
            except be.InputError as error:
                print(kind, shape, missing, error, file=sys.stderr)
                continue
            lines.append((kind, *shape, *truth, missing, *found))
            print(*lines[-1], sep=",", flush=True)
    groups = pd.DataFrame(lines, columns=columns).groupby(["kind", "missing"])["gain"]
    summary = groups.agg(median="median", worst="min", losses=lambda x: (x < -0.01).sum())
    print(summary.round(3).to_string(), file=sys.stderr)


if __name__ == "__main__":
    words = sys.argv[1:]
    main(int(next(filter(str.isdigit, words), 0)), set(words) & set(FAMILIES) or FAMILIES)
