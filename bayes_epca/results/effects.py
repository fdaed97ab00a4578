"""The effects of a study's design, labelled and in the user's units. Each has an axis of draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_epca import arguments
from bayes_epca.inference import axes
from bayes_epca.inference.draws import Draws
from bayes_epca.priors.fixed_effects import LearnedEffects
from bayes_epca.results.result import Result


class Effects(NamedTuple):
    values: np.ndarray  # (draws, lines, columns)
    lines: pd.Index
    columns: pd.Index


def _coef(result: Result, draws: Draws) -> Effects:
    values = draws.params.column_coef[:, int(result.problem.intercept) :]
    terms = pd.Index(result.encoding.row_design.kept, name="term")
    return Effects(values, terms, result.schema.labels.to_flat_index().rename("column"))


def _score_coef(result: Result, draws: Draws) -> Effects:
    study, components = result.encoding.study, pd.Index(result.component_labels, name="component")
    if study is None or draws.score_coef is None:
        return Effects(
            np.zeros((len(draws), 0, result.rank)), pd.Index([], name="term"), components
        )
    values = study.to_standard[1:] @ draws.score_coef[:, : study.to_standard.shape[1]]
    return Effects(values, pd.Index(study.scores.kept, name="term"), components)


def _group_coef(result: Result, draws: Draws) -> Effects:
    groupings = result.encoding.study.groups if result.encoding.study else ()
    lines = [(x.name, ":".join(level)) for x in groupings for level in x.levels]
    index = pd.MultiIndex.from_frame(pd.DataFrame(lines, columns=["term", "level"]))
    values = np.zeros((len(draws), 0, result.problem.shape[1])) if not lines else draws.group_coef
    if any(x.design for x in groupings):
        values = values / np.array([x.scale for x in groupings for _ in x.levels])[:, None]
    return Effects(values, index, _coef(result, draws).columns)


def _fourth_corner(result: Result, draws: Draws) -> Effects:
    """The slopes of the coefficients on the traits: by their prior, or else by least squares."""
    problem, (values, terms, _) = result.problem, _coef(result, draws)
    effects, first = problem.priors.fixed_effects, int(problem.intercept)
    if isinstance(effects, LearnedEffects) and (explained := effects.explained):
        hyper = draws.hyper
        if result.raw is not None:
            old, new = (problem.terms.to_standard(x) for x in (result.raw, result.point))
            hyper = axes.with_moved_corner(problem, hyper, old, new)
        standard = effects.units * explained.prior.by_traits(hyper[:, explained.hyper]).mT
        values = np.linalg.inv(problem.terms.rows.basis)[first:, first:] @ standard
    traits, null = problem.column_design[:, int(problem.row_effect) :], problem.null_space
    traits = traits - traits.mean(axis=0)
    values = values @ np.linalg.pinv(traits - null @ (null.T @ traits), 1e-10).T
    return Effects(values, terms, pd.Index(result.encoding.column_design.kept, name="trait"))


KINDS = {
    "coef": _coef, "score_coef": _score_coef, "fourth_corner": _fourth_corner,
    "group_coef": _group_coef,
}  # fmt: skip


def estimate(kind: str) -> Callable[[Result], pd.DataFrame]:
    def read(result: Result) -> pd.DataFrame:
        values, lines, columns = KINDS[kind](result, result.draws)
        return pd.DataFrame(values.mean(axis=0, dtype=float), lines, columns)

    return read


def long_frame(result: Result, kind: str, prob: float | None = None) -> pd.DataFrame:
    """A line for each effect, with its estimate and, given `prob`, its interval."""
    values, lines, columns = KINDS[kind](result, result.draws)
    found = {"estimate": values.mean(axis=0, dtype=float)}
    if prob is not None:
        found["lower"], found["upper"] = np.quantile(values, tails(prob), axis=0)
    index = pd.MultiIndex.from_frame(lines.to_frame().merge(columns.to_frame(), how="cross"))
    return pd.DataFrame({name: x.ravel() for name, x in found.items()}, index)


def tails(prob: float) -> list[float]:
    tail = (1 - arguments.real("prob", prob, 0, 1)) / 2
    return [tail, 1 - tail]


def signal_draws(result: Result) -> np.ndarray | None:
    explained = result.problem.priors.fixed_effects.explained
    if explained is None or not explained.prior.has_tree:
        return None
    return explained.prior.signal(result.draws.hyper[:, explained.hyper])[:, 0]


def phylogenetic_signal(result: Result) -> float | None:
    """The share, from 0 to 1, of the coefficients' variance that follows the tree, if any."""
    return None if (draws := signal_draws(result)) is None else float(draws.mean())
