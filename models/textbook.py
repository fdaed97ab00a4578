"""Textbook EPCA: Θ = A V, a likelihood, and ε imaginary observations of μ0 in every cell."""

import arviz as az
import numpy as np
import numpyro

import bayes_epca as be


def model(X: np.ndarray, family: be.families.Family, k: int, epsilon: float, mu0: float) -> None:
    scores, loadings = be.parts.low_rank(*X.shape, k)
    theta = numpyro.deterministic("theta", scores @ loadings)
    numpyro.sample("X", be.parts.Cells(family, theta), obs=X)
    numpyro.factor("conjugate_prior", epsilon * (mu0 * theta - family.G(theta)).sum())


def example() -> tuple:
    """The model's arguments, for simulated counts."""
    rng = np.random.default_rng(0)
    X = rng.poisson(np.exp(np.outer(rng.normal(0.6, 0.5, 20), rng.normal(0.5, 0.8, 8))))
    return X * 1.0, be.families.Poisson(), 1, 0.1, 1.0


def main() -> tuple:
    mode = be.find_mode(model, *example())
    posterior = be.run_nuts(model, *example(), target_accept=0.98)
    print(posterior.verdict)
    print(az.summary(posterior.idata, var_names=["singular_values"]))
    return mode, posterior


if __name__ == "__main__":
    main()
