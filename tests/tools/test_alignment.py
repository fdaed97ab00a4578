import numpy as np
import pytest
from scipy.stats import special_ortho_group

import bayes_epca as be

pytestmark = pytest.mark.filterwarnings("error")


def cloud(rng, size, count=1500):
    return rng.exponential(size=(count, size)) * 2.0 ** np.arange(size)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_shuffled_moved_cloud_is_put_back(size):
    rng = np.random.default_rng(size)
    source, rotation = cloud(rng, size), special_ortho_group.rvs(size, random_state=rng)
    target = source @ rotation.T + 5
    found = be.align(source, rng.permutation(target))
    assert found.determined
    np.testing.assert_allclose(found.apply(source), target, atol=1e-9)


@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
def test_a_mirror_is_used_only_when_asked():
    source = cloud(np.random.default_rng(0), 3)
    mirrored = source * [-1, 1, 1]
    assert np.linalg.det(be.align(source, mirrored).rotation) == pytest.approx(1)
    np.testing.assert_allclose(
        be.align(source, mirrored, reflection=True).apply(source), mirrored, atol=1e-9
    )


def test_symmetry_is_reported():
    rng = np.random.default_rng(0)
    box = np.stack(np.meshgrid(np.arange(9), np.arange(4)), axis=-1).reshape(-1, 2)
    for source, target in (
        (box, box + 1),
        rng.normal(size=(2, 500, 2)),
        rng.normal(size=(2, 500, 2)) * [1, 3],
    ):
        with pytest.warns(be.ModelWarning, match="undetermined"):
            assert not be.align(source, target).determined
