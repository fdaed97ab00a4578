"""Small seeded tables with a known Θ."""

import numpy as np
from scipy.special import expit


def planted(family, n=40, d=12, k=2, *, signal=1.0, missing=0.0, seed=0):
    """(X, Θ), with components of clearly different lengths."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(n, k)) * 0.7 ** np.arange(k)
    loadings = np.linalg.qr(rng.normal(size=(d, k)))[0].T * np.sqrt(d)
    theta = signal * scores @ loadings + rng.normal(0, 0.3, d) + (family == "poisson")
    X = {
        "gaussian": lambda: theta + rng.normal(size=(n, d)),
        "bernoulli": lambda: rng.random((n, d)) < expit(theta),
        "binomial": lambda: rng.binomial(3, expit(theta)),
        "poisson": lambda: rng.poisson(np.exp(theta)),
    }[family]().astype(float)
    X[rng.random((n, d)) < missing] = np.nan
    return X, theta
