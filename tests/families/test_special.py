import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

from bayes_epca._jax import compiled
from bayes_epca.families import special

LINE = np.concatenate([-np.geomspace(700, 1e-9, 100), [0.0], np.geomspace(1e-9, 700, 100)])
POSITIVE = np.geomspace(1e-12, 1e12, 201)


def slope(function):
    return lambda x: special.derivative(function, x)


@pytest.mark.parametrize(
    ("function", "oracle", "points", "atol"),
    [
        (special.softplus, lambda x: np.logaddexp(0, x), LINE, 0),
        (special.sigmoid, sp.expit, LINE, 0),
        (slope(special.softplus), sp.expit, LINE, 0),
        (slope(slope(special.softplus)), lambda x: sp.expit(x) * sp.expit(-x), LINE, 0),
        (special.log_gamma, sp.gammaln, POSITIVE, 1e-10),
        (slope(special.log_gamma), sp.digamma, POSITIVE, 1e-9),
        (slope(special.digamma), lambda x: sp.polygamma(1, x), POSITIVE, 0),
    ],
)
def test_against_scipy(function, oracle, points, atol):
    assert_allclose(compiled(function)(points), oracle(points), rtol=1e-9, atol=atol)


@pytest.mark.parametrize("count", [0, 1, 7, 100_000])
def test_log_rising_and_its_slope_are_sums(count):
    sizes, x = np.geomspace(1e-6, 1e12, 19), np.array(float(count))
    terms = sizes[:, None] + np.arange(count)
    assert_allclose(compiled(special.log_rising)(sizes, x), np.log(terms).sum(axis=1), 1e-9, 1e-9)
    found = compiled(slope(lambda r: special.log_rising(r, x)))(sizes)
    assert_allclose(found, (1 / terms).sum(axis=1), rtol=1e-7, atol=1e-14)


@pytest.mark.parametrize(
    ("function", "domain", "roots"),
    [
        (jnp.exp, (-np.inf, np.inf), np.linspace(-300, 300, 41)),
        (lambda x: -1 / x, (-np.inf, 0.0), -POSITIVE),
        (jnp.log, (0.0, np.inf), POSITIVE),
        (lambda x: jnp.log(x / (1 - x)), (0.0, 1.0), sp.expit(np.linspace(-30, 30, 41))),
    ],
)
def test_invert(function, domain, roots):
    found = compiled(lambda x: special.invert(function, function(x), domain))(roots)
    assert_allclose(found, roots, rtol=1e-8, atol=1e-12)
