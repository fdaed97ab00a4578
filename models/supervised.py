"""Supervised EPCA: an outcome is regressed on the scores, and both are inferred together.

The regression then allows for the scores' uncertainty, and rows with no outcome get a prediction.
"""

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_epca as be


def model(problem: be.parts.Problem, outcome: np.ndarray) -> None:
    """`outcome` is roughly standardised, with NaN where it is unknown."""
    (n, d), k = problem.shape, problem.n_components
    scores = numpyro.sample("scores", dist.Normal().expand([n, k]))
    be.parts.observe(problem, scores, numpyro.sample("loadings", dist.Normal().expand([k, d])))

    effect = numpyro.sample("effect", dist.Normal().expand([k]))
    level = numpyro.sample("level", dist.Normal())
    noise = numpyro.sample("noise", dist.LogNormal(-0.5, 0.2))
    prediction = numpyro.deterministic("prediction", level + scores @ effect)
    known = ~jnp.isnan(outcome)
    numpyro.sample(
        "outcome", dist.Normal(prediction, noise).mask(known), obs=jnp.nan_to_num(outcome)
    )


def example() -> tuple:
    """Counts, an outcome that follows their weaker component, and the outcome with 20 hidden."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(60, 2))
    counts = rng.poisson(np.exp(0.5 + scores * [0.8, 0.6] @ rng.normal(size=(2, 14))))
    outcome = scores[:, 1] + rng.normal(0, 0.5, 60)
    return counts, outcome, np.where(np.arange(60) < 20, np.nan, outcome)


def main() -> tuple:
    counts, _, outcome = example()
    problem = be.BayesianEPCA(2, "poisson").prepare(counts)
    mode = be.find_mode(model, problem, outcome)
    # The effects turn with the scores, so the predictions are judged in their place.
    posterior = be.run_nuts(model, problem, outcome, unidentified=["effect"])
    print(posterior.verdict)
    print(az.summary(posterior.idata, var_names=["noise", "singular_values"]))
    return mode, posterior


if __name__ == "__main__":
    main()
