"""Every family through NUTS, and those with the most unusual structure through each method."""

import numpy as np
import pandas as pd
import pytest

import bayes_epca as be
from tests.families.cases import BY_NAME, CASES, RANK


def sampled(family, table, draws=500):
    return be.BayesianEPCA(RANK, family, chains=2, draws=draws, warmup=150).fit(table)


def coverage(bounds, truth):
    return np.mean((bounds[0] <= truth) & (truth <= bounds[1]))


def check_methods(posterior, table):
    gap = posterior.transform(table) - posterior.scores_
    assert np.abs(gap).mean() < 0.1 * posterior.scores_.std()
    first, second = posterior.impute(draws=2)
    assert first.notna().all(axis=None) and not first.equals(second)
    pd.testing.assert_frame_equal(first.where(table.notna()), table, check_dtype=False)
    idata = posterior.add_log_likelihood().add_posterior_predictive().idata_
    for group in ("log_likelihood", "posterior_predictive"):
        assert all(np.isfinite(cells).all() for cells in idata[group].data_vars.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", be.families.BY_NAME)
def test_every_family_converges_and_covers_its_planted_predictors(name):
    case = next(case for case in CASES if case.known.name == name)
    posterior = sampled(case.family, case.table)
    truth = case.groups(case.eta)
    truth = truth - (case.width > 1) * truth.mean(axis=2, keepdims=True)
    # Θ has about 350 free directions, so its coverage has a standard error of 0.016.
    assert abs(coverage(posterior.interval("natural"), truth.reshape(case.eta.shape)) - 0.9) < 0.05


@pytest.mark.slow
def test_ordinal_and_categorical_columns_together():
    ordinal, categorical = BY_NAME["ordinal"], BY_NAME["categorical"]
    colours = categorical.table.replace(dict(enumerate(["red", "green", "blue"]))).add_suffix("c")
    table = pd.concat([ordinal.table.iloc[:, :8] + 1, colours.iloc[:, :4]], axis=1)
    family = {c: "categorical" if c in colours else "ordinal" for c in table}
    posterior = sampled(family, table, "auto")  # the intercepts' scale needs more draws
    means = ordinal.law(ordinal.eta, ordinal.p).mean()[:, :8] + 1
    assert 0.85 < coverage(posterior.interval("mean", columns=slice(8)), means) < 0.95
    check_methods(posterior, table)


@pytest.mark.slow
def test_canonical_draws_stay_inside_the_domain_with_mixed_signs():
    case = BY_NAME["gamma-canonical"]
    posterior = sampled(case.family, case.table)
    draws = posterior.idata_["posterior"]
    scores, loadings, intercept = (draws[v].to_numpy() for v in ("scores", "loadings", "intercept"))
    assert (scores @ loadings + intercept[:, :, None]).max() < 0
    assert scores.min() < 0 < scores.max() and loadings.min() < 0 < loadings.max()
    assert 0.85 < coverage(posterior.interval("natural"), case.eta) < 0.95
    assert float(draws["shape"].median()) == pytest.approx(case.p, rel=0.1)
    check_methods(posterior, case.table)


@pytest.mark.slow
def test_a_custom_family():
    case = BY_NAME["from_log_partition"]
    posterior = sampled(case.family, case.table)
    assert 0.85 < coverage(posterior.interval("natural"), case.eta) < 0.95
    check_methods(posterior, case.table)
