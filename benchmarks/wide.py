"""Every family through the public methods, and again at ten times the rows and the columns."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import FAMILIES, SCENARIOS, simulate
from common import cold, say, timed

import bayes_epca as be

SHAPES = ((400, 30), (4000, 30), (400, 300))
#: These also get a posterior's methods, and the report, which draws every plot and check.
THOROUGH = ("poisson", "ordinal", "gaussian")


def seconds(name, shape):
    SCENARIOS["wide"] = (*shape, 2, 1.0, 0.02)
    X, family = simulate(name, "wide", np.random.default_rng(1))[0], FAMILIES[name][0]
    fit, post = be.EPCA(2, family), be.BayesianEPCA(2, family, method="vi")
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "fit": lambda: fit.fit(X),
            "transform": lambda: fit.transform(X),
            "impute": fit.impute,
            "score": lambda: fit.score(X),
            "summary": fit.summary,
            "save": lambda: be.load(fit.rotate().save(Path(folder) / "fit.npz")),
        }
        if name in THOROUGH:
            calls |= {
                "select_rank": lambda: be.select_rank(fit, X, [1, 2]),
                "vi": lambda: post.fit(X),
                "vi transform": lambda: post.transform(X),
                "vi interval": lambda: post.interval("natural"),
                "vi impute": lambda: post.impute(draws=5),
                "vi rotate": post.rotate,
                "vi report": lambda: post.report(Path(folder) / "report.html"),
            }
        return {method: timed(call)[0] for method, call in calls.items()}


def all_shapes(name):
    return {f"{n}×{d}": seconds(name, (n, d)) for n, d in SHAPES}


def methods():
    """Seconds for each first call, with its compilation."""
    for name in FAMILIES:
        say(name, pd.DataFrame(cold(all_shapes, name)).T.round(1).to_string(), sep="\n")
