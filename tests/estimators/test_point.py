import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from scipy.special import xlogy
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import bayes_epca as be
from tests.compiling import compilations
from tests.simulate import planted


def same_up_to_sign(first, second, **tolerance):
    signs = np.sign(np.sum(first * second, axis=1, keepdims=True))
    np.testing.assert_allclose(first * signs, second, **tolerance)


@pytest.mark.compat
@pytest.mark.parametrize(("n", "d", "k"), [(50, 8, 3), (8, 50, 3), (30, 6, 6), (1100, 1050, 2)])
def test_gaussian_fit_is_pca(n, d, k):
    X = planted("gaussian", n, d, min(k, 3))[0] * np.geomspace(1, 100, d) + 1000
    fit, pca = be.EPCA(k).fit(X), PCA(k, svd_solver="full").fit(X)
    assert fit.epsilon_ == 0
    same_up_to_sign(fit.components_, pca.components_, atol=1e-6)
    same_up_to_sign(fit.scores_.T, pca.transform(X).T, atol=1e-6 * pca.singular_values_[0])
    for name in ("singular_values_", "explained_variance_", "explained_variance_ratio_"):
        np.testing.assert_allclose(getattr(fit, name), getattr(pca, name), rtol=1e-6)
    np.testing.assert_allclose(fit.fitted(), pca.inverse_transform(pca.transform(X)), rtol=1e-6)


def test_the_optimiser_finds_the_closed_form_too():
    X = planted("gaussian")[0]
    closed = be.EPCA(2, epsilon=0.2, mu0=0.5, row_effect=True).fit(X)
    iterated = be.EPCA(2, epsilon=0.2, mu0=0.5, row_effect=True).fit(X, cell_weight=np.ones_like(X))
    assert iterated.n_iter_ > 1
    np.testing.assert_allclose(iterated.fitted(), closed.fitted(), atol=1e-4)
    assert iterated.objective_ == pytest.approx(closed.objective_, rel=1e-5)


def test_usarrests_matches_an_introduction_to_statistical_learning(table):
    X = table("usarrests")
    fit = be.EPCA(4, standardize=True).fit(X)
    np.testing.assert_allclose(
        fit.explained_variance_ratio_, [0.6201, 0.2474, 0.0891, 0.0434], atol=5e-5
    )
    np.testing.assert_allclose(fit.components_[0], [0.536, 0.583, 0.278, 0.543], atol=5e-4)
    np.testing.assert_allclose(fit.inverse_transform(fit.transform(X)), X, rtol=1e-9)
    assert [be.EPCA(s, standardize=True).fit(X).n_components_ for s in (0.6, 0.86, 0.9)] == [
        1,
        2,
        3,
    ]


@pytest.fixture(scope="module")
def counts():
    X = planted("poisson", missing=0.1)[0]
    return X, be.EPCA(2, "poisson", row_effect=True).fit(X)


@pytest.mark.compat
def test_axes_are_principal_and_rebuild_theta(counts):
    _, fit = counts
    np.testing.assert_allclose(fit.components_ @ fit.components_.T, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(
        fit.scores_.T @ fit.scores_, np.diag(fit.singular_values_**2), atol=1e-9
    )
    np.testing.assert_allclose(fit.scores_.sum(axis=0), 0, atol=1e-9)
    theta = fit.scores_ @ fit.components_ + fit.intercept_ + fit.row_effects_[:, None]
    np.testing.assert_allclose(fit.fitted("natural"), theta, atol=1e-12)
    np.testing.assert_allclose(fit.fitted(rows=[3, 1], columns=[5]), np.exp(theta)[[3, 1]][:, [5]])


def test_objective_and_deviance_shares_follow_their_formulas(counts):
    X, fit = counts

    def kl(x, mean):
        return np.nansum(xlogy(x, x / mean) - x + mean)

    mean = fit.fitted()
    assert fit.objective_ == pytest.approx(
        kl(X, mean) + fit.epsilon_ * kl(fit.mu0_, mean), rel=1e-10
    )
    assert np.all(np.diff(fit.objective_trace_) <= 1e-10)
    offset = np.outer(fit.scores_[:, 0], fit.components_[0])
    levels = be.EPCA(0, "poisson", row_effect=True, epsilon=0)
    pooled = (np.nan_to_num(X) + fit.epsilon_ * fit.mu0_) / (weight := ~np.isnan(X) + fit.epsilon_)
    first = levels.fit(pooled, offset=offset, cell_weight=weight).fitted()
    path = np.array([kl(X, fit.mu0_), kl(X, first), kl(X, mean)])
    np.testing.assert_allclose(fit.explained_deviance_ratio_, -np.diff(path) / path[0], atol=1e-3)


@pytest.mark.compat
def test_transform_repeats_the_scores_whatever_the_batch(counts):
    X, fit = counts
    scores, effects = fit.transform(X, return_row_effects=True)
    np.testing.assert_allclose(scores, fit.scores_, atol=1e-4)
    np.testing.assert_allclose(fit.transform(X[7:8]), scores[7:8], atol=1e-12)
    np.testing.assert_allclose(
        fit.inverse_transform(scores, row_effects=effects), fit.fitted(), rtol=1e-4
    )
    with pytest.raises(be.InputError, match="row_effects"):
        fit.inverse_transform(scores)


def test_impute_fills_only_the_missing_cells(counts):
    X, fit = counts
    np.testing.assert_allclose(fit.impute(), np.where(np.isnan(X), fit.fitted(), X))
    np.testing.assert_allclose(fit.impute(X), fit.impute(), rtol=1e-4)


def test_a_second_fit_of_the_same_shape_compiles_nothing(counts):
    with compilations() as compiled:
        be.EPCA(2, "poisson", row_effect=True).fit(planted("poisson", missing=0.2, seed=1)[0])
    assert compiled == []


def test_transform_compiles_nothing_for_a_new_batch_size(counts):
    X, fit = counts
    X = np.tile(X, (10, 1))
    fit.transform(X[:1]), fit.transform(X)
    with compilations() as compiled:
        for size in (2, 17, 64, 65, 301):
            fit.transform(X[:size])
    assert compiled == []


def test_later_folds_compile_nothing():
    X, estimator = planted("poisson", 31, 7)[0], be.EPCA(family="poisson")
    with compilations() as first:
        be.select_rank(estimator, X, [1], folds=2)
    with compilations() as later:
        be.select_rank(estimator, X, [1], folds=6)
    assert first and later == []


@pytest.mark.parametrize("seed", range(3))
def test_permuting_the_table_permutes_the_fit(counts, seed):
    X, fit = counts
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(40), rng.permutation(12)
    moved = be.EPCA(2, "poisson", row_effect=True).fit(X[rows][:, columns])
    np.testing.assert_allclose(moved.scores_, fit.scores_[rows], atol=2e-3)
    np.testing.assert_allclose(moved.components_, fit.components_[:, columns], atol=2e-3)


@pytest.mark.parametrize("family", ["poisson", "bernoulli", "gaussian"])
@pytest.mark.parametrize("row_effect", [False, True])
@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
def test_empty_and_unanimous_lines_give_a_finite_fit(family, row_effect):
    X = planted(family, missing=0.1)[0]
    X[:, 2], X[0], X[:, 0], X[:, 1], X[1] = 1, 0, 0, np.nan, np.nan
    for cells in (X, np.where(np.isnan(X), np.nan, 0)):
        fit = be.EPCA(2, family, row_effect=row_effect).fit(cells)
        results = fit.scores_, fit.components_, fit.fitted("natural"), fit.transform(cells)
        assert all(np.isfinite(x).all() for x in (*results, fit.explained_deviance_ratio_))


@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
def test_sparse_counts_with_huge_outliers_give_a_finite_converged_fit():
    rng = np.random.default_rng(0)
    X = rng.poisson(0.05, (300, 200)).astype(float)
    X[rng.integers(300, size=6), rng.integers(200, size=6)] = 1e4
    X[:, :5] = 0
    fit = be.EPCA(10, "poisson").fit(X)
    assert fit.converged_ and np.isfinite(fit.fitted()).all()
    assert fit.deviance_ < fit.null_deviance_


def test_stopping_short_warns_with_a_remedy(counts):
    with pytest.warns(be.ConvergenceWarning, match="max_iter"):
        assert not be.EPCA(2, "poisson", row_effect=True, max_iter=3).fit(counts[0]).converged_


def test_hints_appear_only_when_they_apply():
    X = planted("poisson", signal=0.3, missing=0.1)[0]
    with pytest.warns(be.ModelWarning, match="poisson"):
        be.EPCA(2).fit(X)
    with pytest.warns(be.ModelWarning, match="bernoulli"):
        be.EPCA(2).fit(np.minimum(X, 1))
    deep = X * np.geomspace(1, 50, 40).round()[:, None]
    with pytest.warns(be.ModelWarning, match="row_effect"):
        be.EPCA(2, "poisson").fit(deep)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        be.EPCA(2, "gaussian").fit(X)
        be.EPCA(2, "poisson", row_effect=True).fit(deep)


def test_score_prefers_the_planted_rank_in_a_grid_search():
    X = planted("gaussian", 90, 20, 2, signal=1.5)[0]
    search = GridSearchCV(be.EPCA(), {"n_components": [0, 1, 2, 5]}, cv=3).fit(X)
    assert search.best_params_ == {"n_components": 2}


def test_score_is_a_density_in_the_tables_own_units():
    X = planted("gaussian")[0]
    fits = [be.EPCA(0, standardize=flag).fit(100 * X / X.std(axis=0)) for flag in (False, True)]
    expected = scipy.stats.norm(fits[0].intercept_, fits[0].dispersion_["scale"]).logpdf(X).mean()
    assert [fit.score(X) for fit in fits] == pytest.approx([expected, expected])


def test_compression_reports_size_and_error():
    X = planted("gaussian")[0]
    fit = be.EPCA(2).fit(X)
    found, error = fit.compression(X), X - fit.inverse_transform(fit.transform(X))
    assert (found.ratio, found.row_ratio) == (480 / (80 + 24 + 12), 6)
    assert found.rmse == pytest.approx(np.sqrt(np.mean(error**2)))
    assert found.relative_error**2 == pytest.approx(1 - fit.explained_variance_ratio_.sum())


def test_labels_are_kept_and_matched():
    X = pd.DataFrame(planted("gaussian")[0], [f"r{i}" for i in range(40)], list("abcdefghijkl"))
    fit = be.EPCA(2).set_output(transform="pandas").fit(X)
    pd.testing.assert_frame_equal(fit.transform(X.iloc[:, ::-1]), fit.frame("scores"), atol=1e-9)
    assert list(fit.frame("loadings").index) == list(X.columns)
    with pytest.raises(be.InputError, match=r"Missing: 'a'. Unseen: 'z'"):
        fit.transform(X.rename(columns={"a": "z"}))


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_accepts_the_estimator():
    check_estimator(be.EPCA(1, "gaussian"))


# The learned priors cost training deviance, but it stays below that of the best peer.
@pytest.mark.parametrize(("epsilon", "target"), [(0.0266, 4_985_000), ("auto", 5_001_630)])
@pytest.mark.slow
def test_pbmc2k_converges_below_the_target_deviance(shared, epsilon, target):
    X = scipy.sparse.load_npz(shared / "large/pbmc2k.npz")
    fit = be.EPCA(10, "poisson", row_effect=True, epsilon=epsilon).fit(X)
    x, mean = X.toarray(), fit.fitted()
    deviance = 2 * np.sum(xlogy(x, x) - x * fit.fitted("natural") - x + mean)
    assert fit.converged_ and deviance < target
    assert fit.deviance_ == pytest.approx(deviance, rel=1e-5)
    assert np.all(fit.explained_deviance_ratio_ > 0)


@pytest.mark.compat
def test_import_and_fit_change_no_global_state():
    code = (
        "import sys, bayes_epca as be; assert 'jax' not in sys.modules;"
        "be.EPCA(1, 'poisson').fit([[1, 2, 0], [3, 0, 1], [0, 4, 2]]); import jax;"
        "assert not jax.config.jax_enable_x64 and not jax.config.jax_compilation_cache_dir;"
        "assert 'arviz' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
