"""The files of ecology, survey research and sequencing, through both interfaces."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_array_equal

import bayes_epca as be
from bayes_epca.io import limits
from tests.command import as_options, run

pytestmark = pytest.mark.filterwarnings("error::bayes_epca.io.ReadWarning")

#: Random values in each program's layout.
SAMPLES = Path(__file__).parent / "samples"
VOTES = {"row_field": "member", "column_field": "rollnumber", "value_field": "cast_code"}
CODES = {1: 1, 6: 0, 9: None}
SCALE = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


@pytest.mark.parametrize(("absent", "filler"), [("missing", np.nan), ("zero", 0)])
def test_long_form_is_its_pivot_table(fitted_table, absent, filler):
    lines = pd.read_csv(SAMPLES / "votes_long.csv", dtype={"member": str, "rollnumber": str})
    expected = lines.pivot(index="member", columns="rollnumber", values="cast_code")
    expected = expected.fillna(-1).replace({6: 0, 9: np.nan, -1: filler})
    found = fitted_table(SAMPLES / "votes_long.csv", **VOTES, codes=CODES, absent=absent)
    assert found.shape == expected.shape
    assert_array_equal(found.loc[expected.index, expected.columns], expected)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "looks like long form.*row.field.*rollnumber.*member.*value.field.*cast_code"),
        ({"row_field": "member"}, "needs all of"),
        (VOTES, "cells have no line.*absent.*zero.*missing"),
        (VOTES | {"codes": {1: 1, 6: 0}, "absent": "zero"}, "no value for 9 in 'cast_code'"),
        (VOTES | {"column_field": "congress"}, "Row '107' and column '70' have more than one"),
        (VOTES | {"value_field": "vote"}, "no column 'vote'"),
    ],
)
def test_long_form_asks_for_what_it_cannot_know(fitted_table, keywords, message):
    with pytest.raises(be.InputError, match=message):
        fitted_table(SAMPLES / "votes_long.csv", **keywords)


def test_long_form_with_several_fields_and_a_rows_own_party(tmp_path):
    lines = pd.read_csv(SAMPLES / "votes_long.csv")
    lines = pd.concat([lines, lines.assign(congress=71)])
    lines.assign(party=np.where(lines.member % 2, "D", "R")).to_csv(tmp_path / "v.csv", index=False)
    keywords = VOTES | {"column_field": ["congress", "rollnumber"], "absent": "missing"}
    options = [*as_options(keywords | {"codes": CODES}), "--row-covariates", "party"]
    model = "--family", "bernoulli", "-k", 1, "--color", "party"
    assert run("fit", tmp_path / "v.csv", *options, *model, "--out", tmp_path / "o").exit_code == 0
    fit = be.load(tmp_path / "o/model.npz")
    assert list(fit.coef_.index) == ["party=R"] and {"70_1", "71_1"} < set(fit.column_labels_)
    # These new rows have no line for half of the columns.
    half = pd.read_csv(tmp_path / "v.csv").query("congress == 70")
    half.to_csv(tmp_path / "new.csv", index=False)
    result = run("transform", tmp_path / "o", tmp_path / "new.csv", *options, "--out", tmp_path)
    assert result.exit_code == 0 and len(pd.read_csv(tmp_path / "scores.csv")) == 12


@pytest.mark.parametrize("seed", range(5))
def test_a_narrow_table_of_counts_is_not_taken_for_long_form(tmp_path, seed):
    rng = np.random.default_rng(seed)
    counts = pd.DataFrame(rng.poisson(rng.uniform(1, 300), (rng.integers(5, 300), 3)))
    counts.add_prefix("c").to_csv(tmp_path / "t.csv")
    assert_array_equal(be.read(tmp_path / "t.csv"), counts)


def test_a_mothur_shared_file(fitted_table):
    expected = pd.read_csv(SAMPLES / "mothur.shared", sep="\t", index_col="Group").iloc[:, 2:]
    assert expected.shape == (12, 8)
    pd.testing.assert_frame_equal(fitted_table(SAMPLES / "mothur.shared"), expected.astype(float))


def test_a_mothur_file_with_two_labels(tmp_path, fitted_table):
    text = (SAMPLES / "mothur.shared").read_text() + "0.05\tS00\t2\t7\t1\n0.05\tS01\t2\t3\t4\n"
    (path := tmp_path / "two.shared").write_text(text)
    with pytest.raises(be.InputError, match=r"labels '0\.03', '0\.05'.*layer"):
        fitted_table(path)
    assert_array_equal(fitted_table(path, layer="0.05"), [[7, 1], [3, 4]])


def test_a_qualtrics_export(tmp_path):
    path = SAMPLES / "survey_export.csv"
    expected = pd.read_csv(path, skiprows=[1, 2], index_col="ResponseId").filter(like="Q")
    pd.testing.assert_frame_equal(be.read(path), expected)
    # Its workbook has the wording, but not the internal names.
    pd.read_csv(path, skiprows=[2]).to_excel(tmp_path / "s.xlsx", index=False)
    pd.testing.assert_frame_equal(be.read(tmp_path / "s.xlsx"), expected)
    model = "--family", "ordinal", "--levels", ",".join(SCALE), "-k", 0, "--color", "Status"
    assert run("fit", path, *model, "--out", tmp_path / "out").exit_code == 0
    assert_array_equal(be.load(tmp_path / "out/model.npz").impute(), expected)


def test_qiime_metadata_as_a_side_file(tmp_path):
    text = (SAMPLES / "qiime2_metadata.tsv").read_text().replace("gut", "1").replace("skin", "2")
    (path := tmp_path / "m.tsv").write_text(text)
    about = be.read(path)
    assert about.shape == (12, 3) and about.index[0] == "S00"
    assert set(about.site) == {"1", "2"} and about.ph.dtype == float
    model = "--family", "poisson", "-k", 0, "--row-covariates", f"{path}:site,ph"
    assert run("fit", SAMPLES / "mothur.shared", *model, "--out", tmp_path / "o").exit_code == 0
    assert list(be.load(tmp_path / "o/model.npz").coef_.index) == ["site=2", "ph"]


def test_a_10x_file_holds_its_folders_counts(shared, fitted_table):
    expected = be.read(shared / "10x_v3_chr21").sparse.to_dense().astype(float)
    pd.testing.assert_frame_equal(fitted_table(shared / "formats/10x_v3_chr21.h5"), expected)


def test_an_older_10x_file_agrees_with_scanpy(shared, fitted_table, tmp_path):
    path = shared / "formats/10x_v2.h5"
    expected = pytest.importorskip("scanpy").read_10x_h5(path).to_df()
    pd.testing.assert_frame_equal(fitted_table(path), expected.astype(float))
    with h5py.File(path) as one, h5py.File(tmp_path / "two.h5", "w") as two:
        for genome in ("human", "mouse"):
            one.copy(next(iter(one)), two, genome)
    with pytest.raises(be.InputError, match=r"'human', 'mouse'. Choose one with .*layer"):
        fitted_table(tmp_path / "two.h5")
    assert fitted_table(tmp_path / "two.h5", layer="mouse").shape == expected.shape


@pytest.mark.parametrize("name", ["otu_json.biom", "otu_hdf5.biom"])
def test_biom_tables(shared, fitted_table, name):
    raw = json.loads((shared / "formats/otu_json.biom").read_text())
    expected = pd.DataFrame(0.0, *([x["id"] for x in raw[axis]] for axis in ("columns", "rows")))
    for taxon, sample, count in raw["data"]:
        expected.iloc[sample, taxon] = count
    pd.testing.assert_frame_equal(fitted_table(shared / "formats" / name), expected)


SURVEY = pd.DataFrame(
    {"id": [11.0, 12, 15, 19], "q1": [1.0, 99, 3, 2], "q2": [2.5, 1, np.nan, 4]}
).assign(region=[1.0, 2, 3, 1])
REGIONS = {"region": {1: "north", 2: "south", 3: "west"}}


@pytest.fixture(params=["sav", "dta"])
def survey(request, tmp_path):
    path = tmp_path / f"survey.{request.param}"
    if request.param == "sav":
        pyreadstat.write_sav(
            SURVEY, path, missing_ranges={"q1": [99]}, variable_value_labels=REGIONS
        )
    else:
        coded = SURVEY.assign(q1=[1, "a", 3, 2], region=[1, 2, 3, 1])
        pyreadstat.write_dta(
            coded, path, missing_user_values={"q1": ["a"]}, variable_value_labels=REGIONS
        )
    return path


def test_spss_and_stata_keep_their_missing_codes(survey, fitted_table):
    found = fitted_table(survey)
    assert list(found.index) == ["11", "12", "15", "19"]
    assert_array_equal(found, SURVEY.drop(columns="id").replace(99, np.nan))


def test_a_labelled_covariate_is_a_factor(survey, tmp_path):
    result = run("fit", survey, "-k", 0, "--row-covariates", "region", "--out", tmp_path / "o")
    assert result.exit_code == 0
    assert list(be.load(tmp_path / "o/model.npz").coef_.index) == ["region=south", "region=west"]


def test_spss_and_stata_keep_to_the_limits(survey, monkeypatch):
    monkeypatch.setattr(limits, "MOST_VALUES", 15)
    with pytest.raises(be.InputError, match="The limit is 15"):
        be.read(survey)


@pytest.mark.parametrize("name", ["otu_json.biom", "otu_hdf5.biom", "10x_v2.h5", "10x_v3_chr21.h5"])
def test_matrices_keep_to_the_limits(shared, monkeypatch, name):
    monkeypatch.setattr(limits, "MOST_VALUES", 3)
    with pytest.raises(be.InputError, match="The limit is 3"):
        be.read(shared / "formats" / name)


def test_long_form_keeps_to_the_limits(monkeypatch):
    monkeypatch.setattr(limits, "MOST_VALUES", 110)
    assert be.read(SAMPLES / "votes_long.csv", **VOTES, absent="zero").size == 120
    with pytest.raises(be.InputError, match="The limit is 110"):
        be.read(SAMPLES / "votes_long.csv", **VOTES, absent="missing")


@pytest.mark.parametrize(
    ("suffix", "module", "package"),
    [("biom", "biom", "biom-format"), *((x, "pyreadstat", "pyreadstat") for x in ("sav", "dta"))],
)
def test_an_absent_extra_names_its_command(
    tmp_path, fitted_table, monkeypatch, suffix, module, package
):
    (path := tmp_path / f"t.{suffix}").touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(be.InputError, match=f"pip install {package}$"):
        fitted_table(path)


@pytest.mark.parametrize(
    ("header", "row"),
    [("GENEID,CHR,START,END,STRAND,LENGTH", ",22,5,9,+,4"), ("#otu id", ""), ("#FeatureID", "")],
)
def test_a_programs_header_is_known_in_any_case(tmp_path, header, row):
    (path := tmp_path / "t.csv").write_text(f"{header},s1,s2\ng1{row},1,2\ng2{row},0,7\n")
    assert be.read(path).to_dict("list") == {"g1": [1, 2], "g2": [0, 7]}
