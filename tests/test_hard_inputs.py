"""Inputs of the kinds that break other tools. More are beside the features that they concern."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import bayes_epca as be
from bayes_epca.data import inputs
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


def both(*arguments, **settings):
    return be.EPCA(*arguments, **settings), be.BayesianEPCA(*arguments, method="vi", **settings)


def test_empty_columns_are_fitted_and_named():
    X = pd.DataFrame(planted("poisson")[0]).add_prefix("g").assign(g1=0, g4=np.nan, g7=1)
    X.iloc[0] *= 0
    for estimator in both(2, "poisson"):
        assert np.isfinite(estimator.fit(X).fitted()).all()
        assert list(estimator.constant_columns_) == ["g1", "g4"]
        assert "'g1', 'g4'" in estimator.summary()


def test_a_doubled_intercept_is_dropped_and_changes_nothing():
    X, dummies = planted("poisson", 120, 30, signal=0.6)[0], np.eye(4)[np.arange(120) % 4]
    for estimator in both(2, "poisson"):
        with pytest.warns(be.ModelWarning, match="redundant: 'x0', 'x4'"):
            full = estimator.fit(
                X, row_covariates=np.column_stack([np.ones(120), dummies])
            ).fitted()
        assert_allclose(full, estimator.fit(X, row_covariates=dummies[:, :3]).fitted(), rtol=1e-6)


@pytest.mark.slow
def test_a_high_rank_negative_binomial_fit_ends_below_its_start():
    rng = np.random.default_rng(0)
    means = np.outer(rng.lognormal(0, 0.5, 100), np.geomspace(0.1, 1e3, 60))
    X = rng.poisson(means * rng.gamma(2, 0.5, means.shape))
    fit = be.EPCA(20, "negative_binomial", row_effect=True).fit(X)
    assert fit.objective_ <= fit.objective_trace_[0] and fit.deviance_ < fit.null_deviance_


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_nearly_constant_columns_at_too_high_a_rank_give_no_nan(family):
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(200, 40)) * np.repeat([1e-9, 1], [30, 10]))
    X[0, 0] = np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", be.ConvergenceWarning)
        fit = be.EPCA(15, family, max_iter=300).fit(X)
    assert np.isfinite(fit.fitted()).all() and np.isfinite(fit.explained_deviance_ratio_).all()


def test_an_objective_that_overflows_is_an_error():
    offset, family = np.where(np.eye(40, 12), 1e5, 0), be.families.from_log_partition(jnp.exp)
    with pytest.raises(be.InputError, match="not finite"):
        be.EPCA(2, family).fit(planted("poisson")[0], offset=offset)


@pytest.mark.parametrize("family", ["beta", "gamma"])
def test_what_lies_under_a_mask_does_not_matter(family):
    rng = np.random.default_rng(0)
    X = rng.beta(4, 4, (30, 6)) ** np.exp(np.outer(rng.normal(size=30), np.linspace(-1, 1, 6)))
    mask = (rng.random(X.shape) < 0.1) | (np.arange(30) == 0)[:, None]
    estimator = be.BayesianEPCA(1, family, method="vi")
    tables = (np.ma.array(np.where(mask, filler, X), mask=mask) for filler in (np.nan, 0, -100))
    first, *others = (estimator.fit(table).interval("scores") for table in tables)
    assert np.isfinite(first).all() and all(np.array_equal(first, other) for other in others)
    # The empty row keeps its prior, which has the spread of all the scores.
    assert np.diff(first, axis=0)[0, 0, 0] == pytest.approx(3.29 * estimator.scores_.std(), rel=0.3)


@pytest.mark.slow
def test_surplus_components_beside_covariates_are_finite_and_flagged():
    rng = np.random.default_rng(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", be.ConvergenceWarning)
        fit = be.BayesianEPCA(5, chains=2, draws=100, warmup=100)
        fit.fit(rng.normal(size=(200, 50)), row_covariates=rng.normal(size=(200, 3)))
    assert fit.idata_.posterior["loadings"].shape == (2, 100, 5, 50)
    assert np.isfinite(fit.interval("coef")).all() and np.isfinite(fit.interval("scores")).all()
    assert not fit.component_table()["distinct_from_noise"].any()


def test_nearly_poisson_counts_have_a_possible_likelihood():
    rng = np.random.default_rng(0)
    sides = {"offset": rng.normal(0, 0.3, 144), "row_covariates": rng.normal(size=(144, 3))}
    X = rng.poisson(np.exp(1 + sides["offset"][:, None] + np.zeros(23)))
    scores = [
        be.EPCA(0, name).fit(X, **sides).score(X, **sides)
        for name in ("negative_binomial", "poisson")
    ]
    assert scores[0] < 0 and scores[0] == pytest.approx(scores[1], abs=0.01)


def test_a_fit_that_fails_is_left_out_of_the_selection():
    X = planted("poisson")[0]
    chosen = be.select_rank(be.EPCA(family="poisson", max_iter=12), X, [0, 2], folds=2)
    assert list(chosen.table["converged"]) == [True, False] and chosen.best_rank == 0


def test_a_log_likelihood_too_large_states_its_size_first(monkeypatch):
    fit = be.BayesianEPCA(2, "poisson", method="vi").fit(planted("poisson")[0])
    monkeypatch.setattr("bayes_epca.data.table.MOST_BYTES", 1000)
    with pytest.raises(be.InputError, match=r"log likelihood would take .* GiB.*held-out"):
        fit.add_log_likelihood()
    assert "log_likelihood" not in fit.idata_


@pytest.mark.slow
def test_spider_at_rank_4_converges(table):
    fit = be.BayesianEPCA(4, "poisson").fit(table("spider"))
    assert fit.converged_ and fit.diagnostics_["r_hat"].max() < 1.05


SMALL = {
    "gaussian": lambda rng, shape: rng.standard_cauchy(shape) * 10.0 ** rng.integers(-6, 7),
    "poisson": lambda rng, shape: rng.poisson(rng.lognormal(rng.normal(0, 2), 2, shape)),
    "bernoulli": lambda rng, shape: rng.random(shape) < rng.random(),
    "negative_binomial": lambda rng, shape: rng.geometric(rng.uniform(0.01, 1), shape) - 1,
    "gamma": lambda rng, shape: rng.lognormal(rng.normal(0, 5), rng.uniform(0, 3), shape),
    "beta": lambda rng, shape: rng.beta(*rng.uniform(0.3, 5, 2), shape),
}


@pytest.mark.parametrize("family", SMALL)
@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ConvergenceWarning")
@pytest.mark.slow
def test_any_small_table_gives_a_finite_fit_that_sparsity_and_saving_keep(
    family, tmp_path, monkeypatch
):
    # A table this small would otherwise be made dense.
    monkeypatch.setattr(inputs, "SMALL_CELLS", 0)
    monkeypatch.setattr(inputs, "CELLS_PER_STORED", 0)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = SMALL[family](rng, (6, 4)).astype(float)
        X[(rng.random(X.shape) < rng.uniform(0, 0.6)) | np.eye(6, 4, -5, bool)] = np.nan
        estimator = be.EPCA(2, family, max_iter=300)
        means = estimator.fit(X).fitted()
        assert np.isfinite(means).all() and np.isfinite(estimator.scores_).all(), seed
        assert np.array_equal(be.load(estimator.save(tmp_path / f"{seed}.npz")).fitted(), means)
        if seed % 3:
            continue  # each count of stored cells is compiled anew
        if family in ("gamma", "beta"):
            with pytest.raises(be.InputError, match="has no zero"):
                estimator.fit(scipy.sparse.csr_array(X))
            continue
        assert estimator.fit(scipy.sparse.csr_array(X))._result.problem.sparse
        assert_allclose(estimator.fitted(), means, 1e-3, 1e-6 * np.abs(means).max(), err_msg=seed)
