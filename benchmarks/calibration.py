"""How often the default 90% intervals hold the truth, over simulated tables.

python benchmarks/calibration.py [REPEATS] [FAMILY …]

Every setting is the default. It prints a line for each table, and then each family's means.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, gamma, softmax

import bayes_epca as be

F = be.families


def _levels(rng, logits):
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=-1)


def _categories(rng, eta):
    return _levels(rng, eta.reshape(len(eta), -1, 3))


def _continuous_bernoulli(rng, eta):
    return np.log1p(rng.random(eta.shape) * np.expm1(eta)) / eta


#: name → (family, mean level, size of the signal on the link scale, sampler)
FAMILIES = {
    "gaussian": ("gaussian", 0, 1.0, lambda rng, eta: rng.normal(eta)),
    "bernoulli": ("bernoulli", 0, 1.8, lambda rng, eta: rng.binomial(1, expit(eta))),
    "binomial": (F.Binomial(8), 0, 0.8, lambda rng, eta: rng.binomial(8, expit(eta))),
    "poisson": ("poisson", 1, 0.6, lambda rng, eta: rng.poisson(np.exp(eta))),
    "negative_binomial": (
        "negative_binomial",
        1.5,
        0.7,
        lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, eta.shape)),
    ),
    "gamma": ("gamma", 0, 0.5, lambda rng, eta: rng.gamma(4, np.exp(eta) / 4)),
    "weibull": (
        "weibull",
        0,
        0.5,
        lambda rng, eta: np.exp(eta) * rng.weibull(2, eta.shape) / gamma(1.5),
    ),
    "inverse_gaussian": ("inverse_gaussian", 0, 0.4, lambda rng, eta: rng.wald(np.exp(eta), 8)),
    "pareto": (
        F.Pareto(1.0),
        -1,
        0.9,
        lambda rng, eta: np.exp(np.minimum(rng.exponential(np.exp(eta)), 700)),
    ),
    "beta": (
        "beta",
        0,
        0.6,
        lambda rng, eta: np.minimum(rng.beta(12 * expit(eta), 12 * expit(-eta)), 1 - 1e-6),
    ),
    "continuous_bernoulli": ("continuous_bernoulli", 0, 3.5, _continuous_bernoulli),
    "ordinal": (
        F.Ordinal(range(4)),
        0,
        0.9,
        lambda rng, eta: _levels(rng, eta[..., None] * np.arange(4)),
    ),
    "categorical": (F.Categorical(range(3)), 0, 1.8, _categories),
    "multinomial": (
        "multinomial",
        0,
        0.7,
        lambda rng, eta: rng.multinomial(60, softmax(eta, axis=1)),
    ),
}

#: name → (rows, columns, true rank, share of the signal, share missing). The fitted rank is 2.
SCENARIOS = {
    "missing": (80, 24, 2, 1.0, 0.25),
    "weak": (80, 24, 2, 0.5, 0.02),
    "surplus": (80, 24, 1, 1.0, 0.02),
    "few columns": (240, 6, 2, 1.0, 0.02),
}


def simulate(name, scenario, rng):
    """The table, the true predictor, and its low-rank part."""
    _, level, signal, sampler = FAMILIES[name]
    n, d, rank, share, missing = SCENARIOS[scenario]
    width = {"categorical": 3, "multinomial": d}.get(name, 1)
    d *= 3 if name == "categorical" else 1
    scores = rng.normal(size=(n, rank)) * [1, 0.6][:rank]
    columns = rng.normal(size=(rank + 1, d // width, width))
    columns = (columns - (width > 1) * columns.mean(axis=2, keepdims=True)).reshape(rank + 1, d)
    low_rank = share * signal * (scores - scores.mean(axis=0)) @ columns[1:]
    eta = level + 0.3 * columns[0] + low_rank
    X = sampler(rng, eta).astype(float)
    X[rng.random(X.shape) < missing] = np.nan
    return X, eta, low_rank


def coverage(name, scenario, seed):
    """The shares of Θ, loadings and singular values that are covered, and whether it converged."""
    X, eta, low_rank = simulate(name, scenario, np.random.default_rng(seed))
    fit = be.BayesianEPCA(2, FAMILIES[name][0], random_state=seed).fit(X)
    if name == "ordinal":
        # A slope in the thresholds is the same as an intercept, and the fit fixes that slope.
        centre = fit.problem_.blocks[0].dispersion.centre
        eta = eta - [np.polyfit(np.arange(4), row, 1, w=np.exp(row / 2))[0] for row in centre]
    rank = SCENARIOS[scenario][2]
    _, values, loadings = np.linalg.svd(low_rank, full_matrices=False)
    loadings = (
        loadings[:rank] * np.sign(np.sum(loadings[:rank] * fit.components_[:rank], axis=1))[:, None]
    )
    shares = []
    for kind, truth in (
        ("natural", eta),
        ("loadings", loadings),
        ("singular_values", values[:rank]),
    ):
        lower, upper = (bound[: len(truth)] for bound in fit.interval(kind))
        shares.append(np.mean((lower <= truth) & (truth <= upper)))
    return *shares, fit.converged_


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    repeats = int(sys.argv[1]) if sys.argv[1:] else 5
    columns = ["family", "scenario", "seed", "theta", "loadings", "singular_values", "converged"]
    print(*columns, sep=",")
    lines = []
    for name in sys.argv[2:] or FAMILIES:
        for number, scenario in enumerate(SCENARIOS):
            for seed in range(100 * number, 100 * number + repeats):
                lines.append((name, scenario, seed, *np.round(coverage(name, scenario, seed), 3)))
                print(*lines[-1], sep=",", flush=True)
    means = pd.DataFrame(lines, columns=columns).groupby("family", sort=False)[columns[3:]].mean()
    print(means.round(2).to_string(), file=sys.stderr)
