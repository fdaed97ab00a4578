"""A fit among the tools around it: notebooks, scikit-learn, files that change, long processes."""

import datetime
import inspect
from decimal import Decimal
from pathlib import Path

import anndata
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, KFold

import bayes_epca as be
from bayes_epca import _jax
from bayes_epca import families as fam
from bayes_epca.inference.mcmc import sampler
from bayes_epca.results import Result
from tests.compiling import compilations
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")

X = planted("poisson")[0]


@pytest.fixture(scope="module")
def approximate():
    return be.BayesianEPCA(2, "poisson", row_effect=True, method="vi", draws=200).fit(X)


@pytest.mark.compat
def test_looking_at_a_fit_reads_no_cell_and_computes_nothing(approximate, monkeypatch):
    for fit in (approximate, be.EPCA(2, "poisson").fit(X), be.EPCA()):
        with monkeypatch.context() as patch, compilations() as compiled:
            patch.setattr(Result, "cache", property(lambda _: pytest.fail("derived")))
            patch.setattr(
                "bayes_epca.estimators.attributes.densified", lambda *_: pytest.fail("dense")
            )
            members = dict(inspect.getmembers(fit))
            assert "EPCA" in fit._repr_mimebundle_()["text/html"]
        assert not compiled and "fit" in members
        assert ("scores_" in members) == hasattr(fit, "_fit")


def test_a_rotation_leaves_the_deviance_alone(approximate):
    for method in ("procrustes", "varimax"):
        assert approximate.rotate(method).deviance_ == approximate.deviance_


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_backed_file_may_be_annotated_but_not_changed(form, tmp_path):
    adata, path = anndata.AnnData(form(X)), tmp_path / "cells.h5ad"
    adata.write_h5ad(path)
    backed = anndata.read_h5ad(path, backed="r+")
    fit = be.EPCA(1, "poisson").fit(backed)
    fit.annotate(backed)
    backed.write()
    backed.file.close()
    assert "X_epca" in anndata.read_h5ad(path).obsm
    assert_array_equal(be.load(fit.save(tmp_path / "same.npz")).impute(), X)

    anndata.AnnData(form(2 * X)).write_h5ad(path)
    for use in (fit.summary, lambda: fit.save(tmp_path / "other.npz")):
        with pytest.raises(be.InputError, match="no longer holds the table"):
            use()
    assert not (tmp_path / "other.npz").exists()
    assert_allclose(fit.transform(X), fit.scores_, atol=1e-3)
    adata.write_h5ad(path)
    assert "converged" in fit.summary()


LABELS = {
    "periods": pd.period_range("2020Q1", periods=40, freq="Q"),
    "dates": pd.Index([datetime.date(2020, 1, 1) + datetime.timedelta(i) for i in range(40)]),
    "summer time": pd.date_range("2020-03-01", periods=40, tz="Europe/Paris"),
    "durations": pd.to_timedelta(np.arange(40), "h"),
    "intervals": pd.interval_range(0, 40),
    "decimals": pd.Index([Decimal(i) / 4 for i in range(40)]),
    "two levels": pd.MultiIndex.from_product(
        [list("ab"), pd.period_range("2020-01", periods=20, freq="M")]
    ),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_and_a_frame_of_trials_come_back_from_a_file(kind, tmp_path):
    table = pd.DataFrame(X, LABELS[kind]).add_prefix("c")
    trials = (table + 5).iloc[::-1]
    fit = be.EPCA(0, fam.Binomial(trials)).fit(table)
    loaded = be.load(fit.save(tmp_path / "fit.npz"))
    assert loaded.row_labels_.equals(table.index) and loaded.row_labels_.dtype == table.index.dtype
    assert_array_equal(loaded.fit(table).fitted(), fit.fitted())


def test_compositions_stay_apart_and_together_through_clone_and_load(tmp_path):
    first, second = fam.Multinomial(), fam.Multinomial()
    fit = be.EPCA(0, {j: first if j < 5 else second for j in range(12)}).fit(X + 1)
    assert_allclose(fit.fitted()[:, :5].sum(axis=1), 1)
    for copy in (sklearn.clone(fit), be.load(fit.save(tmp_path / "fit.npz"))):
        assert_array_equal(copy.fit(X + 1).fitted(), fit.fitted())


@pytest.mark.compat
@pytest.mark.slow
def test_a_grid_search_routes_offsets_and_covariates():
    rng = np.random.default_rng(0)
    sides = {"offset": rng.normal(0, 0.1, 40), "row_covariates": rng.normal(size=(40, 1))}
    search = GridSearchCV(
        be.EPCA(family="poisson"), {"n_components": [0]}, cv=2, error_score="raise"
    )
    with pytest.raises(be.InputError, match="enable_metadata_routing=True"):
        search.fit(X, **sides)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, **sides)
        assert search.best_estimator_.get_metadata_routing().transform.requests["offset"]
    train, test = (
        {"X": X[at]} | {k: v[at] for k, v in sides.items()} for at in next(KFold(2).split(X))
    )
    expected = be.EPCA(0, "poisson").fit(**train).score(**test)
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(expected)


def test_what_cannot_be_combined_gets_a_true_message(tmp_path):
    with pytest.raises(be.InputError, match=r"metric mixes the cells.*n_components='auto'"):
        be.select_rank(be.EPCA(), X, column_metric=np.arange(1.0, 13))
    assert be.EPCA("auto").fit(X, column_metric=np.arange(1.0, 13)).converged_
    with pytest.raises(be.InputError, match="takes no 'offsets'"):
        be.select_rank(be.EPCA(), X, offsets=1)
    with pytest.raises(be.InputError, match="random_state as a whole number"):
        be.EPCA(random_state=np.random.default_rng(0)).fit(X, checkpoint=tmp_path / "run")


@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ConvergenceWarning")
def test_a_checkpoint_is_refused_under_another_epsilon(tmp_path, monkeypatch):
    model = be.BayesianEPCA(1, "poisson", chains=1, draws=10, warmup=10)
    model.fit(X, checkpoint=tmp_path / "run")
    usual = sampler.sample

    def at_twice_epsilon(state, *rest):
        return usual(state.at(state.problem.with_priors(epsilon=2 * state.problem.epsilon)), *rest)

    monkeypatch.setattr(sampler, "sample", at_twice_epsilon)
    with pytest.raises(be.InputError, match="cannot be pooled"):
        model.fit(X, checkpoint=tmp_path / "run")


@pytest.mark.parametrize("name", ["measure", "levels"])
def test_a_users_site_may_have_any_name(name):
    def model():
        numpyro.sample(name, dist.Normal(numpyro.sample("mean", dist.Normal(0, 1)), 1), obs=4.0)

    assert be.find_mode(model).values["mean"] == pytest.approx(2, abs=1e-4)


def test_a_subclass_of_poisson_has_its_own_loss():
    @_jax.pytree
    class Halved(fam.Poisson):
        def loss(self, eta, t):
            return 2 * jnp.exp(eta) - t * eta

    found, usual = (be.EPCA(1, x, epsilon=0).fit(X + 1).fitted() for x in (Halved(), "poisson"))
    assert_allclose(found, usual / 2, rtol=1e-3)


def test_one_fraction_does_not_turn_off_the_check_on_dispersion():
    counts = np.random.default_rng(0).negative_binomial(0.5, 0.05, (40, 12)).astype(float)
    counts[0, 0] = 0.5
    assert "over-dispersed" in be.checks.advice(be.EPCA(0, "poisson").fit(counts))[0]


def test_one_huge_count_is_named_and_not_blamed_on_the_rows():
    counts = X.astype(float)
    counts[3, 5] = 1e7
    with pytest.warns(be.ModelWarning, match="10000000 at row 3, column 5"):
        fit = be.EPCA(2, "poisson").fit(counts)
    assert "row_effect" not in fit.summary()


def test_shares_are_sent_to_the_multinomial():
    with pytest.raises(be.InputError, match=r"adds up to 1, use the multinomial"):
        be.EPCA(1, "beta").fit(X / X.sum(axis=1, keepdims=True))


@pytest.mark.compat
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts Linux's memory maps")
@pytest.mark.slow
def test_fits_of_many_shapes_keep_a_bounded_number_of_programs(monkeypatch):
    def maps_after(rows):
        be.EPCA(1, "poisson", epsilon=0.1).fit(X[:rows])
        return Path("/proc/self/maps").read_bytes().count(b"\n")

    kept = [maps_after(rows) for rows in (31, 32)]
    monkeypatch.setattr(_jax, "MOST_PROGRAMS", 0)
    freed = [maps_after(rows) for rows in (33, 34, 35)]
    assert freed[-1] - freed[0] < (kept[1] - kept[0]) / 2
