"""Seconds for default fits, each in a cold process: compilation is counted, imports are not.

python benchmarks/speed.py DATA_DIR
"""

import multiprocessing
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

#: estimator, table, family, rank, row effects
CASES = [
    ("EPCA", "pbmc2k", "poisson", 10, True),
    ("EPCA", "senate109", "bernoulli", 2, False),
    ("EPCA", "normal", "gaussian", 10, False),
    ("PCA", "normal", "gaussian", 10, False),
    ("BayesianEPCA", "house_votes84", "bernoulli", 2, False),
    ("BayesianEPCA", "rehnquist", "bernoulli", 2, False),
    ("BayesianEPCA", "senate109", "bernoulli", 2, False),
    ("BayesianEPCA", "microbial", "poisson", 3, True),
]


def load(folder, name):
    if name == "normal":
        return np.random.default_rng(0).normal(size=(50_000, 300)) * np.geomspace(1, 30, 300)
    if name == "pbmc2k":
        return scipy.sparse.load_npz(folder / "large/pbmc2k.npz")
    return pd.read_csv(folder / f"{name}.csv", index_col=0)


def run(folder, kind, name, family, rank, row_effect):
    from sklearn.decomposition import PCA

    import bayes_epca as be

    warnings.simplefilter("ignore")
    X = load(folder, name)
    estimator = (
        PCA(rank) if kind == "PCA" else getattr(be, kind)(rank, family, row_effect=row_effect)
    )
    start = time.perf_counter()
    estimator.fit(X)
    line = f"{kind}, {name}, rank {rank}: {time.perf_counter() - start:.2f} s."
    if kind == "EPCA":
        line += f" {estimator._fitted.verdict} Deviance {estimator.deviance_:,.0f}."
    if kind == "BayesianEPCA":
        size = estimator.diagnostics_.loc["cells of Θ", "ess_bulk"]
        line += f" {estimator._fitted.verdict} ESS of Θ {size:.0f}."
    print(line, flush=True)


if __name__ == "__main__":
    for case in CASES:
        process = multiprocessing.get_context("spawn").Process(
            target=run, args=(Path(sys.argv[1]), *case)
        )
        process.start()
        process.join()
