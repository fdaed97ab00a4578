"""The mean log density of hidden cells of real tables, at rank 3.

    python benchmarks/held_out.py METHOD [METHOD …] [CASE …] [SET …]

METHOD is `none` (no components), `point`, `vi`, `posterior`, `hierarchical` (300 draws of a
hand-written NumPyro model), or `short` (as many draws of our posterior). A CASE is a table, with
`+x` for its covariates or `+noise` for as many random ones.
Each SET, from 1 to 5, hides another 15% of the cells.
"""

import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from common import DATA, say
from numpyro.infer import MCMC, NUTS
from scipy.special import logsumexp

import bayes_epca as be

RANK, HIDDEN = 3, 0.15
BEETLE = ["pH", "Moist", "Org", "Elevation", "Management", "Canopyheight"]
#: name → (family, covariates, the most rows, the most columns)
TABLES = {
    "beetle": ("negative_binomial", BEETLE, None, None),
    "ants": ("negative_binomial", slice(5), None, None),
    "microbial": ("negative_binomial", ["SOM", "pH", "Phosp"], None, 200),
    "fungi": ("bernoulli", slice(6), 300, None),
    "senate109": ("bernoulli", ["party"], None, None),
    "bfi": ("ordinal", ["gender", "age"], 600, None),
}


def case(name, seed):
    """The table, the mask of hidden cells, the standardised covariates or None, and the family."""
    table, _, extra = name.partition("+")
    family, names, rows, columns = TABLES[table]
    Y, X = (pd.read_csv(DATA / f"{table}{end}.csv", index_col=0) for end in ("", "_rows"))
    X = X.iloc[:, names] if isinstance(names, slice) else X[names]
    some = np.random.default_rng(0).permutation(len(Y))[:rows] if rows else slice(None)
    Y, X = Y.iloc[some], pd.get_dummies(X.iloc[some], drop_first=True).astype(float)
    Y = (Y.loc[:, Y.sum() >= 3] if table == "fungi" else Y).to_numpy(float) - (table == "bfi")
    if columns:
        Y = Y[:, np.sort(np.random.default_rng(0).permutation(Y.shape[1])[:columns])]
    hidden = (np.random.default_rng(seed).random(Y.shape) < HIDDEN) & ~np.isnan(Y)
    keep = np.nansum(np.where(hidden, 0, Y), axis=0) > 0
    X = ((X - X.mean()) / X.std()).to_numpy()
    X = {"": None, "x": X, "noise": np.random.default_rng(100 + seed).normal(size=X.shape)}[extra]
    return Y[:, keep], hidden[:, keep], X, family


def cells(family, eta, extra):
    if family == "bernoulli":
        return dist.Bernoulli(logits=eta)
    if family == "ordinal":
        return dist.Categorical(logits=eta[..., None] * np.arange(6) + extra)
    return dist.NegativeBinomial2(jnp.exp(jnp.clip(eta, -30, 30)), extra)


def score(Y, hidden, family, eta, extra):
    """From (draws, n, d) predictors, and (draws, d, …) sizes or thresholds."""
    i, j = np.nonzero(hidden)
    with jax.enable_x64(True):
        law = cells(family, eta[:, i, j].astype(float), None if extra is None else extra[:, j])
        density = np.asarray(law.log_prob(Y[i, j].astype(int)))
    return float(np.mean(logsumexp(density, axis=0) - np.log(len(eta))))


def normal(name, shape, mean=0.0, scale=1.0):
    return mean + scale * numpyro.sample(name, dist.Normal().expand(shape))


def spread(name, shape, scale=1.0):
    return numpyro.sample(name, dist.HalfNormal(scale).expand(shape))


def by_hand(Y, seen, X, family):
    (n, d), extra = Y.shape, None
    eta = normal("A", (n, RANK)) @ normal("V", (RANK, d), 0, spread("V_scale", (RANK, 1)))
    eta += numpyro.sample(
        "b", dist.Normal(normal("b_mean", (), 0, 5), spread("b_scale", (), 3)).expand([d])
    )
    if X is not None:
        p = X.shape[1]
        eta += X @ normal("B", (p, d), normal("B_mean", (p, 1)), spread("B_scale", (p, 1)))
    if family == "negative_binomial":
        extra = jnp.exp(normal("r", (d,), normal("r_mean", (), 0, 2), spread("r_scale", ())))
    if family == "ordinal":
        extra = jnp.pad(normal("steps", (d, 4), 0, 3), ((0, 0), (1, 1)))
    numpyro.deterministic("eta", eta)
    if extra is not None:
        numpyro.deterministic("extra", extra)
    numpyro.sample("Y", cells(family, eta, extra).mask(seen), obs=Y)


def hierarchical(T, X, family):
    mcmc = MCMC(
        NUTS(by_hand, max_tree_depth=7), num_warmup=300, num_samples=300, progress_bar=False
    )
    mcmc.run(jax.random.key(0), np.nan_to_num(T).astype(int), ~np.isnan(T), X, family)
    draws = jax.tree.map(lambda x: np.asarray(x, float), mcmc.get_samples())
    jax.clear_caches()
    return draws["eta"], draws.get("extra"), ""


def point(T, X, family, rank=RANK):
    fit = be.EPCA(rank, family).fit(T, row_covariates=X)
    extra = [np.asarray(value)[None] for value in fit.dispersion_.values()]
    return fit.fitted("natural")[None], extra[0] if extra else None, fit.converged_


def none(T, X, family):
    return point(T, None, family, 0)


def posterior(T, X, family, **settings):
    fit = be.BayesianEPCA(RANK, family, **settings).fit(T, row_covariates=X)

    def get(name):
        values = fit.idata_.posterior[name].values
        values = values.reshape(-1, *values.shape[2:]).astype(float)
        return values[:: max(1, len(values) // 300)]

    eta = get("scores") @ get("loadings") + get("intercept")[:, None]
    extra = [get(name) for name in fit.dispersion_]
    return eta if X is None else eta + X @ get("coef"), extra[0] if extra else None, fit.converged_


def vi(T, X, family):
    return posterior(T, X, family, method="vi")


def short(T, X, family):
    return posterior(T, X, family, chains=2, draws=150, target_accept=0.85)


def main(words, methods):
    warnings.simplefilter("ignore")
    cases = [word for word in words if word.partition("+")[0] in TABLES]
    say("case,set,method,score,largest_mean_over_count,converged,seconds")
    for seed in [int(word) for word in words if word.isdigit()] or range(1, 6):
        for name in cases or [table + end for table in TABLES for end in ("", "+x")]:
            Y, hidden, X, family = case(name, seed)
            for method in (word for word in words if word in methods):
                start = time.perf_counter()
                eta, extra, converged = methods[method](np.where(hidden, np.nan, Y), X, family)
                seconds = round(time.perf_counter() - start, 1)
                counts = family == "negative_binomial"
                largest = f"{np.exp(eta).mean(axis=0).max() / Y.max():.3g}" if counts else ""
                found = round(score(Y, hidden, family, eta, extra), 4)
                say(name, seed, method, found, largest, converged, seconds, sep=",")


METHODS = {method.__name__: method for method in (none, point, vi, posterior, short, hierarchical)}

if __name__ == "__main__":
    main(sys.argv[1:], METHODS)
