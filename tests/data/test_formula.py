"""Formulas give the designs that R's would, code new rows alike, and run nothing."""

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
from numpy.testing import assert_allclose

import bayes_epca as be
from bayes_epca.data.study import Formulas, infer_study
from bayes_epca.data.table import Table

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({
    "x": rng.normal(5, 1, 60), "log.area": rng.uniform(1, 9, 60), "soil type": list("abc") * 20,
    "site": np.repeat(range(12), 5), "region": np.repeat(list("NS"), 30), "notes": np.nan,
})  # fmt: skip
X = pd.DataFrame(rng.normal(size=(60, 4)))


def coded(formula, rows=ROWS, **others):
    return infer_study(Formulas(formula, **others), rows, Table(X, True, True), True, np.ones(60))


def projection(matrix):
    return matrix @ np.linalg.pinv(matrix)


def test_terms_are_labelled_and_coded_against_the_chosen_level():
    study, design, *_ = coded("x * C(`soil type`, 'b') + log(log.area) + I(x^2)")
    a, c = (ROWS["soil type"] == level for level in "ac")
    expected = {
        "x": ROWS.x, "soil type=a": a, "soil type=c": c, "log(log.area)": np.log(ROWS["log.area"]),
        "I(x ^ 2)": ROWS.x**2, "x:soil type=a": ROWS.x * a, "x:soil type=c": ROWS.x * c,
    }  # fmt: skip
    assert study.rows.kept == tuple(expected)
    assert_allclose(design.matrix[:, 1:], pd.DataFrame(expected).astype(float))


def test_polynomials_and_splines_span_what_they_should():
    x = ROWS.x.to_numpy()
    assert_allclose(
        projection(coded("poly(x, 3)")[1].matrix), projection(np.vander(x - 5, 4)), atol=1e-9
    )
    knots = np.r_[[x.min()] * 4, np.median(x), [x.max()] * 4]
    spline = scipy.interpolate.BSpline.design_matrix(x, knots, 3).toarray()
    assert_allclose(projection(coded("bs(x, df=4)")[1].matrix), projection(spline), atol=1e-9)


@pytest.mark.parametrize(
    "term", ["poly(x, 2)", "bs(x, df=5)", "ns(x, 3)", "scale(x):region", "I(region == 'N')"]
)
def test_a_few_new_rows_are_coded_as_in_the_fit(term):
    study, design, *_ = coded(term)
    assert_allclose(study.rows.of_table(Table(ROWS[3:6], True, True)), design.matrix[3:6])


def test_the_prior_depends_on_no_origin_unit_or_reference_level():
    moved = ROWS.assign(x=100 - 7 * ROWS.x, **{"log.area": ROWS["log.area"] + 50})
    first = coded("x * `soil type` + x * log.area + `soil type` * region")[1]
    second = coded("x * C(`soil type`, 'c') + x * log.area + C(`soil type`, 'c') * region", moved)[
        1
    ]
    edges = np.cumsum([1, *first.widths])[:-1]
    terms = (np.split(x.standardised().matrix, edges, axis=1) for x in (first, second))
    for one, other in zip(*terms, strict=True):
        assert_allclose(one @ one.T, other @ other.T, atol=1e-8)


def test_group_terms_are_nested_crossed_and_never_dense():
    study, design, groups, _ = coded("(1 + x | region / site) + x + (1 | `soil type`)")
    names = ["1 | region", "x | region", "1 | soil type", "1 | region:site", "x | region:site"]
    assert [grouping.name for grouping in study.groups] == names
    assert design.matrix.shape == (60, 2) and groups.codes.shape == (60, 5)
    dummies = (
        pd.get_dummies(ROWS.site).to_numpy()
        * ((ROWS.x - ROWS.x.mean()) / ROWS.x.std(ddof=0)).to_numpy()[:, None]
    )
    assert_allclose(groups.term(4).sparse().toarray(), dummies)


@pytest.mark.parametrize(
    "formula",
    [
        "I(open('{path}', 'w'))", "__import__('pathlib').Path('{path}').touch()",
        "np.savetxt('{path}', x)", "x.to_csv('{path}')", "{{x.to_csv('{path}')}}",
        "log([open('{path}', 'w') for _ in x])", "poly(x, (lambda: open('{path}', 'w'))())",
        "(x.to_csv('{path}') | site)", "log(x, out=x)", "poly(x, 10**9)", "(x + region)**99",
    ],
)  # fmt: skip
def test_a_formula_runs_no_other_code(formula, tmp_path):
    with pytest.raises(be.InputError):
        coded(formula.format(path=tmp_path / "made"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + depth", "names 'depth'.*It has: 'x'"),
        ("(1 | plot)", "names 'plot'"),
        ("notes", "missing at row 0, column 'notes'"),
        ("y ~ x", "the table is the response"),
        ("x + 1 | site", "its own brackets"),
        ("x * (1 | site)", "can only be added"),
        ("x + (", "cannot be read"),
        ("x^2", r"I\(x\^2\)"),
        ("log(x - 5)", "not finite at row"),
        ("C(region, 'E')", "levels are 'N', 'S'"),
        ("0 + x", "fit_intercept=False"),
        (["x"], "must be text"),
    ],
)
def test_a_bad_formula_names_its_fault(formula, message):
    with pytest.raises(be.InputError, match=message):
        coded(formula)


def test_doubtful_terms_are_named():
    with pytest.warns(be.ModelWarning, match=r"C\(site\) for codes"):
        coded("site")
    with pytest.raises(be.InputError, match="'N' in every row"):
        coded("(1 | region)", ROWS.assign(region="N"))
    with pytest.raises(be.InputError, match="pass them in row_covariates"):
        be.EPCA(formula="x").fit(X)
