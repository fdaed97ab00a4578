"""Sparse loadings under the regularised horseshoe prior of Piironen and Vehtari (2017).

Each loading has its own heavy-tailed scale, so most shrink to nearly zero and a few stay free.
"""

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_epca as be


def model(problem: be.parts.Problem, slab: float = 1.0) -> None:
    (n, d), k = problem.shape, problem.n_components
    scores = numpyro.sample("scores", dist.Normal().expand([n, k]))
    overall = numpyro.sample("overall", dist.LogNormal(np.log(0.05), 0.5))
    scale = overall * numpyro.sample("local", dist.HalfCauchy().expand([k, d]))
    # The slab keeps the tail of a large loading normal, where the sampler can follow it.
    scale = slab * scale / jnp.hypot(slab, scale)
    standard = numpyro.sample("standard", dist.Normal().expand([k, d]))
    be.parts.observe(problem, scores, numpyro.deterministic("loadings", scale * standard))


def example() -> tuple:
    """Counts, and their true loadings: 4 of 24 columns carry the component."""
    rng = np.random.default_rng(0)
    loadings = np.append([0.7, 0.6, -0.6, -0.5], np.zeros(20))
    return rng.poisson(np.exp(0.5 + np.outer(rng.normal(size=50), loadings))), loadings


def main() -> tuple:
    problem = be.BayesianEPCA(1, "poisson").prepare(example()[0])
    mode = be.find_mode(model, problem)
    posterior = be.run_nuts(model, problem, target_accept=0.98)
    print(posterior.verdict)
    print(az.summary(posterior.idata, var_names=["loadings"]).head(8))
    return mode, posterior


if __name__ == "__main__":
    main()
