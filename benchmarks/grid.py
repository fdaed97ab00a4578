"""The default point estimate at rank 3 against the model with no components, on simulated tables.

    python benchmarks/grid.py [SEED] [KIND …]

There are 72 tables, each with 0, 50, 90 and 95% of its cells missing. A further tenth of the rest
is hidden. A line's `gain` is the mean log density of the cells that the fit did not see, less the
no-component model's.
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
MISSING = (0.0, 0.5, 0.9, 0.95)


def simulate(kind, shape, signal, rank, rng):
    n, d = shape
    low_rank = rng.normal(size=(n, rank)) @ rng.uniform(-1.7, 1.7, (rank, d))
    theta = rng.normal(0, 1, d) + signal * low_rank / np.sqrt(rank)
    if kind == "binary":
        return 1.0 * (rng.random(shape) < expit(1.5 * theta))
    if kind == "real":
        return theta + rng.normal(size=shape)
    clumps = 3 * rng.gamma(1.0, 1.0, shape) if kind == "clumped" else 1.0
    return 1.0 * rng.poisson(np.exp(theta + 0.5) * clumps)


def held_out(X, hidden, family, rank):
    fit = be.EPCA(rank, family).fit(np.where(hidden, np.nan, X))
    x, mean = X[hidden], fit.fitted()[hidden]
    if family == "gaussian":
        return scipy.stats.norm(mean, fit.dispersion_["scale"]).logpdf(x).mean(), fit.converged_
    return getattr(scipy.stats, family)(mean).logpmf(x).mean(), fit.converged_


def main(seed, kinds):
    warnings.simplefilter("ignore")
    columns = ["kind", "n", "d", "signal", "rank", "missing", "gain", "converged"]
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
                (score, converged), (null, _) = (held_out(X, hidden, family, k) for k in (3, 0))
            except be.InputError as error:
                print(kind, shape, missing, error, file=sys.stderr)
                continue
            lines.append((kind, *shape, *truth, missing, round(score - null, 4), converged))
            print(*lines[-1], sep=",", flush=True)
    gains = pd.DataFrame(lines, columns=columns).groupby(["kind", "missing"])["gain"]
    summary = gains.agg(median="median", worst="min", losses=lambda x: (x < -0.01).sum())
    print(summary.round(3).to_string(), file=sys.stderr)


if __name__ == "__main__":
    words = sys.argv[1:]
    main(int(next(filter(str.isdigit, words), 0)), set(words) & set(FAMILIES) or FAMILIES)
