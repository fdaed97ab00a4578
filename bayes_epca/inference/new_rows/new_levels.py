"""The effects of groups that the fit has never seen, from the new rows that belong to them.

Only rows that share such a level inform each other. A level with no observed cell keeps its prior.
"""

from typing import Any

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import COLUMNS, Pair, Parameters, Problem
from bayes_epca.groups import ScoreDesign
from bayes_epca.inference import axes
from bayes_epca.inference.device import on_device
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.new_rows.laws import RowLaw, stratified
from bayes_epca.inference.new_rows.scoring import solve_rows
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import expected
from bayes_epca.inference.vi.group_system import HOLDING, GroupSystem
from bayes_epca.inference.vi.level_shifts import LevelShift, best_level_shifts
from bayes_epca.inference.vi.score_regression import ScoreRegression
from bayes_epca.linalg import damped_inverse, matrix_power
from bayes_epca.priors import scores
from bayes_epca.priors.gram import Gram, Ridge
from bayes_epca.priors.normal import Normal

#: The search stops when nothing moves by this many units of the link, or after this many rounds.
SETTLED, MOST_ROUNDS = 1e-7, 300


def has_new_levels(problem: Problem) -> bool:
    design = problem.terms.scores
    of_scores = design.groups if design and problem.priors.scores else None
    return any(x is not None and np.any(x.origin < 0) for x in (problem.terms.groups, of_scores))


class NewLevels:
    """The joint mode of the new rows and their new levels, with the columns' parameters held."""

    def __init__(
        self, problem: Problem, fitted: Parameters, prior: Normal | None, start: np.ndarray
    ) -> None:
        """`prior` is that of the rows, given the levels that are known."""
        self.problem, self.k, m = problem, fitted.rank, start.shape[1]
        self.known = prior or Normal(np.zeros((1, m)), np.zeros((1, m, m)))
        self.params, self.design = fitted.with_rows(start), None
        self.system: GroupSystem | None = None
        design, of_scores = problem.terms.scores, problem.priors.scores
        if self.k and of_scores and design and (groups := design.groups):
            self.design = ScoreDesign(design.matrix[:, :0], groups, ())
            own = scores.variances(design, of_scores.hyper)[design.matrix.shape[1] :]
            self.variances = np.where(groups.origin < 0, own, 1 / HOLDING)
            self.ridge = Ridge(Gram.of(self.design, problem.row_weight), self.variances)
        self.cells = on_device(problem.with_priors(plug_in=None, scores=None), np.float64)
        for _ in range(MOST_ROUNDS):
            if self._round() < SETTLED:
                break
        own = solve_rows(
            self.problem, self.params, self.params.stacked[0], self.prior(self.params)
        )[0]
        self.params = self.params.with_rows(own)

    def coef(self, params: Parameters) -> np.ndarray:
        """The new levels' effects on the scores, given those scores."""
        assert self.design is not None
        return self.ridge.solve(self.design.reduce(params.scores - self.known.mean[:, : self.k]))

    def prior(self, params: Parameters) -> Normal:
        if self.design is None:
            return self.known
        return self.known.about(
            self.known.mean[:, : self.k] + self.design.expand(self.coef(params))
        )

    def _round(self) -> float:
        k, before = self.k, self.params.stacked[0]
        own, information = solve_rows(self.problem, self.params, before, self.prior(self.params))
        if self.design is not None:
            covariances = damped_inverse(information, 1e-12)
            precision = self.known.precision[np.argmax(self.known.precision[:, 0, 0]), :k, :k]
            self.regression = ScoreRegression(
                self.design,
                self.problem.row_weight,
                self.variances,
                precision,
                covariances[:, :k, :k],
            )
            if not self.problem.bounded:
                own[:, :k] += self.regression.response((own - before)[:, :k])[1].clip(-1, 1)
        self.params = self.params.with_rows(own)
        moved = self._step_groups()
        self.problem, self.params = best_level_shifts(self.problem, self.prior, self.params)
        return max(moved, np.abs(self.params.stacked[0] - before).max(initial=0))

    def _step_groups(self) -> float:
        groups, prior = self.problem.terms.groups, self.problem.priors.groups
        if groups is None or prior is None:
            return 0.0
        params = self.params
        covariances = Approximation.at(self.problem, params).covariances

        def sums_at(coef: np.ndarray) -> Any:
            found = expected(
                self.cells.at_groups(coef), params, covariances, None, np.array(COLUMNS)
            )
            return found[1].groups

        precision = np.where(groups.origin[:, None] < 0, prior.normals()[1], HOLDING)
        self.system = GroupSystem(groups, sums_at(prior.coef), precision)
        longest = np.inf if self.problem.quadratic else 1.0
        _, step, common = self.system.newton(prior, covariances[1], 0.0, longest)
        step = step.clip(-longest * prior.units, longest * prior.units)
        for _ in range(50 * self.problem.bounded):
            if not (outside := ~np.isfinite(sums_at(prior.coef + 1.5 * step).slope.T)).any():
                break
            step = np.where(outside, step / 2, step)
        moved = prior.with_common_moved(common).replace(coef=prior.coef + step)
        self.problem = self.problem.with_priors(groups=moved)
        return float(np.abs(step / prior.units).max())

    def drawn(self, draws: Draws, hyper: Array, law: RowLaw, rng: np.random.Generator) -> Pair:
        """For each draw: the groups' effects, and the new levels' effects on the scores.

        `hyper` holds the groups' hyperparameters for these levels. All levels of a term share their
        random numbers, so that a level's result does not depend on the others in the batch.
        """
        problem, count, k, mean = self.problem, len(draws), self.k, self.params
        groups, prior, design = problem.terms.groups, problem.priors.groups, problem.terms.scores
        # A mean is carried to each draw's axes, and noise to each draw's covariance.
        to_axes = axes.score_change(mean, draws.params)
        to_spread = matrix_power(law.covariances.mean(axis=0), -0.5) @ matrix_power(
            law.covariances, 0.5
        )
        own, of_scores = np.tile(mean.stacked[0], (count, 1, 1)), None
        own[..., :k] = mean.scores @ to_axes
        if self.design is not None and (levels := self.design.groups) is not None:
            standard = stratified(rng, count, len(levels.sizes), k)[:, levels.term_of]
            noise, of_rows = self.regression.noise(standard)
            of_scores = self.coef(mean) @ to_axes + noise @ to_spread
            own[..., :k] += of_rows @ to_spread
        if groups is None or prior is None or self.system is None:
            return None, of_scores
        for term in range(len(groups.sizes) if own.size else 0):
            shift = LevelShift(problem, term, self.prior(mean), mean)
            noise = shift.noise(self.system.information(), stratified(rng, count, 1, own.shape[2]))
            noise[..., :k] = noise[..., :k] @ to_spread
            own += shift.groups.expand(noise)
            if (
                of_scores is not None
                and levels
                and design
                and (at := design.shared[term]) is not None
            ):
                of_scores[:, levels.spans[at]] += shift.shares * noise[..., :k]
        point = Draws.single(problem, mean)
        centring = self.system.centring().fitted(
            problem, point.params, prior.hyper[None], point.group_coef
        )
        standard = stratified(rng, count, len(groups.sizes), 1 + len(prior.units))[
            :, groups.term_of
        ]
        free = prior.flattened(prior.parts(hyper)._replace(common=standard[..., :1]))
        known = hyper, draws.group_coef
        params = draws.params.with_rows(own)
        return centring.actual(problem, params, free, standard[..., 1:], known)[1], of_scores
