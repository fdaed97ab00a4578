import json
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import bayes_epca as be
from bayes_epca.storage import records
from tests.simulate import planted
from tests.storage.saved import cases

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
SAVED = Path(__file__).parent / "saved"


def mixed():
    X = pd.DataFrame(planted("gaussian", 16, 3, 1, signal=2)[0], columns=["size", "kind", "grade"])
    X = X.assign(kind=np.where(X["kind"] > 0, "x", "y"), grade=np.digitize(X["grade"], [-1, 1]))
    return X.set_axis([f"{i:03}" for i in range(16)]), pd.Series(
        np.resize(["a", "b"], 16), name="batch"
    )


@pytest.mark.compat
@pytest.mark.parametrize("name", ["point", "posterior"])
def test_a_version_1_file_opens_whole_and_saves_again(name, tmp_path):
    X, batch = mixed()
    loaded = be.load(SAVED / f"version_1_{name}.npz")
    expected = pd.read_csv(SAVED / f"version_1_{name}.csv", index_col=0, dtype={"row": str})
    assert list(loaded.row_labels_) == list(X.index)
    np.testing.assert_allclose(loaded.fitted(), expected.iloc[:, 1:], rtol=1e-9)
    scores = loaded.transform(X, row_covariates=batch)
    np.testing.assert_allclose(scores[:, 0], expected["score"], atol=1e-4)
    for again in (be.load(loaded.save(tmp_path / "again")), pickle.loads(pickle.dumps(loaded))):
        assert again.get_params() == loaded.get_params()
        pd.testing.assert_frame_equal(again.frame("loadings"), loaded.frame("loadings"))
        np.testing.assert_array_equal(again.transform(X, row_covariates=batch), scores)


@pytest.mark.parametrize("name", cases.models())
def test_version_1_studies_keep_their_results(name, tmp_path):
    _, X, sides, _ = cases.models()[name]
    loaded = be.load(SAVED / f"version_1_{name}.npz")
    with np.load(SAVED / "version_1_results.npz") as expected:
        for fit in (loaded, be.load(loaded.save(tmp_path / "again.npz"))):
            for kind, found in cases.results(fit, X, sides).items():
                np.testing.assert_allclose(
                    found, expected[f"{name} {kind}"], atol=1e-4, err_msg=kind
                )
    assert loaded.prior_scales_.empty and "Deviance" in loaded.summary()


@pytest.mark.parametrize("name", ["covariates", "mixed", "rotated_posterior"])
def test_a_version_2_file_keeps_its_results(name):
    _, X, sides, _ = cases.models()[name]
    with np.load(SAVED / "version_2_results.npz") as expected:
        loaded = be.load(SAVED / f"version_2_{name}.npz")
        for kind, found in cases.results(loaded, X, sides).items():
            np.testing.assert_allclose(found, expected[f"{name} {kind}"], atol=1e-4, err_msg=kind)


def test_a_file_names_no_class(tmp_path):
    estimator, X, sides, _ = cases.models()["covariates"]
    with np.load(estimator.fit(X, **sides).save(tmp_path / "model.npz")) as arrays:
        header = arrays["header"].tobytes().decode()
    assert '"pooled prior"' in header
    assert not [x for x in (be.EPCA, *records.RECORDS.values()) if f'"{x.__name__}"' in header]


def test_a_custom_family_is_passed_again(tmp_path):
    family, X = be.families.from_log_partition(jnp.exp), planted("poisson")[0]
    fit = be.EPCA(2, family).fit(X)
    path = fit.save(tmp_path / "model.npz")
    with pytest.raises(be.InputError, match="custom family"):
        be.load(path)
    np.testing.assert_array_equal(be.load(path, family).transform(X), fit.transform(X))


def test_nothing_is_overwritten_and_bad_files_are_named(tmp_path):
    fit = be.EPCA().fit(planted("gaussian")[0])
    path = fit.save(tmp_path / "model.npz")
    with pytest.raises(be.InputError, match="exists"):
        fit.save(path)
    with np.load(path) as arrays:
        header = json.loads(arrays["header"].tobytes()) | {"version": 99}
    np.savez(tmp_path / "newer.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8))
    with pytest.raises(be.InputError, match="version 99"):
        be.load(tmp_path / "newer.npz")
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-100])
    (tmp_path / "pickled").write_bytes(pickle.dumps(fit))
    np.savez(tmp_path / "foreign.npz", header=np.array([{}]))
    for name in ("cut", "pickled", "foreign.npz"):
        with pytest.raises(be.InputError, match="not a whole bayes-epca model"):
            be.load(tmp_path / name)
