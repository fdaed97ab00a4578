"""Every family through every interface, and again at ten times the rows and the columns."""

import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from calibration import FAMILIES, SCENARIOS, simulate
from common import cold, say, timed
from typer.testing import CliRunner

import bayes_epca as be
from bayes_epca.cli import app

SHAPES = ((400, 30), (4000, 30), (400, 300))
PLOTS = ("biplot", "ranking", "scree", "loadings", "correlation", "observed_fitted", "qq")
#: A fixed amount of sampling, so that its time shows the cost of a gradient and of compiling.
BRIEF = {"chains": 1, "draws": 40, "warmup": 10, "max_tree_depth": 4, "target_accept": 0.8}


def draw(function, *arguments):
    function(*arguments)
    plt.gcf().canvas.draw()
    plt.close()


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)))
    assert result.exit_code == 0, result.output


def calls(name, X, folder):
    family, trials = (FAMILIES[name][0], ["--trials", 8]) if name == "binomial" else (name, [])
    fit, post = be.EPCA(2, family), be.BayesianEPCA(2, family, **BRIEF)
    table = folder / "table.csv"
    X.to_csv(table)
    model = table, "--family", name, *trials
    return {
        "fit": lambda: fit.fit(X),
        "transform": lambda: fit.inverse_transform(fit.transform(X)),
        "impute": fit.impute,
        "score": lambda: fit.score(X),
        "compression": fit.compression,
        "summary": fit.summary,
        "save": lambda: be.load(fit.rotate().anchor({X.index[0]: 1}).save(folder / "fit.npz")),
        "select_rank": lambda: be.select_rank(fit, X, [2], folds=2),
        "vi": lambda: be.BayesianEPCA(2, family, method="vi", draws=40).fit(X),
        "nuts": lambda: post.fit(X),
        "post transform": lambda: post.transform(X),
        "post interval": lambda: post.interval("predictive"),
        "post impute": lambda: post.impute(draws=5),
        "post rotate": post.rotate,
        "post idata": lambda: post.add_log_likelihood().add_posterior_predictive(),
        **{f"plot {plot}": partial(draw, getattr(be.plot, plot), post) for plot in PLOTS},
        "plot diagnostics": partial(draw, be.plot.diagnostics, post),
        "plot trace": partial(draw, be.plot.trace, fit),
        # The commands reuse this process's programs, and the first two write a report.
        "cli fit": lambda: command("fit", *model, "--out", folder / "fit"),
        "cli sample": lambda: command(
            "sample", *model, "--method", "vi", "--draws", 40, "--out", folder / "sample"
        ),
        "cli transform": lambda: command(
            "transform", folder / "fit" / "model.npz", table, "--out", folder / "new.csv"
        ),
        "cli rank": lambda: command("rank", *model, "--ranks", 2, "--folds", 2),
    }


def all_shapes(name):
    plt.switch_backend("Agg")
    found = {}
    for n, d in SHAPES:
        SCENARIOS["wide"] = (n, d, 2, 1.0, 0.02)
        X = pd.DataFrame(simulate(name, "wide", np.random.default_rng(1))[0])
        X = X.rename(index="r{}".format, columns="c{}".format).rename_axis("id")
        with tempfile.TemporaryDirectory() as folder:
            steps = calls(name, X, Path(folder))
            found[f"{n}×{d}"] = {step: timed(call)[0] for step, call in steps.items()}
    return pd.DataFrame(found)


def methods(names=FAMILIES):
    """Seconds for each first call, with its compilation."""
    for name in names:
        say(name, cold(all_shapes, name).round(1).to_string(), sep="\n")
