"""Simulation-based calibration of the shipped sampler, and a slice of the coverage study."""

import numpy as np
import pytest
import scipy.stats

import bayes_epca as be
from bayes_epca.core import measure
from bayes_epca.inference.mcmc import nuts
from benchmarks.calibration import coverage

N, D, K, EPSILON = 7, 5, 2, 0.08
KEPT = 19

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ConvergenceWarning"),
]


def summaries(theta):
    return np.column_stack([np.linalg.svd(theta, compute_uv=False)[:, :K], theta[:, 0, 0]])


def ranks(replications):
    """Where the truth falls among thinned draws, for tables drawn from the exact prior."""
    rng, found = np.random.default_rng(0), []
    for seed in range(replications):
        left, right = (
            scipy.stats.ortho_group.rvs(size, random_state=rng)[:, :K] for size in (N, D)
        )
        theta = left @ rng.normal(0, EPSILON**-0.5, (K, K)) @ right.T
        fit = be.BayesianEPCA(
            K, be.families.Gaussian(scale=1.0), epsilon=EPSILON, mu0=0, fit_intercept=False,
            chains=1, draws=10 * KEPT, warmup=80, target_accept=0.9, random_state=seed,
        ).fit(theta + rng.normal(size=(N, D)))  # fmt: skip
        draws = fit._result.posterior.draws[9::10].params
        found.append(
            np.sum(summaries(draws.scores @ draws.loadings) < summaries(theta[None]), axis=0)
        )
    return np.array(found)


def least_p_value(found):
    jittered = (found + np.random.default_rng(0).random(found.shape)) / (KEPT + 1)
    return scipy.stats.kstest(jittered, "uniform").pvalue.min()


def test_ranks_are_uniform():
    assert least_p_value(ranks(100)) > 0.003  # 1% over the three quantities


def test_the_check_fails_without_the_short_factors_determinant(monkeypatch):
    exact = measure.log_measure

    def broken(problem, rows, columns, core, parameterisation, hyper):
        """The density of flat loadings: det(V Vᵀ) ** (d − k) / 2 times too large."""
        loadings = measure.effective_core(core, parameterisation.strong) @ columns.T
        log_determinant = rows.__array_namespace__().linalg.slogdet(loadings @ loadings.T)[1]
        return (
            exact(problem, rows, columns, core, parameterisation, hyper)
            + (D - K) / 2 * log_determinant
        )

    def forget():
        nuts.transition.clear_cache()
        nuts.value_and_gradient.clear_cache()

    monkeypatch.setattr(measure, "log_measure", broken)
    forget()
    try:
        assert least_p_value(ranks(30)) < 0.003
    finally:
        forget()


@pytest.mark.parametrize("family", ["poisson", "bernoulli"])
def test_default_intervals_cover(family):
    scenarios = ("missing", "weak", "surplus")
    shares = [
        coverage(family, scenario, seed)[0]["natural"].mean()
        for seed, scenario in enumerate(scenarios)
    ]
    assert 0.86 < np.mean(shares) < 0.95
