import numpy as np
import pytest
import scipy.sparse

import bayes_epca as be
from bayes_epca.data import inputs
from bayes_epca.inference import policy
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


@pytest.fixture(scope="module")
def case():
    X, theta = planted("poisson", 120, 40, signal=0.5, missing=0.1)
    return X, theta, be.BayesianEPCA(2, "poisson", method="vi").fit(X)


@pytest.fixture(scope="module")
def expected(case):
    """Intervals from NUTS, with its long warm-up."""
    return be.BayesianEPCA(2, "poisson").fit(case[0]).interval("natural")


def compared(found, expected):
    """The median ratio of widths, and the mean shift of centres in widths."""
    widths = np.diff(found, axis=0), np.diff(expected, axis=0)
    shifts = np.abs(np.mean(found, axis=0) - np.mean(expected, axis=0)) / widths[1]
    return np.median(widths[0] / widths[1]), shifts.mean()


def test_intervals_are_nearly_those_of_nuts(case, expected):
    ratio, shift = compared(case[2].interval("natural"), expected)
    assert 0.85 < ratio < 1.15 and shift < 0.05


def test_nuts_with_a_short_warm_up_has_the_same_posterior(case, expected, monkeypatch):
    monkeypatch.setattr(policy, "SHORT_WARMUP_CELLS", 0)
    fit = be.BayesianEPCA(2, "poisson").fit(case[0])
    assert fit._result.posterior.settings.warmup == 30
    ratio, shift = compared(fit.interval("natural"), expected)
    # From 100 effective draws a 5% point has an error of 0.21 sd, and a width is 3.29 sd. Θ has
    # about 320 free directions to take the median over.
    assert abs(ratio - 1) < 0.03 and shift < 0.21 / 3.29


@pytest.mark.compat
def test_intervals_cover_the_truth():
    hits = []
    for seed in range(6):
        X, theta = planted("poisson", 120, 40, signal=0.5, missing=0.1, seed=seed)
        lower, upper = be.BayesianEPCA(2, "poisson", method="vi").fit(X).interval("natural")
        hits.append(np.mean((lower <= theta) & (theta <= upper)))
    # Θ has about k (n + d) free directions in each table.
    assert abs(np.mean(hits) - 0.9) < 3.5 * np.sqrt(0.09 / (6 * 2 * 160))


def test_the_results_say_what_was_not_checked(case, tmp_path):
    X, _, fit = case
    assert fit.converged_ and "not how close it is" in " ".join(fit.summary().split())
    assert "not how close it is" in fit.report(tmp_path / "report.html").read_text("utf-8")
    assert fit.idata_.posterior["scores"].shape == (1, 1000, 120, 2)
    assert not hasattr(fit, "diagnostics_")
    loaded = be.load(fit.save(tmp_path / "fit.npz"))
    assert loaded.summary() == fit.summary()
    assert np.array_equal(loaded.transform(X[:2]), fit.transform(X[:2]))


def test_sparse_equals_dense(case, monkeypatch):
    X, _, fit = case
    for name in ("SMALL_CELLS", "CELLS_PER_STORED"):
        monkeypatch.setattr(inputs, name, 0)
    sparse = be.BayesianEPCA(2, "poisson", method="vi").fit(scipy.sparse.csr_array(X))
    assert sparse._result.problem.sparse
    np.testing.assert_allclose(sparse.interval("natural"), fit.interval("natural"), atol=1e-3)


def test_a_dispersion_gets_an_interval():
    X = planted("gaussian", 120, 20)[0]
    lower, upper = be.BayesianEPCA(2, method="vi").fit(X).interval("scale", 0.99)
    assert lower < 1 < upper
    assert upper - lower == pytest.approx(2 * 2.576 / np.sqrt(2 * X.size), rel=0.25)
