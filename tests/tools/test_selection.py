import numpy as np
import pytest
import scipy.stats

import bayes_epca as be
from bayes_epca.data.folds import cell_folds
from bayes_epca.data.inputs import as_table
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


@pytest.mark.slow
def test_a_planted_rank_is_found_and_noise_has_none():
    estimator, ranks = be.EPCA(family="poisson"), range(6)
    found = [
        be.select_rank(
            estimator, planted("poisson", 150, 30, 3, signal=0.6, seed=seed)[0], ranks
        ).best_rank
        for seed in range(10)
    ]
    assert found.count(3) >= 9
    noise = planted("poisson", 150, 30, signal=0)[0]
    assert be.select_rank(estimator, noise, ranks).best_rank == 0


def test_the_score_is_the_held_out_density_and_epsilon_is_searched():
    X = planted("poisson", 150, 30, 3, signal=0.6)[0]
    result = be.select_rank(be.BayesianEPCA(family="poisson"), X, [0, 3], epsilons=[0.03, 10])
    assert (result.best_rank, result.best_epsilon, len(result.table)) == (3, 0.03, 4)
    total = 0
    for rest in cell_folds(as_table(X), 5, np.random.default_rng(0)):
        total += scipy.stats.poisson(rest.frame.mean()).logpmf(X)[rest.frame.isna()].sum()
    assert result.table["score"][0] == pytest.approx(total / X.size)
