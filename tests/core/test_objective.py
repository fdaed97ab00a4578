import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy.special import gammaln

import bayes_epca as be
from bayes_epca import chunks
from bayes_epca.core import Parameters, passes, poisson_kernel
from bayes_epca.core.objective import curvature, objective, row_losses
from bayes_epca.inference.device import on_device
from bayes_epca.inference.policy import cell_dtype
from tests.simulate import planted

pytestmark = pytest.mark.compat
N, D, K, EPSILON, MU0 = 23, 7, 2, 0.3, 1.5


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    X = planted("poisson", N, D, missing=0.2)[0]
    sides = {
        "sample_weight": rng.uniform(0, 2, N),
        "cell_weight": rng.uniform(0, 2, (N, D)),
        "offset": rng.normal(0, 0.3, (N, D)),
    }
    problem = be.EPCA(K, "poisson", epsilon=EPSILON, mu0=MU0, row_effect=True).prepare(X, **sides)
    params = Parameters(*(rng.normal(0, 0.5, shape) for shape in ((N, K), (K, D), (1, D), (N, 1))))
    theta = params.scores @ params.loadings + params.column_coef + params.row_coef
    return problem, params, theta + sides["offset"], X, sides


def pooled(X, sides):
    """Each cell's number of observations, and their sum."""
    weight, row = sides["cell_weight"] * ~np.isnan(X), sides["sample_weight"][:, None]
    return row * (weight + EPSILON), row * (weight * np.nan_to_num(X) + EPSILON * MU0)


@pytest.mark.parametrize("chunk_cells", [10**6, 35])
def test_value_gradient_and_curvature_match_numpy_in_any_chunks(case, chunk_cells, monkeypatch):
    problem, params, theta, X, sides = case
    monkeypatch.setattr(chunks, "CHUNK_CELLS", chunk_cells)
    monkeypatch.setattr(passes, "FEWEST_ROWS", 1)
    with jax.enable_x64(True):
        device = on_device(problem)
        value, slope = jax.jit(jax.value_and_grad(lambda f: objective(device, f)))(params)
        rows, columns = jax.jit(lambda f: curvature(device, f, np.array(0.0)))(params)
    mass, total = pooled(X, sides)
    residual, information = mass * np.exp(theta) - total, mass * np.exp(theta)
    assert float(value) == pytest.approx(np.sum(information - total * theta), rel=1e-12)
    np.testing.assert_allclose(slope.scores, residual @ params.loadings.T, rtol=1e-9)
    np.testing.assert_allclose(slope.loadings, params.scores.T @ residual, rtol=1e-9)
    np.testing.assert_allclose(slope.row_coef[:, 0], residual.sum(axis=1), rtol=1e-9)
    left, right = (
        np.column_stack([x, np.ones(len(x))]) for x in (params.scores, params.loadings.T)
    )
    by_row = np.einsum("ij,ja,jb->iab", information / sides["sample_weight"][:, None], right, right)
    np.testing.assert_allclose(rows, by_row, rtol=1e-9)
    np.testing.assert_allclose(
        columns, np.einsum("ij,ia,ib->jab", information, left, left), rtol=1e-9
    )


def test_the_public_model_is_the_likelihood_times_the_conjugate_prior(case):
    problem, params, theta, X, sides = case
    with jax.enable_x64(True):
        density = jax.jit(lambda p: log_density(be.map_model, (problem,), {}, p)[0])(vars(params))
    mass, total = pooled(X, sides)
    weight = sides["sample_weight"][:, None] * sides["cell_weight"]
    expected = np.sum(total * theta - mass * np.exp(theta)) - np.nansum(weight * gammaln(X + 1))
    assert float(density) == pytest.approx(expected, rel=1e-12)


def test_single_precision_is_kept_for_tables_that_can_bear_it():
    counts = np.random.default_rng(0).poisson(2, (500, 400))
    dtypes = [
        cell_dtype(be.EPCA(0, "poisson", epsilon=1).prepare(X))
        for X in (counts[:50], counts, counts * 100_000)
    ]
    assert dtypes == [np.float64, np.float32, np.float64]
    light = be.EPCA(0, "poisson", epsilon=1).prepare(counts[:50])
    heavy = light.replace(row_weight=1e6 * light.row_weight)
    assert [cell_dtype(x, sampled=True) for x in (light, heavy)] == [np.float32, np.float64]


@pytest.mark.parametrize(
    ("value", "dtype"), [(1 - 1e-6, np.float32), (1e-44, np.float64), (1 - 1e-7, np.float64)]
)
def test_a_proportion_near_an_edge_needs_double_precision(value, dtype):
    X = np.random.default_rng(0).uniform(0.1, 0.9, (200, 30))
    X[7, 3] = value
    assert cell_dtype(be.EPCA(0, "beta", epsilon=1).prepare(X), sampled=True) == dtype


@pytest.mark.parametrize("case", ["plain", "row offset", "column offset", "covariates", "mu0"])
@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
def test_the_count_kernel_equals_the_cell_by_cell_objective(case):
    rng = np.random.default_rng(0)
    X = planted("poisson", missing=0.1 * (case != "plain"))[0]
    sides = {
        "row offset": {"offset": rng.normal(size=40)},
        "column offset": {"offset": rng.normal(size=(1, 12))},
        "covariates": {"row_covariates": rng.normal(size=(40, 1))},
    }.get(case, {})
    estimator = be.EPCA(2, "poisson", row_effect=True, mu0=2 if case == "mu0" else "auto")
    problem = estimator.prepare(X, sample_weight=rng.uniform(0, 2, 40), **sides)
    point = [rng.normal(0, 0.3, (size, 4 + (case == "covariates"))) for size in X.shape]

    def plain(left, right, problem):
        return row_losses(problem, left, right) @ problem.row_weight

    with jax.enable_x64(True):
        value, slopes = jax.jit(jax.value_and_grad(plain, (0, 1)))(*point, problem)
        fast = jax.jit(poisson_kernel.value_and_slopes)(problem, *point)
    for found, expected in zip(fast, (value, *slopes), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("family", ["negative_binomial", "ordinal"])
@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
def test_counted_values_give_the_cell_by_cell_objective(family):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((500, 12)) < 0.1, np.nan, rng.binomial(4, 0.4, (500, 12)))
    problem = be.EPCA(0, family, epsilon=0.1).prepare(X, sample_weight=rng.uniform(0, 2, 500))
    moved = (rng.normal(0, 0.3, problem.dispersions[0].shape),)
    plain, counted = (on_device(problem, np.float64, sampled=x) for x in (False, True))
    assert plain.blocks[0].value_counts is None
    assert counted.blocks[0].value_counts[1].shape == (5, 12)
    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(objective, 2))
        expected, found = (both(x, problem.null_model, moved) for x in (plain, counted))
    assert float(found[0]) == pytest.approx(float(expected[0]), rel=1e-12)
    np.testing.assert_allclose(found[1][0], expected[1][0], rtol=1e-9, atol=1e-9)
