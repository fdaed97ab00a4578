"""Default settings on tables as studies have them: covariates, gaps, rare levels, noisy reads."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayes_epca as be

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning"),
]
seeds = pytest.mark.parametrize("seed", [1, 2, 3])


def low_rank(rng, n, d, k, size):
    return rng.normal(size=(n, k)) @ rng.normal(0, size, (k, d))


@pytest.mark.parametrize("options", [{}, {"method": "vi"}, {"epsilon": 0.001}])
def test_a_covariate_with_no_effect_is_seldom_declared(options):
    excluded = []
    for rng in map(np.random.default_rng, range(3)):
        Y = low_rank(rng, 100, 15, 2, 1) + rng.normal(size=(100, 15))
        fit = be.BayesianEPCA(2, **options).fit(Y, row_covariates=rng.normal(size=(100, 3)))
        lower, upper = fit.interval("coef")
        excluded.append((lower > 0) | (upper < 0))
    assert np.mean(excluded) < 0.15


@pytest.mark.parametrize("order", [["real", "idle"], ["idle", "real"]])
def test_an_effect_goes_to_the_real_one_of_two_correlated_covariates(order):
    rng = np.random.default_rng(0)
    real, effect = rng.normal(size=200), rng.normal(0, 0.4, 30)
    sides = pd.DataFrame({"real": real, "idle": 0.8 * real + 0.6 * rng.normal(size=200)})
    Y = rng.poisson(np.exp(1 + np.outer(real, effect) + low_rank(rng, 200, 30, 1, 0.4)))
    coef = be.EPCA(1, "poisson").fit(Y, row_covariates=sides[order]).coef_
    assert np.polyfit(effect, coef.loc["real"], 1)[0] == pytest.approx(1, abs=0.1)
    assert coef.loc["idle"].abs().max() < 0.1


@pytest.mark.parametrize("common", [0.0, 0.6])
def test_an_effect_on_every_column_is_kept_and_a_chance_one_is_not(common):
    kept, plain = [], []
    for rng in map(np.random.default_rng, range(4)):
        x, depth = rng.normal(size=(2, 60, 1))
        Y = rng.poisson(np.exp(1 + common * x + 0.5 * depth + rng.normal(0, 0.5, 20)))
        kept.append(be.EPCA(1, "poisson").fit(Y, row_covariates=x).coef_.mean(axis=None))
        plain.append(np.polyfit(x[:, 0], common * x[:, 0] + 0.5 * depth[:, 0], 1)[0])
    if common:
        np.testing.assert_allclose(kept, plain, rtol=0.15)
    else:
        assert np.linalg.norm(kept) < 0.6 * np.linalg.norm(plain)


def small_groups(rng):
    group = np.repeat(np.arange(5), [2, 2, 3, 23, 30])
    eta = rng.normal(0, 1.5, 30) + low_rank(rng, 60, 30, 2, 0.8) + rng.normal(size=(5, 30))[group]
    sides = pd.DataFrame({"group": np.array(list("abcde"))[group], "x": rng.normal(size=60)})
    return rng.poisson(rng.gamma(0.7, np.exp(eta) / 0.7)) * 1.0, sides


@pytest.mark.parametrize("estimator", [be.EPCA, be.BayesianEPCA])
def test_a_species_absent_from_a_small_group_has_finite_means(estimator):
    Y, sides = small_groups(np.random.default_rng(1))
    Y[np.random.default_rng(0).random(Y.shape) < 0.15] = np.nan
    fit = estimator(2, "negative_binomial").fit(Y, row_covariates=sides)
    assert fit.fitted().max() < 5 * np.nanmax(Y) and fit.coef_.abs().max(axis=None) < 6


def test_reference_levels_origins_and_units_change_nothing():
    Y, sides = small_groups(np.random.default_rng(2))
    other = pd.DataFrame(
        {"group": pd.Categorical(sides["group"], list("dbeac")), "x": 1e4 + 50 * sides["x"]}
    )
    first, second = (be.EPCA(2, "poisson").fit(Y, row_covariates=x) for x in (sides, other))
    np.testing.assert_allclose(first.fitted("natural"), second.fitted("natural"), atol=1e-3)
    np.testing.assert_allclose(first.coef_.loc["x"], 50 * second.coef_.loc["x"], atol=1e-3)


def test_a_gaussian_columns_units_change_nothing():
    rng = np.random.default_rng(0)
    x, units = rng.normal(size=(80, 1)), 10.0 ** rng.integers(-3, 4, 10)
    Y = low_rank(rng, 80, 10, 2, 1) + x * rng.normal(size=10) + rng.normal(size=(80, 10))
    estimator = be.EPCA(2, be.families.Gaussian(per_column=True))
    first, second = (estimator.fit(y, row_covariates=x).fitted() for y in (Y, 7 + Y * units))
    np.testing.assert_allclose(first, (second - 7) / units, atol=0.02)


@pytest.mark.parametrize("epsilon", ["auto", 0.01])
def test_a_year_and_its_square(epsilon):
    rng = np.random.default_rng(1)
    Y, year = rng.poisson(np.exp(low_rank(rng, 2000, 100, 2, 0.5))), rng.normal(2010, 5, 2000)
    raw, centred = (
        be.EPCA(2, "poisson", epsilon=epsilon).fit(Y, row_covariates=np.c_[t, t**2]).coef_.iloc[1]
        for t in (year, year - 2010)
    )
    assert np.linalg.norm(raw - centred) < 0.02 * np.linalg.norm(centred)


@seeds
@pytest.mark.parametrize("epsilon", ["auto", 0.01])
def test_depth_is_not_an_effect_on_every_column(seed, epsilon):
    rng, group = np.random.default_rng(seed), np.repeat(["a", "b"], 30)
    depth = rng.uniform(1500, 2500, 60) * np.where(group == "b", 5, 1)
    Y = rng.poisson(depth[:, None] * softmax(low_rank(rng, 60, 30, 2, 0.2), axis=1))
    fit = be.EPCA(2, "poisson", row_effect=True, epsilon=epsilon).fit(Y, row_covariates=group)
    assert abs(np.median(fit.coef_)) < 0.05
    assert np.diff(fit.row_effects_.reshape(2, 30).mean(axis=1)) == pytest.approx(
        np.log(5), abs=0.15
    )


def test_the_reported_terms_sum_to_theta_in_every_draw():
    rng = np.random.default_rng(0)
    x, traits = rng.normal(5, 2, (40, 2)), rng.normal(size=(12, 1))
    Y = rng.poisson(np.exp(1.5 + low_rank(rng, 40, 12, 1, 0.5)))
    fit = be.BayesianEPCA(1, "poisson", row_effect=True)
    fit.fit(Y, row_covariates=x, column_covariates=traits)
    draws = {name: np.concatenate(value.values) for name, value in fit.idata_.posterior.items()}
    theta = draws["scores"] @ draws["loadings"] + x @ draws["coef"] + draws["trait_coef"] @ traits.T
    theta += draws["intercept"][:, None] + draws["row_effect"][..., None]
    # Only the true sum has the draws' likelihood.
    density = np.concatenate(fit.add_log_likelihood().idata_.log_likelihood["X"].values)
    expected = be.families.Poisson().log_prob(Y, theta).reshape(density.shape)
    np.testing.assert_allclose(density, expected, atol=1e-6)
    assert np.sqrt(np.mean((Y - np.exp(theta)) ** 2 / np.exp(theta))) < 1.2
    assert np.abs(draws["coef"].mean(axis=2)).max() < 1e-9
    assert list(fit.prior_scales_.index) == [
        "PC1",
        "intercept",
        "x0",
        "x1",
        "row effect",
        "trait x0",
    ]


@seeds
def test_most_cells_are_missing(seed):
    rng = np.random.default_rng(seed)
    theta, missing = 1 + low_rank(rng, 600, 200, 2, 0.6), rng.random((600, 200)) < 0.9
    fit = be.EPCA(2, "poisson").fit(np.where(missing, np.nan, rng.poisson(np.exp(theta))))
    assert np.mean((fit.fitted("natural") - theta)[missing] ** 2) < 0.15 * theta[missing].var()


@seeds
def test_the_variational_fit_of_a_thin_table_finds_both_components(seed):
    rng = np.random.default_rng(seed)
    theta = low_rank(rng, 1000, 300, 2, 0.8)
    Y = np.where(rng.random(theta.shape) < 0.95, np.nan, theta + rng.normal(size=theta.shape))
    found = be.BayesianEPCA(2, method="vi", draws=50).fit(Y).singular_values_
    np.testing.assert_allclose(found, np.linalg.svd(theta - theta.mean(0))[1][:2], rtol=0.1)


@seeds
def test_amplified_reads_keep_their_fold_changes(seed):
    rng, kind = np.random.default_rng(seed), np.repeat([0, 1, 2], 40)
    shift = rng.normal(0, 0.8, (3, 300))
    molecules = rng.poisson(np.exp(rng.normal(-0.5, 1.3, 300) + shift[kind]))
    fit = be.EPCA(5, "poisson", row_effect=True).fit(np.round(rng.gamma(molecules / 2, 600)))
    eta = fit.fitted("natural")
    assert np.polyfit(shift[1] - shift[0], eta[40:80].mean(0) - eta[:40].mean(0), 1)[0] > 0.65
    assert "PC3, PC4 and PC5 faded" in " ".join(fit.summary().split())


@seeds
def test_a_code_with_many_rare_levels_does_not_hold_the_loadings(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(low_rank(rng, 600, 10, 2, 0.8) + rng.normal(size=(600, 10)))
    family = dict.fromkeys(table, "gaussian") | {"code": "categorical"}
    table["code"] = rng.permutation([f"c{x % 150}" for x in range(600)])
    assert np.sum(be.EPCA(2, family).fit(table).components_[:, 10:] ** 2, axis=1).max() < 0.3


@seeds
def test_residual_correlations_include_each_columns_noise(seed):
    rng = np.random.default_rng(seed)
    theta = low_rank(rng, 400, 12, 2, 0.8) * (np.arange(12) < 6)
    Y = theta + rng.normal(size=theta.shape) * np.linspace(0.5, 1.5, 12)
    fit = be.EPCA(2, be.families.Gaussian(per_column=True)).fit(Y)
    # A sample correlation of 400 rows has a standard error of at most 0.05.
    np.testing.assert_allclose(fit.residual_correlation(), np.corrcoef(Y.T), atol=0.17)
    assert np.linalg.matrix_rank(fit.residual_correlation(noise=False), 1e-8) == 2
    counts = be.EPCA(2, "poisson").fit(rng.poisson(np.exp(1 + theta))).residual_correlation()
    assert np.median(np.abs(counts.iloc[:6, 6:])) < 0.1


@pytest.mark.parametrize("estimator", [be.EPCA, be.BayesianEPCA])
def test_parts_that_share_nothing_are_refused(estimator):
    rng = np.random.default_rng(0)
    Y = pd.DataFrame(low_rank(rng, 60, 20, 1, 1.5) + rng.normal(size=(60, 20))).add_prefix("q")
    Y.iloc[:30, :10] = Y.iloc[30:, 10:] = np.nan
    with pytest.raises(be.InputError, match=r"share no row and no column.*'q0'.*'q10'"):
        estimator(1).fit(Y)
    Y.iloc[:, 9] = rng.normal(size=60)
    assert be.EPCA(1).fit(Y).converged_


def test_an_ordinal_mean_is_that_of_the_levels_values():
    Y = np.random.default_rng(0).choice([0, 1, 100], (300, 6))
    fit = be.EPCA(0, be.families.Ordinal(levels=[0, 1, 100])).fit(Y)
    np.testing.assert_allclose(fit.fitted().mean(axis=0), Y.mean(axis=0), rtol=0.01)


@pytest.mark.parametrize("epsilon", ["auto", 0.0])
@pytest.mark.parametrize(("per_column", "bias"), [(False, 0.0), (True, 0.06)])
def test_variances_of_a_small_table(epsilon, per_column, bias):
    """Columns' own variances are pooled as shares of their totals, which lifts their mean."""
    found, family = [], be.families.Gaussian(per_column=per_column)
    for rng in map(np.random.default_rng, range(60)):
        Y = low_rank(rng, 20, 8, 2, 3) + rng.normal(size=(20, 8))
        Y[0, 0] = np.nan
        fit = be.EPCA(2, family, epsilon=epsilon, tol=1e-6).fit(Y)
        found.append(np.mean(fit.dispersion_["scale"] ** 2))
    assert abs(np.mean(found) - 1) < bias + 3 * np.std(found) / np.sqrt(len(found))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "bernoulli"])
@pytest.mark.parametrize("rank", [0, 3])
def test_the_rank_is_found(family, rank):
    rng = np.random.default_rng(rank)
    theta = low_rank(rng, 150, 40, rank, 1.0 if family == "bernoulli" else 0.5)
    Y = be.families.resolve(family).draw(rng, theta)
    assert be.EPCA("auto", family).fit(Y).n_components_ == rank


def test_the_automatic_rank_is_what_the_posterior_calls_distinct():
    rng = np.random.default_rng(0)
    Y = rng.poisson(np.exp(1 + low_rank(rng, 80, 20, 2, 0.4)))
    table = be.BayesianEPCA(3, "poisson").fit(Y).component_table()
    found = be.BayesianEPCA("auto", "poisson", method="vi").fit(Y).n_components_
    assert found == table["distinct_from_noise"].sum() == 2


@pytest.mark.parametrize("rank", [0, 3])
def test_surplus_components_fade_in_a_table_whose_rounds_are_cut_short(rank):
    rng = np.random.default_rng(rank)
    theta = rng.normal(size=400) + low_rank(rng, 1500, 400, rank, 0.6)
    Y = be.families.Bernoulli().draw(rng, theta)
    assert be.EPCA("auto", "bernoulli").fit(Y).n_components_ == rank
    assert np.sum(be.EPCA(10, "bernoulli").fit(Y).singular_values_ > 1e-6) == rank


def test_the_rank_search_widens():
    rng = np.random.default_rng(0)
    Y = low_rank(rng, 300, 60, 13, 1) + rng.normal(size=(300, 60))
    assert be.EPCA("auto").fit(Y).n_components_ == 13


def test_a_faded_component_is_zero_and_everything_still_works(tmp_path):
    rng = np.random.default_rng(0)
    Y = rng.poisson(np.exp(1 + low_rank(rng, 80, 20, 2, 0.5)))
    fit = be.EPCA(4, "poisson", row_effect=True).fit(Y)
    assert np.abs(fit.scores_[:, 2:]).max() < 1e-6
    np.testing.assert_allclose(fit.components_ @ fit.components_.T, np.eye(4), atol=1e-9)
    for result in (fit, fit.rotate("promax")):
        np.testing.assert_allclose(result.fitted(), fit.fitted())
        np.testing.assert_allclose(result.transform(Y[:7]), result.scores_[:7], atol=1e-3)
    assert fit.objective_trace_[-1] == pytest.approx(fit.objective_ + fit.penalty_)
    none = be.EPCA(2, "poisson").fit(rng.poisson(3, (80, 20)))
    assert "faded to zero" in none.report(tmp_path / "report.html").read_text("utf-8")
