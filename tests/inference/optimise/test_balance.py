"""Moves that leave Θ alone, against the closed form for isotropic priors."""

import numpy as np
import pytest

from bayes_epca.core import Parameters
from bayes_epca.inference.optimise.balance import balanced
from bayes_epca.priors.normal import Normal
from bayes_epca.terms import Regressors, Terms


def settle(terms, weight, priors, params):
    total = 0.0
    for _ in range(30):
        params, gain = balanced(terms, weight, priors, params)
        total += gain
    return params, total


def penalty(priors, weight, params):
    rows, columns = params.stacked
    return weight @ priors[0].penalty(rows) + priors[1].penalty(columns).sum()


@pytest.mark.parametrize("seed", range(3))
def test_the_least_penalty_is_the_nuclear_norm(seed):
    rng, unit = np.random.default_rng(seed), Normal.diagonal(np.zeros((1, 3)), np.ones((1, 3)))
    A, V, weight = 3 * rng.normal(size=(30, 3)), rng.normal(size=(3, 8)), rng.uniform(0, 2, 30)
    start = Parameters(A, V, np.zeros((0, 8)), np.zeros((30, 0)))
    found, _ = settle(Terms.bare(30, 8, 3), weight, (unit, unit), start)
    nuclear = np.linalg.norm(np.sqrt(weight)[:, None] * A @ V, "nuc")
    assert penalty((unit, unit), weight, found) == pytest.approx(nuclear, rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_theta_stays_and_the_reported_gain_is_real(seed):
    rng, weight = np.random.default_rng(seed), np.ones(30)
    designs = (Regressors.of(rng.normal(size=shape)) for shape in ((30, 2), (8, 1)))
    terms = Terms(*designs, np.zeros((8, 0)), 3)
    start = Parameters(*(rng.normal(1, 1, shape) for shape in ((30, 3), (3, 8), (2, 8), (30, 1))))
    priors = tuple(
        Normal.diagonal(rng.normal(size=shape), rng.uniform(1, 3, shape))
        for shape in ((1, 4), (8, 5))
    )
    found, gain = settle(terms, weight, priors, start)
    (left, right), (old_left, old_right) = found.sides(terms), start.sides(terms)
    np.testing.assert_allclose(left @ right.T, old_left @ old_right.T, atol=1e-9)
    assert gain > 1
    assert penalty(priors, weight, start) - penalty(priors, weight, found) == pytest.approx(gain)
