"""What the summary and the page both say about a fit."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.checks import access, advice
from bayes_epca.core.data import Block
from bayes_epca.data.table import some
from bayes_epca.estimators.fitted import Fit
from bayes_epca.wording import either


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def number(value: float) -> str:
    """Three figures, with no exponent for the sizes that counts and deviances take."""
    return f"{value:,.0f}" if 999 < abs(value) < 1e12 else f"{value:.3g}"


def headline(estimator: Any) -> str:
    fit = access.fit_of(estimator)
    rows, columns = len(fit.encoding.rows), len(fit.encoding.schema.columns)
    rotation = f", {fit.rotation_name} rotation" * bool(fit.rotation_name)
    return (
        f"{type(estimator).__name__}: {counted(fit.point.rank, 'component')} of "
        f"{counted(rows, 'row')} × {counted(columns, 'column')}{rotation}"
    )


def model(estimator: Any) -> dict[str, str]:
    """The model and its fit, by heading."""
    fit = access.fit_of(estimator)
    problem = fit.problem
    seen = sum(map(_seen_cells, problem.blocks))
    missing = 1 - seen / np.prod(problem.shape)
    constant, scales = estimator.constant_columns_, estimator.prior_scales_.iloc[fit.point.rank :]
    terms = {
        "column intercepts": problem.intercept,
        "row effects": problem.row_effect,
        "an offset": any(block.offset is not None for block in problem.blocks),
        "row covariates": fit.encoding.row_design.kept,
        "column covariates": fit.encoding.column_design.kept,
    }
    facts = {
        "Family": _families(fit),
        "Other terms": ", ".join(name for name, present in terms.items() if present) or "none",
        "Missing": f"{100 * missing:.3g}% of cells" if missing else "",
        "Constant": f"{counted(len(constant), 'column')} with one value or none: {some(constant)}"
        * bool(len(constant)),
        "ε": f"{estimator.epsilon_:.3g}" + " (automatic)" * isinstance(estimator.epsilon, str),
        "Scales": "; ".join(f"{name} {number(scale)}" for name, scale in scales.items()),
        "μ0": "the mean under the model with no components"
        if isinstance(estimator.mu0, str)
        else _span(estimator.mu0_),
        "Dispersion": "; ".join(
            f"{name} {_span(values)}" for name, values in estimator.dispersion_.items()
            if np.ndim(values) < 2
        ),
        "Deviance": f"{number(estimator.deviance_)}, from {number(estimator.null_deviance_)} with "
        f"no components: {estimator.explained_deviance_ratio_.sum():.1%} explained",
    }  # fmt: skip
    if fit.posterior is not None:
        chains, draws = fit.posterior.shape
        method = f"NUTS, {counted(chains, 'chain')} of" if fit.posterior.sampled else "variational,"
        facts["Posterior"] = f"{method} {counted(draws, 'draw')}"
    return {name: value for name, value in facts.items() if value}


def _seen_cells(block: Block) -> int:
    if block.complete:
        return int(np.prod(block.x.shape))
    weights = (piece.cell_weights(np.ones(len(piece.x))) for _, piece in block.pieces())
    return sum(int(np.count_nonzero(weight)) for weight in weights)


def _families(fit: Fit) -> str:
    columns: Counter[str] = Counter()
    for group, family in zip(fit.encoding.schema.groups, fit.problem.families, strict=True):
        columns[f"{family.name} ({family.link_name} link)"] += len(group.sources)
    if len(columns) == 1:
        return next(iter(columns))
    return "; ".join(f"{name} in {counted(count, 'column')}" for name, count in columns.items())


def _span(values: Any) -> str:
    low, high = number(np.min(values)), number(np.max(values))
    return low if low == high else f"{low} to {high}"


def components(estimator: Any) -> pd.DataFrame:
    """One line of text cells for each component."""
    fit = access.fit_of(estimator)
    size = "length of scores" if fit.rotation_name else "singular value"
    table = pd.DataFrame(
        {size: [number(value) for value in estimator.singular_values_]}, estimator.component_labels_
    )
    if fit.posterior is not None and fit.point.rank:
        bounds = zip(*estimator.interval("singular_values"), strict=True)
        table["90% interval"] = [f"{number(low)} to {number(high)}" for low, high in bounds]
    shares = estimator.explained_deviance_ratio_
    table["deviance"] = [f"{share:.1%}" for share in shares]
    table["cumulative"] = [f"{share:.1%}" for share in np.cumsum(shares)]
    return table


def cautions(estimator: Any) -> list[str]:
    """Everything but the verdict on convergence that should temper belief in the fit."""
    fit = access.fit_of(estimator)
    sentences = [*_about_axes(estimator, fit), *fit.notes, *advice(estimator)]
    if access.has_shares(estimator):
        return sentences
    if fit.faded == fit.point.rank:
        sentences.append("The deviance has risen because the priors shrink the other terms.")
    else:
        sentences.append(
            "A share of the deviance is negative: that axis improves the fit only together with "
            "later ones. Read the total, not the single shares."
        )
    return sentences


def _about_axes(estimator: Any, fit: Fit) -> list[str]:
    if fit.posterior is None:
        return _about_faded(estimator, fit)
    if not fit.point.rank:
        return []
    table, sentences = estimator.component_table(), []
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
        remedy = f" {rotate} aligns them." * (fit.rotation_name != "procrustes")
        sentences.append(
            f"These axes are too close to tell apart: {'; '.join(pairs)}. Only their plane is "
            f"identified, so their scores and loadings have wide intervals.{remedy}"
        )
    doubt = " This is tentative until the sampler converges." * (not fit.converged)
    return [sentence + doubt for sentence in sentences]


def _about_faded(estimator: Any, fit: Fit) -> list[str]:
    if not fit.faded:
        return []
    names = estimator.component_labels_[-fit.faded :]
    return [
        f"{_listed(names)} faded to zero: the table supports no more in a point estimate. "
        "Use fewer components, or the posterior, which can use weaker ones."
    ]


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
