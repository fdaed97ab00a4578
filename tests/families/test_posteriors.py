"""The families with the most unusual structure, through `BayesianEPCA`."""

import numpy as np
import pandas as pd
import pytest

import bayes_epca as be
from tests.families.cases import BY_NAME, RANK


def sampled(family, table):
    return be.BayesianEPCA(RANK, family, chains=2, draws=300, warmup=150).fit(table)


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
def test_ordinal_and_categorical_columns_together():
    ordinal, categorical = BY_NAME["ordinal"], BY_NAME["categorical"]
    colours = categorical.table.replace(dict(enumerate(["red", "green", "blue"]))).add_suffix("c")
    table = pd.concat([ordinal.table.iloc[:, :8] + 1, colours.iloc[:, :4]], axis=1)
    posterior = sampled({c: "categorical" if c in colours else "ordinal" for c in table}, table)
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
