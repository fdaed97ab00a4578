"""The command line has the library's checks, and words its advice as options."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import bayes_epca as be
from bayes_epca import chunks, wording
from bayes_epca.data import matrix, on_disk
from bayes_epca.io import h5ad
from bayes_epca.plot.colors import coloring
from tests.command import run
from tests.simulate import planted

POISSON = ["--family", "poisson", "-k", "1"]


@pytest.fixture
def cells(tmp_path):
    """X is log-normalised and has fewer genes than `raw`."""
    X = planted("poisson")[0]
    whole = anndata.AnnData(scipy.sparse.csr_matrix(X))
    adata = anndata.AnnData(np.log1p(X[:, :9]), obs={"batch": list("ab") * 20}, raw=whole)
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    return path, X


def test_a_normalised_h5ad_is_pointed_to_raw_in_both(cells, tmp_path):
    path, X = cells
    result = run("fit", path, *POISSON, "--out", tmp_path / "x")
    assert "X looks normalised" in result.stderr and "--layer raw" in result.stderr
    with pytest.warns(be.ModelWarning, match="X looks normalised.*layer='raw'"):
        be.EPCA(1, "poisson").fit(anndata.read_h5ad(path))
    result = run("fit", path, *POISSON, "--layer", "raw", "--out", tmp_path / "raw")
    assert (result.exit_code, result.stderr) == (0, "")
    expected = be.EPCA(1, "poisson").fit(X).fitted()
    assert_allclose(be.load(tmp_path / "raw/model.npz").fitted(), expected)
    for backed in (None, "r"):
        fit = be.EPCA(1, "poisson").fit(anndata.read_h5ad(path, backed=backed), layer="raw")
        assert_allclose(fit.fitted(), expected, rtol=1e-4)


def test_a_large_h5ad_is_never_read_whole(cells, tmp_path, monkeypatch):
    (path, X), longest, read = cells, [], on_disk.OnDisk.__getitem__
    monkeypatch.setattr(h5ad, "STREAMED_VALUES", 100)
    monkeypatch.setattr(chunks, "SPARSE_CHUNK_CELLS", 70)
    monkeypatch.delattr(matrix.Matrix, "in_memory")
    options = "--layer", "raw", "--row-covariates", "batch", "--out", tmp_path / "fit"
    assert "streamed from disk" in run("fit", path, *POISSON, *options).stdout
    fit = be.EPCA(1, "poisson").fit(
        anndata.read_h5ad(path, backed="r"), row_covariates="batch", layer="raw"
    )
    saved = be.load(tmp_path / "fit/model.npz")
    assert_allclose(saved.fitted(), fit.fitted())
    assert_array_equal(saved.impute(), X)

    def watched(self, rows):
        longest.append((part := read(self, rows)).shape[0])
        return part

    monkeypatch.setattr(on_disk.OnDisk, "__getitem__", watched)
    fit.save(tmp_path / "again.npz")
    assert max(longest) < len(X) / 3


def test_a_large_h5ad_is_loaded_for_chosen_genes_or_a_family_with_no_zero(tmp_path, monkeypatch):
    X = planted("poisson")[0] + 1.0
    anndata.AnnData(X).write_h5ad(path := tmp_path / "cells.h5ad")
    monkeypatch.setattr(h5ad, "STREAMED_VALUES", 100)
    assert run("fit", path, "--family", "gamma", "-k", 0, "--out", tmp_path / "a").exit_code == 0
    assert run("fit", path, *POISSON, "--genes", 5, "--out", tmp_path / "b").exit_code == 0
    chosen = be.select_genes(X, 5)["selected"].to_numpy()
    assert_array_equal(be.load(tmp_path / "b/model.npz").impute(), X[:, chosen])


def with_side(counts, tmp_path, **columns):
    table = be.read(counts, drop="side").assign(**columns)
    table.to_csv(path := tmp_path / "table.csv")
    return path


def test_library_sizes_as_the_offset_are_named(counts, tmp_path):
    path = with_side(counts, tmp_path, depth=np.arange(24) * 50.0 + 900)
    result = run("fit", path, *POISSON, "--offset", "depth", "--out", tmp_path / "out")
    assert result.exit_code == 1 and "--offset is 2050 at row 'r23'" in result.stderr


def test_rows_with_no_effort_are_left_out(counts, tmp_path):
    table = be.read(counts, drop="side").assign(effort=0.0)
    table.loc["r5"] = [0, 0, 0, 0, 0, -np.inf]
    table.to_csv(path := tmp_path / "table.csv")
    assert run("fit", path, *POISSON, "--offset", "effort", "--out", tmp_path / "o").exit_code == 0
    assert be.load(tmp_path / "o/model.npz").fitted()[5].max() < 1e-9


def test_one_huge_count_is_named(counts, tmp_path):
    path = with_side(counts, tmp_path, f=[3, 1e7, *[2] * 22])
    result = run("fit", path, *POISSON, "--out", tmp_path / "out")
    assert "row 'r1', column 'f'" in result.stderr and "--missing" in result.stderr
    assert "--row-effect" not in result.stderr


def test_shares_are_sent_to_a_multinomial_that_works(tmp_path):
    shares = pd.DataFrame(
        [[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0.1, 0.8, 0.1]], list("xyz"), list("abc")
    )
    shares.to_csv(path := tmp_path / "shares.csv")
    call = "fit", path, "-k", 0, "--out", tmp_path / "out"
    assert "--family multinomial --total N" in run(*call, "--family", "beta").stderr
    assert run(*call, "--family", "multinomial", "--total", 50).exit_code == 0


def test_dates_in_a_file_are_a_slope_and_a_new_level_has_a_remedy(counts, tmp_path):
    days = pd.date_range("2020-01-01", periods=24, freq="3D")
    path = with_side(counts, tmp_path, day=days, run=["2021-05-01", "2021-06-01"] * 12)
    sides = "--row-covariates", "day,run"
    assert run("fit", path, *POISSON, *sides, "--out", tmp_path / "fit").exit_code == 0
    assert list(be.load(tmp_path / "fit/model.npz").coef_.index) == ["day", "run=2021-06-01"]
    (new := tmp_path / "new.csv").write_text(path.read_text().replace("2021-06-01", "late"))
    call = "transform", tmp_path / "fit", new, *sides, "--out", tmp_path / "scores.csv"
    assert "Recode it as one of those" in run(*call).stderr
    new.write_text(new.read_text().replace("late", "2021-05-01"))
    assert run(*call).exit_code == 0


def test_labels_from_a_file_match_an_integer_index(counts, tmp_path):
    table = be.read(counts, drop="side").set_axis(range(1, 25))
    table.to_csv(path := tmp_path / "table.csv")
    assert run("fit", path, *POISSON, "--out", tmp_path / "fit").exit_code == 0
    color = pd.Series(np.arange(24) / 2, table.index)
    fit = be.load(tmp_path / "fit/model.npz")
    shades = [coloring(x, fit._result.encoding).rgba for x in (color[::-1], color.values)]
    assert_array_equal(*shades)


def test_the_advice_on_close_axes_can_be_followed(tmp_path):
    rng = np.random.default_rng(0)
    scores, loadings = (np.linalg.qr(rng.normal(size=(size, 2)))[0] for size in (60, 12))
    np.save(path := tmp_path / "x.npy", 40 * scores @ loadings.T + rng.normal(size=(60, 12)))
    call = "sample", path, "--method", "vi", "--draws", 200, "--out", tmp_path / "out", "--force"
    assert "--rotate procrustes" in " ".join(run(*call).stdout.split())
    assert "procrustes rotation" in run(*call, "--rotate", "procrustes").stdout


def test_a_users_own_text_is_never_reworded(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,max_iter,b\nx,1,2\ny,a larger epsilon,3\nz,2,2\n")
    result = run("fit", path, "--out", tmp_path / "out")
    assert "'a larger epsilon' at row 'y', column 'max_iter'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "in_python", "typed"),
    [
        (("row_effect", True), "row_effect=True", "--row-effect"),
        (("label", False), "label=False", "--no-label"),
        (("label", "my id"), "label='my id'", "--label 'my id'"),
        (("skip_lines", [1, 2]), "skip_lines=[1, 2]", "--skip-lines 1,2"),
        (("sample_weight",), "sample_weight", "--weights"),
    ],
)
def test_an_option_in_each_interfaces_words(arguments, in_python, typed):
    with wording.command_line():
        assert wording.option(*arguments) == typed
    assert wording.option(*arguments) == in_python
