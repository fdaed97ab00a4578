"""Group terms, from their effects on intervals to new groups, and with the other features."""

import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose

import bayes_epca as be
from bayes_epca.data import inputs
from tests import studies
from tests.monte_carlo import largest_z, mean_and_error, theta_draws

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning"),
]
FORMULA = "treatment + pH + (1 | site)"


@pytest.fixture(scope="module")
def study():
    """16 sites to fit, and 16 new ones."""
    found = studies.sites(0, "gaussian", count=32, common=0.3)
    found.old, found.new = found.site < 16, found.site >= 16
    return found


@pytest.fixture(scope="module", params=["mode", "vi", "nuts"])
def fit(request, study):
    kind, options = (
        (be.EPCA, {}) if request.param == "mode" else (be.BayesianEPCA, {"method": request.param})
    )
    estimator = kind(2, "gaussian", formula=FORMULA, **options)
    return estimator.fit(study.X[study.old], row_covariates=study.rows[study.old])


@pytest.mark.parametrize(
    "effects", [{"own": 0.6}, {"own": 0.3, "common": 0.5}, {"own": 0.3, "latent": 1}]
)
def test_a_treatment_of_whole_sites_with_no_effect_is_seldom_declared(effects):
    def declared(formula, study):
        fit = be.BayesianEPCA(2, "gaussian", formula=formula, method="vi", draws=300)
        lower, upper = fit.fit(study.X, row_covariates=study.rows).interval("coef")
        return np.mean((lower[0] > 0) | (upper[0] < 0))

    tables = [studies.sites(seed, "gaussian", **effects) for seed in range(4)]
    with_sites, without = (
        np.mean([declared(x, y) for y in tables]) for x in (FORMULA, "treatment + pH")
    )
    assert with_sites < min(0.15, without)


def test_effects_agree_with_a_mixed_model_for_each_column():
    study = studies.sites(1, "gaussian", count=40, d=6)
    X = study.X - study.eta + study.effects[study.site] + np.outer(study.rows.pH, study.slopes)
    fit = be.EPCA(0, "gaussian", formula="pH + (1 | site)").fit(X, row_covariates=study.rows)
    for name in X:
        mixed = sm.MixedLM(X[name], sm.add_constant(study.rows.pH), study.site).fit()
        assert abs(fit.coef_.loc["pH", name] - mixed.params["pH"]) < mixed.bse["pH"]
        # An effect's standard error is 0.26.
        assert np.std(fit.group_coef_[name] - np.ravel(list(mixed.random_effects.values()))) < 0.1


def test_the_reported_terms_sum_to_theta(fit, study):
    rows = study.rows[study.old]
    covariates = np.column_stack([rows.treatment == "treated", rows.pH])
    if isinstance(fit, be.EPCA):
        theta = fit.scores_ @ fit.components_ + fit.intercept_
    else:
        theta = theta_draws(fit).mean(axis=(0, 1))
    theta = (
        theta
        + covariates @ fit.coef_.values
        + fit.group_coef_.loc["1 | site"].loc[rows.site].values
    )
    assert_allclose(fit.fitted("natural"), theta, atol=0.05)


def test_the_variance_is_shared_out_as_it_was_planted(fit, study):
    old, shares = study.old, fit.variance_partition()
    assert_allclose(shares.sum(axis=1), 1)
    sites, pH = study.effects[study.site[old]], np.outer(study.rows.pH[old], study.slopes)
    planted = np.array([x.var(axis=0) for x in (sites, pH, study.eta[old] - sites - pH)])
    found = fit.variance_partition(overall=True)[["1 | site", "pH", "components"]]
    assert_allclose(found, np.mean(planted / planted.sum(axis=0), axis=1), atol=0.07)
    assert fit.variance_partition(noise=True)["noise"].between(0.1, 0.8).all()


def test_new_sites_take_their_prior(fit, study):
    rows, X = study.rows[study.new], study.X[study.new].to_numpy()
    lower, upper = fit.predict_interval(row_covariates=rows, kind="predictive")
    assert 0.86 < np.mean((lower < X) & (upper > X)) < 0.95
    known = fit.predict_interval(row_covariates=study.rows[study.old], kind="predictive")
    assert np.mean(known[1] - known[0]) < 0.92 * np.mean(upper - lower)
    assert fit.score(X, row_covariates=rows, hold_out="rows") < fit.score(X, row_covariates=rows)


def test_a_new_batch_is_estimated_from_its_own_rows_alone(fit, study):
    X, rows = study.X[study.new], study.rows[study.new]
    together = fit.transform(X, row_covariates=rows)
    assert_allclose(fit.transform(X[:6], row_covariates=rows[:6]), together[:6], atol=1e-3)
    assert np.abs(fit.transform(X[:1], row_covariates=rows[:1]) - together[:1]).max() > 0.01
    # A plot with no cells learns its site's effect from the site's other plots.
    hidden = np.arange(len(X)) % 6 == 0
    truth, others = study.eta[study.new][hidden], X.mask(hidden[:, None] | X.isna())
    informed = fit.predict_mean(others, row_covariates=rows)[hidden]
    assert np.std(informed - truth) < 0.85 * np.std(
        fit.predict_mean(row_covariates=rows)[hidden] - truth
    )


def test_a_saved_fit_predicts_the_same(fit, study, tmp_path):
    sides, loaded = {"row_covariates": study.rows[90:100]}, be.load(fit.save(tmp_path / "m.npz"))
    assert_allclose(loaded.predict_mean(**sides), fit.predict_mean(**sides))
    assert loaded.formula == FORMULA and "1 | site" in loaded.summary()


@pytest.mark.parametrize("epsilon", ["auto", 0.05])
def test_transform_repeats_the_scores_under_every_term(epsilon):
    study = studies.sites(2, "negative_binomial")
    rows = study.rows.assign(year=np.resize(list("abc"), 96), day=np.arange(96.0) // 2)
    rows.loc[0, "site"], X = "alone", study.X.mask(np.eye(96, 15, dtype=bool))
    design = (
        {"score_formula": "treatment", "score_prior": be.priors.Smooth("day")}
        if epsilon == "auto"
        else {}
    )
    sides = {"row_covariates": rows, "offset": np.linspace(0, 1, 96)}
    fit = be.EPCA(
        1, "negative_binomial", formula="(pH | site) + (1 | year)", epsilon=epsilon, **design
    )
    fit.fit(X, sample_weight=np.resize([0.5, 1, 2], 96), **sides)
    assert fit.scores_.std() > 0.3
    assert_allclose(fit.transform(X, **sides), fit.scores_, atol=1e-3)


def test_a_sparse_table_gives_the_dense_result(monkeypatch):
    study, estimator = studies.sites(3), be.EPCA(2, "poisson", formula=FORMULA, row_effect=True)
    dense = estimator.fit(study.X, row_covariates=study.rows).fitted("natural")
    monkeypatch.setattr(inputs, "_stays_sparse", lambda _: True)
    estimator.fit(scipy.sparse.csr_array(study.X), row_covariates=study.rows)
    assert estimator._result.problem.sparse
    assert_allclose(estimator.fitted("natural"), dense, atol=0.02)


def test_whole_groups_are_held_out_to_choose_the_rank():
    study = studies.sites(4, "gaussian", count=24)
    estimator = be.EPCA(family="gaussian", formula=FORMULA)
    found = be.select_rank(
        estimator, study.X, [0, 2], folds=2, groups="site", row_covariates=study.rows
    )
    cells = be.select_rank(estimator, study.X, [0, 2], folds=2, row_covariates=study.rows)
    assert found.best_rank == cells.best_rank == 2
    assert found.table.score.max() < cells.table.score.max()


@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ConvergenceWarning")
def test_the_sampler_reaches_the_posterior_of_the_public_model():
    study = studies.traits(0, "gaussian", n=24, d=6)
    rows = study.rows.assign(site=np.arange(24) // 3, year=np.arange(24) % 2)
    estimator = be.BayesianEPCA(
        1, "gaussian", formula="pH + (1 | site) + (1 | year)", score_formula="moisture"
    )
    sides = {"row_covariates": rows, "column_tree": study.tree}
    problem = estimator.prepare(study.X, **sides)
    ours = estimator.fit(study.X, **sides)._result
    plain = be.run_nuts(be.model, problem, chains=2, draws=1000, target_accept=0.95)
    few = ~problem.priors.many
    theirs = plain.idata.posterior["hyperparameters"].values[..., few]
    found = ours.draws.hyper[:, few].reshape(*ours.posterior.shape, -1)
    assert largest_z(mean_and_error(found), mean_and_error(theirs)) < 4


def test_a_checkpoint_holds_the_groups(study, tmp_path):
    sides = {"row_covariates": study.rows[study.old], "checkpoint": tmp_path / "run.npz"}
    first, second = (
        be.EPCA(2, "gaussian", formula=FORMULA).fit(study.X[study.old], **sides) for _ in "12"
    )
    assert_allclose(second.group_coef_, first.group_coef_)
    with pytest.raises(be.InputError, match="other data or settings"):
        be.EPCA(2, "gaussian", formula="treatment + pH + (pH | site)").fit(
            study.X[study.old], **sides
        )
