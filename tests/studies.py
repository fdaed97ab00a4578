"""Simulated studies with a design, each with its truth."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import expit


def cells(rng, eta, family):
    if family == "gaussian":
        values = eta + 0.7 * rng.normal(size=eta.shape)
    elif family == "bernoulli":
        values = rng.random(eta.shape) < expit(eta)
    else:
        excess = rng.gamma(3, 1 / 3, eta.shape) if family == "negative_binomial" else 1
        values = rng.poisson(np.exp(eta) * excess)
    return pd.DataFrame(values * 1.0).add_prefix("sp")


def sites(seed, family="poisson", count=16, each=6, d=15, own=0.6, common=0.0, latent=0.0):
    """Plots within sites, of which half are treated to no effect. pH has an effect."""
    rng = np.random.default_rng(seed)
    site, n = np.repeat(np.arange(count), each), count * each
    rows = pd.DataFrame({"site": [f"s{x:04}" for x in site], "pH": rng.normal(6, 0.5, n)})
    rows["treatment"] = np.where(site % 2, "treated", "control")
    effects = own * rng.normal(size=(count, d)) + common * rng.normal(size=(count, 1))
    scores = rng.normal(size=(n, 2)) + latent * rng.normal(size=(count, 2))[site]
    slopes = rng.normal(0, 0.6, d)
    eta = scores @ rng.normal(0, 0.4, (2, d)) + np.outer(rows["pH"] - 6, slopes) + effects[site]
    eta += rng.normal(0 if family == "bernoulli" else 1, 0.5, d)
    return SimpleNamespace(
        X=cells(rng, eta, family), rows=rows, eta=eta, slopes=slopes, effects=effects, site=site
    )


def booklets(seed, each=200, gap=2.0, bias=0.0):
    """Five groups of rising ability. Each answers 12 items, and shares half with the next."""
    rng = np.random.default_rng(seed)
    group, d = np.repeat(np.arange(5), each), 36
    ability = gap * (group / 4 - 0.5) + rng.normal(size=len(group))
    slopes, hardness = rng.uniform(0.8, 1.6, d), np.linspace(-1.5, 1.5, d) + rng.normal(0, 0.3, d)
    eta = slopes * (ability[:, None] - hardness)
    eta[group == 2, 14] += bias
    seen = (np.arange(d) // 6 - group[:, None]) // 2 == 0
    rows = pd.DataFrame({"group": [f"g{x}" for x in group]})
    return SimpleNamespace(
        X=cells(rng, eta, "bernoulli").where(seen), rows=rows, ability=ability, slopes=slopes
    )


def places(seed, family="poisson", n=200, d=12, rough=0.2):
    """Two components that are mostly waves over a square."""
    rng = np.random.default_rng(seed)
    east, north = rng.uniform(0, 1, (2, n))
    waves = np.column_stack([np.sin(6 * east) + north, np.cos(5 * north + 2 * east)])
    scores = waves - waves.mean(axis=0) + rough * rng.normal(size=(n, 2))
    eta = scores @ rng.normal(0, 0.6, (2, d)) + rng.normal(0.3, 0.4, d)
    rows = pd.DataFrame({"east": 1000 * east + 5e5, "north": 1000 * north + 7e6})
    return SimpleNamespace(X=cells(rng, eta, family), rows=rows, eta=eta)


def random_tree(rng, d):
    """A Newick tree of the columns whose tips have one depth, and its correlation."""
    clades, shared = [(f"sp{j}", [j], 0.0) for j in range(d)], np.eye(d)
    for height in np.sort(np.append(rng.uniform(size=d - 2) ** 2, 1)):
        pair = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
        shared[np.ix_(pair[0][1], pair[1][1])] = shared[np.ix_(pair[1][1], pair[0][1])] = 1 - height
        text = ",".join(f"{name}:{height - own:.10f}" for name, _, own in pair)
        clades.append((f"({text})", pair[0][1] + pair[1][1], height))
    return clades[0][0] + ";", shared


def traits(seed, family="poisson", n=80, d=40, signal=0.6, corner=((0.4, 0.0), (0.0, -0.25))):
    """Two covariates, whose coefficients follow two traits and a tree. Units are uncentred."""
    rng = np.random.default_rng(seed)
    (tree, shared), x, t = random_tree(rng, d), rng.normal(size=(n, 2)), rng.normal(size=(d, 2))
    root = np.linalg.cholesky(signal * shared + (1 - signal) * np.eye(d))
    coef = corner @ t.T + 0.4 * rng.normal(size=(2, d)) @ root.T
    eta = x @ coef + np.outer(rng.normal(size=n), rng.normal(0, 0.5, d)) + rng.normal(0.5, 0.5, d)
    X = cells(rng, eta, family)
    return SimpleNamespace(
        X=X,
        rows=pd.DataFrame(x * [10, 1] + 50, columns=["moisture", "pH"]),
        traits=pd.DataFrame(t * [1, 2] + 3, X.columns, ["size", "wings"]),
        tree=tree,
        shared=shared,
        corner=corner / np.outer([10, 1], [1, 2]),
        coef=coef / [[10], [1]],
        eta=eta,
    )
