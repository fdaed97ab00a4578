import numpy as np
import pytest

from bayes_epca.inference.mcmc.convergence import assess

pytestmark = pytest.mark.compat


def judge(cells=0.0, values=0.0, divergences=0):
    """Independent draws, with the first chain shifted."""
    rng = np.random.default_rng(0)
    quantities = {
        "cells of Θ": rng.normal(size=(4, 300, 100)),
        "singular values": rng.normal(size=(4, 300, 2)),
    }
    quantities["cells of Θ"][0] += cells
    quantities["singular values"][0] += values
    diverging = np.arange(1200).reshape(4, 300) < divergences
    return assess(quantities, {"diverging": diverging, "tree_depth": np.ones((4, 300))}, 10)


def test_each_part_of_the_rule_can_fail():
    assert judge().passed
    assert judge(cells=2.0 * (np.arange(100) < 4)).passed
    assert not judge(cells=2.0 * (np.arange(100) < 7)).passed
    assert "singular values" in judge(values=[0, 2]).verdict()
    assert not judge(values=[0, 2]).passed
    assert "target_accept" in judge(divergences=1).verdict()
    assert not judge(divergences=1).passed
