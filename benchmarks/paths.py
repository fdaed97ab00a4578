"""What each special path saves: a job with the path, and the same job with it turned off.

    python benchmarks/paths.py [NAME …]

A path is a second way to compute something. It stays only while it gives 1.5 times somewhere.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import anndata
import numpy as np
from common import cold, load, say, timed
from scale import write_counts

import bayes_epca as be
from bayes_epca.families import Family

#: The same draws with and without the path, so that time alone differs.
FIXED = {"chains": 1, "draws": 300, "target_accept": 0.85}


def words():
    """The plain Poisson mode of 1,200 newsgroup posts × 12,000 words, at rank 3."""
    X = load("news")[:1200]
    X = X[:, np.argsort(-X.getnnz(axis=0))[:12_000]]
    return timed(be.EPCA(3, "poisson", row_effect=True, epsilon=0.01, max_iter=100).fit, X)[0]


def gaussian():
    """PCA of 5,000 × 300 at rank 5."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 5)) @ rng.normal(size=(5, 300)) + rng.normal(size=(5000, 300))
    return timed(be.EPCA(5).fit, X)[0]


def genes():
    """A negative binomial posterior of 1,200 × 120 of pbmc2k, at rank 2."""
    return timed(be.BayesianEPCA(2, "negative_binomial", **FIXED).fit, load("pbmc2k:1200x120"))[0]


def ratings():
    """An ordinal posterior of 600 rows of bfi, at rank 2."""
    return timed(be.BayesianEPCA(2, "ordinal", **FIXED).fit, load("bfi")[:600, :25])[0]


def predictive():
    """Predictive intervals of a variational negative binomial fit of the ants."""
    fit = be.BayesianEPCA(2, "negative_binomial", method="vi").fit(load("ants"))
    return timed(fit.interval, "predictive")[0]


def streamed():
    """The Poisson mode of a simulated file of 400,000 × 2,000, with row effects, at rank 5."""
    with tempfile.TemporaryDirectory() as folder:
        write_counts(path := Path(folder) / "cells.h5ad", 400_000)
        table = anndata.read_h5ad(path, backed="r")
        return timed(be.EPCA(5, "poisson", row_effect=True).fit, table)[0]


def with_jax_draws(family, rng, eta, usual=be.families.NegativeBinomial.draw):
    return (Family.draw if isinstance(rng, np.random.Generator) else usual)(family, rng, eta)


#: For each path: its job, and the name and the value that turn it off.
PATHS = {
    "kernel": (words, "core.poisson_kernel.applies", lambda problem: False),
    "svd": (gaussian, "inference.pca.applies", lambda problem: False),
    "value_counts": (genes, "inference.policy.counts_values", lambda block: False),
    "unrolled": (ratings, "families.ordinal.UNROLLED", 0),
    "numpy_draws": (predictive, "families.NegativeBinomial.draw", with_jax_draws),
    "subset": (streamed, "inference.policy.SUBSET_CELLS", 1 << 60),
    "plainly_better": (streamed, "inference.map.mode.PLAINLY", np.inf),
}


def without(name):
    job, target, value = PATHS[name]
    with mock.patch(f"bayes_epca.{target}", value):
        return job()


def paths(names=PATHS):
    """Seconds with each special path and without it, in cold processes."""
    usual = {}
    for name in names:
        job = PATHS[name][0]
        usual[job] = usual.get(job) or cold(job)
        other = cold(without, name)
        say(f"{name}: {usual[job]:.2f} s against {other:.2f} s, {other / usual[job]:.1f}×.")
        say(f"    {job.__doc__}")


if __name__ == "__main__":
    paths(sys.argv[1:] or PATHS)
