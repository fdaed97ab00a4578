import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_epca as be
from bayes_epca.cli.model import prepare
from bayes_epca.cli.options import Job, Model, Reading, SideInputs
from bayes_epca.cli.side_inputs import Inputs
from tests.command import run

POISSON = ["--family", "poisson", "-k", "1"]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


@pytest.fixture(scope="module")
def fitted(counts):
    out = counts.parent / "new" / "fit"
    options = ["--color", "side", "--anchor", "r2=-1", "--impute", "--out", out]
    return out, run("fit", counts, *POISSON, *options)


def test_help_imports_no_heavy_library():
    code = (
        "import sys; from bayes_epca.cli import app\n"
        "for call in (['--version'], ['sample', '--help']): app(call, standalone_mode=False)\n"
        "assert 'pandas' not in sys.modules; import bayes_epca.io; assert 'jax' not in sys.modules"
    )
    output = python(code).stdout
    assert f"bayes-epca {be.__version__}" in output
    assert "Sample the posterior" in output


def test_fit_writes_the_librarys_result(counts, fitted):
    out, result = fitted
    assert result.exit_code == 0
    assert "24 rows × 5 columns, 0.8% missing" in result.stdout
    assert {path.name for path in out.iterdir()} == {
        "scores.csv",
        "loadings.csv",
        "model.npz",
        "imputed.csv",
        "report.html",
    }
    table = be.read(counts, drop="side")
    expected = be.EPCA(1, family="poisson").fit(table).anchor({"r2": -1})
    scores = be.read(out / "scores.csv")
    pd.testing.assert_frame_equal(scores, expected.frame("scores"))
    assert scores.PC1["r2"] < 0
    pd.testing.assert_frame_equal(be.read(out / "loadings.csv"), expected.frame("loadings"))
    np.testing.assert_allclose(be.read(out / "imputed.csv"), expected.impute())
    for name in ("scores.csv", "imputed.csv"):
        assert "\n'=1+1," in (out / name).read_text()


def test_transform_scores_the_training_rows_alike(counts, fitted, tmp_path):
    assert run("transform", fitted[0], counts, "--out", tmp_path / "new.csv").exit_code == 0
    again, first = be.read(tmp_path / "new.csv"), be.read(fitted[0] / "scores.csv")
    pd.testing.assert_frame_equal(again, first, atol=0.01)


def test_results_are_replaced_only_with_force(counts, tmp_path):
    for name in ("posterior.nc", "notes.txt"):
        (tmp_path / name).write_text("old")
    call = ["fit", counts, *POISSON, "--drop", "side", "--out", tmp_path]
    refused = run(*call)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "--force" in refused.stderr
    assert run(*call, "--force").exit_code == 0
    assert not (tmp_path / "posterior.nc").exists()
    assert (tmp_path / "notes.txt").read_text() == "old"


def test_an_unconverged_sample_is_written_and_says_so(counts, tmp_path):
    short = ["--chains", 2, "--draws", 20, "--warmup", 30]
    result = run("sample", counts, *POISSON, *short, "--drop", "side", "--out", tmp_path)
    assert result.exit_code == 3
    assert "Warning: The sampler did not converge" in result.stderr
    assert "--draws" in result.stderr
    assert "did not converge" in result.stdout.splitlines()[-1]
    for name, length in (("scores.csv", 24), ("loadings.csv", 5)):
        frame = be.read(tmp_path / name)
        assert len(frame) == length
        assert (frame.PC1_lower < frame.PC1_upper).all()
    with xr.open_dataset(tmp_path / "posterior.nc", group="posterior") as posterior:
        assert posterior.scores.shape == (2, 20, 24, 1)


def test_an_automatic_rank(counts, tmp_path):
    options = ["--family", "poisson", "--drop", "side", "--out", tmp_path / "fit"]
    assert "-k takes a whole number" in run("fit", counts, "-k", "many", *options).output
    assert run("fit", counts, "-k", "auto", *options).exit_code == 0
    assert list(pd.read_csv(tmp_path / "fit" / "scores.csv").columns[1:]) == ["PC1"]


def test_rank(counts):
    options = ["--family", "poisson", "--drop", "side", "--ranks", "0-1", "--folds", 3]
    assert run("rank", counts, *options).stdout.endswith("Best rank: 1\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "column 'side' is not a number"),
        ("--drop side --family bernoulli", "outside the bernoulli family"),
        ("--drop side --family poison", "Choose from"),
        ("--drop side --family binomial", "use --trials N."),
        ("--drop side --family poisson --trials 9", "--trials is for the family binomial"),
        ("--drop side -k 9", "-k 9 is too large"),
        ("--drop side --epsilon -1", "--epsilon must"),
        ("--drop side --anchor nobody", "--anchor must name one row"),
        ("--drop side --anchor r1=3", "names no component"),
        ("--color hue", "neither a file nor among the columns"),
        ("--column-family side=ordinal", "Use --levels A,B,C from lowest"),
        ("--column-family side", "COLUMN=FAMILY"),
        ("--encoding klingon", "--encoding cp1252"),
    ],
)
def test_bad_input_ends_in_one_line(counts, tmp_path, options, message):
    result = run("fit", counts, *options.split(), "--out", tmp_path / "out")
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_an_impossible_folder_is_refused_before_reading(counts):
    result = run("sample", "absent.csv", "--out", counts / "out")
    assert "not a folder that can be written to" in result.stderr


def test_families_and_side_inputs(counts, tmp_path):
    rows = be.read(counts).index
    side = pd.DataFrame({"depth": np.arange(24) / 10, "w": np.arange(24) % 2 + 0.5}, rows)
    side[::-1].to_csv(tmp_path / "side.csv")
    chosen = ["side=ordinal:down,up", "a,b=binomial:99", "c=gamma"]
    model = Model(family="poisson", column_family=chosen, link="canonical")
    sides = SideInputs(row_covariates="e", offset=f"{tmp_path}/side.csv:depth")
    job = Job(counts, Reading(), sides, model, f"{tmp_path}/side.csv:w")
    table, parameters, keywords = prepare(Inputs(counts, job.reading), job)
    family = parameters["family"]
    assert list(table.columns) == list(family) == ["a", "b", "c", "d", "side"]
    assert (family["b"].trials, family["c"].link, family["d"].name) == (99, "canonical", "poisson")
    assert family["side"].levels == ("down", "up")
    assert list(keywords["row_covariates"].columns) == ["e"]
    pd.testing.assert_series_equal(keywords["offset"][rows], side.depth)
    pd.testing.assert_series_equal(keywords["sample_weight"][rows], side.w)


@pytest.mark.slow
def test_a_second_demo_takes_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bayes-epca-demo").mkdir()
    result = run("demo")
    assert "The sampler converged" in result.stdout
    assert be.read("bayes-epca-demo-2/scores.csv").shape == (90, 6)
    assert not any((tmp_path / "bayes-epca-demo").iterdir())


def test_an_unwritable_cache_does_not_matter(counts, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(counts))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    code = (
        "from bayes_epca.cli.cache import keep_compiled_code; keep_compiled_code()\n"
        "import jax; print(jax.jit(lambda x: x + 1)(1))"
    )
    done = python(code)
    assert done.stdout == "2\n"
    assert "cache" not in done.stderr


def test_a_variational_run_on_chosen_genes_keeps_a_checkpoint(counts, tmp_path):
    options = ["--drop", "side", "--method", "vi", "--checkpoint", tmp_path / "c"]
    complete = tmp_path / "complete.csv"
    pd.read_csv(counts).dropna().to_csv(complete, index=False)
    result = run("sample", complete, *POISSON, *options, "--genes", 4, "--out", tmp_path / "out")
    assert "variational fit converged" in result.stdout and (tmp_path / "c").exists()
    assert list(be.read(tmp_path / "out/loadings.csv").index) == list("abcd")
    other = run("sample", complete, *POISSON, *options, "--out", tmp_path / "other")
    assert other.exit_code == 1 and "other data or settings" in other.stderr
