"""Scores that move smoothly in time: a Gaussian process, written as a sum of sine waves.

The rows are times, at any spacing. A time with no data gets its scores from its neighbours.
"""

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_epca as be


def model(problem: be.parts.Problem, times: np.ndarray, waves: int = 24) -> None:
    """`times` lie in [0, 1]. The waves span [−½, 1½], so their ends do not pin the scores."""
    d, k = problem.shape[1], problem.n_components
    length = numpyro.sample("length", dist.LogNormal(np.log(0.12), 0.3))
    frequency = jnp.pi / 2 * jnp.arange(1, waves + 1)
    # The root of the squared-exponential kernel's spectral density.
    amplitude = (2 * jnp.pi * length**2) ** 0.25 * jnp.exp(-((length * frequency) ** 2) / 4)
    weights = numpyro.sample("weights", dist.Normal().expand([waves, k]))
    curves = jnp.sin(jnp.outer(times + 0.5, frequency)) * amplitude @ weights
    # The intercepts carry the mean.
    scores = numpyro.deterministic("scores", curves - curves.mean(axis=0))
    loadings = numpyro.sample("loadings", dist.Normal(0.0, 0.5).expand([k, d]))
    be.parts.observe(problem, scores, loadings)


def example() -> tuple:
    """Sparse counts with a gap of eight times, the times, and the true curve."""
    rng = np.random.default_rng(0)
    times = np.linspace(0, 1, 80)
    curve = np.sin(9 * times) + times
    counts = rng.poisson(np.exp(np.outer(curve, rng.normal(0, 0.6, 8)) - 0.5)).astype(float)
    counts[36:44] = np.nan
    return counts, times, curve


def main() -> tuple:
    counts, times, _ = example()
    problem = be.BayesianEPCA(1, "poisson").prepare(counts)
    mode = be.find_mode(model, problem, times)
    posterior = be.run_nuts(model, problem, times, target_accept=0.98)
    print(posterior.verdict)
    print(az.summary(posterior.idata, var_names=["length", "singular_values"]))
    return mode, posterior


if __name__ == "__main__":
    main()
