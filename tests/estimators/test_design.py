"""Covariates, weights, offsets and metrics."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import statsmodels.api as sm

import bayes_epca as be
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore:Component . mostly tracks")
ROWS = [f"site{i}" for i in range(40)]


@pytest.fixture(scope="module")
def covariates():
    rng = np.random.default_rng(1)
    return pd.DataFrame({"batch": list("abcd") * 10, "pH": rng.normal(7, 1, 40)}, ROWS)


@pytest.mark.parametrize(
    ("family", "glm"),
    [
        ("poisson", sm.families.Poisson()),
        ("bernoulli", sm.families.Binomial()),
        ("gaussian", sm.families.Gaussian()),
    ],
)
def test_rank_zero_is_a_glm(covariates, family, glm):
    X = pd.DataFrame(planted(family, signal=0.3)[0], ROWS)
    offset = np.linspace(-0.5, 0.5, 40)
    fit = be.EPCA(0, family, epsilon=0).fit(X, row_covariates=covariates[::-1], offset=offset)
    design = sm.add_constant(
        pd.get_dummies(covariates, drop_first=True, dtype=float, prefix_sep="=")
    )
    expected = pd.DataFrame(
        {j: sm.GLM(X[j], design, glm, offset=offset).fit(tol=1e-12).params for j in X}
    )
    np.testing.assert_allclose(fit.coef_, expected.loc[fit.coef_.index], atol=1e-4)
    np.testing.assert_allclose(fit.intercept_, expected.loc["const"], atol=1e-4)


@pytest.mark.parametrize("epsilon", [0.05, "auto"])
def test_components_avoid_the_designs_and_new_rows_need_their_own(covariates, epsilon):
    X, traits = pd.DataFrame(planted("poisson")[0], ROWS), np.linspace(0, 1, 12)
    estimator = be.EPCA(2, "poisson", row_effect=True, epsilon=epsilon)
    fit = estimator.fit(X, row_covariates=covariates, column_covariates=traits)
    # Under learned priors the scores are centred, but may correlate with a covariate.
    avoided = np.ones(40) if epsilon == "auto" else pd.get_dummies(covariates, dtype=float)
    np.testing.assert_allclose(fit.scores_.T @ avoided, 0, atol=1e-8)
    np.testing.assert_allclose(
        fit.components_ @ np.column_stack([traits, np.ones(12)]), 0, atol=1e-10
    )
    scores, effects = fit.transform(X[:3], row_covariates=covariates, return_row_effects=True)
    np.testing.assert_allclose(scores, fit.scores_[:3], atol=1e-4)
    means = fit.inverse_transform(scores, row_effects=effects, row_covariates=covariates[:3])
    np.testing.assert_allclose(means, fit.fitted()[:3], rtol=1e-3)
    with pytest.raises(be.InputError, match="had row_covariates"):
        fit.transform(X)

    before, doubled = fit.fitted(), covariates.assign(one=1.0, is_a=covariates.batch == "a")
    with pytest.warns(be.ModelWarning, match="'one', 'is_a=True'|'one', 'is_a'"):
        estimator.fit(X, row_covariates=doubled, column_covariates=traits)
    np.testing.assert_allclose(estimator.fitted(), before, rtol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gaussian"])
def test_a_row_weight_is_a_repeated_row(family):
    X = planted("gaussian" if family == "gaussian" else "poisson", missing=0.1)[0]
    weight = np.resize([2, 0, 1, 1], 40)
    estimator = be.EPCA(2, family, standardize=family == "gaussian")
    repeated = estimator.fit(np.repeat(X, weight, axis=0))
    expected = repeated.components_, repeated.intercept_, repeated.epsilon_, repeated.objective_
    scores = repeated.transform(X)
    fit = estimator.fit(X, sample_weight=weight)
    for found, wanted in zip(
        (fit.components_, fit.intercept_, fit.epsilon_, fit.objective_), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(fit.scores_, scores, atol=1e-3)


def test_a_cell_of_weight_zero_is_a_missing_cell():
    X = planted("poisson", missing=0.1)[0]
    filled = be.EPCA(2, "poisson").fit(np.nan_to_num(X, nan=100), cell_weight=~np.isnan(X))
    np.testing.assert_allclose(filled.fitted(), be.EPCA(2, "poisson").fit(X).fitted(), rtol=1e-9)


def test_an_offset_is_the_same_as_a_vector_or_a_matrix():
    X, offset = planted("poisson")[0], np.linspace(-1, 1, 40)
    vector = be.EPCA(2, "poisson").fit(X, offset=offset)
    matrix = be.EPCA(2, "poisson").fit(X, offset=np.tile(offset[:, None], 12))
    np.testing.assert_allclose(vector.fitted(), matrix.fitted(), rtol=1e-5)
    theta = vector.scores_ @ vector.components_ + vector.intercept_ + offset[:, None]
    np.testing.assert_allclose(vector.fitted("natural"), theta, atol=1e-12)
    assert vector.score(X, offset=offset) == pytest.approx(matrix.score(X, offset=offset), rel=1e-5)
    with pytest.raises(be.InputError, match="offset"):
        vector.transform(X)


def test_metrics_give_the_generalised_eigenvectors():
    rng, X = np.random.default_rng(0), planted("gaussian")[0]
    rows, columns = (np.cov(rng.normal(size=(size, 3 * size))) for size in (40, 12))
    fit = be.EPCA(2).fit(X, row_metric=rows, column_metric=columns)
    centred = X - rows.sum(axis=0) @ X / rows.sum()
    values, vectors = scipy.linalg.eigh(columns @ centred.T @ rows @ centred @ columns, columns)
    np.testing.assert_allclose(fit.singular_values_**2, values[:-3:-1], rtol=1e-9)
    np.testing.assert_allclose(
        np.abs(fit.components_ @ columns @ vectors[:, :-3:-1]), np.eye(2), atol=1e-8
    )
    np.testing.assert_allclose(fit.transform(X), fit.scores_, atol=1e-8)
    error = X - fit.fitted()
    assert fit.objective_ == pytest.approx(np.trace(error.T @ rows @ error @ columns) / 2)

    posterior = be.BayesianEPCA(2).fit(X, row_metric=rows, column_metric=columns)
    np.testing.assert_allclose(posterior.map_.components_, fit.components_, atol=1e-6)
    assert np.corrcoef(posterior.fitted().ravel(), fit.fitted().ravel())[0, 1] > 0.99
    assert np.corrcoef(posterior.transform(X)[:, 0], posterior.scores_[:, 0])[0, 1] > 0.99
