import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
import xarray as xr
from scipy.special import expit, logsumexp
from sklearn.utils.estimator_checks import check_estimator

import bayes_epca as be
from bayes_epca.inference.mcmc.convergence import arviz
from tests.monte_carlo import theta_draws
from tests.simulate import planted

N, D = 150, 20


@pytest.fixture(scope="module")
def case():
    """A fit to some rows with cells hidden; the whole table; and its Θ."""
    X, theta = planted("gaussian", 2 * N, D, signal=1.2)
    X = pd.DataFrame(X, [f"r{i}" for i in range(2 * N)], [f"c{j}" for j in range(D)])
    hidden = np.random.default_rng(1).random(X.shape) < 0.2
    return be.BayesianEPCA(2).fit(X.mask(hidden)[:N]), X, hidden, theta


def within(values, bounds):
    return (bounds[0] <= values) & (values <= bounds[1])


def assert_covers(hits, independent):
    assert abs(np.mean(hits) - 0.9) < 3.5 * np.sqrt(0.09 / independent)


@pytest.mark.compat
def test_draws_are_labelled_aligned_principal_axes(case, tmp_path):
    fit, X, *_ = case
    posterior = fit.idata_.posterior
    assert posterior["scores"].dims == ("chain", "draw", "row", "component")
    assert list(posterior["row"].values) == list(X.index[:N])
    loadings = posterior["loadings"].sel(feature=list(X.columns)).values
    assert np.abs(loadings @ loadings.mT - np.eye(2)).max() < 1e-9
    assert np.einsum("cskj,kj->csk", loadings, fit.components_).min() > 0.9
    np.testing.assert_allclose(
        np.linalg.norm(posterior["scores"], axis=2), posterior["singular_values"]
    )
    np.testing.assert_allclose(fit.components_ @ fit.components_.T, np.eye(2), atol=1e-12)
    summary = arviz().summary(fit.idata_, var_names=["singular_values", "scale"])
    assert summary["r_hat"].astype(float).max() < 1.02

    fit.idata_.to_netcdf(tmp_path / "posterior.nc")
    with xr.open_dataset(tmp_path / "posterior.nc", group="posterior") as saved:
        np.testing.assert_array_equal(saved["loadings"].sel(feature="c3"), loadings[..., 3])


def test_intervals_cover_theta_and_hidden_cells(case):
    fit, X, hidden, theta = case
    # Θ has about k (n + d) free directions, so that many of its cells are independent.
    assert_covers(within(theta[:N], fit.interval("natural")), 2 * (N + D))
    assert_covers(
        within(X.to_numpy()[:N], fit.interval("predictive"))[hidden[:N]], hidden[:N].sum()
    )
    assert within(1.0, fit.interval("scale", 0.999))
    assert within(fit.scores_, fit.interval("scores")).all()
    ranks = scipy.stats.rankdata(fit.scores_, axis=0)
    assert within(ranks, fit.interval("rank", 0.99)).all()
    correlation = fit.residual_correlation().to_numpy()
    lower, upper = fit.interval("residual_correlation", 0.99)
    assert np.mean(within(correlation, (lower - 1e-9, upper + 1e-9))) > 0.99
    correlation = fit.residual_correlation(noise=False).to_numpy()
    assert np.abs(correlation - np.corrcoef(theta[:N].T)).mean() < 0.1


def test_new_rows_match_the_conjugate_answer_and_cover(case):
    fit, X, hidden, _ = case
    new = X.mask(hidden)[N:]
    tables = np.array(fit.impute(new, draws=200))
    assert np.array_equal(tables[0][~hidden[N:]], X.to_numpy()[N:][~hidden[N:]])
    bounds = np.quantile(tables, [0.05, 0.95], axis=0)
    assert_covers(within(X.to_numpy()[N:], bounds)[hidden[N:]], hidden[N:].sum())

    precision, loadings = fit.dispersion_["scale"] ** -2, fit.components_
    prior = np.diag((N - 1) / fit.singular_values_**2)
    covariance = np.linalg.inv(precision * (1 + fit.epsilon_) * loadings @ loadings.T + prior)
    expected = precision * (X[N : N + 8] - fit.intercept_) @ loadings.T @ covariance
    spread = np.sqrt(np.diag(covariance))
    assert np.abs((fit.transform(X[N : N + 8]) - expected) / spread).max(axis=None) < 0.2
    np.testing.assert_allclose(fit.transform(X[N + 5 : N + 6]), fit.transform(X[N : N + 8])[5:6])
    ratio = fit.transform_draws(X[N : N + 8]).std(axis=0).mean(axis=0) / spread
    assert np.all((ratio > 0.95) & (ratio < 1.25))  # wider, by the loadings' own uncertainty


@pytest.mark.compat
def test_log_likelihood_is_scipys(case):
    fit, X, hidden, _ = case
    found = fit.add_log_likelihood().idata_.log_likelihood["X"].values[1, 5]
    scale = fit.idata_.posterior["scale"].values[1, 5]
    expected = scipy.stats.norm(theta_draws(fit)[1, 5], scale).logpdf(X[:N])
    np.testing.assert_allclose(found, expected[~hidden[:N]], rtol=1e-9)


def test_map_is_the_mode_of_the_same_model(case):
    fit, X, hidden, _ = case
    mode = be.EPCA(2).fit(X.mask(hidden)[:N])
    np.testing.assert_allclose(fit.map_.fitted(), mode.fitted(), atol=1e-4)


def test_the_seed_decides_the_draws_and_a_short_run_says_what_to_try(case):
    X, runs = case[1].mask(case[2])[:N], []
    for seed in (1, 1, 2):
        with pytest.warns(be.ConvergenceWarning, match="did not converge.*more draws"):
            runs.append(be.BayesianEPCA(2, draws=10, warmup=30, random_state=seed).fit(X))
    assert not runs[0].converged_
    assert np.array_equal(runs[0].scores_, runs[1].scores_)
    assert not np.array_equal(runs[0].scores_, runs[2].scores_)


@pytest.mark.slow
def test_noise_and_ties_are_flagged(case):
    assert list(case[0].component_table()["distinct_from_noise"]) == [True, True]
    assert list(case[0].component_table()["too_close_to"]) == ["", ""]
    rng = np.random.default_rng(0)
    noise = np.where(case[2][:N], np.nan, rng.normal(size=(N, D)))
    assert not be.BayesianEPCA(2).fit(noise).component_table()["distinct_from_noise"].any()

    circle = np.cos(2 * np.pi * (np.arange(N)[:, None] / N - np.arange(D) / D))
    tied = be.BayesianEPCA(2).fit(noise + 1.5 * circle)
    assert list(tied.component_table()["too_close_to"]) == ["PC2", "PC1"]
    turned = tied.rotate("procrustes")
    widths = [np.mean(np.diff(fit.interval("loadings"), axis=0)) for fit in (tied, turned)]
    assert widths[1] < 0.6 * widths[0]
    np.testing.assert_allclose(theta_draws(turned), theta_draws(tied), atol=1e-9)


@pytest.mark.slow
def test_empty_lines_and_a_batch_of_zeros_converge():
    X = planted("poisson", signal=0.7, missing=0.05)[0]
    batch = np.resize(["a", "b"], 40)
    X[batch == "a", 3] = 0
    X[0], X[:, 0], X[:, 1], X[1] = 0, 0, np.nan, np.nan
    fit = be.BayesianEPCA(1, "poisson", row_effect=True).fit(X, row_covariates=batch)
    assert fit.converged_ and np.isfinite(fit.interval("natural")).all()
    assert fit.interval("coef")[0][0, 3] > 2
    assert np.isfinite(fit.transform(X[:3], row_covariates=batch[:3])).all()


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("house_votes84", "bernoulli"),
        pytest.param("senate109", "bernoulli", marks=pytest.mark.slow),
        pytest.param("rehnquist", "bernoulli", marks=pytest.mark.slow),
        pytest.param("microbial", "poisson", marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
def test_default_sampling_converges_on_real_tables(table, name, family):
    fit = be.BayesianEPCA(2, family).fit(table(name))
    assert fit.converged_ and not fit.idata_.sample_stats["diverging"].any()
    assert arviz().ess(fit.idata_, var_names=["singular_values"])["singular_values"].min() > 300


@pytest.mark.slow
def test_lsat6_agrees_with_the_two_parameter_logistic_model(table):
    X = table("lsat6").to_numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)

    def loss(parameters):
        eta = np.outer(nodes, parameters[:5]) + parameters[5:]
        joint = X @ eta.T - np.logaddexp(0, eta).sum(axis=1) + np.log(weights / weights.sum())
        return -logsumexp(joint, axis=1).sum()

    best = scipy.optimize.minimize(loss, np.ones(10)).x
    posterior = be.BayesianEPCA(1, "bernoulli").fit(X).idata_.posterior
    slopes = posterior["loadings"] * posterior["singular_values"] / np.sqrt(len(X) - 1)
    draws = np.concatenate([slopes.values[:, :, 0], posterior["intercept"].values], axis=-1)
    # The likelihood's peak and a skewed posterior's median differ, but by less than its spread.
    gaps = (np.median(draws, axis=(0, 1)) - best) / draws.std(axis=(0, 1))
    assert np.abs(gaps).max() < 0.75
    assert np.abs(expit(np.median(draws, axis=(0, 1))[5:]) - expit(best[5:])).max() < 0.01


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_accepts_the_estimator():
    weights = "A weighted row has one set of scores, where repeated rows would each have their own."
    noise = "scores_ and transform average over different draws."
    differs = {f"check_sample_weight_equivalence_on_{x}_data": weights for x in ("dense", "sparse")}
    differs |= {f"check_transformer_{x}": noise for x in ("general", "data_not_an_array")}
    estimator = be.BayesianEPCA(1, be.families.Gaussian(scale=1.0), method="vi", draws=20)
    check_estimator(estimator, expected_failed_checks=differs)
