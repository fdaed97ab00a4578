"""Ideal points under a hierarchical prior: each party has its own centre and its own spread.

A member who seldom votes is then placed near their party, and not near the chamber's middle.
"""

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit

import bayes_epca as be

PARTIES = ["left", "centre", "right"]


def model(problem: be.parts.Problem, party: np.ndarray, parties: int) -> None:
    members, bills = problem.shape
    centre = numpyro.sample("centre", dist.ZeroSumNormal(1.0, (parties,)))
    spread = numpyro.sample("spread", dist.LogNormal(-1.0, 0.5).expand([parties]))
    # As spread times a standard normal, or the mode would shrink each party to a point.
    own = numpyro.sample("own", dist.Normal().expand([members]))
    scores = numpyro.deterministic("scores", (centre[party] + spread[party] * own)[:, None])
    loadings = numpyro.sample("loadings", dist.Normal(0.0, 2.0).expand([1, bills]))
    be.parts.observe(problem, scores, loadings)


def example() -> tuple:
    """Votes, each member's party and their true points. One in six members cast only one vote."""
    rng = np.random.default_rng(0)
    party = np.repeat(np.arange(3), 18)
    points = party - 1 + rng.normal(0, 0.3, len(party))
    odds = np.outer(points, rng.normal(0, 2, 40)) + rng.normal(0, 0.5, 40)
    votes = rng.binomial(1, expit(odds)).astype(float)
    votes[::6, 1:] = np.nan
    return votes, party, points


def main() -> tuple:
    votes, party, _ = example()
    arguments = be.BayesianEPCA(1, "bernoulli").prepare(votes), party, len(PARTIES)
    mode = be.find_mode(model, *arguments)
    posterior = be.run_nuts(
        model,
        *arguments,
        dims={"centre": ["party"], "spread": ["party"]},
        coords={"party": PARTIES},
    )
    print(posterior.verdict)
    print(az.summary(posterior.idata, var_names=["centre", "spread"]))
    return mode, posterior


if __name__ == "__main__":
    main()
