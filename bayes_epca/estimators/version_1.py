"""Models and checkpoints in format version 1, which named the classes of its release."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_epca import families
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors, Regressors, Terms
from bayes_epca.estimators.records import RECORDS, described
from bayes_epca.families.moments import column_means, column_sums
from bayes_epca.inference import axes, exact
from bayes_epca.inference.approximation import Approximation
from bayes_epca.inference.baseline import with_open_lines
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.posterior import Stage
from bayes_epca.inference.setup import Setup
from bayes_epca.inference.spectral import spectrum
from bayes_epca.priors.joint import Priors
from bayes_epca.priors.levels import Flat

#: Version 1's name for each kind of record that it had.
NAMES = {
    "fit": "Fit", "encoding": "Encoding", "schema": "Schema", "column group": "Group",
    "covariate coding": "Design", "problem": "Problem", "block": "Block", "factors": "Factors",
    "null model smoothing": "Smoothing", "metric": "Metric", "posterior": "Posterior",
    "draws": "Draws", "convergence": "Convergence", "sampler settings": "Settings",
    "dispersion": "Dispersion", "thresholds": "Thresholds", "variational settling": "Settling",
    "block summary": "Digest", "sparse cells": "Recoded", "fold": "Fold", "sampler state": "Stage",
} | {f"{name} family": name.title().replace("_", "") for name in families.BY_NAME}  # fmt: skip
ESTIMATORS = {"EPCA": "point", "BayesianEPCA": "posterior"}


def _problem(blocks: Any, row_weight: Any, **old: Any) -> Problem:
    """Version 1 had only the plain model."""
    rows = Regressors.of(old["row_design"], old["intercept"])
    columns = Regressors.of(old["column_design"], old["row_effect"])
    terms = Terms(rows, columns, old["null_design"], old["n_components"])
    levels = Flat(old["open_rows"], old["open_columns"])
    return Problem(blocks, row_weight, terms, Priors(old["epsilon"], old["baseline"], levels))


def _draws(factors: Factors, free: Any) -> Draws:
    return Draws(factors, free, np.zeros((len(factors.scores), 0)))


BUILDERS: dict[str, Callable[..., Any]] = {old: RECORDS[new] for new, old in NAMES.items()}
BUILDERS |= {"Problem": _problem, "Draws": _draws}


def describe(value: Any) -> tuple[str, dict[str, Any]] | None:
    """A record as version 1 wrote it. A checkpoint knows its job by the hash of these."""
    if not isinstance(value, Problem):
        found = described(value)
        return found and (NAMES[found[0]], found[1])
    first = (
        "blocks",
        "row_design",
        "column_design",
        "null_design",
        "row_weight",
        "epsilon",
        "baseline",
    )
    fields = {name: getattr(value, name) for name in first} | vars(value.priors.levels)
    last = "n_components", "intercept", "row_effect", "fused", "mesh"
    return "Problem", fields | {name: getattr(value, name) for name in last}


def states(old: dict[str, Any], problem: Problem) -> dict[str, Any]:
    """A checkpoint's stages as they are now kept: on standard covariates."""
    new, standard = dict[str, Any](), problem.terms.to_standard
    for stage, state in old.items():
        if stage.startswith("mode"):
            new[stage] = standard(state[0]), *state[1:]
        elif stage == "variational":
            rounds, mean, _, free = state
            opened = with_open_lines(problem)
            resumed = Approximation.at(opened, standard(mean)).replace(rounds=rounds, free=free)
            new[f"variational fit at rank {mean.rank}"] = resumed
        elif np.all(problem.row_weight == 1):  # draws under weights were from another law
            new[stage] = _sampler(state, problem)
    return new


def _sampler(stage: Stage, problem: Problem) -> Stage:
    """Its scores were orthogonal to the covariates, so draw their chance correlation."""
    rng, standard = np.random.default_rng(0), problem.standardised()
    (n, p), basis = standard.row_design.shape, np.linalg.qr(standard.row_design)[0]
    basis = basis[:, int(problem.intercept) :]

    def moved(draws: Any) -> Any:
        if draws is None:
            return None
        old = problem.terms.to_standard(draws.factors)
        roots = draws.score_roots(problem.row_weight) / np.sqrt(n - p)
        shift = basis @ rng.standard_normal((len(draws), basis.shape[1], old.rank)) @ roots
        coef = old.column_coef - np.linalg.pinv(standard.row_design) @ shift @ old.loadings
        new = dataclasses.replace(old, scores=old.scores + shift, column_coef=coef)
        return draws.with_factors(axes.principal_axes(standard, new))

    return dataclasses.replace(
        stage,
        typical=moved(stage.typical),
        latest=moved(stage.latest),
        adapted_to=moved(stage.adapted_to),
        kept=[list(map(moved, by_chain)) for by_chain in stage.kept],
    )


def at_its_epsilon(setup: Setup) -> Setup:
    """With the ε of a version 1 run with epsilon="auto", which its checkpoint does not hold."""
    if exact.is_pca(setup.problem) and not setup.sampled:
        return setup
    return setup.at(setup.problem.with_priors(epsilon=np.array(_epsilon(setup))))


def _epsilon(setup: Setup) -> float:
    problem, k = setup.problem, setup.problem.n_components
    found = spectrum(problem, setup.device, setup.level, setup.seed)
    shares, rows = found.squares / max(found.total, 1e-300), problem.row_weight.sum()
    ratio, share = problem.parameters / problem.observed, float(shares.sum())
    noise_to_signal = surplus = dispersion = 1.0
    if share > 0 and ratio < 1 and k:
        rest = max(1 - share, 0.0) / max(1 - ratio, 0.05)
        edge = rest * (rows**-0.5 + problem.shape[1] ** -0.5) ** 2
        surplus = np.mean(edge / np.maximum(shares, max(edge, 1e-300)))
        noise_to_signal = k * edge / max(share - k * edge, k * edge / 10)
        dispersion = max(found.total / max(problem.observed, 1.0) * rest, 1.0)
    ratio = min(max(ratio, 0.0), 1.0)
    thinness = np.clip(ratio * (1 / _filled_share(problem) - 10), 0, 2) ** 0.75
    if not setup.sampled:
        shrinkage = 1.15 * noise_to_signal * dispersion**0.75 * ratio**0.25
        return max(shrinkage, 4 * ratio * surplus**2, thinness, 1e-6)
    need = 1.0 if any(family.discrete for family in problem.families) else 0.15
    base = need * min(0.04 * noise_to_signal, 0.04, 0.2 / np.sqrt(max(rows, problem.shape[1])))
    return max(base * min(dispersion, 4) ** 2, 0.1 * thinness, 1e-6)


def _filled_share(problem: Problem) -> float:
    """About the share of cells that are off the nearer end of their range: mean² / mean square."""
    shares = []
    for block in problem.blocks:
        summary, weight = block.by_column(problem.row_weight)
        if not block.family.discrete:
            shares.append(np.ones(len(block.columns)))
            continue
        low, high = summary.family.limits()
        x = summary.x - low
        if np.isfinite(high).all():
            down = high - summary.x
            x = np.where(column_sums(down, weight) < column_sums(x, weight), down, x)
        shares.append(column_means(x, weight) ** 2 / (column_means(x * x, weight) + 1e-300))
    used = np.concatenate(shares)
    return float(used[used > 0].mean()) if used.any() else 1.0
