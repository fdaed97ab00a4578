"""Held-out scores over a grid of ε, on real and simulated tables: the data behind the default.

    python benchmarks/tune_epsilon.py mode DATA_DIR > mode.csv
    python benchmarks/tune_epsilon.py posterior DATA_DIR > posterior.csv

A tenth of the cells is hidden. A line's `gain` is its mean log density less the no-component
model's; the multiple `auto` marks the default.
"""

import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit

import bayes_epca as be
from bayes_epca.data import encoding
from bayes_epca.data.inputs import as_table
from bayes_epca.inference import cells
from bayes_epca.inference.epsilon import evidence

#: Multiples of parameters per observed cell.
GRID = {"mode": [0.03, 0.1, 0.3, 0.6, 1, 2, 4, 10, 30], "posterior": [0.01, 0.05, 0.25, 1]}
REAL = [
    ("house_votes84", "bernoulli", False, (2, 4)),
    ("senate109", "bernoulli", False, (2, 5)),
    ("rehnquist", "bernoulli", False, (2,)),
    ("lsat6", "bernoulli", False, (1,)),
    ("spider", "poisson", False, (2, 3)),
    ("ants", "poisson", True, (2, 4)),
    ("ants", "negative_binomial", True, (2,)),
    ("microbial", "poisson", True, (2, 5)),
    ("kelp_cover", be.families.Binomial(80), False, (3,)),
    ("votes_repub", "gaussian", False, (2, 4)),
    ("votes_repub", "beta", False, (2,)),
    ("kola_moss", "gamma", False, (3,)),
    ("bfi", "ordinal", False, (5,)),
    ("pbmc", "poisson", True, (5,)),
]


def real_tables(folder):
    for name, family, row_effect, ranks in REAL:
        if name == "pbmc":
            X = scipy.sparse.load_npz(folder / "large/pbmc2k.npz")[::8, ::8].toarray()
        else:
            X = pd.read_csv(folder / f"{name}.csv", index_col=0).to_numpy()[:900]
        for rank in ranks:
            yield name, X.astype(float), {"family": family, "row_effect": row_effect}, rank


def simulated_tables(shapes, signals):
    rng = np.random.default_rng(0)
    for (n, d), kind in itertools.product(shapes, ("binary", "counts", "clumped", "real")):
        for signal, true_rank in itertools.product(signals, (1, 3)):
            low_rank = rng.normal(size=(n, true_rank)) @ rng.uniform(-1.7, 1.7, (true_rank, d))
            theta = rng.normal(0, 1, d) + signal * low_rank / np.sqrt(true_rank)
            rate = np.exp(theta + 0.5)
            family, X = {
                "binary": ("bernoulli", rng.random((n, d)) < expit(1.5 * theta)),
                "counts": ("poisson", rng.poisson(rate)),
                "clumped": ("poisson", rng.poisson(3 * rate * rng.gamma(1.0, 1.0, (n, d)))),
                "real": ("gaussian", theta + rng.normal(size=(n, d))),
            }[kind]
            yield f"{kind}-{n}x{d}-s{signal}-r{true_rank}", X * 1.0, {"family": family}, 3


def held_out(estimator, X, hidden):
    fit = estimator.fit(pd.DataFrame(X).mask(hidden))._fitted
    full = encoding.new_rows(fit.encoding, fit.problem, as_table(X), encoding.Sides())
    scores, counts = cells.held_out_scores(full, fit.problem, fit.thinned(200))
    return scores.sum() / counts.sum()


def main(kind, folder, multiples):
    warnings.simplefilter("ignore")
    if kind == "mode":
        tables = [
            *real_tables(folder),
            *simulated_tables([(40, 15), (400, 12), (150, 100)], (0.3, 0.7, 1.4)),
        ]
    else:
        small = [
            t for t in real_tables(folder) if t[0] not in ("bfi", "kelp_cover", "pbmc") and t[3] < 4
        ]
        tables = [*small, *simulated_tables([(60, 20)], (0.5, 1.2))]
    print("table,family,rank,ratio,noise_to_signal,surplus,dispersion,multiple,epsilon,gain")
    for name, X, options, rank in tables:
        hidden = np.random.default_rng(1).random(X.shape) < 0.1
        template = be.EPCA(rank, tol=1e-5, **options)
        seen = template._encode(np.where(hidden, np.nan, X))[-1]
        setup = template._setup(seen, rank)
        found = evidence(setup.problem, setup.spectrum)
        # A huge ε gives the no-component model, with the programs that are already compiled.
        null = held_out(template.set_params(epsilon=1e4), X, hidden)
        if kind == "posterior":
            template = be.BayesianEPCA(
                rank, chains=1, draws=150, warmup=100, target_accept=0.85, **options
            )
        for multiple in multiples:
            template.set_params(epsilon="auto" if multiple == "auto" else multiple * found.ratio)
            gain = held_out(template, X, hidden) - null
            family = setup.problem.families[0].name
            print(
                name, family, rank, *found, multiple, template.epsilon_, gain, sep=",", flush=True
            )


if __name__ == "__main__":
    only_default = "--default" in sys.argv
    main(sys.argv[1], Path(sys.argv[2]), ["auto"] if only_default else [*GRID[sys.argv[1]], "auto"])
