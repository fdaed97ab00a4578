"""Each side of the choices that depend on a table's size, and what a fit says of them."""

import numpy as np
import pytest

import bayes_epca as be
from bayes_epca.core import Problem
from bayes_epca.estimators.fitting.prepare import initial_state
from bayes_epca.inference import policy
from bayes_epca.inference.draws import Settings
from bayes_epca.inference.mcmc.convergence import Convergence
from bayes_epca.inference.vi.simulation import approximate
from bayes_epca.terms import Terms
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


def blank(n, d, k):
    return Problem.blank((), np.ones(n), Terms.bare(n, d, k))


def test_a_mode_is_the_same_in_either_precision(monkeypatch):
    X = planted("poisson", 120, 30, signal=0.7)[0]
    small = be.EPCA(2, "poisson").fit(X)
    monkeypatch.setattr(policy, "SMALL_CELLS", 0)
    large = be.EPCA(2, "poisson").fit(X)
    assert (small.choices_["precision"], large.choices_["precision"]) == ("float64", "float32")
    assert "1e-13" in small.choices_["stopping"] and "1e-06" in large.choices_["stopping"]
    assert large.n_iter_ < small.n_iter_
    # A cell's η has a standard error of about 0.2.
    assert np.std(large.fitted("natural") - small.fitted("natural")) < 0.01


def test_scales_that_are_learned_roughly_find_the_truth_as_well(monkeypatch):
    X, theta = planted("poisson", 120, 30, signal=0.7)
    fits = [be.EPCA(2, "poisson").fit(X)]
    monkeypatch.setattr(policy, "LARGE_CELLS", 0)
    fits.append(be.EPCA(2, "poisson").fit(X))
    assert ["rough" in fit.choices_["start"] for fit in fits] == [False, True]
    careful, rough = (np.std(fit.fitted("natural") - theta) for fit in fits)
    # With 300 free directions, such an error varies by 1 / √600 from table to table.
    assert rough < careful * (1 + 600**-0.5)


def test_the_summary_the_report_and_a_saved_file_have_the_choices(tmp_path):
    fit = be.BayesianEPCA(1, "poisson", chains=2).fit(planted("poisson", k=1)[0])
    assert list(fit.choices_) == ["precision", "start", "warm-up", "stopping"]
    texts = " ".join(fit.summary().split()), fit.report(tmp_path / "r.html").read_text("utf-8")
    assert all(choice in text for text in texts for choice in fit.choices_.values())
    assert be.load(fit.save(tmp_path / "model.npz")).choices_ == fit.choices_


@pytest.mark.parametrize(("noise", "precision"), [(0.1, "float32"), (1e-6, "float64")])
def test_a_posterior_leaves_single_precision_once_its_noise_proves_too_faint(noise, precision):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 30)) + rng.normal(0, noise, (200, 30))
    estimator = be.BayesianEPCA(2)
    state = initial_state(estimator._encode(X)[-1].at_rank(2), estimator._options())
    assert state.device.blocks[0].x.dtype == np.float32
    assert approximate(state, lambda: None, rough=True)[0].precision == precision


@pytest.mark.parametrize("shape", [(40, 12, 2), (600, 300, 5), (4000, 2000, 10)])
def test_a_posterior_of_any_size_aims_at_the_same_mark(shape):
    plan = policy.plan_sampling(blank(*shape), Settings(), typical_start=True)
    assert plan.warmup == (200 if shape[0] == 40 else 30)
    for r_hat, ess, enough in ((1.03, 900, False), (1.005, 150, False), (1.005, 450, True)):
        judged = Convergence({"cells of Θ": r_hat}, {"cells of Θ": ess}, 0, 0.0)
        assert judged.passed
        assert (plan.next_goal(plan.first_draws, judged.shortfall) == plan.first_draws) == enough


def test_chains_that_start_at_one_point_have_the_long_warm_up():
    plan = policy.plan_sampling(blank(600, 300, 5), Settings(), typical_start=False)
    assert sum(window.draws for window in plan.windows[0]) == 200
