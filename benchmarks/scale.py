"""Time, memory and usefulness on large tables. All fits are Poisson with row effects."""

import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse
import scipy.special
from common import DATA, cold, load, peak_gib, say, timed
from point import floor
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import bayes_epca as be
from bayes_epca.cli import app


def fit(source, k):
    X = anndata.read_h5ad(source, backed="r") if isinstance(source, Path) else load(source)
    seconds, found = timed(be.EPCA(k, "poisson", row_effect=True).fit, X)
    say(
        f"{X.shape}: {seconds:.0f} s, {peak_gib():.2f} GiB, ε {found.epsilon_:.3f}.",
        found._result.verdict,
    )
    return seconds, found.scores_, found.components_


def accuracy(scores, name):
    """Of the 15 nearest neighbours, by five-fold cross-validation."""
    labels = pd.read_csv(DATA / "large" / f"{name}_rows.csv", index_col=0).iloc[:, 0].to_numpy()
    return f"{cross_val_score(KNeighborsClassifier(15), scores, labels).mean():.3f}"


def against_pca(name, scores):
    logs = (1e4 * normalize(load(name).astype(float), "l1")).log1p()
    plain = PCA(scores.shape[1], random_state=0).fit_transform(logs)
    say(f"Accuracy {accuracy(scores, name)}, against {accuracy(plain, name)} for PCA of logs.")


def pbmc():
    """All 16,791 genes at rank 10, and the sorted cell types."""
    against_pca("pbmc", cold(fit, "pbmc", 10)[1])


def news():
    """A billion cells at rank 10, and the newsgroups."""
    seconds, scores, loadings = cold(fit, "news", 10)
    least = min(floor(len(scores), loadings.shape[1], 10, block, 2) for block in (64, 256))
    say(f"One blocked pass takes {least:.2f} s, so the fit took {seconds / least:.0f} of them.")
    say(f"Ten words hold up to {np.sort(loadings**2)[:, -10:].sum(axis=1).max():.1%} of an axis.")
    against_pca("news", scores)


def write_counts(path, n, d=2000, k=5, rows=25_000):
    """Rank-5 counts, about 50 in each row. A row's counts fall in columns by its own shares."""
    rng = np.random.default_rng(0)
    loadings, levels = rng.normal(0, 0.35, (k, d)), rng.normal(0, 1, d)
    # Rows are drawn from 2,000 profiles, so that no row of the file needs its own d means.
    shares = np.cumsum(np.exp(rng.normal(size=(2000, k)) @ loadings + levels), axis=1)
    edges = (shares / shares[:, -1:] + np.arange(2000)[:, None]).ravel()
    parts = []
    for _ in range(n // rows):
        profile = np.sort(rng.integers(2000, size=rows))
        row = np.repeat(np.arange(rows), rng.poisson(50 * rng.lognormal(0, 0.3, rows)))
        column = np.searchsorted(edges, profile[row] + rng.random(len(row))) % d
        cells = np.ones(len(row), np.float32), (rng.permutation(rows)[row], column)
        parts.append(scipy.sparse.csr_matrix(cells, (rows, d)))
    anndata.AnnData(scipy.sparse.vstack(parts)).write_h5ad(path)


def million():
    """Simulated files of 2,000 columns, streamed from disk, at rank 5."""
    with tempfile.TemporaryDirectory() as folder:
        for n in (250_000, 1_000_000):
            cold(write_counts, path := Path(folder) / f"{n}.h5ad", n)
            cold(fit, path, 5)


def command(*arguments):
    seconds, _ = timed(app, list(map(str, arguments)), standalone_mode=False)
    say(f"The command line, with its files and report: {seconds:.0f} s, {peak_gib():.2f} GiB.")


def streamed():
    """A simulated file of 400,000 × 2,000 at rank 5, through the library and the command line."""
    with tempfile.TemporaryDirectory() as folder:
        cold(write_counts, path := Path(folder) / "cells.h5ad", 400_000)
        cold(fit, path, 5)
        model = "--family", "poisson", "--row-effect", "-k", 5
        cold(command, "fit", path, *model, "--out", Path(folder) / "fit")


def fit_shapes(count):
    rng, most = np.random.default_rng(0), 0
    for extra in range(count):
        theta = 1 + 0.5 * rng.normal(size=(30 + extra, 1)) @ rng.normal(size=(1, 8))
        be.EPCA(1, "poisson").fit(rng.poisson(np.exp(theta)))
        most = max(most, Path("/proc/self/maps").read_bytes().count(b"\n"))
        if extra % 50 == 49:
            say(f"{extra + 1} shapes: at most {peak_gib():.2f} GiB and {most:,} memory maps.")


def many_shapes():
    """Modes of tables of 300 shapes, in one process."""
    cold(fit_shapes, 300)


def ordinal_fit(top):
    rng = np.random.default_rng(0)
    shares = scipy.special.expit(rng.normal(size=(400, 2)) @ rng.normal(0, 0.6, (2, 10)))
    model = be.EPCA(2, be.families.Ordinal(range(top + 1)))
    seconds, found = timed(model.fit, rng.binomial(top, shares))
    say(f"0 to {top}: {seconds:.1f} s.", found._result.verdict)


def levels():
    """Ordinal scales of several lengths, on 400 × 10."""
    for top in (5, 11, 12, 25, 50, 100):
        cold(ordinal_fit, top)


def sample_pbmc2k():
    seconds, found = timed(be.BayesianEPCA(10, "poisson", row_effect=True).fit, load("pbmc2k"))
    run = found._result.posterior
    say(f"{seconds:.0f} s, {run.gradients:,} gradients, {peak_gib():.2f} GiB, {run.settings}.")
    say(found._result.verdict)


def posterior():
    """NUTS on all of pbmc2k at rank 10."""
    cold(sample_pbmc2k)
