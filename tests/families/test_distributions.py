"""Every family's functions against SciPy, and against one another."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_epca import families
from bayes_epca._jax import compiled
from bayes_epca.families.special import slopes
from tests.families.cases import CASES, D, N, each, either_sampler
from tests.families.oracle import least_loss

STEP = 1e-5


def summed(case, cells):
    return case.groups(cells).sum(axis=2)


def difference(function, at, step=STEP):
    return (function(at + step) - function(at - step)) / (2 * step)


def test_the_table_covers_every_name():
    assert {case.known.name for case in CASES} >= set(families.BY_NAME)


@each()
def test_density_mean_and_variance(case):
    family, law = case.known, case.law(case.eta, case.p)
    density = summed(case, family.log_prob(case.x, case.eta))
    assert_allclose(density, case.log_density(case.x, case.eta), rtol=1e-9, atol=1e-8)
    total = case.p if case.width > 1 else 1  # a softmax gives shares
    assert_allclose(total * family.mean(case.eta), law.mean(), rtol=1e-9)
    assert_allclose(family.variance(case.eta), law.var(), rtol=1e-8)


@each()
@pytest.mark.parametrize("quantile", [1e-6, 0.3, 0.8, 1 - 1e-6])
def test_cdf_and_survival_function(case, quantile):
    law = case.law(case.eta, case.p)
    x = law.ppf(quantile)
    assert_allclose(case.known.log_cdf(x, case.eta), law.logcdf(x), rtol=1e-7, atol=1e-12)
    assert_allclose(case.known.log_sf(x, case.eta), law.logsf(x), rtol=1e-7, atol=1e-12)


@each()
@either_sampler
def test_sampler_follows_the_cdf(case, draw):
    eta = np.broadcast_to(case.eta, (10, N, D))
    draws = draw(case.known, eta)
    assert draws.shape == eta.shape and case.known.admits(draws).all()
    law = case.law(case.eta, case.p)
    for quantile in (0.02, 0.25, 0.5, 0.75, 0.98):
        x = law.ppf(quantile)
        below = np.exp(law.logcdf(x))
        error = np.sqrt(len(eta) * np.sum(below * (1 - below)))
        assert abs(np.sum((draws <= x) - below)) <= 4 * error + 1e-6
    if case.width > 1:
        assert np.all(draws.reshape(-1, case.width).sum(axis=1) == case.p)


@each(lambda case: case.name != "from_divergence")  # B fixes G only up to a shift of θ
def test_natural_parameter_and_log_partition(case):
    theta = case.known.natural(case.eta)
    assert_allclose(theta, case.natural(case.eta, case.p), rtol=1e-10)
    assert_allclose(summed(case, case.known.G(theta)), case.G(theta, case.p), rtol=1e-8, atol=1e-9)


@each()
def test_mean_map_is_the_slope_of_the_log_partition(case):
    family = case.known
    theta, first = family.natural(case.eta), np.arange(D) % case.width == 0
    slope = difference(lambda step: summed(case, family.G(theta + step * first)), 0.0, 1e-6)
    assert_allclose(family.g(theta)[:, first], slope, rtol=1e-6, atol=1e-7)
    assert_allclose(family.expected(case.eta), family.g(theta), rtol=1e-9, atol=1e-10)


@each()
def test_slope_of_the_conjugate_inverts_the_mean_map(case):
    family = case.known
    theta, mean = family.natural(case.eta), family.expected(case.eta)
    gap = case.groups(difference(family.F, mean, 1e-6 * np.abs(mean).clip(1e-2)) - theta)
    # A softmax ignores a shift of its group.
    assert_allclose(gap - (case.width > 1) * gap[:, :, :1], 0, atol=1e-4)
    assert_allclose(family.expected(family.predictor(mean)), mean, rtol=1e-9, atol=1e-10)
    fenchel = summed(case, family.F(mean) + family.G(theta) - mean * theta)
    assert_allclose(fenchel, 0, atol=1e-8)


@each()
def test_divergence_is_the_negative_log_likelihood_up_to_a_constant(case):
    family, t = case.known, case.T(case.x, case.p)
    assert_allclose(family.statistic(case.x), t, rtol=1e-12, atol=1e-15)
    constants = []
    for eta in (case.eta, case.eta[::-1]):
        half = family.weight * summed(case, family.divergence(t, family.expected(eta)))
        assert_allclose(half, case.loss(t, eta, case.p) - least_loss(case, t, case.p), atol=1e-7)
        assert_allclose(summed(case, family.deviance(case.x, eta)), 2 * half, atol=1e-7)
        constants.append(half + case.log_density(case.x, eta))
    assert_allclose(*constants, atol=1e-7)


@each()
def test_prior_grows_without_bound_both_ways(case):
    """Equal steps out never gain less than the first did. At an edge, the slope is unbounded."""
    family, first = case.known, np.arange(D) % case.width == 0
    mu0 = family.expected(case.eta)
    prior = compiled(type(family).prior_loss)
    for side in (-1, 1):
        if side > 0 and np.isfinite(case.edge):
            values = [prior(family, case.edge - np.full((N, D), at), mu0) for at in (1e-11, 1e-12)]
            assert np.all((values[1] - values[0]) / 1e-11 > 1e4)
            continue
        far = [prior(family, case.eta + side * at * first, mu0) for at in (10, 20, 40, 80)]
        gains = np.diff([summed(case, values) for values in far], axis=0)
        assert np.all(gains[0] > 0) and np.all(gains[1:] > 1.5 * gains[:-1])


@each()
def test_information_is_the_curvature_of_the_expected_loss(case):
    family, step = case.known, 1e-3 * np.minimum(case.edge - case.eta, 1)
    mean, first = family.expected(case.eta), np.arange(D) % case.width == 0
    low, mid, high = (case.loss(mean, case.eta + at * step * first, case.p) for at in (-1, 0, 1))
    found = family.weight * family.information(case.eta)
    assert_allclose(found[:, first], (low - 2 * mid + high) / step[:, first] ** 2, rtol=1e-4)


@each(lambda case: case.width > 1)
def test_row_information_of_a_softmax_is_the_hessian(case):
    family, right = case.known, case.planted[1].T
    mean = family.expected(case.eta)

    def loss(move):
        return case.loss(mean, case.eta + right @ move, case.p).sum(axis=1)

    found = compiled(type(family).row_information)(family, case.eta, np.ones((N, D)), right)
    for move in 1e-3 * np.array([[1, 0], [0, 1], [1, 1]]):
        assert_allclose(move @ found @ move, loss(move) - 2 * loss(0 * move) + loss(-move), 1e-4)


@compiled
def _kernel(family, x, eta):
    def loss(at):
        return family.loss(at, family.statistic(x))

    return loss(eta), slopes(loss, eta), family.information(eta)


@each(lambda case: case.known.single_precision)
def test_single_precision_is_finite_and_accurate(case):
    far = case.eta + np.linspace(-25, 25 * np.isinf(case.edge), N)[:, None]
    for eta in (case.eta, far):
        single = jax.tree.map(lambda x: np.asarray(x, np.float32), (case.known, case.x, eta))
        double = jax.tree.map(lambda x: x.astype(float), single)
        for found, exact in zip(_kernel(*single), _kernel(*double), strict=True):
            assert found.dtype == jnp.float32
            assert np.isfinite(found).all()
            assert_allclose(found, exact, rtol=1e-4, atol=1e-4)
