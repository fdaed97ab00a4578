"""Delimited text as people save it."""

import gzip

import numpy as np
import pandas as pd
import pytest

from bayes_epca.errors import InputError
from bayes_epca.io import ReadWarning, limits, read
from bayes_epca.io.atomic import atomic_path
from bayes_epca.io.writing import write_csv

pytestmark = pytest.mark.filterwarnings("error::bayes_epca.io.ReadWarning")

CLEAN = "site,a,b,c\n007,1.5,0,12\nNew York,,1,7\nNA,-2.25,1,3\n"
VALUES = [[1.5, 0, 12], [np.nan, 1, 7], [-2.25, 1, 3]]
ROWS = CLEAN.partition("\n")[2]


@pytest.fixture
def parse(tmp_path):
    def parse(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path, **options)

    return parse


def assert_clean(frame):
    assert list(frame.index) == ["007", "New York", "NA"]
    assert list(frame.columns) == ["a", "b", "c"]
    np.testing.assert_array_equal(frame.to_numpy(float), VALUES)


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "comments": "# made by hand, in May\n" + CLEAN + "# end\n",
    "commented header": "# " + CLEAN,
    "empty rows": "\n" + CLEAN.replace("12\n", "12\n\n,,,\n  \n"),
    "padding": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter below the header": "site,a,b,c\n" + ROWS.replace("\n", ",\n"),
    "R's short header": "a,b,c\n" + ROWS,
    "R's write.table": '"a" "b" "c"\n"007" 1.5 0 12\n"New York" NA 1 7\n"NA" -2.25 1 3\n',
    "yes and no": CLEAN.replace(",0,", ",No,").replace(",1,7", ",YES,7").replace(",1,", ",true,"),
    "labels last": "a,b,c,site\n1.5,0,12,007\n,1,7,New York\n−2.25,1,3,NA\n",
    **{code: CLEAN.replace(",,", f",{code},") for code in ("NA", "n/a", "#N/A", "None", "?")},
}


@pytest.mark.parametrize("form", SAME)
def test_saved_forms_give_the_clean_table(parse, form):
    assert_clean(parse(SAME[form]))


@pytest.mark.parametrize(
    "text",
    [
        "Survey of 2020\n\n" + CLEAN,
        "Survey,,,\nExported,2020-01-01,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "Total,-0.75,2,22\n",
        CLEAN + "Source: our survey\n",
    ],
)
def test_titles_and_totals_are_left_out_aloud(parse, text):
    with pytest.warns(ReadWarning, match="Left out line"):
        assert_clean(parse(text))


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        (CLEAN.replace("site", "sité").encode("cp1252"), "encoding=", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
        ("site,a,b,c\n,mm,kg,s\n" + ROWS, "skip_lines=2", {"skip_lines": 2}),
        (CLEAN + "x,1\n", "Line 5 has 2 field", {"skip_lines": [5]}),
        (CLEAN + '"x,1,1,1\ny,1,1,1\n', "Line 5 has 1 field", {"skip_lines": [5, 6]}),
    ],
)
def test_a_refusal_names_a_remedy_that_works(parse, text, message, remedy):
    with pytest.raises(InputError, match=message):
        parse(text)
    assert_clean(parse(text, **remedy))


@pytest.mark.parametrize(("text", "message"), [("", "empty"), ("a,b\n", "no rows")])
def test_no_data(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_gzip(tmp_path):
    path, packed = tmp_path / "table.CSV.GZ", gzip.compress(CLEAN.encode())
    path.write_bytes(packed)
    assert_clean(read(path))
    path.write_bytes(packed[:-12])
    with pytest.raises(InputError, match="complete"):
        read(path)


def test_a_mark_that_could_group_thousands_is_not_guessed(parse):
    text = "id\ta\tb\nx\t1,234\t5\ny\t12\t6\n"
    with pytest.raises(InputError, match="'1,234' could be"):
        parse(text)
    assert parse(text, decimal=".").a.tolist() == [1234, 12]
    assert parse(text, decimal=",").a.tolist() == [1.234, 12]


def test_missing_codes_match_by_value_and_text_stays_text(parse):
    frame = parse("id,a,pain\nx,-99.0,None\ny,2,mild\nz,skip,mild\n", missing=[-99, "skip"])
    np.testing.assert_array_equal(frame.a, [np.nan, 2, np.nan])
    assert frame.pain.tolist() == ["None", "mild", "mild"]


def test_a_stray_word_is_the_only_text_in_its_column(parse):
    assert parse("id;a;b\nx;1,5;1\ny;oops;2\nz;2,5;3\n").a.tolist() == [1.5, "oops", 2.5]


def test_near_duplicates_are_pointed_out(parse):
    with pytest.warns(ReadWarning, match="'male', 'Male'"):
        parse("id,sex,a\nx,male,1\ny,Male,2\nz,male,1\n")
    with pytest.warns(ReadWarning, match="drop='Total'"):
        parse("id,a,Total\nx,1,1\ny,2,2\n")
    with pytest.warns(ReadWarning, match="repeat"):
        assert list(parse("id,a,a\nx,1,1\ny,2,2\n").columns) == ["a", "a-1"]


def numbered(name, values):
    return f"{name},a,b\n" + "".join(f"{v},{i % 3},{i % 2}\n" for i, v in enumerate(values))


SCATTERED = [17, 4, 99, 23, 8, 61, 42, 5]


@pytest.mark.parametrize("name", ["", "ID", "subject_id", "PatientID", "respondent", "Unnamed: 0"])
def test_an_id_column_labels_the_rows(parse, name):
    frame = parse(numbered(name, SCATTERED))
    assert list(frame.columns) == ["a", "b"]
    assert list(frame.index) == list(map(str, SCATTERED))


def test_a_first_data_column_is_kept(parse):
    assert parse(numbered("acid", [3, 1, 3, 2, 0, 1, 1, 2])).shape == (8, 3)
    assert parse(numbered("x", np.arange(8) / 4)).shape == (8, 3)
    with pytest.warns(ReadWarning, match="kept as data"):
        assert parse(numbered("income", SCATTERED)).shape == (8, 3)


def test_row_numbers_are_never_silently_fitted(parse):
    with pytest.warns(ReadWarning, match="counts up"):
        assert parse(numbered("X", range(1, 9))).shape == (8, 2)
    with pytest.warns(ReadWarning, match="Left out 'n'"):
        frame = parse("n,name,a\n1,w,0\n2,x,1\n3,y,0\n4,z,0\n")
    assert (list(frame.index), list(frame.columns)) == (list("wxyz"), ["a"])
    rising = numbered("x", sorted(SCATTERED))
    with pytest.raises(InputError, match="label='x'"):
        parse(rising)
    assert parse(rising, label="x").shape == parse(rising, drop="x").shape == (8, 2)
    assert parse(rising, label=False).shape == (8, 3)


def test_headers_of_numbers(parse):
    assert list(parse("state,1990,1994\nx,1,2\ny,3,1\n").columns) == ["1990", "1994"]
    with pytest.warns(ReadWarning, match="read as data"):
        assert parse("0,1,1\n1,0,1\n1,1,0\n").shape == (3, 3)
    unclear = "0,1,2\n5,3,1\n2,2,0\n"
    with pytest.raises(InputError, match="header=True or header=False"):
        parse(unclear)
    assert (len(parse(unclear, header=True)), len(parse(unclear, header=False))) == (2, 3)


def test_choosing_and_turning(parse):
    assert list(parse(CLEAN, columns=["c", "a"]).columns) == ["c", "a"]
    turned = parse(CLEAN, transpose=True, drop=["b", "NA"])
    assert (list(turned.index), list(turned.columns)) == (["a", "c"], ["007", "New York"])
    assert turned.loc["c"].tolist() == [12, 7]
    with pytest.raises(InputError, match="no column 'd'"):
        parse(CLEAN, drop="d")


@pytest.mark.parametrize("limit", ["MOST_LINE", "MOST_ROWS", "MOST_TEXT_CELLS", "MOST_BYTES"])
def test_limits(parse, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="The limit is 3"):
        parse(CLEAN)


def test_formulas_stay_text_and_read_back(tmp_path):
    index = pd.Index(["=1+1", "-7", "+x"], name="@id")
    frame = pd.DataFrame({"=a": [-1.5, 2.0, 0.5], "b": ["@x", "@x", "z"]}, index)
    write_csv(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[:3] == [
        "'@id,'=a,b", "'=1+1,-1.5,'@x", "-7,2.0,'@x",
    ]  # fmt: skip
    pd.testing.assert_frame_equal(read(tmp_path / "out.csv"), frame)


def test_atomic_path(tmp_path):
    target = tmp_path / "out.txt"
    with atomic_path(target) as temporary:
        temporary.write_text("old")
        assert not target.exists()
    with pytest.raises(InputError, match="already exists"), atomic_path(target):
        pass
    with pytest.raises(RuntimeError), atomic_path(target, overwrite=True) as temporary:
        temporary.write_text("half")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
