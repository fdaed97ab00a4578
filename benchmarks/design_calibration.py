"""How often the default 90% intervals hold the truth in simulated studies with a design.

    python benchmarks/design_calibration.py sites|traits [REPEATS] [nuts|vi]

It prints a line for each table, and then the shares over all of them.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_epca as be

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import studies

#: In turn: site effects that are each column's own, that all columns share, and that are in the
#: scores.
SITE_EFFECTS = ({"own": 0.6}, {"own": 0.3, "common": 0.5}, {"own": 0.3, "latent": 1.0})


def covered(limits, truth):
    return np.mean((limits[0] <= truth) & (truth <= limits[1]))


def sites(seed, method):
    """16 sites are fitted, less one plot each. Those plots and 16 more sites are predicted."""
    family, effects = ("gaussian", "poisson")[seed % 2], SITE_EFFECTS[seed % 3]
    study = studies.sites(seed, family, count=32, **effects)
    new_site = study.site >= 16
    new_row = ~new_site & (np.arange(len(new_site)) % 6 == 0)
    old = ~new_site & ~new_row
    fit = be.BayesianEPCA(2, family, formula="treatment + pH + (1 | site)", method=method)
    fit.fit(study.X[old], row_covariates=study.rows[old])
    coef, scales = np.array(fit.interval("coef")), np.array(fit.interval("prior_scale"))
    unit = fit._result.problem.priors.groups.units.mean()
    scale = np.hypot(effects["own"], effects.get("common", 0)) / unit
    found = {
        "converged": fit.converged_,
        "treatment declared": 1 - covered(coef[:, 0], 0),
        "pH": covered(coef[:, 1], study.slopes),
        "site scale": covered(
            scales[:, list(fit.idata_.posterior["term"].values).index("1 | site")], scale
        ),
    }
    for name, rows in (("new rows", new_row), ("new sites", new_site)):
        limits = fit.predict_interval(row_covariates=study.rows[rows], kind="predictive")
        found[f"{name}, {family}"] = covered(limits, study.X[rows].to_numpy())
    means = study.eta if family == "gaussian" else np.exp(study.eta)
    limits = fit.predict_interval(row_covariates=study.rows[new_site])
    return found | {"means of new sites": covered(limits, means[new_site])}


def traits(seed, method):
    """The signal is uniform, and half of the fourth corner is zero."""
    rng = np.random.default_rng([seed, 1])
    signal, corner = rng.uniform(), np.diag(rng.normal(0, 0.3, 2))
    study = studies.traits(seed, n=60, d=30, signal=signal, corner=corner)
    fit = be.BayesianEPCA(1, "poisson", method=method).fit(
        study.X, row_covariates=study.rows, column_covariates=study.traits, column_tree=study.tree
    )
    limits = np.array(fit.interval("fourth_corner"))
    return {
        "converged": fit.converged_,
        "fourth corner": covered(limits[:, corner != 0], study.corner[corner != 0]),
        "its zeros": covered(limits[:, corner == 0], 0),
        "signal": covered(fit.interval("phylogenetic_signal"), signal),
        "signal's error": abs(fit.phylogenetic_signal_ - signal),
        "coefficients": covered(fit.interval("coef"), study.coef),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, repeats, method = [*sys.argv[1:], *("sites", "30", "nuts")[len(sys.argv) - 1 :]]
    lines = []
    for seed in range(100, 100 + int(repeats)):
        lines.append({"sites": sites, "traits": traits}[name](seed, method))
        print(seed, {key: round(float(x), 2) for key, x in lines[-1].items()}, flush=True)
    print(pd.DataFrame(lines).astype(float).agg(["mean", "sem"]).T.round(3))
