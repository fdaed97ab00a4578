"""What the summary and the page both say about a fit."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.arguments import is_auto
from bayes_epca.checks import advice
from bayes_epca.core import Block
from bayes_epca.data.table import some
from bayes_epca.results import Result, effects, estimates
from bayes_epca.results.intervals import component_table, interval
from bayes_epca.wording import either


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def number(value: float) -> str:
    """Three figures, with no exponent for the sizes that counts and deviances take."""
    return f"{value:,.0f}" if 999 < abs(value) < 1e12 else f"{value:.3g}"


def estimator_name(result: Result) -> str:
    return "EPCA" if result.posterior is None else "BayesianEPCA"


def headline(result: Result) -> str:
    rows, columns = len(result.encoding.rows), len(result.schema.columns)
    rotation = f", {result.rotation_name} rotation" * bool(result.rotation_name)
    return (
        f"{estimator_name(result)}: {counted(result.rank, 'component')} of "
        f"{counted(rows, 'row')} × {counted(columns, 'column')}{rotation}"
    )


def model(result: Result, parameters: dict[str, Any]) -> dict[str, str]:
    """The model and its fit, by heading."""
    problem = result.problem
    seen = sum(map(_seen_cells, problem.blocks))
    missing = 1 - seen / problem.cells
    constant = estimates.constant_columns(result)
    scales = estimates.prior_scales(result).iloc[result.rank * problem.priors.learned :]
    signal = effects.phylogenetic_signal(result)
    terms = {
        "column intercepts": problem.intercept,
        "row effects": problem.row_effect,
        "an offset": any(block.offset is not None for block in problem.blocks),
        "row covariates": result.encoding.row_design.kept,
        "column covariates": result.encoding.column_design.kept,
        "groups": problem.terms.groups,
        "a tree": problem.terms.tree is not None,
    }
    facts = {
        "Family": _families(result),
        "Other terms": ", ".join(name for name, present in terms.items() if present) or "none",
        "Formula": parameters.get("formula") or "",
        "Scores": parameters.get("score_formula") or "",
        "Signal": "" if signal is None else f"{signal:.2f} of coefficients' variance is the tree's",
        "Missing": f"{100 * missing:.3g}% of cells" if missing else "",
        "Constant": f"{counted(len(constant), 'column')} with one value or none: {some(constant)}"
        * bool(len(constant)),
        "ε": f"{float(problem.epsilon):.3g}" + " (automatic)" * is_auto(parameters["epsilon"]),
        "Scales": "; ".join(f"{name} {number(scale)}" for name, scale in scales.items()),
        "μ0": "the mean under the model with no components"
        if is_auto(parameters["mu0"])
        else _span(estimates.mu0(result)),
        "Dispersion": "; ".join(
            f"{name} {_span(values)}" for name, values in estimates.dispersion(result).items()
            if np.ndim(values) < 2
        ),
        "Deviance": f"{number(result.deviances[1])}, from {number(result.deviances[0])} with "
        f"no components: {estimates.deviance_shares(result).sum():.1%} explained",
    }  # fmt: skip
    if result.posterior is not None:
        chains, draws = result.posterior.shape
        method = (
            f"NUTS, {counted(chains, 'chain')} of" if result.posterior.sampled else "variational,"
        )
        facts["Posterior"] = f"{method} {counted(draws, 'draw')}"
    facts["Choices"] = "; ".join(f"{name}: {choice}" for name, choice in result.choices.items())
    return {name: value for name, value in facts.items() if value}


def _seen_cells(block: Block) -> int:
    if block.complete:
        return int(np.prod(block.x.shape))
    weights = (piece.cell_weights(np.ones(len(piece.x))) for _, piece in block.chunks())
    return sum(int(np.count_nonzero(weight)) for weight in weights)


def _families(result: Result) -> str:
    columns: Counter[str] = Counter()
    for group, family in zip(result.schema.groups, result.problem.families, strict=True):
        columns[f"{family.name} ({family.link_name} link)"] += len(group.sources)
    if len(columns) == 1:
        return next(iter(columns))
    return "; ".join(f"{name} in {counted(count, 'column')}" for name, count in columns.items())


def _span(values: Any) -> str:
    low, high = number(np.min(values)), number(np.max(values))
    return low if low == high else f"{low} to {high}"


def components(result: Result) -> pd.DataFrame:
    """One line of text cells for each component."""
    size = "length of scores" if result.rotation_name else "singular value"
    table = pd.DataFrame(
        {size: [number(value) for value in estimates.singular_values(result)]},
        result.component_labels,
    )
    if result.posterior is not None and result.rank:
        bounds = zip(*interval(result, "singular_values"), strict=True)
        table["90% interval"] = [f"{number(low)} to {number(high)}" for low, high in bounds]
    shares = estimates.deviance_shares(result)
    table["deviance"] = [f"{share:.1%}" for share in shares]
    table["cumulative"] = [f"{share:.1%}" for share in np.cumsum(shares)]
    return table


def cautions(result: Result) -> list[str]:
    """Everything but the verdict on convergence that should temper belief in the fit."""
    sentences = [*_about_axes(result), *result.notes, *advice(result)]
    if estimates.has_shares(result):
        return sentences
    if result.faded == result.rank:
        sentences.append("The deviance has risen because the priors shrink the other terms.")
    else:
        sentences.append(
            "A share of the deviance is negative: that axis improves the fit only together with "
            "later ones. Read the total, not the single shares."
        )
    return sentences


def _about_axes(result: Result) -> list[str]:
    if result.posterior is None:
        return _about_faded(result)
    if not result.rank:
        return []
    table, sentences = component_table(result), []
    if weak := list(table.index[~table["distinct_from_noise"]]):
        sentences.append(
            f"{_listed(weak)} {'is' if len(weak) == 1 else 'are'} not distinguishable from "
            f"noise. Consider fewer components; {either('select_rank', 'bayes-epca rank')} "
            "compares ranks on held-out cells."
        )
    names = list(table.index)
    pairs = [
        f"{name} and {other}"
        for at, name in enumerate(names)
        for other in names[at + 1 :]
        if other in table.loc[name, "too_close_to"].split(", ")
    ]
    if pairs:
        rotate = either('rotate("procrustes")', "--rotate procrustes")
        remedy = f" {rotate} aligns them." * (result.rotation_name != "procrustes")
        sentences.append(
            f"These axes are too close to tell apart: {'; '.join(pairs)}. Only their plane is "
            f"identified, so their scores and loadings have wide intervals.{remedy}"
        )
    doubt = " This is tentative until the sampler converges." * (not result.converged)
    return [sentence + doubt for sentence in sentences]


def _about_faded(result: Result) -> list[str]:
    if not result.faded:
        return []
    names = result.component_labels[-result.faded :]
    return [
        f"{_listed(names)} faded to zero: the table supports no more in a point estimate. "
        "Use fewer components, or the posterior, which can use weaker ones."
    ]


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
