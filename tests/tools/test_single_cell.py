import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from scipy.special import xlogy
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import bayes_epca as be
from tests.simulate import planted

COUNTS = planted("poisson")[0]


@pytest.fixture
def adata():
    cells = anndata.AnnData(np.log1p(COUNTS), layers={"counts": scipy.sparse.csr_matrix(COUNTS)})
    cells.obs_names, cells.var_names = [f"c{i}" for i in range(40)], list("abcdefghijkl")
    cells.obs["batch"] = pd.Categorical(["x", "y"] * 20)
    return cells


def test_genes_are_ranked_by_their_poisson_deviance(adata):
    expected = np.outer(COUNTS.sum(axis=1), COUNTS.sum(axis=0)) / COUNTS.sum()
    deviance = 2 * xlogy(COUNTS, COUNTS / expected).sum(axis=0)
    genes = be.select_genes(adata, 5, layer="counts")
    np.testing.assert_allclose(genes["deviance"], deviance)
    assert set(genes.index[genes["selected"]]) == set(adata.var_names[np.argsort(-deviance)[:5]])


def test_a_layer_and_obs_go_in_and_results_come_back_by_label(adata, tmp_path):
    part, estimator = adata[::-1, 2:], be.EPCA(2, "poisson", row_effect=True)
    fit = clone(estimator).fit(part, layer="counts", row_covariates="batch")
    expected = estimator.fit(COUNTS[:, 2:], row_covariates=np.array(["x", "y"] * 20))
    fit.annotate(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    saved = anndata.read_h5ad(tmp_path / "cells.h5ad")
    np.testing.assert_allclose(saved.obsm["X_epca"], expected.scores_, atol=2e-3)
    np.testing.assert_allclose(saved.varm["epca_loadings"][2:].T, expected.components_, atol=2e-3)
    assert not saved.varm["epca_loadings"][:2].any() and saved.uns["epca"]["family"] == "poisson"
    with pytest.raises(be.InputError, match="overwrite=True"):
        fit.annotate(adata)


def test_a_normalised_matrix_is_pointed_to_its_counts(adata):
    with pytest.warns(be.ModelWarning, match="looks normalised.*'counts'"):
        be.EPCA(2, "poisson", row_effect=True).fit(adata)
    with pytest.raises(be.InputError, match=r"looks normalised.*'counts'"):
        be.select_genes(adata)
    with pytest.raises(be.InputError, match=r"no layer 'raw'.*'counts'"):
        be.EPCA().fit(adata, layer="raw")


def test_polars_goes_through_a_pipeline_with_its_labels():
    frame = pl.DataFrame(COUNTS, schema=list("abcdefghijkl"))
    estimator = be.EPCA(2, "poisson", row_effect=True)
    scores = clone(estimator).fit_transform(COUNTS)
    steps = make_pipeline(estimator.set_output(transform="polars"), LinearRegression())
    assert steps.fit(frame, scores[:, 1]).score(frame, scores[:, 1]) > 0.9999
    assert estimator.transform(frame[:, ::-1]).columns == ["PC1", "PC2"]
    assert list(estimator.frame("loadings").index) == frame.columns


def test_genes_that_differ_only_between_batches_are_passed_over():
    rng, batch = np.random.default_rng(0), np.arange(200) % 2
    means = np.full((200, 30), 5.0)
    means[batch == 1, :5], means[:100, 5:10] = 30, 12
    X = rng.poisson(means)
    found = be.select_genes(X, 5, batch=batch)
    assert list(np.flatnonzero(be.select_genes(X, 5).selected)) == [0, 1, 2, 3, 4]
    assert list(np.flatnonzero(found.selected)) == [5, 6, 7, 8, 9]
    np.testing.assert_allclose(
        found.deviance, sum(be.select_genes(X[batch == x]).deviance for x in (0, 1))
    )
