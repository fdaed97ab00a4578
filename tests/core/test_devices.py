"""Rows split over processes, and chains over devices, give the results of one device."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import bayes_epca as be
from tests.simulate import planted

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning"),
]
X = planted("poisson", 61, 12, signal=0.7)[0]
#: Even beside a GPU, which two processes cannot share as two devices.
ON_CPU = os.environ | {"JAX_PLATFORMS": "cpu"}

PROCESS = """
import sys, jax
folder, address, number = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(number), coordinator_bind_address=address, cluster_detection_method="deactivate"
)
import numpy as np, scipy.sparse, bayes_epca as be
from bayes_epca.data import inputs
from bayes_epca.inference import policy
from bayes_epca.inference.device import CachedProblem
policy.SHARED_CELLS = inputs.SMALL_CELLS = inputs.CELLS_PER_STORED = 0
X = scipy.sparse.load_npz(f"{folder}/X.npz")
assert CachedProblem(be.EPCA().prepare(X)).device.mesh.size == 2
mode = be.EPCA(2, "poisson", row_effect=True).fit(X)
vi = be.BayesianEPCA(2, "negative_binomial", method="vi").fit(X.toarray())
np.savez(f"{folder}/{number}.npz", mode=mode.fitted("natural"), vi=vi.interval("natural"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="CPU collectives are tested on Linux")
def test_two_processes_agree_with_one(tmp_path):
    scipy.sparse.save_npz(tmp_path / "X.npz", scipy.sparse.csr_array(X))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-c", PROCESS, tmp_path, address]
    processes = [subprocess.Popen([*command, number], env=ON_CPU) for number in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    mode = be.EPCA(2, "poisson", row_effect=True).fit(X).fitted("natural")
    vi = be.BayesianEPCA(2, "negative_binomial", method="vi").fit(X).interval("natural")
    for number in "01":
        with np.load(tmp_path / f"{number}.npz") as found:
            np.testing.assert_allclose(found["mode"], mode, atol=1e-3)
            np.testing.assert_allclose(found["vi"], vi, atol=1e-2)


CHAINS = """
import numpy as np, bayes_epca as be
from bayes_epca.inference import policy
from bayes_epca.inference.mcmc import nuts
policy.SHARED_CELLS, used, transition = 0, set(), nuts.transition
def spy(*arguments):
    state, statistics = transition(*arguments)
    used.update(statistics.devices())
    return state, statistics
nuts.transition = spy
rng = np.random.default_rng(0)
theta = 1 + 0.6 * np.outer(rng.normal(size=61), rng.normal(size=12))
fit = be.BayesianEPCA(1, "poisson").fit(rng.poisson(np.exp(theta)))
lower, upper = fit.interval("natural")
assert len(used) == 2 and fit.converged_, (used, fit.summary())
assert np.mean((lower < theta) & (theta < upper)) > 0.8
"""


def test_chains_spread_over_devices():
    environment = ON_CPU | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", CHAINS], env=environment, check=True, timeout=120)
