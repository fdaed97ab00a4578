"""Models and checkpoints in format version 1, which named the classes of its release."""

from typing import Any

import numpy as np

from bayes_epca import families
from bayes_epca.core import Problem
from bayes_epca.families.moments import column_means, column_sums
from bayes_epca.inference import axes
from bayes_epca.inference.mcmc.run import SamplerState
from bayes_epca.inference.start.separation import with_separation
from bayes_epca.inference.start.spectral import spectrum
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.priors.fixed_effects import FlatEffects
from bayes_epca.priors.joint import Priors
from bayes_epca.storage import records
from bayes_epca.terms import Regressors, Terms

#: Version 1's name for each kind of record that it had.
NAMES = {
    "fit": "Fit", "encoding": "Encoding", "schema": "Schema", "column group": "Group",
    "covariate coding": "Design", "problem": "Problem", "block": "Block", "factors": "Factors",
    "null model smoothing": "Smoothing", "metric": "Metric", "posterior": "Posterior",
    "draws": "Draws", "convergence": "Convergence", "sampler settings": "Settings",
    "dispersion": "Dispersion", "thresholds": "Thresholds", "variational settling": "Settling",
    "block summary": "Digest", "sparse cells": "Recoded", "fold": "Fold", "sampler state": "Stage",
} | {f"{name} family": name.title().replace("_", "") for name in families.BY_NAME}  # fmt: skip


def _problem(blocks: Any, row_weight: Any, **old: Any) -> Problem:
    """Version 1 had only the plain model."""
    rows = Regressors.of(old["row_design"], old["intercept"])
    columns = Regressors.of(old["column_design"], old["row_effect"])
    terms = Terms(rows, columns, old["null_design"], old["n_components"])
    effects = FlatEffects(old["open_rows"], old["open_columns"])
    return Problem(blocks, row_weight, terms, Priors(old["epsilon"], old["baseline"], effects))


def built(name: str, fields: dict[str, Any]) -> Any:
    if name == "Problem":
        return _problem(**fields)
    if name == "Draws":
        fields["hyper"] = np.zeros((len(fields["factors"].scores), 0))
    return records.built({old: kind for kind, old in NAMES.items()}[name], fields)


def describe(value: Any) -> tuple[str, dict[str, Any]] | None:
    """A record as version 1 wrote it. A checkpoint knows its job by the hash of these."""
    if not isinstance(value, Problem):
        found = records.described(value)
        return found and (NAMES[found[0]], found[1])
    first = "blocks", "row_design", "column_design", "null_space", "row_weight", "epsilon"
    fields = {name: getattr(value, name) for name in (*first, "null_model")}
    fields |= vars(value.priors.fixed_effects)
    last = "n_components", "intercept", "row_effect", "fused", "mesh"
    fields |= {name: getattr(value, name) for name in last}
    return "Problem", {records.SAVED_AS.get(name, name): x for name, x in fields.items()}


def states(old: dict[str, Any], problem: Problem) -> dict[str, Any]:
    """A checkpoint's stages as they are now kept: on standard covariates."""
    new, standard = dict[str, Any](), problem.terms.to_standard
    for stage, saved in old.items():
        if stage.startswith("mode"):
            new[stage] = standard(saved[0]), *saved[1:]
        elif stage == "variational":
            rounds, mean, _, dispersions = saved
            opened = with_separation(problem)
            resumed = Approximation.at(opened, standard(mean)).replace(
                rounds=rounds, dispersions=dispersions
            )
            new[f"variational fit at rank {mean.rank}"] = resumed
        elif np.all(problem.row_weight == 1):  # draws under weights were from another law
            new[stage] = _sampler(saved, problem)
    return new


def _sampler(stage: SamplerState, problem: Problem) -> SamplerState:
    """Version 1 kept scores orthogonal to the covariates, so draw their chance correlation."""
    rng, standard = np.random.default_rng(0), problem.standardised()
    (n, p), basis = standard.row_design.shape, np.linalg.qr(standard.row_design)[0]
    basis = basis[:, int(problem.intercept) :]

    def moved(draws: Any) -> Any:
        if draws is None:
            return None
        old = problem.terms.to_standard(draws.params)
        roots = draws.score_roots(problem.row_weight) / np.sqrt(n - p)
        shift = basis @ rng.standard_normal((len(draws), basis.shape[1], old.rank)) @ roots
        coef = old.column_coef - np.linalg.pinv(standard.row_design) @ shift @ old.loadings
        new = old.replace(scores=old.scores + shift, column_coef=coef)
        return draws.replace(params=axes.principal_axes(standard, new))

    changes = {name: moved(getattr(stage, name)) for name in ("typical", "latest", "adapted_to")}
    return stage.replace(kept=[list(map(moved, by_chain)) for by_chain in stage.kept], **changes)


def at_its_epsilon(state: FitState) -> FitState:
    """Restore the ε that version 1 chose for epsilon="auto", which its checkpoints do not hold."""
    if state.problem.is_pca and not state.sampled:
        return state
    return state.at(state.problem.with_priors(epsilon=np.array(_epsilon(state))))


def _epsilon(state: FitState) -> float:
    problem, k = state.problem, state.problem.n_components
    found = spectrum(state)
    shares, rows = found.squares / max(found.total, 1e-300), problem.row_weight.sum()
    ratio, share = problem.model_df / problem.observed, float(shares.sum())
    noise_to_signal = surplus = dispersion = 1.0
    if share > 0 and ratio < 1 and k:
        rest = max(1 - share, 0.0) / max(1 - ratio, 0.05)
        edge = rest * (rows**-0.5 + problem.shape[1] ** -0.5) ** 2
        surplus = np.mean(edge / np.maximum(shares, max(edge, 1e-300)))
        noise_to_signal = k * edge / max(share - k * edge, k * edge / 10)
        dispersion = max(found.total / max(problem.observed, 1.0) * rest, 1.0)
    ratio = min(max(ratio, 0.0), 1.0)
    thinness = np.clip(ratio * (1 / _filled_share(problem) - 10), 0, 2) ** 0.75
    if not state.sampled:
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
