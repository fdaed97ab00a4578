"""Sparse, streamed and dense tables give one fit."""

import os
import pickle
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import bayes_epca as be
from bayes_epca import chunks
from bayes_epca import families as F
from bayes_epca.core import passes
from bayes_epca.data import inputs, on_disk
from bayes_epca.data.folds import cell_folds
from bayes_epca.inference import policy
from bayes_epca.inference.map import initialise
from bayes_epca.inference.optimise.block_optimiser import ModeOptimiser
from tests.simulate import planted

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning"),
]

N, D = 53, 9
RNG = np.random.default_rng(0)
COUNTS = planted("poisson", N, D, signal=0.8)[0] // 2
CAPPED = np.minimum(COUNTS, 3)
HOLED = np.where(RNG.random((N, D)) < 0.05, np.nan, COUNTS)
SIDES = {
    "sample_weight": RNG.integers(0, 3, N),
    "offset": RNG.normal(0, 0.2, N),
    "row_covariates": RNG.normal(size=(N, 1)),
    "cell_weight": RNG.uniform(0.5, 2, (1, D)),
}
MIXED = dict(enumerate(["gaussian", "poisson", "categorical"] * 3))
CASES = {
    "poisson": (COUNTS, {"family": "poisson", "row_effect": True}, {}),
    "missing cells and side inputs": (HOLED, {"family": "poisson"}, SIDES),
    "negative binomial": (COUNTS, {"family": "negative_binomial"}, {}),
    "bernoulli": (COUNTS > 0, {"family": "bernoulli"}, {}),
    "binomial": (CAPPED, {"family": F.Binomial(RNG.integers(3, 6, (N, 1)))}, {}),
    "continuous bernoulli": (CAPPED / 3, {"family": "continuous_bernoulli"}, {}),
    "ordinal": (CAPPED - 1, {"family": "ordinal"}, {}),
    "multinomial": (HOLED, {"family": F.Multinomial(total=20)}, {}),
    "pca": (
        COUNTS,
        {"family": "gaussian", "standardize": True},
        {"sample_weight": 1 + COUNTS[:, 0]},
    ),
    "shrunk pca": (COUNTS, {"family": "gaussian", "epsilon": 0.2, "row_effect": True}, {}),
    "mixed": (CAPPED, {"family": MIXED}, {}),
}


@pytest.fixture(autouse=True)
def tiny_pieces(monkeypatch):
    """Keep even these tables sparse, and cut them into several of every kind of piece."""
    for module, name, value in [
        (inputs, "SMALL_CELLS", 0), (inputs, "CELLS_PER_STORED", 0), (on_disk, "PIECE", 64),
        (chunks, "SPARSE_CHUNK_CELLS", 70), (chunks, "CHUNK_CELLS", 30), (passes, "FEWEST_ROWS", 1),
    ]:  # fmt: skip
        monkeypatch.setattr(module, name, value)


def same_fit(found, expected, tolerance=1e-4):
    assert found.epsilon_ == pytest.approx(expected.epsilon_, rel=1e-6)
    assert found.objective_ == pytest.approx(expected.objective_, rel=1e-5)
    assert_allclose(found.fitted("natural"), expected.fitted("natural"), atol=10 * tolerance)


def backed(path, matrix):
    anndata.AnnData(matrix).write_h5ad(path)
    return anndata.read_h5ad(path, backed="r")


@pytest.mark.parametrize("name", CASES)
def test_sparse_equals_dense(name):
    X, settings, sides = CASES[name]
    found = be.EPCA(2, **settings).fit(scipy.sparse.csc_array(X), **sides)
    assert found._result.problem.sparse
    same_fit(found, be.EPCA(2, **settings).fit(X, **sides))


@pytest.fixture
def pair():
    estimator = be.EPCA(2, "poisson", row_effect=True)
    matrix = scipy.sparse.csr_matrix(COUNTS)
    return be.EPCA(2, "poisson", row_effect=True).fit(matrix), estimator.fit(COUNTS), matrix


@pytest.mark.compat
def test_every_method_takes_sparse_rows(pair, tmp_path):
    found, expected, matrix = pair
    assert_allclose(found.transform(matrix), expected.scores_, atol=1e-3)
    assert found.score(matrix) == pytest.approx(expected.score(COUNTS), rel=1e-5)
    assert found.summary().split("\n\n")[1:] == expected.summary().split("\n\n")[1:]
    assert found.compression().rmse == pytest.approx(expected.compression().rmse, rel=1e-4)
    assert_allclose(found.impute(scipy.sparse.csr_array(HOLED)), expected.impute(HOLED), rtol=1e-3)
    for copy in (be.load(found.save(tmp_path / "fit.npz")), pickle.loads(pickle.dumps(found))):
        assert np.array_equal(copy.impute(), COUNTS)


def test_sparse_frames_are_matched_by_label(pair):
    frame = pd.DataFrame(COUNTS, columns=list("abcdefghi")).astype(pd.SparseDtype(float, 0))
    fit = be.EPCA(2, "poisson", row_effect=True).fit(frame)
    assert_allclose(fit.transform(frame.iloc[:, ::-1]), pair[1].scores_, atol=1e-3)


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, np.asarray])
def test_a_backed_file_equals_dense(form, pair, tmp_path):
    adata = backed(tmp_path / "counts.h5ad", form(COUNTS.astype(np.float32)))
    found = be.EPCA(2, "poisson", row_effect=True).fit(adata)
    on_disk_still = isinstance(found._result.problem.blocks[0].x.matrix, on_disk.OnDisk)
    assert on_disk_still == (form is not scipy.sparse.csc_matrix)
    same_fit(found, pair[1])
    assert_allclose(found.transform(adata), pair[1].scores_, atol=1e-3)


def test_a_saved_fit_outlives_its_file(pair, tmp_path):
    adata = backed(tmp_path / "counts.h5ad", scipy.sparse.csr_matrix(COUNTS))
    path = be.EPCA(2, "poisson", row_effect=True).fit(adata).save(tmp_path / "fit.npz")
    adata.file.close()
    (tmp_path / "counts.h5ad").unlink()
    loaded = be.load(path)
    assert_allclose(loaded.transform(COUNTS), pair[1].scores_, atol=1e-3)
    assert np.array_equal(loaded.impute(), COUNTS)


def test_a_tall_table_starts_from_a_subset_and_reaches_the_same_fit(monkeypatch):
    X, theta = planted("poisson", 640, 5, 1, signal=0.6)
    estimator, learning = be.EPCA(1, "poisson", epsilon=0.1), be.EPCA(1, "poisson")
    expected = be.EPCA(1, "poisson", epsilon=0.1).fit(X)
    error = np.std(learning.fit(X).fitted("natural") - theta)
    monkeypatch.setattr(policy, "SUBSET_CELLS", 400)
    sizes = []

    def spy(problem, start):
        sizes.append(problem.shape[0])
        return ModeOptimiser(problem, start)

    monkeypatch.setattr(initialise, "ModeOptimiser", spy)
    same_fit(estimator.fit(X), expected)
    assert [size for size in sizes if size != 640] == [80]
    assert "80 of the rows" in estimator.choices_["start"]
    # Learned priors come from the subset too, where a scale has an error of 1 / √160.
    assert np.std(learning.fit(X).fitted("natural") - theta) < 1.08 * error and sizes.count(80) > 1


def test_select_rank_hides_each_cell_once_and_finds_the_rank():
    matrix = scipy.sparse.csr_array(planted("poisson", 90, 30, 1, signal=0.7)[0])
    folds = cell_folds(inputs.as_table(matrix), 5, np.random.default_rng(0))
    masks = np.array([table.hidden.hides(np.arange(90)) for table in folds])
    assert np.all(masks.sum(axis=0) == 1)
    assert_allclose(masks.mean(axis=(1, 2)), 0.2, atol=4 * np.sqrt(0.16 / 2700))
    assert be.select_rank(be.EPCA(family="poisson"), matrix, [0, 1, 2], folds=3).best_rank == 1


@pytest.mark.parametrize(
    ("value", "family", "message"),
    [
        (-1, "poisson", "-1 at row 40, column 3.* outside the poisson"),
        (np.inf, "poisson", "row 40, column 3 is infinite"),
        (-99, "ordinal", "-99 at row 40, column 3 lies far"),
        (7, F.Categorical(range(4)), "7.* at row 40, column 3 is not one of"),
        (1, "gamma", "The value 0 at .* outside the gamma"),
    ],
)
def test_a_bad_stored_cell_is_named(value, family, message):
    X = CAPPED.copy()
    X[40, 3] = value
    with pytest.raises(be.InputError, match=message):
        be.EPCA(1, family).fit(scipy.sparse.csr_array(X))


LARGE = """
import numpy as np, pytest, scipy.sparse, bayes_epca as be
rng, shape = np.random.default_rng(0), (30_000, 10_000)
at = rng.integers(shape, size=(300_000, 2)).T
X = scipy.sparse.coo_array((np.ones(300_000), tuple(at)), shape)
fit = be.EPCA(1, "poisson", max_iter=2).fit(X)
assert fit.fitted(rows=[3, 1], columns=slice(5)).shape == (2, 5)
for dense in (fit.fitted, fit.impute, lambda: be.BayesianEPCA(1, "poisson").fit(X)):
    with pytest.raises(be.InputError, match="2.2 GiB"):
        dense()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_a_large_sparse_table_is_never_dense():
    """Its cells would take 1.1 GiB even in float32."""
    # A GPU's libraries alone take that much.
    command, on_cpu = [sys.executable, "-c", LARGE], os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, capture_output=True, text=True, env=on_cpu)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) * 1024 < 30_000 * 10_000 * 4
