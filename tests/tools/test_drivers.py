"""`find_mode` and `run_nuts` against a regression whose posterior is known."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.stats

import bayes_epca as be
from tests.compiling import compilations
from tests.monte_carlo import largest_z, mean_and_error

RNG = np.random.default_rng(0)
DESIGN = (RNG.normal(size=(30, 1)) + 0.1 * RNG.normal(size=(30, 3))) * [1, 30, 0.1]
Y = pd.Series(DESIGN @ [1, 0.1, 2] + RNG.normal(size=30))
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(3))
MEAN, RATE = COVARIANCE @ DESIGN.T @ Y, scipy.stats.gamma(3, scale=0.5)


def model(design, y, size):
    coef = numpyro.sample("coef", dist.Normal().expand([size]))
    numpyro.sample("rate", dist.Gamma(3.0, 2.0))
    numpyro.sample("y", dist.Normal(numpyro.deterministic("line", design @ coef)), obs=y)


@pytest.mark.compat
def test_the_mode_has_no_jacobian_and_a_second_search_compiles_nothing():
    mode = be.find_mode(model, DESIGN, Y, 3)
    np.testing.assert_allclose(mode.values["coef"], MEAN, atol=1e-4)
    assert mode.values["rate"] == pytest.approx((3 - 1) / 2, abs=1e-4)
    with compilations() as compiled:
        be.find_mode(model, DESIGN, 2 * Y, 3)
    assert compiled == []
    assert be.find_mode(model, DESIGN, Y, 3, start=mode.values).trace[0] == pytest.approx(
        mode.trace[-1]
    )


def test_the_draws_have_the_exact_moments():
    posterior = be.run_nuts(model, DESIGN, Y, 3).idata.posterior
    draws = np.dstack([posterior["coef"], posterior["rate"]])
    means, variances = np.append(MEAN, RATE.mean()), np.append(np.diag(COVARIANCE), RATE.var())
    assert largest_z(mean_and_error(draws), (means, 0)) < 4
    assert largest_z(mean_and_error((draws - means) ** 2), (variances, 0)) < 4


def test_stopping_short_is_reported():
    with pytest.warns(be.ConvergenceWarning, match="larger max_iter"):
        assert not be.find_mode(model, DESIGN, Y, 3, max_iter=3).converged
    with pytest.warns(be.ConvergenceWarning, match="more draws"):
        assert not be.run_nuts(model, DESIGN, Y, 3, draws=10, warmup=10).converged


@pytest.mark.parametrize(
    ("start", "message"),
    [({"slope": 1}, "'slope'.*'coef'"), ({"coef": [1]}, "shape"), ({"rate": -1}, "'rate'")],
)
def test_a_bad_start_is_named(start, message):
    with pytest.raises(be.InputError, match=message):
        be.find_mode(model, DESIGN, Y, 3, start=start)


def test_a_discrete_site_is_refused():
    with pytest.raises(be.InputError, match=r"'coin'.*discrete"):
        be.run_nuts(lambda: numpyro.sample("coin", dist.Bernoulli(0.5)))
