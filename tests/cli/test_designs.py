"""A study with a design, from files to predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_epca as be
from tests import studies
from tests.command import run

FORMULA = "pH + (1 | site)"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = studies.traits(0, "gaussian", n=60, d=10)
    labels = pd.Index([f"plot{x}" for x in range(60)], name="id")
    rows = study.rows.assign(site=[f"=s{x // 5}" for x in range(60)], day=np.linspace(0, 1, 60))
    study.X, study.rows = study.X.set_axis(labels), rows.set_axis(labels)
    study.X.to_csv("cells.csv")
    study.rows.to_csv("rows.csv")
    study.X.join(study.rows).to_csv("both.csv")
    study.traits.rename_axis("id").to_csv("traits.csv")
    (tmp_path / "tree.nwk").write_text(study.tree)
    return study


def test_a_whole_design_gives_the_librarys_results(files):
    design = ["--formula", FORMULA, "--score-formula", "moisture", "--smooth", "day", "--knots", 9]
    sides = ["--column-covariates", "traits.csv", "--column-tree", "tree.nwk"]
    result = run("fit", "both.csv", "-k", 1, *design, *sides, "--out", "out")
    assert (result.exit_code, result.stderr) == (0, "")
    smooth = be.priors.Smooth(["day"], 9)
    fit = be.EPCA(1, formula=FORMULA, score_formula="moisture", score_prior=smooth).fit(
        files.X, row_covariates=files.rows, column_covariates=files.traits, column_tree="tree.nwk"
    )
    for name, kind in (
        ("coefficients", "coef"),
        ("score_coefficients", "score_coef"),
        ("fourth_corner",) * 2,
    ):
        assert_allclose(
            pd.read_csv(f"out/{name}.csv").estimate, fit.frame(kind).estimate, atol=1e-4
        )
    assert pd.read_csv("out/group_effects.csv").level[0] == "'=s0"
    assert_allclose(
        pd.read_csv("out/variance_partition.csv", index_col=0), fit.variance_partition(), atol=1e-4
    )

    assert (
        run("predict", "out", "rows.csv", "--interval", "predictive", "--out", "p.csv").exit_code
        == 0
    )
    found = pd.read_csv("p.csv", index_col=0)
    assert_allclose(found[files.X.columns], fit.predict_mean(row_covariates=files.rows), atol=1e-3)
    assert (found.sp0_lower < found.sp0).all() and list(found.index) == list(files.X.index)
    assert run("transform", "out", "both.csv", "--out", "scores.csv").exit_code == 0
    assert_allclose(pd.read_csv("scores.csv", index_col=0), fit.scores_, atol=1e-3)


def test_the_rank_is_chosen_on_whole_groups(files):
    sides = ["--row-covariates", "rows.csv", "--groups", "rows.csv:site"]
    result = run(
        "rank", "cells.csv", "--formula", "pH + moisture", *sides, "--ranks", "0,1", "--folds", 3
    )
    assert "Best rank: 1" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--formula", "depth"], "names 'depth', but cells.csv has no such column"),
        (["--formula", "open('x', 'w')"], "is not allowed"),
        (["--column-tree", "tree.nwk"], "--column-tree makes related columns' coefficients alike"),
        (["--knots", 9], "--knots goes with --smooth"),
    ],
)
def test_a_bad_design_is_one_plain_line(files, options, message):
    result = run("fit", "cells.csv", *options, "--out", "out")
    assert result.exit_code == 1 and message in result.stderr
