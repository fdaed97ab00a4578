"""The Python peers, at their defaults: tools.py NAME RANK […], on X.csv. Imports are not timed."""

import sys
import time

import numpy as np


def glmpca_fast(X, k):
    from glmpca_fast import fit_poisson

    yield
    yield {"deviance": fit_poisson(X.astype(np.float32), k)["deviance"][-1]}


def fastglmpca(X, k):
    from fastglmpca import poisson

    yield
    fit = poisson(X, k, return_model=True, progress_bar=False)
    levels = np.add.outer(np.asarray(fit.row_offset), np.asarray(fit.col_offset))
    yield {"eta": fit.U * fit.d @ fit.V.T + levels}


def logisticpca(X, k):
    from logisticpca import LogisticPCA

    yield
    fit = LogisticPCA(k).fit(X)
    yield {"eta": fit.scores_ @ fit.components_ + fit.mu_}


def nutpie(X, k, family, row_effect, draws):
    """Standard normal factors, and two chains in parallel."""
    import nutpie
    import pymc as pm

    yield
    (n, d), seen = X.shape, ~np.isnan(X)
    with pm.Model() as model:
        eta = pm.Normal("scores", shape=(n, k)) @ pm.Normal("loadings", shape=(k, d))
        eta += pm.Normal("intercept", 0, 3, shape=d)
        if row_effect == "True":
            eta += pm.Normal("row_effect", shape=n)[:, None]
        partition = pm.math.exp(eta) if family == "poisson" else pm.math.log1pexp(eta)
        pm.Potential("cells", (np.nan_to_num(X) * eta - seen * partition).sum())
    program = nutpie.compile_pymc_model(model)
    options = {"chains": 2, "seed": 0, "progress_bar": False}
    posterior = nutpie.sample(program, draws=int(draws), tune=int(draws), **options).posterior
    yield {name: posterior[name].values for name in posterior.data_vars}


if __name__ == "__main__":
    name, rank, *rest = sys.argv[1:]
    steps = globals()[name](np.loadtxt("X.csv", delimiter=","), int(rank), *rest)
    next(steps)
    start = time.perf_counter()
    for key, value in (next(steps) | {"seconds": time.perf_counter() - start}).items():
        np.ascontiguousarray(value, float).tofile(f"{key}.bin")
        np.savetxt(f"{key}.shape", np.shape(value) or (1,), "%d")
