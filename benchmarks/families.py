"""The families on real tables, and their cost.

    python benchmarks/families.py scores DATA_DIR    held-out log score against Gaussian PCA
    python benchmarks/families.py cost               seconds and gradient cost against Poisson

Scores are made comparable: for whole-number data the Gaussian's is the log of its mass within ½ of
the value, with the tails beyond the scale given to the end levels.
"""

import sys
import time
import timeit
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from calibration import FAMILIES, SCENARIOS, simulate
from scipy.special import log_ndtr
from scipy.stats import norm

import bayes_epca as be
from bayes_epca.core.objective import objective
from bayes_epca.data.encoding import RowMetadata, encode_new_rows
from bayes_epca.data.inputs import as_table
from bayes_epca.inference.device import on_device
from bayes_epca.io import cells

HEART = (
    dict.fromkeys(["age", "trestbps", "chol", "thalach", "oldpeak"], "gaussian")
    | dict.fromkeys(["sex", "fbs", "exang"], "bernoulli")
    | dict.fromkeys(["cp", "restecg", "slope", "thal"], "categorical")
    | {"ca": be.families.Binomial(3), "num": "ordinal"}
)
#: table, rank, row effects, families. The first family is also sampled.
TABLES = [
    ("ants", 2, True, ["negative_binomial", "poisson"]),
    ("votes_repub", 2, False, ["beta"]),
    ("heart_cleveland", 2, False, [HEART]),
    ("kola_moss", 3, False, ["gamma"]),
    ("microbial", 2, True, ["negative_binomial", "poisson"]),
    ("kelp_cover", 2, False, [be.families.Binomial(80)]),
    ("bfi", 5, False, ["ordinal"]),
]


def held_out(estimator, X, hidden):
    fit = estimator.fit(pd.DataFrame(X).mask(hidden))._result
    full = encode_new_rows(fit.encoding, fit.problem, as_table(X), RowMetadata())
    totals, counts = cells.held_out_scores(full, fit.problem, fit.thinned(200))
    return totals.sum() / counts.sum()


def gaussian_score(X, hidden, rank, row_effect, family):
    """The better of plain PCA and PCA with a scale for each column."""
    measured = ("gaussian", "gamma", "beta")
    counted = np.array(
        [(family[c] if isinstance(family, dict) else family) not in measured for c in X]
    )
    x, scores = X.to_numpy(float), []
    for gaussian, effect in (("gaussian", row_effect), (dict.fromkeys(X, "gaussian"), False)):
        fit = be.EPCA(rank, gaussian, row_effect=effect).fit(X.mask(hidden))
        scale = np.asarray(fit.dispersion_["scale"])
        z = (x - fit.fitted()) / scale
        low = np.where(x <= np.nanmin(x, axis=0), -np.inf, z - 0.5 / scale)
        bounded = family not in ("negative_binomial", "poisson") and not isinstance(
            family, be.families.Binomial
        )
        high = np.where(bounded & (x >= np.nanmax(x, axis=0)), np.inf, z + 0.5 / scale)
        near, far = log_ndtr(np.where(z > 0, -low, high)), log_ndtr(np.where(z > 0, -high, low))
        cells = np.where(
            counted, near + np.log1p(-np.exp(far - near)), norm.logpdf(z) - np.log(scale)
        )
        scores.append(np.nanmean(cells[hidden]))
    return max(scores)


def scores(folder, names):
    for name, rank, row_effect, families in TABLES:
        if names and name not in names:
            continue
        X = pd.read_csv(folder / f"{name}.csv", index_col=0)
        hidden = np.random.default_rng(1).random(X.shape) < 0.1
        own = [held_out(be.EPCA(rank, f, row_effect=row_effect), X, hidden) for f in families]
        gaussian = gaussian_score(X, hidden, rank, row_effect, families[0])
        print(name, np.round(own, 3), f"Gaussian {gaussian:.3f}", flush=True)
        start = time.perf_counter()
        fit = be.BayesianEPCA(rank, families[0], row_effect=row_effect).fit(X)
        seconds = time.perf_counter() - start
        print("   ", fit._result.verdict, f"{seconds:.0f} s", flush=True)


def gradient_seconds(problem, sampled):
    """One gradient of the objective, with or without the dispersions among its arguments."""
    params = problem.padded(problem.null_model)
    with jax.enable_x64(True):
        gradient = jax.jit(jax.value_and_grad(lambda x, data: objective(data, *x)))
        arguments = (
            jax.device_put((params, problem.dispersions if sampled else None)),
            on_device(problem, sampled=sampled),
        )
        return (
            min(
                timeit.repeat(
                    lambda: jax.block_until_ready(gradient(*arguments)), number=5, repeat=8
                )
            )
            / 5
        )


def seconds(estimator, X):
    start = time.perf_counter()
    estimator.fit(X)
    return time.perf_counter() - start


def cost():
    SCENARIOS["large"] = (1500, 240, 2, 1.0, 0.02)
    be.EPCA(1, "poisson").fit(np.eye(3))  # start JAX
    print("family, gradient over Poisson's for MAP, for NUTS, cold EPCA.fit seconds")
    unit = None
    for name in [
        "poisson",
        "from_log_partition",
        *(name for name in FAMILIES if name != "poisson"),
    ]:
        custom = name == "from_log_partition"
        X = simulate("poisson" if custom else name, "large", np.random.default_rng(0))[0]
        estimator = be.EPCA(
            2, be.families.from_log_partition(jnp.exp) if custom else FAMILIES[name][0]
        )
        X = X[:, :80] if name == "categorical" else X  # the same number of predictors
        cold = seconds(estimator, X)
        costs = [gradient_seconds(estimator.problem_, sampled) for sampled in (False, True)]
        unit = unit or costs[0]
        print(f"{name}, {costs[0] / unit:.1f}, {costs[1] / unit:.1f}, {cold:.1f}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "cost":
        cost()
    else:
        scores(Path(sys.argv[2]), sys.argv[3:])
