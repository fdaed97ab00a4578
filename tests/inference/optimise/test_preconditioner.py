import numpy as np
import pytest

import bayes_epca as be
from bayes_epca._jax import compiled
from bayes_epca.inference.device import on_device
from bayes_epca.inference.optimise.block_optimiser import (
    SAFE_STEP,
    BlockPreconditioner,
    ModeOptimiser,
)
from bayes_epca.inference.optimise.optimiser import SUFFIX
from tests.simulate import planted


@pytest.mark.parametrize(
    ("family", "trust_radius"), [("poisson", 1), ("poisson", 3), ("gaussian", 1)]
)
def test_only_a_wild_column_is_clipped_and_only_under_a_nonlinear_link(family, trust_radius):
    rng, problem = np.random.default_rng(0), be.EPCA(2, family).prepare(planted(family)[0])
    start = problem.padded(problem.null_model)
    start.scores[:], start.loadings[:] = rng.normal(size=(40, 2)), rng.normal(size=(2, 12))
    step = {name: rng.normal(0, 1e-3, x.shape) for name, x in vars(start).items() if x.size}
    step["loadings"][:, 5] = 1
    known = ModeOptimiser(on_device(problem), start).preconditioner()
    found = compiled(BlockPreconditioner.clip)(
        known, {x + SUFFIX: step[x] for x in step}, trust_radius
    )

    before, after = (
        np.sqrt(np.mean((start.scores @ x["loadings" + end] + x["column_coef" + end]) ** 2, axis=0))
        for x, end in ((step, ""), (found, SUFFIX))
    )
    limit = np.inf if family == "gaussian" else trust_radius * SAFE_STEP
    assert before[5] > 3 * SAFE_STEP
    np.testing.assert_allclose(after, np.minimum(before, limit))
    assert np.array_equal(found["scores" + SUFFIX], step["scores"])
