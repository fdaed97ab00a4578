import dataclasses
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import bayes_epca as be
from bayes_epca.data import encoding
from bayes_epca.inference.vi import rounds
from bayes_epca.storage import archive, checkpoint
from tests.simulate import planted
from tests.storage.saved import cases

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
SAVED = Path(__file__).parent / "saved"
X = planted("poisson", signal=0.7)[0]


def interrupted(estimator, path, when):
    """Press Ctrl-C just after the first write at which `when(stage, state)` holds."""
    keep = checkpoint.Checkpoint.keep

    def keep_then_stop(self, stage, state, final=False):
        if when(stage, state):
            keep(self, stage, state, True)
            raise KeyboardInterrupt
        keep(self, stage, state, final)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Checkpoint, "keep", keep_then_stop)
        patch.setattr(checkpoint.Checkpoint, "due", lambda self: True)
        estimator.fit(X, checkpoint=path)
    return archive.read(path, checkpoint.FORMAT, {})["states"]


def test_a_fit_resumes_where_it_stopped(tmp_path):
    path, estimator = tmp_path / "run.npz", be.EPCA(2, "poisson")
    stage = "mode at rank 2"
    trace = interrupted(estimator, path, lambda name, x: name == stage and len(x[2]) == 6)[stage][2]
    assert list(estimator.fit(X, checkpoint=path).objective_trace_[:6]) == trace
    expected = be.EPCA(2, "poisson").fit(X)
    np.testing.assert_allclose(estimator.fitted(), expected.fitted(), rtol=1e-3)
    for other, table in ((be.EPCA(1, "poisson"), X), (estimator, X + 1)):
        with pytest.raises(be.InputError, match="other data or settings"):
            other.fit(table, checkpoint=path)


def test_sampling_keeps_the_draws_that_it_had(tmp_path):
    path, estimator = tmp_path / "run.npz", be.BayesianEPCA(2, "poisson", target_accept=0.9)
    interrupted(estimator, path, lambda stage, x: stage == "nuts" and x.window == 2)
    saved = interrupted(estimator, path, lambda stage, x: stage == "nuts" and x.done == 100)
    assert estimator.fit(X, checkpoint=path).converged_
    energy = estimator.idata_.sample_stats["energy"].values
    assert np.array_equal(energy[:, :100], np.hstack(saved["nuts"].numbers)[..., 1])


def test_a_variational_fit_resumes(tmp_path):
    path, estimator = tmp_path / "run.npz", be.BayesianEPCA(2, "poisson", method="vi")
    interrupted(estimator, path, lambda stage, x: stage.startswith("variational") and x.rounds == 2)
    expected = be.BayesianEPCA(2, "poisson", method="vi").fit(X)
    found = estimator.fit(X, checkpoint=path).fitted("natural")
    np.testing.assert_allclose(found, expected.fitted("natural"), atol=0.05)


FOREVER = """
import sys, numpy as np, bayes_epca as be
from bayes_epca.storage.checkpoint import Checkpoint
keeper = Checkpoint(sys.argv[1], be.EPCA(1).prepare(np.eye(3)), None)
for count in range(1, 10**6):
    keeper.keep("stage", np.full(2_000_000, count), final=True)
    print(flush=True)
"""


def test_a_kill_during_a_write_leaves_the_last_checkpoint_whole(tmp_path):
    path = tmp_path / "run.npz"
    with subprocess.Popen([sys.executable, "-c", FOREVER, path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.1)
        process.kill()
    state = archive.read(path, checkpoint.FORMAT, {})["states"]["stage"]
    assert state.shape == (2_000_000,) and state.min() == state.max() > 0


def test_a_version_1_checkpoint_resumes(tmp_path):
    path = Path(shutil.copy(SAVED / "version_1_checkpoint.npz", tmp_path))
    kept = archive.read(path, checkpoint.FORMAT, {})["states"]["nuts"].numbers[0]
    with pytest.warns(be.ConvergenceWarning):
        fit = be.BayesianEPCA(2, "poisson", chains=1, draws=60, warmup=10, target_accept=0.9)
        fit.fit(X, checkpoint=path)
    assert np.array_equal(fit.idata_.sample_stats["energy"][:, :50], kept[..., 1])
    with np.load(SAVED / "version_1_results.npz") as expected:
        assert fit.epsilon_ == pytest.approx(expected["nuts epsilon"]) and fit.prior_scales_.empty


@pytest.mark.parametrize("name", cases.runs())
def test_a_version_1_run_goes_on_as_the_plain_model_at_its_epsilon(name, tmp_path, monkeypatch):
    def as_on_its_processor(block, weight, guess=encoding.with_dispersion):
        """Version 1 hashed the last digits of the first guess, and processors differ in those."""
        if (block := guess(block, weight)).dispersion is None:
            return block
        with np.load(SAVED / "version_1_first_guess.npz") as old:
            np.testing.assert_allclose(block.family.size, old["size"], rtol=1e-13)
            same = dataclasses.replace(
                block.dispersion, centre=old["centre"], unconstrained=old["free"]
            )
            return block.replace(dispersion=same, family=block.family.replace(size=old["size"]))

    monkeypatch.setattr(encoding, "with_dispersion", as_on_its_processor)
    estimator, table, sides = cases.runs()[name]
    path = shutil.copy(SAVED / f"version_1_{name}_checkpoint.npz", tmp_path)
    with np.load(SAVED / "version_1_results.npz") as expected:
        for _ in range(2):  # the second time from the file as the first run rewrote it
            fit = estimator.fit(table, checkpoint=path, **sides)
            assert fit.epsilon_ == pytest.approx(expected[f"{name} epsilon"])
            gaps = fit.fitted("natural") - expected[f"{name} natural"]
            assert np.sqrt(np.mean(gaps**2)) < 0.05


def test_the_last_digits_of_another_processor_do_not_make_another_run(tmp_path):
    X, path = np.random.default_rng(0).gamma(2, size=(30, 6)), tmp_path / "run.npz"
    for factor in (1, 1 + 4e-16):
        assert be.EPCA(1).fit(X * factor, checkpoint=path).converged_
    with pytest.raises(be.InputError, match="other data or settings"):
        be.EPCA(1).fit(X * (1 + 1e-8), checkpoint=path)


@pytest.mark.parametrize("name", cases.runs())
def test_a_finished_version_2_run_is_recalled_and_not_repeated(name, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_round", lambda *_: pytest.fail("It began again."))
    estimator, table, sides = cases.runs()[name]
    path = shutil.copy(SAVED / f"version_2_{name}_checkpoint.npz", tmp_path)
    assert estimator.fit(table, checkpoint=path, **sides).converged_
