"""A likelihood that is not an exponential family needs only the methods of `Density`."""

import ast
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import bayes_epca as be
from bayes_epca import families
from bayes_epca._jax import pytree
from tests.simulate import planted

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


@pytree
class Logistic(families.Likelihood):
    """Standard logistic noise about η."""

    name, support, link_name = "logistic", "any finite number", "identity"

    def loss(self, eta, t):
        return jax.nn.softplus(t - eta) + jax.nn.softplus(eta - t)

    def expected(self, eta):
        return eta

    def predictor(self, t):
        return t

    def information(self, eta):
        return jnp.full_like(eta, 1 / 3)

    def admits(self, x):
        return np.isfinite(x)

    def variance(self, eta):
        return jnp.full_like(eta, np.pi**2 / 3)

    def sample(self, key, eta):
        return eta + jax.random.logistic(key, eta.shape)

    def frozen(self, eta):
        return stats.logistic(eta)


THETA = planted("gaussian", 80, 20, signal=2)[1]
X = THETA + np.random.default_rng(1).logistic(size=THETA.shape)


def test_the_density_and_the_deviance_follow_from_the_loss():
    family, law = Logistic(), stats.logistic(THETA)
    np.testing.assert_allclose(family.log_prob(X, THETA), law.logpdf(X))
    np.testing.assert_allclose(family.log_sf(X, THETA), law.logsf(X))
    lost = stats.logistic.logpdf(0) - law.logpdf(X)
    np.testing.assert_allclose(family.deviance(X, THETA), 2 * lost, atol=1e-12)


def test_the_plain_mode_maximises_the_likelihood():
    fit = be.EPCA(2, Logistic(), epsilon=0).fit(X)
    for row, scores in zip(X[:5], fit.scores_, strict=False):
        best = optimize.minimize(
            lambda a, x=row: -stats.logistic.logpdf(x, a @ fit.components_ + fit.intercept_).sum(),
            [0, 0],
        )
        np.testing.assert_allclose(scores, best.x, atol=1e-3)
    np.testing.assert_allclose(fit.transform(X), fit.scores_, atol=1e-4)


@pytest.mark.parametrize("method", ["vi", "nuts"])
def test_intervals_cover_and_the_checks_pass(method):
    fit = be.BayesianEPCA(2, Logistic(), method=method, chains=2).fit(X)
    lower, upper = fit.interval("natural")
    # Θ has about 200 free directions, so its coverage has a standard error of 0.021.
    assert abs(np.mean((lower < THETA) & (upper > THETA)) - 0.9) < 3 * 0.021
    residuals = be.checks.quantile_residuals(fit).to_numpy().ravel()
    assert stats.kstest(residuals, "norm").pvalue > 0.001
    assert 0.001 < be.checks.predictive_checks(fit).loc["dispersion", "p_value"].item() < 0.999


def test_no_other_package_names_a_family_class():
    concrete, package = {x.__name__ for x in families.BY_NAME.values()}, Path(be.__file__).parent
    sources = [x for x in package.rglob("*.py") if "families" not in x.parts[len(package.parts) :]]
    assert len(sources) > 100
    for path in sources:
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        names = {ast.unparse(x) for x in nodes if isinstance(x, ast.Name | ast.Attribute)}
        assert not concrete & {name.removeprefix("families.") for name in names}, path
