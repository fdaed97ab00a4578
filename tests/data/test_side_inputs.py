"""Covariates, weights and offsets as people really have them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bayes_epca as be
from bayes_epca.data import inputs
from bayes_epca.plot.colors import coloring
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("error::bayes_epca.errors.ModelWarning")

X = planted("poisson")[0]


@pytest.fixture
def study():
    """A frame that was sorted, so that its index is 0 … 39 in another order."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    frame = pd.DataFrame(3 * x[:, None] + rng.normal(size=(40, 4))).add_prefix("y")
    return frame.assign(x=x, w=rng.uniform(0.5, 2, 40)).sort_values("w")


def test_a_sorted_series_goes_with_an_array_by_position(study):
    Y, model = study.filter(like="y"), be.EPCA(0, "gaussian")
    piped = make_pipeline(FunctionTransformer(np.asarray), model)
    assert_allclose(piped.fit(Y, epca__row_covariates=study.x)[-1].coef_, 3, atol=0.4)
    for name in ("sample_weight", "offset"):
        found, expected = (
            model.fit(Y.to_numpy(), **{name: side}).fitted() for side in (study.w, study.w.values)
        )
        assert_array_equal(found, expected)
    encoding = model._result.encoding
    assert_array_equal(coloring(study.w, encoding).rgba, coloring(study.w.values, encoding).rgba)
    trials = pd.DataFrame({"n": np.arange(40) + X.max()}, study.index)
    bound = be.EPCA(0, be.families.Binomial(trials)).prepare(X).families[0]
    assert_array_equal(bound.trials, trials)


def test_two_pandas_indexes_align(study):
    Y, model = study.filter(like="y"), be.EPCA(0, "gaussian")
    for table, side in ((Y, study.x.sort_index()), (Y.sort_index(), study.x)):
        assert_allclose(model.fit(table, row_covariates=side).coef_, 3, atol=0.4)


def test_mu0_is_matched_by_label_also_after_loading(tmp_path):
    table = pd.DataFrame(X).add_prefix("c")
    mu0 = pd.Series(np.arange(1.0, 13), table.columns)
    fit = be.EPCA(0, "poisson", epsilon=0.5, mu0=mu0[::-1]).fit(table)
    assert_array_equal(fit.mu0_, mu0)
    assert_array_equal(be.load(fit.save(tmp_path / "m.npz")).fit(table).mu0_, mu0)


def test_a_sparse_frame_filled_with_nan_is_refused_with_remedies_that_work():
    gaps = np.where(X == 0, np.nan, X)
    frame = pd.DataFrame(gaps).astype(pd.SparseDtype(float, np.nan))
    with pytest.raises(be.InputError, match="fill value NaN"):
        be.EPCA(0, "poisson").fit(frame)
    assert_array_equal(inputs.as_table(frame.fillna(0)).numbers(np.arange(12)), X)
    assert_array_equal(inputs.as_table(frame.sparse.to_dense()).numbers(np.arange(12)), gaps)


DAYS = np.arange(40) * 3 % 17
DATES = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D"))


@pytest.mark.parametrize(
    "covariate",
    [
        [Decimal(int(day)) for day in DAYS],
        DATES,
        DATES.dt.date,
        DATES.dt.tz_localize("Asia/Tokyo"),
        DATES.dt.to_period("D"),
        [datetime.timedelta(int(day)) for day in DAYS],
    ],
)
def test_decimals_and_dates_are_quantities(covariate):
    model, sides = be.EPCA(0, "poisson"), pd.DataFrame({"t": covariate})
    expected = model.fit(X, row_covariates=pd.DataFrame({"t": DAYS * 1.0})).coef_
    pd.testing.assert_frame_equal(model.fit(X, row_covariates=sides).coef_, expected, atol=1e-7)
    assert model.transform(X[:1], row_covariates=sides[:1]).shape == (1, 0)


def test_a_date_among_the_cells_is_not_fitted_as_nanoseconds():
    with pytest.raises(be.InputError, match="column 'day' is not a number"):
        be.EPCA(0).fit(pd.DataFrame({"a": DAYS, "day": DATES}))


@pytest.mark.parametrize("levels", ["abz", "zab"])
def test_a_level_that_no_training_row_has_is_unseen_and_both_remedies_work(levels):
    def batch(values):
        return pd.DataFrame({"batch": pd.Categorical(list(values), list(levels))})

    fit = be.EPCA(1, "poisson").fit(X, row_covariates=batch("ab" * 20))
    with pytest.raises(be.InputError, match=r"'z'.*Recode it.*or fit again with some rows"):
        fit.transform(X[:1], row_covariates=batch("z"))
    assert_allclose(fit.transform(X[:1], row_covariates=batch("a")), fit.scores_[:1], rtol=1e-3)
    fit.fit(X, row_covariates=batch("zb" * 2 + "ab" * 18))
    assert_allclose(fit.transform(X[:1], row_covariates=batch("z")), fit.scores_[:1], rtol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_cells_with_no_effort_are_left_out(form, monkeypatch):
    monkeypatch.setattr(inputs, "SMALL_CELLS", 0)
    monkeypatch.setattr(inputs, "CELLS_PER_STORED", 0)
    rng = np.random.default_rng(0)
    idle, offset = rng.random(X.shape) < 0.2, rng.normal(0, 0.2, X.shape)
    model, logs = be.EPCA(2, "poisson", epsilon=0), np.where(idle, -np.inf, offset)
    expected = model.fit(np.where(idle, np.nan, X), offset=offset).fitted()
    found = model.fit(form(X * ~idle), offset=logs).fitted()
    assert_allclose(found, expected * ~idle, rtol=1e-3, atol=1e-8)
    row, column = np.argwhere(idle & (X > 0))[0]
    with pytest.raises(be.InputError, match=f"no effort, at row {row}, column {column}, which"):
        model.fit(form(X), offset=logs)
    with pytest.raises(be.InputError, match="only a count"):
        be.EPCA(2, "gaussian").fit(X, offset=logs)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_cells_with_no_effort_hardly_move_a_default_fit(family):
    idle, model = np.random.default_rng(0).random(X.shape) < 0.2, be.EPCA(2, family)
    expected = model.fit(np.where(idle, np.nan, X)).fitted("natural")
    found = model.fit(X * ~idle, offset=np.where(idle, -np.inf, 0)).fitted("natural")
    assert np.std((found - expected)[~idle]) < 0.1 * np.std(expected - expected.mean(axis=0))


def test_an_offset_whose_log_was_not_taken_is_named():
    with pytest.raises(be.InputError, match=r"offset is 1039 at row 39.*give the log"):
        be.EPCA(2, "poisson").fit(X, offset=np.arange(40) + 1000)
    hours = np.arange(40) % 12 + 1.0
    counts = np.random.default_rng(0).poisson(5 * hours[:, None], X.shape)
    with pytest.warns(be.ModelWarning, match="check that it is the log"):
        be.EPCA(0, "poisson").fit(counts, offset=hours)
    be.EPCA(0, "poisson").fit(counts, offset=np.log(hours))
