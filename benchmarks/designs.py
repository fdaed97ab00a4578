"""Studies with a design, beside the tools that their fields use, and the cost of a smooth prior."""

import sys

import numpy as np
import pandas as pd
from common import DATA, HERE, cold, peer, say, timed
from sklearn.cluster import KMeans
from sklearn.metrics import roc_auc_score

import bayes_epca as be
from bayes_epca.inference.mcmc.convergence import mixing

sys.path.append(str(HERE.parent / "tests"))
import studies

FUNGI = ["DBH.CM", "AVERDP", "CONNECT10", "TEMPR", "PRECIP", "log.AREA"]
SMOOTH = be.priors.Smooth(["XCOO", "YCOO"])


def read(name):
    return pd.read_csv(DATA / f"{name}.csv", index_col=0)


def booklets():
    """The gap between the first and last of five groups, as a share of the true one."""
    for seed in range(10, 13):
        study = studies.booklets(seed)
        truth = study.ability[-200:].mean() - study.ability[:200].mean()
        theirs = peer("r", "tools.R", "mirt", study.X, 1, rows=study.rows)
        found = {"mirt": theirs["coef"][-1] * theirs["slopes"].mean()}
        for kind in (be.EPCA, be.BayesianEPCA):
            fit = kind(1, "bernoulli", score_formula="group").fit(
                study.X, row_covariates=study.rows
            )
            found[kind.__name__] = fit.score_coef_.iloc[-1, 0] * fit.components_.mean()
        shares = {
            name: round(float(x / study.slopes.mean() / truth), 3) for name, x in found.items()
        }
        say(f"seed {seed}: {shares}, converged {fit.converged_}")


def beetle():
    """The 30 commonest beetles, with three covariates, beside glmmTMB's reduced-rank model."""
    X, rows = read("beetle"), read("beetle_rows")[["pH", "Moist", "Management"]].astype(float)
    X, rows = X[(X > 0).sum().nlargest(30).index], (rows - rows.mean()) / rows.std()
    theirs = peer("r", "tools.R", "glmmTMB", X, 2, rows=rows)
    say(f"glmmTMB: {theirs['seconds'][0]:.0f} s, converged {bool(theirs['converged'][0])}")
    apart, sizes = np.triu_indices(X.shape[1], 1), np.sqrt(np.diag(theirs["covariance"]))
    for kind in (be.EPCA, be.BayesianEPCA):
        estimator = kind(2, "negative_binomial", formula=" + ".join(rows))
        seconds, fit = timed(estimator.fit, X, row_covariates=rows)
        pairs = {
            "coefficients": (fit.coef_.values, theirs["coef"]),
            "Θ": (fit.fitted("natural"), theirs["eta"]),
            "residual correlations": (
                fit.residual_correlation(noise=False).values[apart],
                (theirs["covariance"] / sizes / sizes[:, None])[apart],
            ),
        }
        found = {
            name: round(np.corrcoef(x.ravel(), y.ravel())[0, 1].item(), 3)
            for name, (x, y) in pairs.items()
        }
        near = np.mean(np.abs(fit.coef_.values - theirs["coef"]) < 2 * theirs["error"])
        say(f"{kind.__name__}: {seconds:.0f} s, correlations {found}, {near:.0%} within 2 errors")


def _fungi():
    rows = read("fungi_rows")[[*FUNGI, "RESERVE"]].astype({"AVERDP": float, "DBH.CM": float})
    reserves = np.random.default_rng(0).permutation(sorted(set(rows["RESERVE"])))
    return read("fungi"), rows, read("fungi_cols"), rows["RESERVE"].isin(reserves[::5]).to_numpy()


def _our_fungi():
    X, rows, traits, held = _fungi()
    estimator = be.BayesianEPCA(2, "bernoulli", formula=" + ".join([*FUNGI, "(1 | RESERVE)"]))
    sides = {"column_covariates": traits, "column_tree": DATA / "fungi_tree.nwk"}
    seconds, fit = timed(estimator.fit, X[~held], row_covariates=rows[~held], **sides)
    say(fit.summary())
    draws = fit.idata_.posterior
    means = fit.predict_mean(row_covariates=rows[held])
    return seconds, draws["coef"].values, draws["phylogenetic_signal"].values, means


def _report(name, seconds, coef, signal, means):
    X, _, _, held = _fungi()
    y, means = X[held].to_numpy(), np.clip(means, 1e-9, 1 - 1e-9)
    r_hat, ess = mixing(coef.reshape(*coef.shape[:2], -1))
    areas = [roc_auc_score(a, b) for a, b in zip(y.T, means.T, strict=True) if a.any()]
    say(
        f"{name}: {seconds:.0f} s; coefficients' median ESS/s {np.median(ess) / seconds:.3f}, 5% "
        f"{np.quantile(ess, 0.05) / seconds:.4f}, 95% R-hat {np.quantile(r_hat, 0.95):.2f}; signal "
        f"{signal.mean():.2f}; log score {np.mean(np.log(np.where(y, means, 1 - means))):.5f}; "
        f"Brier {np.mean((y - means) ** 2):.5f}; mean AUC {np.mean(areas):.3f}"
    )


def fungi():
    """Fungi in a fifth of the reserves, predicted from the others with traits and the tree."""
    _report("bayes-epca", *cold(_our_fungi))


def fungi_hmsc(steps=300):
    """The same by Hmsc."""
    X, rows, traits, held = _fungi()
    frames = {"rows": rows.assign(held=1 * held), "traits": traits}
    found = peer("r", "tools.R", "Hmsc:fungi", X, 2, steps, DATA / "fungi_tree.nwk", **frames)
    _report("Hmsc", found["sampling"].max(), found["coef"], found["signal"], found["mean"].mean(0))


def moss():
    """Log concentrations at held-out places, with and without the smooth prior."""
    X, rows = np.log(read("kola_moss")), read("kola_moss_rows")
    blocks = KMeans(30, random_state=0).fit_predict(rows[SMOOTH.names])
    folds = {"single places": np.random.default_rng(0).permutation(len(X)), "patches": blocks}
    models = [(be.EPCA, None), (be.EPCA, SMOOTH), (be.BayesianEPCA, SMOOTH)]
    for name, numbers in folds.items():
        held = numbers % 5 == 0
        for kind, prior in models[: 3 if name == "single places" else 2]:
            old, new = ({"row_covariates": rows[x]} if prior else {} for x in (~held, held))
            estimator = kind(4, "gaussian", standardize=True, score_prior=prior)
            seconds, fit = timed(estimator.fit, X[~held], **old)
            blank = X[held] * np.nan
            error = np.mean(((X[held] - fit.predict_mean(blank, **new)) / X.std()).to_numpy() ** 2)
            lower, upper = fit.predict_interval(blank, kind="predictive", **new)
            say(
                f"{name}, {kind.__name__}, smooth {bool(prior)}: {seconds:.0f} s, converged "
                f"{fit.converged_}, squared error {error:.3f}, log score "
                f"{fit.score(X[held], hold_out='rows', **new):.3f}, coverage "
                f"{np.mean((lower <= X[held]) & (X[held] <= upper)):.3f}, length scale "
                f"{fit.prior_scales_.get('length scale', np.nan) / 1000:.0f} km"
            )


def _smooth_seconds(kind, n):
    study = studies.places(0, "gaussian", n, 31, rough=0.5)
    estimator = kind(2, "gaussian", score_prior=be.priors.Smooth(["east", "north"]))
    return timed(estimator.fit, study.X, row_covariates=study.rows)[0], estimator.converged_


def smooth_rows():
    """The time of a smooth fit as the rows grow tenfold."""
    for kind, sizes in ((be.EPCA, (600, 6000, 60_000)), (be.BayesianEPCA, (300, 3000))):
        for n in sizes:
            say(
                "{}, {:,} rows: {:.1f} s, converged {}".format(
                    kind.__name__, n, *cold(_smooth_seconds, kind, n)
                )
            )
