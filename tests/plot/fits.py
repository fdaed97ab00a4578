"""Fits that the tests of plots, checks and reports share. Each is made once."""

import functools
import warnings

import pandas as pd

import bayes_epca as be
from tests.simulate import planted

#: Labels that would break HTML, mathtext, a DataTree's paths and a legend.
AWKWARD = ["<script>alert(1)</script>", r"$\nope{$", "a/b", "_hidden"]


def counts():
    """A Poisson table of rank 2 with missing cells."""
    X = planted("poisson", missing=0.05)[0]
    rows, columns = ([*AWKWARD, *(f"n{at}" for at in range(4, size))] for size in X.shape)
    return pd.DataFrame(X, rows, columns)


def short_run(X, rank, family, **options):
    """A posterior whose tests do not rest on its convergence."""
    settings = {"chains": 2, "draws": 200, "warmup": 150} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", be.ConvergenceWarning)
        warnings.simplefilter("ignore", be.ModelWarning)
        return be.BayesianEPCA(rank, family, **settings).fit(X)


@functools.cache
def posterior():
    return short_run(counts(), 2, "poisson")


@functools.cache
def mode(rank=2):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", be.ModelWarning)
        return be.EPCA(rank, "poisson").fit(counts())
