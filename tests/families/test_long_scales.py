"""Ordinal scales with many levels, such as a feeling thermometer from 0 to 100."""

from unittest.mock import Mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp

import bayes_epca as be
from bayes_epca.families import Ordinal
from bayes_epca.inference import cox_reid

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("top", [5, 100])
def test_any_scale_is_normalised_by_a_short_program(top):
    rng = np.random.default_rng(0)
    family = Ordinal(range(top + 1), rng.normal(size=(3, top + 1)))
    eta, x = rng.normal(0, 2, (20, 3)), rng.integers(top + 1, size=(20, 3))
    logits = eta[..., None] * np.arange(top + 1) + family.thresholds
    expected = np.take_along_axis(logits, x[..., None], 2)[..., 0] - logsumexp(logits, axis=2)
    assert_allclose(family.log_prob(x, eta), expected, atol=1e-9)
    program = jax.make_jaxpr(lambda f, x, eta: f.log_prob(x, eta))(family, x * 1.0, eta)
    assert len(program.eqns) < 200


def test_the_thresholds_information_is_the_hessian_of_the_normaliser():
    rng = np.random.default_rng(0)
    thresholds, eta, weight = rng.normal(size=(1, 4)), rng.normal(size=(9, 1)), rng.random((9, 1))
    hessian = jax.hessian(lambda t: (weight * Ordinal(range(4), t).log_partition(eta)).sum())
    found = Ordinal(range(4), thresholds).level_information(eta, weight)
    assert_allclose(found[0], hessian(thresholds)[0, :, 0], atol=1e-5)


def test_a_long_scale_keeps_its_components_and_takes_one_pass_for_each_step(monkeypatch):
    rng, spies = np.random.default_rng(0), []
    for name in ("_gradient", "newton_step"):
        spies.append(Mock(wraps=getattr(cox_reid, name)))
        monkeypatch.setattr(cox_reid, name, spies[-1])
    shares = expit(rng.normal(size=(200, 2)) @ rng.normal(0, 0.6, (2, 10)))
    X = rng.binomial(60, shares)
    fitted = be.EPCA(2, Ordinal(range(61))).fit(X).fitted()
    # Pooling ten columns must beat the cells themselves.
    assert np.std(fitted - 60 * shares) < np.std(X - 60 * shares)
    assert spies[0].call_count == spies[1].call_count > 0
