"""Each prior's normal form, which the mode and the variational fit use, against its density."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate

import bayes_epca as be
from bayes_epca.core import Parameters
from bayes_epca.priors import components
from bayes_epca.priors.pooled import Pooled
from tests.simulate import planted


@pytest.mark.parametrize("log_scale", [-4.0, -1.0, 3.0])
def test_the_heavy_tailed_prior_has_the_same_mass_at_every_scale(log_scale):
    prior = Pooled(np.zeros((1, 1)), (1,), 0.1, 0.0, 1e9, 2.5, heavy=True)

    def density(x):
        one = np.ones(1)
        return np.exp(prior.log_density(np.full((1, 1), x * x), one, one, np.array([log_scale]))[0])

    mass = 2 * scipy.integrate.quad(density, 0, 30, points=[0.02, 0.1, 1])[0]
    assert mass == pytest.approx(np.sqrt(2 * np.pi) * np.sum(9.0 ** -np.arange(5)))
    assert prior.variances(np.array([log_scale])).max() < 2.5**2


def test_the_levels_normals_have_the_densitys_slope():
    rng, X = np.random.default_rng(0), planted("poisson", signal=0.6)[0]
    sides = {"row_covariates": np.resize(list("abc"), 40), "column_covariates": rng.random(12)}
    problem = be.EPCA(0, "poisson", row_effect=True).prepare(X, **sides).standardised()
    levels, context = problem.priors.fixed_effects, problem.context
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape), problem.null_model)
    with jax.enable_x64(True):
        on_device = jax.tree.map(jnp.asarray, levels)
        slopes = jax.grad(lambda x: -on_device.log_density(context, x, on_device.hyper))(params)
    normals = levels.normals(context, params.coefs, (0, 0))
    assert isinstance(slopes, Parameters)
    for normal, coef, expected in zip(normals, params.coefs, slopes.coefs, strict=True):
        np.testing.assert_allclose(normal.slope(coef), expected, atol=1e-9)


def test_the_components_precisions_are_the_densitys_slope():
    rng, sizes = np.random.default_rng(0), (9.0, 6.0)
    lines = rng.normal(size=(9, 2)), rng.normal(size=(6, 2))

    def log_density(lines):
        grams = tuple(x.T @ x for x in lines)
        frames = (-(len(x) - 2) / 2 * jnp.linalg.slogdet(x.T @ x)[1] for x in lines)
        return sum(frames) + components.log_size(grams, sizes)

    with jax.enable_x64(True):
        slopes = jax.grad(log_density)(lines)
    precisions = components.precisions(tuple(x.T @ x for x in lines), sizes, True, True)
    for x, precision, slope in zip(lines, precisions, slopes, strict=True):
        np.testing.assert_allclose(x @ precision, -np.asarray(slope), atol=1e-9)
