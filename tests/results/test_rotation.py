import numpy as np
import pytest
from statsmodels.multivariate.factor_rotation import rotate_factors

import bayes_epca as be
from tests.simulate import planted


@pytest.fixture(scope="module")
def fit():
    return be.EPCA(3).fit(planted("gaussian", k=3, signal=2)[0])


def pattern(fit):
    return fit.components_.T * fit.singular_values_


def test_varimax_matches_statsmodels(fit):
    scale = fit.singular_values_[0]
    expected = rotate_factors(pattern(fit) / scale, "varimax", tol=1e-10, max_tries=5000)[0] * scale
    found = pattern(fit.rotate("varimax", normalize=False))
    order = np.argsort(-np.linalg.norm(expected, axis=0))
    np.testing.assert_allclose(np.abs(found), np.abs(expected[:, order]), atol=1e-4)


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_a_rotation_keeps_theta_and_carries_to_new_rows(fit, method):
    turned, X = fit.rotate(method), planted("gaussian", k=3, signal=2)[0]
    np.testing.assert_allclose(turned.fitted(), fit.fitted(), atol=1e-10)
    np.testing.assert_allclose(turned.transform(X), turned.scores_, atol=1e-8)
    assert turned.explained_deviance_ratio_.sum() == pytest.approx(
        fit.explained_deviance_ratio_.sum()
    )
    correlated = np.abs(np.corrcoef(turned.scores_.T) - np.eye(3)).max() > 1e-6
    assert correlated == (method == "promax")


def test_anchors_set_signs_and_leave_the_original(fit):
    before = fit.scores_.copy()
    anchored = fit.anchor({4: 1, 9: -2}, columns={0: 3})
    assert anchored.scores_[4, 0] > 0 > anchored.scores_[9, 1] and anchored.components_[2, 0] > 0
    assert fit.anchor({4: -1}).scores_[4, 0] < 0
    np.testing.assert_allclose(anchored.fitted(), fit.fitted(), atol=1e-12)
    np.testing.assert_array_equal(fit.scores_, before)
    with pytest.raises(be.InputError, match="must name one row"):
        fit.anchor({"nobody": 1})


@pytest.mark.slow
def test_varimax_recovers_the_five_traits_of_bfi(table):
    loadings = be.EPCA(5, "ordinal").fit(table("bfi")).rotate("varimax")
    strongest = loadings.frame("loadings").mul(loadings.singular_values_).abs().idxmax(axis=1)
    by_trait = strongest.groupby(strongest.index.str[0]).agg(lambda items: items.mode()[0])
    assert by_trait.is_unique
    assert np.sum(strongest.to_numpy() == by_trait[strongest.index.str[0]].to_numpy()) >= 24
