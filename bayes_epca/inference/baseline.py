"""The model with no components. It gives μ0, the null deviance, and the point to start from."""

import dataclasses

import numpy as np

from bayes_epca._jax import pytree
from bayes_epca.core.objective import Free
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.families.moments import column_means, weighted_grams
from bayes_epca.inference.device import Held, put
from bayes_epca.inference.mode import Descent
from bayes_epca.priors import defaults
from bayes_epca.priors.levels import Flat, Learned
from bayes_epca.priors.normal import Normal

#: Imaginary observations of the column's level in each cell. They keep empty lines finite.
SMOOTHING = 1e-3
#: A vague prior with this many times the precision holds a coefficient at its mean.
PINNED = 1e8


@pytree
class Smoothing:
    """How the no-component model was fitted, so that new rows can be treated alike."""

    levels: np.ndarray  # (d,)
    free: Free  # the dispersions at the time

    def applied(self, problem: Problem) -> Problem:
        """The problem whose imaginary observations are a few of each column's level."""
        column_coef = np.zeros(problem.baseline.column_coef.shape)
        column_coef[: int(problem.intercept)] = self.levels
        blocks = tuple(block.replace(mu0=None) for block in problem.blocks)
        return problem.replace(blocks=blocks).with_priors(
            baseline=dataclasses.replace(problem.baseline, column_coef=column_coef),
            epsilon=np.array(SMOOTHING),
        )


def column_levels(problem: Problem) -> np.ndarray:
    """(d,): intercepts that roughly fit each column's mean, after the offset."""
    levels = []
    for block in problem.blocks:
        summary, weight = block.by_column(problem.row_weight)
        level = summary.family.column_levels(summary.x, weight)
        if block.offset is not None and np.isfinite(block.family.domain[1]):
            level = level - block.offset.max(axis=0)  # every cell must start inside the domain
        elif block.offset is not None:
            level = level - column_means(summary.offset, weight)
        levels.append(level)
    return problem.whole(levels)


def with_anchors(problem: Problem, levels: np.ndarray) -> Problem:
    """Where η = 0 lies outside the domain, the model with no components keeps column levels."""
    blocks = []
    for block in problem.blocks:
        low, high = block.family.domain
        stranded = not problem.intercept and not low < 0 < high
        blocks.append(block.replace(anchor=problem.part(block, levels)) if stranded else block)
    return problem.replace(blocks=tuple(blocks))


def open_lines(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns, as 0 or 1, whose level the data bound on one side only.

    That is a line of zeros, or with covariates a line that is zero throughout some batch: its cells
    inside one end of the range do not span the design.
    """
    row_basis, column_basis = (
        np.linalg.qr(x)[0] for x in (problem.row_design, problem.column_design)
    )
    (n, p), q = row_basis.shape, column_basis.shape[1]
    by_row, by_column = np.zeros((n, 2, q, q)), []
    for block in problem.blocks:
        by_column.append(np.zeros((len(block.columns), 2, p, p)))
        for at, piece in block.pieces():
            family, seen = piece.family, piece.cell_weights(problem.row_weight[at]) > 0
            t, (low, high) = family.statistic(piece.x), family.limits()
            # A square has no long tail, and a bounded η has no natural unit for the prior.
            exempt = family.quadratic or np.isfinite(family.domain).any()
            for end, inside in enumerate((t > low, t < high)):
                inside = (seen & inside) | exempt
                by_row[at, end] += weighted_grams(inside, problem.part(block, column_basis))
                by_column[-1][:, end] += weighted_grams(inside.T, row_basis[at])
    rows, columns = (
        np.linalg.eigvalsh(grams).min(axis=(1, 2), initial=1.0) < 1e-12
        for grams in (by_row, problem.whole(by_column))
    )
    return rows.astype(float), columns.astype(float)


def with_open_lines(problem: Problem) -> Problem:
    """Only flat levels need them."""
    if problem.priors.learned:
        return problem
    return problem.with_priors(levels=Flat(*open_lines(problem)))


def with_vague_priors(problem: Problem) -> Problem:
    """For a fit of the levels alone, in a model with learned priors."""
    if not isinstance(problem.priors.levels, Learned):
        return problem
    return problem.with_priors(held=defaults.vague(problem.terms, problem.priors.levels.units))


def fit_baseline(held: Held, smoothing: Smoothing) -> Factors:
    """Fit intercepts, row effects and coefficients alone."""
    problem = held.problem
    pooled = smoothing.applied(problem).baseline
    has_offset = problem.blocks[0].offset is not None
    plain = (
        len(pooled.column_coef) == problem.intercept and not pooled.row_coef.size and not has_offset
    )
    if plain or any(block.anchor is not None for block in problem.blocks):
        return pooled

    start, block = pooled, problem.blocks[0]
    if problem.row_effect and len(problem.blocks) == 1 and problem.intercept and not has_offset:
        levels = len(pooled.column_coef) + pooled.row_coef.shape[1]
        if block.family.exponential and block.complete and levels == 2:
            return _independence(problem, np.exp(smoothing.levels))
        row_coef = np.zeros_like(pooled.row_coef)
        sums, counts = block.by_row()
        row_coef[:, 0] = block.family.row_levels(sums, counts / problem.shape[1], smoothing.levels)
        start = dataclasses.replace(pooled, row_coef=row_coef)
    smoothed = put(smoothing.applied(held.device))
    # Zero scores and loadings are a stationary point, so the main fit's program serves here too.
    single = smoothed.blocks[0].x.dtype == np.float32
    descent = Descent(smoothed, problem.padded(start))
    descent.run(1e-6 if single else 1e-13, 500)
    return dataclasses.replace(descent.factors, scores=pooled.scores, loadings=pooled.loadings)


def with_common_effects(held: Held, smoothing: Smoothing) -> Problem:
    """The problem with its no-component model refitted, each covariate at its learned mean effect.

    If μ0 had each column's own coefficients, it would follow their noise and draw the fit after it.
    """
    problem, first = held.problem, held.problem.n_components + held.problem.intercept
    assert problem.priors.held is not None and isinstance(problem.priors.levels, Learned)
    rows, columns = defaults.vague(problem.terms, problem.priors.levels.units)
    covariate = np.arange(columns.mean.shape[1]) >= first
    columns = Normal(covariate * problem.priors.held[1].mean, PINNED * columns.precision)
    blank = problem.with_priors(held=(rows, columns), baseline=problem.terms.zeros())
    return problem.with_priors(baseline=fit_baseline(held.at(blank), smoothing))


def _independence(problem: Problem, levels: np.ndarray) -> Factors:
    """The closed form for complete counts: row total times column total over the grand total."""
    (block,), weight = problem.blocks, problem.row_weight
    summary, cell_weight = block.by_column(weight)
    rows = (block.by_row()[0] + SMOOTHING * levels.sum()) / (1 + SMOOTHING)
    columns = (column_means(summary.x, cell_weight) + SMOOTHING * levels) / (1 + SMOOTHING)
    row_coef = np.log(rows / np.average(rows, weights=weight))[:, None]
    return dataclasses.replace(
        problem.baseline, column_coef=np.log(columns)[None], row_coef=row_coef
    )
