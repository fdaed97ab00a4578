"""Binary and single-cell formats, and real files as their tools wrote them."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from bayes_epca.errors import InputError
from bayes_epca.io import ReadWarning, read

pytestmark = pytest.mark.filterwarnings("error::bayes_epca.io.ReadWarning")

MATRIX = np.array([[0, 1.5, 0], [2, 0, 9]])
FRAME = pd.DataFrame(MATRIX, pd.Index(["007", "x"], name="site"), ["a", "b", "c"])


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("10x_v2_pbmc_small", (80, 240), {}),
        ("10x_v3_chr21", (1107, 507), {}),
        ("10x_v3_chr21", (507, 1107), {"transpose": False}),
        ("dentategyrus_100obs.h5ad", (100, 13913), {}),
        ("as_saved/qiime_otu_table_hmp.txt", (75, 313), {}),
        ("as_saved/qiime_otu_table_hmp.txt", (75, 313), {"transpose": True}),
        ("as_saved/featurecounts_chr22.txt", (6, 1378), {}),
        ("as_saved/r_write_csv_plant_traits.csv", (136, 31), {}),
        ("as_saved/r_write_table_pbmc_raw.txt", (80, 230), {"transpose": True}),
        (
            "as_saved/semicolon_decimal_comma_tunisia.csv",
            (16, 14),
            {"encoding": "latin-1", "drop": "Region"},
        ),
    ],
)
def test_real_files(shared, name, shape, options):
    frame = read(shared / name, **options)
    assert frame.shape == shape
    assert frame.columns.is_unique
    assert all(dtype.kind in "if" for dtype in frame.dtypes)


def test_real_values(shared, table):
    saved = read(shared / "as_saved/r_write_csv_votes_repub.csv")
    np.testing.assert_allclose(saved / 100, table("votes_repub"))
    tenx = read(shared / "10x_v2_pbmc_small")
    text = read(shared / "as_saved/r_write_table_pbmc_raw.txt", transpose=True)
    np.testing.assert_array_equal(tenx[["MS4A1", "CD79B"]], text[["MS4A1", "CD79B"]])
    pd.testing.assert_frame_equal(read(shared / "penguins.csv"), table("penguins"))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("m.npy", np.save),
        ("m.npz", np.savez),
        ("s.npz", lambda path, x: scipy.sparse.save_npz(path, scipy.sparse.csr_array(x))),
        ("m.mtx", lambda path, x: scipy.io.mmwrite(path, scipy.sparse.coo_array(x))),
    ],
)
def test_matrices_keep_their_zeros(tmp_path, name, write):
    write(path := tmp_path / name, MATRIX)
    np.testing.assert_array_equal(read(path).to_numpy(), MATRIX)
    np.testing.assert_array_equal(read(path, transpose=True, drop="0").to_numpy(), MATRIX.T[:, 1:])
    np.testing.assert_array_equal(read(path, missing=9).to_numpy()[1], [2, 0, np.nan])


def test_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.to_excel(book, sheet_name="one", startrow=2, startcol=1)
        FRAME[["c"]].to_excel(book, sheet_name="two")
    with pytest.warns(ReadWarning, match="sheet=NAME"):
        pd.testing.assert_frame_equal(read(path), FRAME, check_dtype=False)
    assert read(path, sheet="two").c.tolist() == [0, 9]


@pytest.mark.parametrize("saved", [FRAME, FRAME.reset_index()])
def test_parquet(tmp_path, saved):
    saved.to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read(tmp_path / "t.parquet"), FRAME)


def test_h5ad_layers(shared):
    import anndata

    path = shared / "dentategyrus_100obs.h5ad"
    frame = read(path, layer="unspliced")
    assert {dtype.fill_value for dtype in frame.dtypes} == {0}
    expected = anndata.read_h5ad(path).layers["unspliced"].toarray()
    np.testing.assert_array_equal(frame.to_numpy(), expected)
    with pytest.raises(InputError, match="'ambiguous', 'spliced', 'unspliced'"):
        read(path, layer="counts")


def test_10x_files_of_different_runs(shared, tmp_path):
    for name in ("matrix.mtx", "genes.tsv"):
        shutil.copyfile(shared / "10x_v2_pbmc_small" / name, tmp_path / name)
    with pytest.raises(InputError, match=r"needs one barcodes\.tsv"):
        read(tmp_path)
    (tmp_path / "barcodes.tsv").write_text("AAAC-1\n")
    with pytest.raises(InputError, match="1 barcodes"):
        read(tmp_path)


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    (tmp_path / "book.xlsx").touch()
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="pip install openpyxl"):
        read(tmp_path / "book.xlsx")


@pytest.mark.parametrize(("name", "write"), [("m.npy", np.save), ("m.npz", np.savez)])
def test_pickles_are_refused(tmp_path, name, write):
    write(tmp_path / name, np.array([[{}, {}]]))
    with pytest.raises(InputError, match=r"[Oo]bject"):
        read(tmp_path / name)


def test_an_absurd_shape_is_refused_before_reading(tmp_path):
    banner = "%%MatrixMarket matrix coordinate real general\n"
    for sizes in ("2000000000 2 1", "9 9 90000000000"):
        (tmp_path / "m.mtx").write_text(f"{banner}{sizes}\n1 1 1\n")
        with pytest.raises(InputError, match="The limit is"):
            read(tmp_path / "m.mtx")


@pytest.mark.parametrize(
    "suffix", ["xlsx", "parquet", "npy", "npz", "mtx", "h5ad", "rds", "h5", "biom", "sav", "dta"]
)
def test_a_foreign_file_gets_an_input_error(tmp_path, suffix):
    (path := tmp_path / f"t.{suffix}").write_text("not this format\n")
    with pytest.raises(InputError, match=path.name):
        read(path)
