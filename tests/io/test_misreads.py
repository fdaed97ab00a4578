"""Files that invite a wrong guess, through the library and through the command line."""

import gzip
import shutil
import warnings

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import bayes_epca as be
from bayes_epca.io import limits, lines

pytestmark = pytest.mark.filterwarnings("error::bayes_epca.io.ReadWarning")

MATRIX = np.array([[0, 1.5, 0], [2, 0, 9], [4, 1, 0]])


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="table.csv"):
        (path := tmp_path / name).write_text(text)
        return path

    return saved


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_a_rating_of_average_is_not_a_footer(saved, fitted_table):
    # The last line is even the mean of those above it.
    path = saved("rating,a,b\ngood,1,5\naverage,3,1\npoor,2,3\ngood,2,3\naverage,2,3\n")
    assert fitted_table(path, drop="rating").a.tolist() == [1, 3, 2, 2, 2]
    path = saved("rating,a,b\ngood,1,5\npoor,3,1\ngood,2,2\naverage,4,3\naverage,0,1\n")
    assert fitted_table(path, drop="rating").a.tolist() == [1, 3, 2, 4, 0]


def test_a_footer_is_left_out_only_if_it_adds_up(saved, fitted_table):
    rows = "site,a,b\nx,1,5\ny,3,1\nz,3,2\n"
    with pytest.warns(be.ReadWarning, match="Left out line.* 5, 6 "):
        assert len(fitted_table(saved(rows + "Total,7,8\nMean,2.33,2.7\n"))) == 3
    with pytest.warns(be.ReadWarning, match="Row 'Total' was kept"):
        assert len(fitted_table(saved(rows + "Total,7,9\n"))) == 4


def test_a_thin_first_row_is_not_taken_for_a_title(saved, fitted_table):
    path = saved("x,,,,1\ny,1,2,2,4\nz,0,2,1,1\nw,2,1,1,5\n")
    with warnings.catch_warnings(), pytest.raises(be.InputError, match="could be titles"):
        warnings.simplefilter("ignore")
        fitted_table(path)
    assert list(fitted_table(path, header=False).index) == list("xyzw")


def test_yes_and_no_count_only_in_a_column_of_them(saved, fitted_table):
    path = saved("id,q,ok\na,3,Y\nb,N,N\nc,5,\nd,2,y\n")
    with pytest.raises(be.InputError, match="'N' at row 'b', column 'q'"):
        fitted_table(path)
    assert_array_equal(fitted_table(path, drop="q").ok, [1, 0, np.nan, 1])


def test_sodium_is_not_missing(saved):
    assert be.read(saved("id,ion,a\nx,Na,Na\ny,K,2\nz,K,3\n")).isna().sum().tolist() == [0, 1]


def test_percentages_are_data(saved, fitted_table):
    found = fitted_table(saved("cover,a\n12.5%,1\n13.5%,3\n7%,3\n40%,2\n"))
    assert_allclose(found.cover, [0.125, 0.135, 0.07, 0.4])
    with pytest.raises(be.InputError, match="'7%' at row 1"):
        fitted_table(saved("cover,a\n12.5,1\n7%,3\n9,3\n"))


@pytest.mark.parametrize("form", ["${}", "<{}", "{} kg", "{}kg", "{}°C"])
def test_amounts_are_not_labels(saved, fitted_table, form):
    cells = [form.format(x) for x in (1.5, 2.5, 9.1, 4.2)]
    with pytest.raises(be.InputError, match="column 'x' is not a number"):
        fitted_table(saved("x,a\n" + "".join(f"{cell},{i % 2}\n" for i, cell in enumerate(cells))))


def test_a_later_column_that_counts_up_is_data(saved, fitted_table):
    rows = "".join(f"{i % 3},{20 + i},{i * i % 5},{i + 5}\n" for i in range(9))
    assert list(fitted_table(saved("a,age,b,code\n" + rows)).columns) == ["a", "age", "b", "code"]


def test_a_stray_decimal_comma_does_not_make_thousands(saved, fitted_table):
    with pytest.raises(be.InputError, match=r"'1\.234' could be"):
        fitted_table(saved("id\ta\nx\t1.234\ny\t2.345\nz\t2,5\n"))


@pytest.mark.parametrize("keywords", [{}, {"decimal": ","}])
def test_a_workbooks_number_is_never_parsed_again(tmp_path, fitted_table, keywords):
    rows = [["id", "a", "b"], ["x", 1.234, "2,5"], ["y", 2.5, "#NULL!"], ["z", 1234, 1]]
    found = fitted_table(workbook(tmp_path / "t.xlsx", rows), **keywords)
    assert_array_equal(found, [[1.234, 2.5], [2.5, np.nan], [1234, 1]])


def test_formulas_with_no_saved_values_are_named(tmp_path, fitted_table):
    rows = [["id", "a", "b"], ["x", 1, "=B2*2"], ["y", 2, "=B3*2"]]
    with pytest.raises(be.InputError, match="C2 holds a formula with no saved value"):
        fitted_table(workbook(tmp_path / "t.xlsx", rows))


def test_both_levels_of_a_parquet_index_label_the_rows(tmp_path, fitted_table):
    index = pd.MultiIndex.from_tuples([("n", 1), ("n", 2), ("s", 1)], names=["site", "visit"])
    pd.DataFrame(MATRIX, index, list("abc")).to_parquet(tmp_path / "t.parquet")
    found = fitted_table(tmp_path / "t.parquet")
    assert_array_equal(found, MATRIX)
    assert found.index.tolist() == [("n", "1"), ("n", "2"), ("s", "1")]


def test_a_parquet_folder(tmp_path, fitted_table):
    frame = pd.DataFrame(MATRIX, pd.Index(list("xyz"), name="id"), list("abc"))
    (folder := tmp_path / "parts").mkdir()
    frame[:2].to_parquet(folder / "part-0.parquet")
    frame[2:].to_parquet(folder / "part-1.parquet")
    (folder / "_SUCCESS").touch()
    pd.testing.assert_frame_equal(fitted_table(folder), frame)


def test_duplicate_entries_are_summed(tmp_path, fitted_table):
    twice = scipy.sparse.csr_array(([1, 2, 5, 4], [0, 0, 1, 0], [0, 2, 4]), (2, 2))
    scipy.sparse.save_npz(tmp_path / "m.npz", twice)
    assert_array_equal(fitted_table(tmp_path / "m.npz"), [[3, 0], [4, 5]])


def test_an_exponent_in_an_integer_matrix(saved, fitted_table):
    text = "%%MatrixMarket matrix coordinate integer general\n2 2 2\n1 1 1e+05\n2 2 3\n"
    assert_array_equal(fitted_table(saved(text, "m.mtx")), [[100_000, 0], [0, 3]])


def test_a_vast_empty_matrix_is_refused(saved, fitted_table):
    text = "%%MatrixMarket matrix coordinate real general\n2000000 200000 1\n1 1 1\n"
    with pytest.raises(be.InputError, match="holds only 1 value"):
        fitted_table(saved(text, "m.mtx"))


def test_too_many_lines_are_refused_before_any_is_split(tmp_path, fitted_table, monkeypatch):
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2\n" * (limits.MOST_ROWS + 1), 1))
    monkeypatch.delattr(lines, "_split")
    with pytest.raises(be.InputError, match="The limit is 10,000,000 lines"):
        fitted_table(path)


def test_a_10x_folder_from_a_mac_with_more_barcodes_than_columns_may_be(
    shared, tmp_path, fitted_table, monkeypatch
):
    shutil.copytree(
        shared / "10x_v3_chr21", folder := tmp_path / "run", copy_function=shutil.copyfile
    )
    folder.chmod(0o700)
    for path in list(folder.iterdir()):
        (folder / f"._{path.name}").write_bytes(b"\0\5\26\7")
    monkeypatch.setattr(limits, "MOST_COLUMNS", 1000)
    assert fitted_table(folder).shape == (1107, 507)


def test_an_h5ad_in_float16(tmp_path, fitted_table):
    anndata.AnnData(MATRIX.astype(np.float16)).write_h5ad(tmp_path / "a.h5ad")
    assert_array_equal(fitted_table(tmp_path / "a.h5ad"), MATRIX)


def test_an_h5ad_in_the_oldest_layout(tmp_path, fitted_table):
    stored = scipy.sparse.csr_matrix(MATRIX)
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        group = file.create_group("X")
        group.attrs.update(h5sparse_format="csr", h5sparse_shape=stored.shape)
        for part in ("data", "indices", "indptr"):
            group[part] = getattr(stored, part)
        for axis, names in (("obs", "xyz"), ("var", "abc")):
            file[axis] = np.array([(x, 1) for x in names], [("index", "S1"), ("n", int)])
    found = fitted_table(tmp_path / "a.h5ad")
    pd.testing.assert_frame_equal(
        found, pd.DataFrame(MATRIX, list("xyz"), list("abc")), check_names=False
    )
