"""What the saved files were fitted to. Commit 8957f30 wrote those of version 1."""

import numpy as np
import pandas as pd
import scipy.sparse

import bayes_epca as be


def study():
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"batch": np.resize(list("abc"), 30), "year": rng.normal(2010, 5, 30)})
    traits = pd.DataFrame({"size": rng.normal(3, 1, 8)})
    eta = 1 + 0.6 * rng.normal(size=(30, 2)) @ rng.normal(size=(2, 8))
    counts = rng.poisson(np.exp(eta) * rng.gamma(6, 1 / 6, eta.shape)).astype(float)
    counts[rng.random(counts.shape) < 0.05] = np.nan
    return counts, sites, traits, eta


def models():
    """name → (estimator, table, side inputs, what was done to the fit)."""
    counts, sites, traits, eta = study()
    mixed = pd.DataFrame({"x": 50 + 9 * eta[:, 0], "y": eta[:, 1], "n": counts[:, 2]})
    mixed["kind"] = np.array(list("pqr"))[eta[:, 3:6].argmax(axis=1)]
    mixed["grade"] = np.digitize(eta[:, 6], [0.5, 1, 1.5])
    kinds = ["gaussian", "gaussian", "poisson", "categorical", "ordinal"]
    # The size from which a table stays sparse was set to 0 when this was fitted.
    sparse = scipy.sparse.csr_array(np.nan_to_num(counts) // 3)
    both = {"row_covariates": sites, "column_covariates": traits}
    short = {"chains": 2, "draws": 10, "warmup": 40}
    return {
        "covariates": (be.EPCA(2, "negative_binomial", row_effect=True), counts, both, _same),
        "mixed": (be.EPCA(1, dict(zip(mixed, kinds, strict=True))), mixed, {}, _same),
        "sparse": (be.EPCA(1, "poisson"), sparse, {}, _same),
        "rotated": (be.EPCA(2, "poisson"), counts, {}, lambda fit: fit.rotate("promax")),
        "rotated_posterior": (
            be.BayesianEPCA(2, "poisson", row_effect=True, **short),
            counts,
            {"row_covariates": sites, "sample_weight": np.resize([1, 2.5], 30)},
            lambda fit: fit.rotate(),
        ),
    }


def _same(fit):
    return fit


def results(fit, X, sides):
    new = {"row_covariates": sides["row_covariates"][:30]} if "row_covariates" in sides else {}
    found = {
        "scores": fit.scores_[:30],
        "components": fit.components_,
        "singular values": fit.singular_values_,
        "intercept": fit.intercept_,
        "coef": fit.coef_.to_numpy(),
        "natural": fit.fitted("natural", rows=slice(30)),
        "transform": fit.transform(X[:30], **new),
    }
    if isinstance(fit, be.BayesianEPCA):
        found["draws"] = fit.idata_.posterior["coef"].values
    return found


def runs():
    """name → (estimator, table, side inputs) of the runs that were stopped."""
    counts, sites, *_ = study()
    sides = {"row_covariates": sites}
    return {
        "mode": (be.EPCA(2, "negative_binomial"), counts, sides),
        "vi": (be.BayesianEPCA(2, "poisson", method="vi"), counts, sides),
    }
