"""The uncertainty that a study's design adds to draws from a variational fit.

Independent rows and columns would miss whatever moves many of them together: a group's effect, a
coefficient of the scores, or the fourth corner.
"""

import numpy as np

from bayes_epca.core import COLUMNS
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import Expected, GroupSums, expected
from bayes_epca.inference.vi.group_system import GroupSystem
from bayes_epca.inference.vi.level_shifts import LevelShift
from bayes_epca.linalg import damped_inverse, matrix_power, spliced
from bayes_epca.priors.defaults import EFFECT_SLAB
from bayes_epca.priors.fixed_effects import LearnedEffects
from bayes_epca.priors.groups import GroupPrior


class DesignNoise:
    def __init__(self, state: FitState, approx: Approximation, rng: np.random.Generator) -> None:
        self.problem, self.approx, self.rng = state.problem, approx, rng
        self.covariances, self.regression, self.system = approx.covariances, None, None
        groups, prior = state.problem.terms.groups, approx.groups
        if approx.scores is not None and state.active:
            self.regression = approx.score_regression(
                state, approx.priors(state)[0], self.covariances[0]
            )
        if groups is None or prior is None:
            return
        device = approx.device(state).with_priors(plug_in=None)
        found = expected(device, approx.mean, approx.covariances, None, np.array(COLUMNS))[1]
        assert found.groups is not None
        self.system = GroupSystem(groups, found.groups, prior.normals()[1])
        (rows, columns) = approx.priors(state)
        precision = approx.curvatures(found, columns) - self.system.lost
        self.covariances = self.covariances[0], damped_inverse(precision, 1e-12)
        self.common = _common_root(self.system, prior, found, approx.mean.rank)
        terms = range(len(groups.sizes) if rows.mean.size else 0)
        self.shifts = [LevelShift(self.problem, term, rows, approx.mean) for term in terms]
        point = Draws.single(self.problem, approx.mean)
        self.centring = self.system.centring().fitted(
            self.problem, point.params, prior.hyper[None], point.group_coef
        )

    def with_rows(self, rows: np.ndarray) -> np.ndarray:
        """Add to (draws, n, k + q) independent rows the noise that they share."""
        count, k, normal = len(rows), self.approx.mean.rank, self.rng.standard_normal
        if self.regression is not None:
            rows[..., :k] += self.regression.noise(normal((count, self.regression.design.size, k)))[
                1
            ]
        if self.system is None:
            return rows
        for shift in self.shifts:
            standard = normal((count, *shift.prior.shape[:2]))
            rows += shift.groups.expand(shift.noise(self.system.information(), standard))
        return rows

    def completed(self, draws: Draws, shared: bool) -> Draws:
        """Add the groups' effects, and if asked the noise that is `shared` by all the columns.

        The priors' means do not follow that noise, so it would be a poor start for the sampler.
        """
        problem = self.problem
        params = draws.params
        hyper = draws.hyper
        normal = self.rng.standard_normal
        effects, prior = problem.priors.fixed_effects, problem.priors.groups
        if shared and isinstance(effects, LearnedEffects) and (explained := effects.explained):
            standard = normal(explained.prior.parts(hyper[:, explained.hyper]).corner.shape)
            noise = effects.corner_noise(problem.context, self.approx.moments, standard)
            hyper = explained.with_corner_moved(hyper, noise)
        if prior is None:
            return draws.replace(hyper=hyper)
        common = shared * normal((len(draws), len(self.common))) @ self.common
        params = params.replace(
            column_coef=params.column_coef + common[..., None] * prior.common_units
        )
        span = problem.priors.spans[1]
        own = np.where(problem.priors.many, normal(hyper.shape), hyper)[:, span]
        own, coef, _ = self.centring.actual(
            problem, params, own, normal((len(draws), *prior.coef.shape))
        )
        return draws.replace(params=params, hyper=spliced(hyper, span, own), group_coef=coef)


def _common_root(system: GroupSystem, prior: GroupPrior, found: Expected, k: int) -> np.ndarray:
    """A root of the covariance that the groups' common effects add to all columns' coefficients.

    It is found by adding up the columns, as if they were one.
    """
    squares, (_, own, common) = prior.common_units**2, prior.normals()
    if not squares.any():
        return np.zeros((found.slope.shape[1] - k,) * 2)
    slope, cross, pairs = (np.tensordot(squares, x, 1)[None] for x in system.sums)
    curvature = np.tensordot(squares, found.curvature, 1)[k:, k:]
    curvature = curvature + np.eye(len(curvature)) / EFFECT_SLAB**2
    variance = 1 / (own @ squares[:, None])
    without, wider = (
        np.linalg.inv(
            curvature
            - GroupSystem(system.groups, GroupSums(slope, cross[..., k:], pairs), 1 / x).lost[0]
        )
        for x in (variance, variance + 1 / common)
    )
    return matrix_power(wider - without, 0.5)
