"""The public models under plain NumPyro, and the shipped sampler against other methods."""

import jax
import numpy as np
import numpyro
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density

import bayes_epca as be
from bayes_epca.inference.mcmc import constraints
from tests.monte_carlo import largest_z, mean_and_error, theta_draws
from tests.simulate import planted

pytestmark = pytest.mark.slow

# Each test makes under 400 comparisons, so |z| > 4.5 has a chance below 0.3%.
Z = 4.5


@pytest.mark.compat
@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "binomial", "poisson"])
def test_plain_svi_with_adam_reaches_the_same_optimum(family):
    X = planted(family, signal=1.5, missing=0.1)[0]
    family = be.families.Binomial(3) if family == "binomial" else family
    fit = be.EPCA(2, family, epsilon=0.1).fit(X)
    rng = np.random.default_rng(0)
    start = {"scores": rng.normal(0, 0.1, (40, 2)), "loadings": rng.normal(0, 0.1, (2, 12))}
    start["column_coef"] = np.zeros((1, 12))
    guide = AutoDelta(be.map_model, init_loc_fn=init_to_value(values=start))
    adam = numpyro.optim.Adam(lambda step: 0.05 * 0.999**step)

    @jax.jit
    def run(problem):
        svi = SVI(be.map_model, guide, adam, Trace_ELBO())
        return svi.run(jax.random.key(0), 6000, problem, progress_bar=False).params

    found = jax.device_get(guide.median(run(fit.problem_)))
    theta = found["scores"] @ found["loadings"] + found["column_coef"]
    np.testing.assert_allclose(theta, fit.fitted("natural"), atol=2e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_default_point_estimate_is_the_mode_of_map_model(family):
    X, x = planted(family, missing=0.1)[0], np.random.default_rng(1).normal(7, 2, (40, 1))
    fit, rng = be.EPCA(2, family).fit(X, row_covariates=x), np.random.default_rng(0)
    shapes = {"scores": (40, 2), "loadings": (2, 12), "column_coef": (2, 12)}
    with jax.enable_x64(True):
        flat, sites = ravel_pytree({name: np.zeros(x) for name, x in shapes.items()})
        problem = fit.problem_
        loss = jax.value_and_grad(lambda x: -log_density(be.map_model, (problem,), {}, sites(x))[0])
        # The objective is not convex, so take the best of several starts.
        starts, loss = rng.normal(0, 0.01, (4, len(flat))), jax.jit(loss)
        ends = [scipy.optimize.minimize(loss, x, jac=True, tol=1e-7) for x in starts]
        best = min(ends, key=lambda end: end.fun).x
        found = jax.device_get(sites(best))
    theta = found["scores"] @ found["loadings"] + np.c_[np.ones(40), x] @ found["column_coef"]
    np.testing.assert_allclose(theta, fit.fitted("natural"), atol=2e-3)


def moments(theta):
    """Cells of Θ, their squares, and the singular values of its interaction."""
    centred = theta - theta.mean(axis=-1, keepdims=True)
    values = np.linalg.svd(centred - centred.mean(axis=-2, keepdims=True), compute_uv=False)
    cells = theta.reshape(*theta.shape[:-2], -1)
    return np.concatenate([cells, (cells - cells.mean(axis=(0, 1))) ** 2, values[..., :2]], axis=-1)


def plain_nuts(problem):
    """The moments of the posterior from NumPyro's own NUTS on `model`."""
    with jax.enable_x64(True):
        kernel = NUTS(be.model, target_accept_prob=0.9)
        mcmc = MCMC(kernel, num_warmup=300, num_samples=1500, progress_bar=False)
        mcmc.run(jax.random.key(0), problem)
        draws = jax.tree.map(np.asarray, mcmc.get_samples())
    theta = draws["scores"] @ draws["loadings"] + draws["column_coef"] + draws.get("row_coef", 0)
    return mean_and_error(moments(theta[None]))


@pytest.mark.parametrize(
    "family",
    [*(x for x in ("bernoulli", "binomial")), "poisson"],
)
@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
def test_plain_nuts_reaches_the_same_posterior(family):
    X = planted(family, 14, 6, signal=0.6, missing=0.05, seed=3)[0]
    family = be.families.Binomial(3) if family == "binomial" else family
    estimator = be.BayesianEPCA(1, family, epsilon=0.3, draws=1000)
    found = mean_and_error(moments(theta_draws(estimator.fit(X)))[..., :-1])
    assert largest_z(found, [x[:-1] for x in plain_nuts(estimator.prepare(X))]) < Z


def test_plain_nuts_reaches_the_posterior_under_learned_priors():
    """The shipped sampler moves the coefficients in other coordinates, and pins the factors."""
    X, x = (
        planted("poisson", 24, 8, 1, missing=0.05)[0],
        np.random.default_rng(1).normal(size=(24, 1)),
    )
    estimator = be.BayesianEPCA(1, "poisson", draws=1000).fit(X, row_covariates=x)
    with jax.enable_x64(True):
        kernel = NUTS(be.model, target_accept_prob=0.95)
        mcmc = MCMC(kernel, num_warmup=400, num_samples=2000, progress_bar=False)
        mcmc.run(jax.random.key(0), estimator.problem_)
        expected = np.asarray(mcmc.get_samples()["column_coef"])[None, :, 1]
    found = estimator.idata_.posterior["coef"].values[:, :, 0]
    both = (mean_and_error(np.concatenate([x, x**2], axis=2)) for x in (found, expected))
    assert largest_z(*both) < Z


@pytest.fixture(scope="module")
def plain():
    """Components that are just strong enough for every gauge to sample."""
    X = planted("gaussian", 12, 8, signal=1.3, missing=0.05, seed=3)[0]
    family = be.families.Gaussian(scale=1.0)
    estimator = be.BayesianEPCA(2, family, row_effect=True, epsilon=0.05, mu0=0, draws=750)
    return X, estimator, plain_nuts(estimator.prepare(X))


@pytest.mark.parametrize(
    ("strong", "transposed"),
    [(1, False), pytest.param(2, False, marks=pytest.mark.slow), (2, True)],
)
def test_every_parameterisation_gives_the_posterior_of_plain_nuts(
    plain, strong, transposed, monkeypatch
):
    """Plain NUTS has no strong component. With row effects, rows and columns are alike."""
    X, estimator, expected = plain
    for name in ("strong_at_mode", "strong_in_draws"):
        monkeypatch.setattr(constraints, name, lambda *_: (np.arange(2) < strong) * 1.0)
    theta = theta_draws(estimator.fit(X.T)).mT if transposed else theta_draws(estimator.fit(X))
    assert largest_z(mean_and_error(moments(theta)), expected) < Z


def frames(rng, count, size, rank):
    q, r = np.linalg.qr(rng.normal(size=(count, size, rank)))
    return q * np.sign(np.einsum("...ii->...i", r))[:, None, :]


@pytest.mark.compat
def test_nuts_agrees_with_importance_sampling_from_the_stated_prior():
    X, epsilon, count = np.array([[1, 0, 1], [1, 1, 0], [0, np.nan, 1], [0, 0, 0.0]]), 1.0, 400_000
    rng, proposal = np.random.default_rng(0), scipy.stats.t(5, scale=1.8)
    core = proposal.rvs((count, 2, 2), rng)
    theta = frames(rng, count, 4, 2) @ core @ frames(rng, count, 3, 2).mT
    softplus = np.logaddexp(0, theta)
    log_weight = np.nansum(X * theta - softplus, axis=(1, 2)) - proposal.logpdf(core).sum(
        axis=(1, 2)
    )
    log_weight += epsilon * np.sum(0.4 * theta - softplus, axis=(1, 2))
    weight = scipy.special.softmax(log_weight)

    def summaries(theta):
        cells = theta.reshape(*theta.shape[:-2], -1)
        return np.concatenate(
            [cells, cells**2, np.linalg.svd(theta, compute_uv=False)[..., :2]], -1
        )

    values = summaries(theta)
    mean = weight @ values
    expected = mean, np.sqrt(weight**2 @ (values - mean) ** 2)
    fit = be.BayesianEPCA(2, "bernoulli", epsilon=epsilon, mu0=0.4, fit_intercept=False, draws=3000)
    assert largest_z(mean_and_error(summaries(theta_draws(fit.fit(X)))), expected) < Z
