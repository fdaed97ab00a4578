import numpy as np
import pytest

import bayes_epca as be
from bayes_epca._jax import compiled
from bayes_epca.inference import mode, variational
from bayes_epca.inference.device import on_device
from bayes_epca.inference.keeper import Keeper
from bayes_epca.inference.minimiser import SUFFIX
from tests.simulate import planted


@pytest.mark.parametrize(("family", "slack"), [("poisson", 1), ("poisson", 3), ("gaussian", 1)])
def test_only_a_wild_column_is_reined_and_only_under_a_curved_link(family, slack):
    rng, problem = np.random.default_rng(0), be.EPCA(2, family).prepare(planted(family)[0])
    start = problem.padded(problem.baseline)
    start.scores[:], start.loadings[:] = rng.normal(size=(40, 2)), rng.normal(size=(2, 12))
    step = {name: rng.normal(0, 1e-3, x.shape) for name, x in vars(start).items() if x.size}
    step["loadings"][:, 5] = 1
    lines = mode.Descent(on_device(problem), start).geometry()
    found = compiled(mode.Lines.rein)(lines, {x + SUFFIX: step[x] for x in step}, slack)

    before, after = (
        np.sqrt(np.mean((start.scores @ x["loadings" + end] + x["column_coef" + end]) ** 2, axis=0))
        for x, end in ((step, ""), (found, SUFFIX))
    )
    limit = np.inf if family == "gaussian" else slack * mode.REACH
    assert before[5] > 3 * mode.REACH
    np.testing.assert_allclose(after, np.minimum(before, limit))
    assert np.array_equal(found["scores" + SUFFIX], step["scores"])


@pytest.mark.parametrize(("noise", "dtype"), [(0.1, np.float32), (1e-6, np.float64)])
def test_a_posterior_leaves_single_precision_once_its_noise_proves_too_faint(noise, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 30)) + rng.normal(0, noise, (200, 30))
    estimator = be.BayesianEPCA(2)
    setup = estimator._setup(estimator._encode(X)[-1].at_rank(2), Keeper())
    assert setup.device.blocks[0].x.dtype == np.float32
    setup = variational.approximate(setup, lambda: None, rough=True)[0]
    assert setup.device.blocks[0].x.dtype == dtype
