"""How often the default 90% intervals hold the truth, over simulated tables.

    python benchmarks/calibration.py [REPEATS] [FAMILY …]
    python benchmarks/calibration.py [REPEATS] effects

Every setting is the default. It prints a line for each table, and then each family's shares.
`effects` gives a few columns a large effect of a covariate, and the others none.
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


def _categories(rng, eta, _):
    return _levels(rng, eta.reshape(len(eta), -1, 3))


def _continuous_bernoulli(rng, eta, _):
    return np.log1p(rng.random(eta.shape) * np.expm1(eta)) / eta


def _beta(rng, eta, precision):
    return np.minimum(rng.beta(precision * expit(eta), precision * expit(-eta)), 1 - 1e-6)


def _ordinal(rng, eta, _):
    return _levels(rng, eta[..., None] * np.arange(4))


#: name → (family, mean level, size of the signal on the link scale, usual dispersion, sampler)
FAMILIES = {
    "gaussian": ("gaussian", 0, 1.0, 1, lambda rng, eta, s: rng.normal(eta, s)),
    "bernoulli": ("bernoulli", 0, 1.8, 1, lambda rng, eta, _: rng.binomial(1, expit(eta))),
    "binomial": (F.Binomial(8), 0, 0.8, 1, lambda rng, eta, _: rng.binomial(8, expit(eta))),
    "poisson": ("poisson", 1, 0.6, 1, lambda rng, eta, _: rng.poisson(np.exp(eta))),
    "negative_binomial": (
        "negative_binomial",
        1.5,
        0.7,
        4,
        lambda rng, eta, r: rng.poisson(rng.gamma(r, np.exp(eta) / r)),
    ),
    "gamma": ("gamma", 0, 0.5, 4, lambda rng, eta, a: rng.gamma(a, np.exp(eta) / a)),
    "weibull": (
        "weibull",
        0,
        0.5,
        2,
        lambda rng, eta, a: np.exp(eta) * rng.weibull(a, eta.shape) / gamma(1 + 1 / a),
    ),
    "inverse_gaussian": (
        "inverse_gaussian",
        0,
        0.4,
        8,
        lambda rng, eta, a: rng.wald(np.exp(eta), a),
    ),
    "pareto": (
        F.Pareto(1.0),
        -1,
        0.9,
        1,
        lambda rng, eta, _: np.exp(np.minimum(rng.exponential(np.exp(eta)), 700)),
    ),
    "beta": ("beta", 0, 0.6, 12, _beta),
    "continuous_bernoulli": ("continuous_bernoulli", 0, 3.5, 1, _continuous_bernoulli),
    "ordinal": (F.Ordinal(range(4)), 0, 0.9, 1, _ordinal),
    "categorical": (F.Categorical(range(3)), 0, 1.8, 1, _categories),
    "multinomial": (
        "multinomial",
        0,
        0.7,
        1,
        lambda rng, eta, _: rng.multinomial(60, softmax(eta, axis=1)),
    ),
}

#: name → (rows, columns, true rank, share of the signal, share missing). The fitted rank is 2.
SCENARIOS = {
    "missing": (80, 24, 2, 1.0, 0.25),
    "weak": (80, 24, 2, 0.5, 0.02),
    "surplus": (80, 24, 1, 1.0, 0.02),
    "few columns": (240, 6, 2, 1.0, 0.02),
    "covariates": (80, 24, 2, 1.0, 0.02),
}
#: `zeros` are the coefficients of a covariate with no effect.
QUANTITIES = ("natural", "loadings", "singular_values", "dispersion", "intercept", "coef", "zeros")


def simulate(name, scenario, rng):
    """The table, any covariates, and the truth. The second covariate has no effect."""
    _, level, signal, usual, sampler = FAMILIES[name]
    n, d, rank, share, missing = SCENARIOS[scenario]
    width = {"categorical": 3, "multinomial": d}.get(name, 1)
    d *= 3 if name == "categorical" else 1
    scores = rng.normal(size=(n, rank)) * [1, 0.6][:rank]
    columns = rng.normal(size=(rank + 2, d // width, width))
    columns = (columns - (width > 1) * columns.mean(axis=2, keepdims=True)).reshape(rank + 2, d)
    low_rank = share * signal * (scores - scores.mean(axis=0)) @ columns[2:]
    _, values, loadings = np.linalg.svd(low_rank, full_matrices=False)
    truth = {"loadings": loadings[:rank], "singular_values": values[:rank]}
    truth["intercept"] = level + 0.3 * columns[0]
    truth["dispersion"] = usual * np.exp(rng.normal(0, 0.3, 1 if name == "gaussian" else d))
    truth["natural"], covariates = truth["intercept"] + low_rank, None
    if scenario == "covariates":
        covariates, truth["coef"] = rng.normal(size=(n, 2)), 0.4 * signal * columns[1:2]
        truth["natural"] += covariates[:, :1] @ truth["coef"]
    X = sampler(rng, truth["natural"], truth["dispersion"]).astype(float)
    X[rng.random(X.shape) < missing] = np.nan
    return X, covariates, truth


def _inside(bounds, truth):
    return (bounds[0] <= truth) & (truth <= bounds[1])


def coverage(name, scenario, seed):
    """Quantity → whether each of its true values is covered, and whether the run converged."""
    X, covariates, truth = simulate(name, scenario, np.random.default_rng(seed))
    fit = be.BayesianEPCA(2, FAMILIES[name][0], random_state=seed).fit(X, row_covariates=covariates)
    if name == "ordinal":
        # A slope in the thresholds is the same as an intercept, and the fit fixes that slope.
        centre = fit.problem_.blocks[0].dispersion.centre
        slopes = [np.polyfit(np.arange(4), row, 1, w=np.exp(row / 2))[0] for row in centre]
        truth |= {kind: truth[kind] - slopes for kind in ("natural", "intercept")}
    loadings, dispersion = truth["loadings"], truth.pop("dispersion")
    loadings *= np.sign(np.sum(loadings * fit.components_[: len(loadings)], axis=1))[:, None]
    found = {
        kind: _inside(np.array(fit.interval(kind))[:, : len(x)], x) for kind, x in truth.items()
    }
    if covariates is not None:
        found["zeros"] = _inside(np.array(fit.interval("coef"))[:, 1], 0)
    for kind in fit.dispersion_:
        if kind == "thresholds":  # only their second differences are identified, and those are 0
            draws = np.diff(fit.idata_.posterior[kind].values, 2)
            found["dispersion"] = _inside(np.quantile(draws, [0.05, 0.95], axis=(0, 1)), 0)
        else:
            found["dispersion"] = _inside(fit.interval(kind), dispersion)
    return found, fit.converged_


def large_effects(name, seed, n=100, d=60):
    """A twentieth of the columns have effects of six standard errors.

    Returns the share of their size that is kept, the share covered, and that of the zeros covered.
    """
    rng, (family, level, signal, usual, sampler) = np.random.default_rng(seed), FAMILIES[name]
    x, scores = rng.normal(size=(n, 1)), rng.normal(size=(n, 2)) * [1, 0.6]
    eta = level + rng.normal(0, 0.3, d) + 0.5 * signal * scores @ rng.normal(size=(2, d))
    information = F.resolve(family).information(eta)
    large = np.arange(d) < d // 20
    coef = large * rng.choice([-6, 6], d) / np.sqrt(np.sum(information * x**2, axis=0))
    X = sampler(rng, eta + x * coef, usual)
    fit = be.BayesianEPCA(2, family, random_state=seed).fit(X, row_covariates=x)
    covered = _inside(np.array(fit.interval("coef"))[:, 0], coef)
    return (
        np.mean(fit.coef_.to_numpy()[0, large] / coef[large]),
        covered[large].mean(),
        covered[~large].mean(),
    )


def main(repeats, names):
    warnings.simplefilter("ignore")
    if names == ["effects"]:
        print("family,kept,covered,zeros_covered")
        for name in ("gaussian", "poisson"):
            found = np.mean([large_effects(name, seed) for seed in range(repeats)], axis=0)
            print(name, *found.round(3), sep=",", flush=True)
        return
    columns = ["family", "scenario", "seed", "converged", "quantity", "covered", "count"]
    print(*columns, sep=",")
    lines = []
    for name in names or FAMILIES:
        for number, scenario in enumerate(SCENARIOS):
            first = 1000 * list(FAMILIES).index(name) + 100 * number
            for seed in range(first, first + repeats):
                found, converged = coverage(name, scenario, seed)
                for kind, hits in found.items():
                    lines.append((name, scenario, seed, converged, kind, hits.sum(), hits.size))
                    print(*lines[-1], sep=",", flush=True)
    table = pd.DataFrame(lines, columns=columns)
    totals = table.pivot_table(["covered", "count"], "family", "quantity", "sum", margins=True)
    print(
        (totals["covered"] / totals["count"]).reindex(columns=QUANTITIES).round(2).to_string(),
        file=sys.stderr,
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5, sys.argv[2:])
