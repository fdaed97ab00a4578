"""Every family through `EPCA`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from scipy.special import kl_div

import bayes_epca as be
from tests.families.cases import BY_NAME, EPSILON, RANK, D, N, each
from tests.families.oracle import Objective

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


def estimate(case):
    return np.asarray(case.fit.dispersion_[case.estimated]) if case.estimated else case.p


@each()
def test_objective_is_the_bregman_formula_at_its_minimum(case):
    fit = case.fit
    # An all-Gaussian table reports its objective at unit scale.
    p, mu0 = 1.0 if case.name == "gaussian" else estimate(case), fit.mu0_
    if case.name == "weibull":
        mu0 = mu0 * fit.problem_.families[0].unit ** p
    objective = Objective(case, p, EPSILON, mu0)
    eta = fit.scores_ @ fit.components_ + fit.intercept_
    assert fit.objective_ == pytest.approx(objective(eta), rel=1e-7)
    assert fit.objective_ == pytest.approx(objective.minimum(*case.planted), rel=1e-5)


@each()
def test_planted_components_are_recovered(case):
    scores, loadings, _ = case.planted
    if case.width > 1:
        groups = case.groups(loadings)
        loadings = (groups - groups.mean(axis=2, keepdims=True)).reshape(RANK, D)
    assert np.cos(subspace_angles(case.fit.components_.T, loadings.T)).min() > 0.9
    assert np.cos(subspace_angles(case.fit.scores_, scores - scores.mean(axis=0))).min() > 0.8


@each(lambda case: case.estimated)
def test_planted_dispersions_are_recovered(case):
    found = estimate(case)
    if case.estimated == "thresholds":
        # The normaliser and the intercept take up a constant and a slope.
        errors = np.diff(found - case.p, 2)
        assert np.all(np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / np.sqrt(D))
        assert errors.std() < 0.6
    else:
        assert np.median(found) == pytest.approx(case.p, rel=0.15)
        assert np.abs(np.log(found / case.p)).max() < np.log(2.5)


@each()
def test_transform_repeats_the_scores(case):
    fit = case.fit
    assert_allclose(
        fit.transform(case.table, **case.sides), fit.scores_, atol=2e-3 * fit.scores_.std()
    )


@each()
def test_means_are_those_of_the_law(case):
    fit, total = case.fit, case.p if case.width > 1 else 1
    eta = fit.fitted("natural")
    assert_allclose(eta, fit.scores_ @ fit.components_ + fit.intercept_, atol=1e-10)
    assert eta.max() < case.edge
    means = case.law(eta, estimate(case)).mean() / total
    assert_allclose(fit.fitted(), means, rtol=1e-7)
    assert_allclose(fit.inverse_transform(fit.scores_, **case.sides), means, rtol=1e-7)
    assert_allclose(fit.frame("fitted"), means, rtol=1e-7)


@each()
def test_impute_keeps_what_was_seen_and_fills_the_rest(case):
    table, filled = case.table, case.fit.impute()
    assert filled.notna().all(axis=None)
    assert_allclose(filled.where(table.notna()), table, rtol=1e-12)
    if case.width == 1:
        assert_allclose(filled.to_numpy()[~case.seen], case.fit.fitted()[~case.seen])


@each()
def test_score_lies_between_the_planted_model_and_the_column_levels(case):
    score = case.fit.score(case.table, **case.sides)
    if case.width == D:
        assert -np.inf < score < 0
        return
    seen = case.groups(case.seen).all(axis=2)
    levels = np.broadcast_to(case.planted[2], (N, D))
    low, high = (case.log_density(case.x, eta)[seen].mean() for eta in (levels, case.eta))
    assert low < score < high + 0.02


@each()
def test_summary_and_frames(case):
    assert case.known.name.replace("_", " ") in case.fit.summary().lower().replace("_", " ")
    assert case.fit.frame("scores").shape == (N, RANK)
    assert case.fit.frame("loadings").shape == (D, RANK)


@each(lambda case: case.textbook)
def test_textbook_form(case):
    p = case.unit if case.estimated else case.p
    fit = be.EPCA(RANK, case.build(p), epsilon=0.1, mu0=case.mu0, fit_intercept=False)
    fit.fit(case.table)
    mu0 = case.mu0
    if case.width > 1:
        totals = case.groups(case.x * case.seen).sum(axis=2).clip(1)
        mu0 = totals.repeat(case.width, axis=1) / case.width
    objective, theta = Objective(case, p, 0.1, mu0), fit.scores_ @ fit.components_
    assert theta.max() < case.edge
    assert fit.objective_ == pytest.approx(objective(theta), rel=1e-7)
    assert fit.objective_ == pytest.approx(objective.minimum(fit.scores_, fit.components_), 1e-5)


@pytest.mark.parametrize(
    ("name", "distance"),
    [
        ("gaussian", lambda x, mu, p: (x - mu) ** 2 / 2),
        ("poisson", lambda x, mu, p: kl_div(x, mu)),
        ("gamma", lambda x, mu, p: p * (x / mu - np.log(x / mu) - 1)),
    ],
    ids=["frobenius", "generalised-kl", "itakura-saito"],
)
def test_named_distances(name, distance):
    case = BY_NAME[name]
    means, p = case.fit.fitted(), estimate(case)
    prior = EPSILON * distance(case.fit.mu0_, means, p).sum()
    assert case.fit.objective_ == pytest.approx(distance(case.x, means, p)[case.seen].sum() + prior)


@each(lambda case: np.isfinite(case.edge))
def test_canonical_fits_have_mixed_signs_and_keep_new_rows_inside(case):
    fit = case.fit
    for factor in (fit.scores_.T, fit.components_):
        assert np.all((factor.min(axis=1) < 0) & (factor.max(axis=1) > 0))
    extreme = case.table * np.where(np.arange(D) % 3, 1, 1000)
    assert (fit.transform(extreme) @ fit.components_ + fit.intercept_).max() < case.edge


@each(lambda case: case.name in ("gaussian", "gamma", "weibull", "inverse_gaussian"))
def test_units_do_not_decide_a_columns_influence(case):
    table = case.table
    family = dict.fromkeys(table.columns, case.name)
    plain, scaled = (
        be.EPCA(RANK, family).fit(table * units) for units in (1, np.geomspace(1e-4, 1e5, D))
    )
    assert_allclose(scaled.scores_, plain.scores_, atol=2e-3 * plain.scores_.std())


@each(lambda case: case.estimated in ("shape", "size", "precision"))
@pytest.mark.slow
def test_a_copied_column_does_not_collapse_its_dispersion(case):
    table = case.table
    table["v1"] = table["v0"]
    found = np.asarray(be.EPCA(RANK, case.family).fit(table).dispersion_[case.estimated])
    assert found.max() < 10 * case.p


@each()
def test_constant_and_empty_lines_give_a_finite_fit(case):
    table = case.table
    table["v0"], table["v1"], table.iloc[0] = table["v0"].min(), np.nan, np.nan
    fit = be.EPCA(RANK, case.family).fit(table)
    for values in (fit.scores_, fit.components_, fit.intercept_, fit.objective_):
        assert np.isfinite(values).all()
    if case.estimated and np.ndim(case.p) == 0:
        assert np.abs(np.log(fit.dispersion_[case.estimated] / case.p)).max() < np.log(30)
    assert not fit.impute().isna().any(axis=None)


@each()
def test_a_zero_column_is_fitted_or_named(case):
    table = case.table.assign(v2=0.0)
    fit = be.EPCA(RANK, case.family)
    if case.known.discrete or case.name in ("gaussian", "continuous_bernoulli"):
        assert np.isfinite(fit.fit(table).fitted("natural")).all()
    else:
        with pytest.raises(be.InputError, match=r"column 'v2'.*outside the"):
            fit.fit(table)
