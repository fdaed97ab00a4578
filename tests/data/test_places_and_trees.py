"""The smooth basis against the exact process, and trees against their known correlation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.gaussian_process.kernels import Matern

import bayes_epca as be
from bayes_epca.data.places import Places
from bayes_epca.data.table import Table
from bayes_epca.data.tree import tree_root
from tests.studies import random_tree


def table(points):
    return Table(pd.DataFrame(points).add_prefix("c"), True, True)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("length", [0.2, 0.6])
def test_smoothing_agrees_with_the_exact_process(dimensions, length):
    rng = np.random.default_rng(0)
    points, new = rng.uniform(size=(150, dimensions)), rng.uniform(size=(40, dimensions))
    points[:10] = points[10:20]  # repeated places
    places = Places.of(be.priors.Smooth(list(table(points).columns)), table(points), np.ones(150))
    share = np.log(length / places.lengths[0]) / np.log(places.lengths[1] / places.lengths[0])
    assert places.length(logit(share)) == pytest.approx(length)
    variances, basis = (
        np.exp(np.polyval(places.spectrum(), 2 * share - 1)),
        places.basis(table(points)),
    )
    kernel, noise = Matern(length, nu=1.5), 0.2 * np.eye(150)
    y = rng.multivariate_normal(np.zeros(150), kernel(points) + noise)
    exact = kernel(new, points) @ np.linalg.solve(kernel(points) + noise, y)
    coef = variances * (basis.T @ np.linalg.solve(basis * variances @ basis.T + noise, y))
    # The posterior's own standard deviation is at least 0.15.
    assert np.std(places.extended(table(new), length)[0] @ coef - exact) < 0.1
    assert_allclose(places.extended(table(points), length)[0], basis, atol=1e-6)
    far, missed = places.extended(table(new + 30), length)
    assert np.abs(far).max() < 1e-6 and missed.min() > 0.99


def test_too_few_places_are_refused():
    with pytest.raises(be.InputError, match="only 2 place"):
        Places.of(be.priors.Smooth("c0"), table([0, 1, 1, 0]), np.ones(4))


def test_a_tree_gives_its_correlation_from_text_a_file_or_a_matrix(tmp_path):
    text, shared = random_tree(np.random.default_rng(0), 12)
    (path := tmp_path / "tree.nwk").write_text(
        "\ufeff" + text.replace(",", ",\r\n") + "\n", "utf-8"
    )
    names = pd.Index([f"sp{j}" for j in range(12)])
    for tree in (text, path, str(path), pd.DataFrame(shared, names, names)):
        root = tree_root(tree, names[::-1], True)
        assert_allclose(root @ root.T, shared[::-1, ::-1], atol=1e-6)


def test_spare_tips_are_pruned_and_names_may_have_spaces():
    root = tree_root("(((A_a:1,'B b':1):1,7:2):5,D:7);", pd.Index(["A a", "B_b", 7]), True)
    assert_allclose(root @ root.T, [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ("((a:1,b:1):1,x:2);", "no tip for the column.*'c'"),
        ("((a:1,b:1):1,c:2,c:1);", "several tips called 'c'"),
        ("((a:1,b:1:1,c:2);", "cannot be read"),
        ("absent.nwk", "cannot be read"),
        (1 - np.eye(3), "distances"),
        (2 * np.eye(3) - 1, "least eigenvalue"),
    ],
)
def test_a_bad_tree_names_its_fault(tree, message):
    with pytest.raises(be.InputError, match=message):
        tree_root(tree, pd.Index(list("abc")), True)
