"""Mixed tables, levels, and the errors for cells that a family cannot take."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_epca as be
from bayes_epca import families as fam
from bayes_epca.data.inputs import as_table
from bayes_epca.data.schema import infer_schema

HEART = {
    **dict.fromkeys(["age", "trestbps", "thalach", "oldpeak"], "gaussian"),
    **dict.fromkeys(["sex", "fbs", "exang"], "bernoulli"),
    **dict.fromkeys(["cp", "restecg", "thal"], "categorical"),
    **dict.fromkeys(["slope", "ca", "num"], "ordinal"),
    "chol": "gamma",
}
RATING = ["low", "mid", "high", "top"]
SURVEY = {
    "height": "gaussian", "weight": "gaussian", "income": "gamma", "wait": "inverse_gaussian",
    "colour": "categorical", "rating": fam.Ordinal(RATING), "q1": "ordinal", "q2": "ordinal",
}  # fmt: skip


def schema_of(frame, family):
    table = as_table(frame)
    return infer_schema(table, family, False, True, np.ones(frame.shape)), table


def encoded(frame, family):
    schema, table = schema_of(frame, family)
    return np.hstack([schema.encode(table, group) for group in schema.groups])


@pytest.fixture(scope="module")
def survey():
    """Nobody rates "top", q1 is never 3, and q2 is never 5."""
    rng = np.random.default_rng(0)
    trait = rng.normal(size=120)

    def noisy():
        return trait + 0.7 * rng.normal(size=len(trait))

    def coded(*levels):
        return np.array(levels)[pd.qcut(noisy(), len(levels), labels=False)]

    frame = pd.DataFrame({
        "height": 170 + 9 * noisy(), "weight": 70 + 12 * noisy(),
        "income": 3e4 * np.exp(noisy() / 3), "wait": np.exp(-noisy() / 3),
        "colour": coded("red", "green", "blue"),
        "rating": coded(*RATING[:3]), "q1": coded(1, 2, 4, 5), "q2": coded(1, 2, 3, 4),
    })  # fmt: skip
    return frame.mask(rng.random(frame.shape) < 0.05)


@pytest.fixture(scope="module")
def fit(survey):
    return be.EPCA(1, SURVEY).fit(survey)


@pytest.mark.slow
def test_heart_cleveland_fits_as_it_is(table):
    heart = table("heart_cleveland")
    fit = be.EPCA(2, HEART).fit(heart)
    assert abs(np.corrcoef(fit.scores_[:, 0], heart["num"])[0, 1]) > 0.6
    shares = fit.dispersion_["gaussian_scale"] / heart.std(numeric_only=True)
    assert shares.dropna().between(0.3, 1.1).all()
    assert fit.impute().notna().all(axis=None)


def test_penguins_fit_with_their_text_columns(table):
    penguins = table("penguins")
    numeric = penguins.select_dtypes("number").columns
    fit = be.EPCA(2, {c: "gaussian" if c in numeric else "categorical" for c in penguins})
    fit.fit(penguins)
    assert {"species=Gentoo", "island=Dream"} < set(fit.frame("loadings").index)
    guesses = fit.impute(penguins.assign(species=None))["species"]
    assert np.mean(guesses == penguins["species"]) > 0.9
    shares = fit.dispersion_["gaussian_scale"] / penguins[numeric].std()
    assert shares.between(0.15, 1.1).all()


def test_units_leave_the_scores_unchanged(survey, fit):
    other = survey.assign(
        height=survey["height"] * 1e4 - 5e5,
        income=survey["income"] / 1e6,
        wait=survey["wait"] * 3600,
    )
    refit = be.EPCA(1, SURVEY).fit(other)
    assert_allclose(refit.scores_, fit.scores_, atol=1e-3)
    assert_allclose(
        refit.dispersion_["gaussian_scale"], fit.dispersion_["gaussian_scale"] * [1e4, 1], rtol=1e-4
    )


@pytest.mark.parametrize("change", [{"weight": lambda frame: frame["height"]}, {"weight": 0.1}])
@pytest.mark.parametrize(("epsilon", "least"), [(0.1, 0.02), ("auto", 0.001)])
def test_a_copied_or_constant_column_keeps_a_scale(survey, change, epsilon, least):
    """With next to no ε, a copy is fitted exactly, and only the hyperprior holds its scale."""
    frame = survey.assign(**change).where(survey.notna())
    scale = be.EPCA(1, SURVEY, epsilon=epsilon).fit(frame).dispersion_["gaussian_scale"]
    assert scale["height"] > least * survey["height"].std()
    assert scale["weight"] > least


def test_categorical_loadings_are_labelled_by_level(fit):
    assert list(fit.column_labels_[3:8]) == [
        "wait", "colour=blue", "colour=green", "colour=red", "rating"
    ]  # fmt: skip
    assert_allclose(fit.frame("fitted").filter(like="colour=").sum(axis=1), 1)


def test_impute_speaks_the_tables_own_values(survey, fit):
    filled = fit.impute()
    assert set(filled["colour"]) == set(survey["colour"].dropna())
    assert set(filled["rating"]) <= set(RATING)
    assert filled["q1"].between(1, 5).all()
    pd.testing.assert_frame_equal(filled.where(survey.notna()), survey, check_dtype=False)


def test_new_rows_may_lack_levels_and_reorder_columns(survey, fit):
    rows = np.flatnonzero(survey["colour"] == "red")[:3]
    assert_allclose(fit.transform(survey.iloc[rows, ::-1]), fit.scores_[rows], atol=1e-3)


def test_levels_that_nobody_chose_can_be_transformed(survey, fit):
    rows = survey.iloc[[0] * 3].assign(q1=[2, 3, 4], q2=[3, 4, 5], rating=RATING[1:])
    steps = np.diff(fit.transform(rows)[:, 0])
    assert np.isfinite(steps).all() and steps[0] * steps[1] > 0


@pytest.mark.parametrize(("column", "value"), [("colour", "pink"), ("rating", "ok"), ("q1", 6)])
def test_an_unseen_level_is_named(survey, fit, column, value):
    with pytest.raises(be.InputError, match=rf"{value!r} at row 0, column '{column}'.*levels"):
        fit.transform(survey.head(2).assign(**{column: value}))


@pytest.mark.parametrize(
    ("family", "good", "column", "advice"),
    [
        ("bernoulli", 1, [0, 1, 2], "poisson"),
        (fam.Binomial(5), 1, [0, 6, 2], "poisson"),
        ("poisson", 1, [0, -1.5, 2], "gaussian"),
        ("negative_binomial", 1, [0, -1.5, 2], "gaussian"),
        ("multinomial", 1, [0, -1.5, 2], "gaussian"),
        ("gamma", 1, [0, 3, 2], "poisson"),
        ("weibull", 1, [-1, 3, 2], "gaussian"),
        ("inverse_gaussian", 1, [0, 0.5, 1], "continuous_bernoulli"),
        (fam.Pareto(2.0), 3, [1.5, 3, 2.5], "gamma"),
        ("beta", 0.5, [0.2, 1, 0.3], "continuous_bernoulli"),
        ("continuous_bernoulli", 0.5, [0.2, 1.5, 0.3], "gamma"),
    ],
)
def test_a_value_outside_the_support_names_its_column(family, good, column, advice):
    frame = pd.DataFrame({"a": good, "b": column, "c": good})
    with pytest.raises(be.InputError, match=rf"column 'b'.*outside.*fits the column: {advice}"):
        be.EPCA(1, family).fit(frame)


@pytest.mark.parametrize(
    ("column", "family", "message"),
    [
        (["low", "high", "mid"], "ordinal", r"'b' is ordinal text.*Ordinal\(levels="),
        (pd.Categorical(["low", "high", "mid"]), "ordinal", "order is unknown"),
        ([1, -99, 3], "ordinal", "-99 at row 1, column 'b' lies far.*missing-value code"),
        ([1, 2, 9], "ordinal", "9 at row 2, column 'b' lies far"),
        ([-99, -98, -97], "ordinal", "lies far"),
        ([1, 2.5, 3], "ordinal", "2.5 at row 1, column 'b' is not a whole number"),
        ([1, 2, 3], fam.Ordinal([1, 2, 2, 3]), "different ones"),
        (["x", "x", "x"], "categorical", r"'b' has 1 level"),
        ([np.nan] * 3, "categorical", r"'b' has 0 level"),
        (["x", "y", "x"], "poisson", "'x' at row 0, column 'b' is not a number.*categorical"),
    ],
)
def test_columns_that_cannot_be_coded(column, family, message):
    with pytest.raises(be.InputError, match=message):
        be.EPCA(1, family).fit(pd.DataFrame({"a": [1, 2, 3], "b": column}))


def test_a_mapping_must_name_each_column():
    with pytest.raises(be.InputError, match=r"lacks: 'b'.*Not in the table: 'c'"):
        schema_of(pd.DataFrame({"a": [1], "b": [2]}), {"a": "poisson", "c": "poisson"})


@pytest.mark.parametrize(
    ("column", "family"),
    [
        (pd.Categorical(["high", None, "low"], RATING, ordered=True), "ordinal"),
        (["high", "", "low"], fam.Ordinal(RATING)),
        (pd.array(["high", None, "low"], dtype="string"), fam.Ordinal(RATING)),
        (pd.array([7, None, 5], dtype="Int64"), "ordinal"),
        (["7", "", "5"], "ordinal"),
        ([7.0, np.nan, 5.0], fam.Ordinal(["5", "6", "7"])),
        ([30, np.nan, 10], fam.Ordinal([10, 20, 30])),
    ],
)
def test_ordinal_codes(column, family):
    assert_array_equal(encoded(pd.DataFrame({"a": column}), family)[:, 0], [2, np.nan, 0])


@pytest.mark.parametrize("column", [["y", "", "x"], [True, None, False], [7.0, np.nan, 3.0]])
def test_categorical_codes(column):
    found = encoded(pd.DataFrame({"a": column}), "categorical")
    assert_array_equal(found, [[0, 1], [np.nan, np.nan], [1, 0]])


def test_equal_families_share_a_block_but_compositions_need_the_same_object():
    first, second = fam.Multinomial(), fam.Multinomial()
    given = [first, first, second, second, fam.Gamma(), "gamma", fam.Gamma(np.array(2.0))]
    schema = schema_of(pd.DataFrame(np.ones((2, 7))), dict(enumerate(given)))[0]
    assert [list(group.sources) for group in schema.groups] == [[0, 1], [2, 3], [4, 5], [6]]


def test_pandas_parameters_are_matched_by_label():
    trials = pd.DataFrame([[3, 4], [5, 6], [7, 8]], list("xyz"), list("ab"))
    frame, shuffled = trials - 2, trials.iloc[::-1, ::-1]

    def bound(family):
        return schema_of(frame, family)[0].groups[0].family

    assert_array_equal(bound(fam.Binomial(shuffled)).trials, trials)
    assert_array_equal(bound(fam.Binomial(shuffled.loc["z"])).trials, [7, 8])
    assert_array_equal(
        bound({"a": fam.Binomial(shuffled["a"]), "b": "poisson"}).trials.T, [[3, 5, 7]]
    )
    assert_array_equal(bound(fam.Gamma(shuffled.loc["x"])).shape, [3, 4])
    with pytest.raises(be.InputError, match="shape has no entry for 'b'"):
        bound(fam.Gamma(pd.Series({"a": 1.0, "c": 2.0})))
