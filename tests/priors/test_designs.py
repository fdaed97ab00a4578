"""The priors of a study's design, and their sparse algebra, against dense forms from SciPy."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

import bayes_epca as be
from bayes_epca._jax import double
from bayes_epca.inference.start.setup import set_up
from bayes_epca.inference.vi import group_system
from bayes_epca.inference.vi.expectations import GroupSums
from bayes_epca.inference.vi.group_system import GroupSystem
from bayes_epca.priors import scores
from tests import studies

FORMULA = "pH + (1 + pH | site) + (1 | year)"


@pytest.fixture(scope="module")
def problem():
    study = studies.sites(0, "gaussian", count=5, each=4, d=3)
    rows = study.rows.assign(year=np.resize(list("abc"), 20), time=np.arange(20.0))
    smooth = be.priors.Smooth("time", knots=8)
    estimator = be.EPCA(
        2, "gaussian", formula=FORMULA, score_formula="treatment", score_prior=smooth
    )
    found = estimator._encode(study.X, row_covariates=rows)[-1]
    return set_up(found.at_rank(2), None, 0).problem


def test_the_scores_prior_is_the_matrix_normal_with_its_covariance_integrated_out(problem):
    design, prior, rng = problem.terms.scores, problem.priors.scores, np.random.default_rng(0)
    Z, gaps = design.expand(np.eye(design.size)), []
    for _ in range(3):
        A, hyper = rng.normal(size=(20, 2)), rng.normal(0, 0.5, prior.hyper.size)
        K, root = np.eye(20) + Z * scores.variances(design, hyper) @ Z.T, np.eye(2) + 0.3
        # p(A) = p(A | Σ) p(Σ) / p(Σ | A) at any Σ, where p(Σ) is a power of its determinant.
        exact = scipy.stats.matrix_normal.logpdf(A, rowcov=K, colcov=root)
        exact -= scipy.stats.invwishart.logpdf(root, 18, A.T @ np.linalg.solve(K, A))
        gaps.append(exact - float(double(prior.log_density)(design, np.ones(20), A, hyper)))
    assert np.ptp(gaps) < 1e-8


def test_the_ridge_is_the_dense_one(problem):
    design, prior = problem.terms.scores, problem.priors.scores
    Z, ridge = design.expand(np.eye(design.size)), prior.ridge(design)
    covariance = np.linalg.inv(Z.T @ Z + np.diag(1 / ridge.variances))
    assert_allclose(ridge.solve(np.eye(design.size)), covariance, atol=1e-10)
    assert_allclose(ridge.posterior_variances(), np.diag(covariance))


def test_the_joint_step_and_variances_are_those_of_the_dense_system(problem, monkeypatch):
    # The variances then have a Monte Carlo error of at most √(2 / 5000), or 2%.
    monkeypatch.setattr(group_system, "PROBES", 5000)
    groups, prior, rng = problem.terms.groups, problem.priors.groups, np.random.default_rng(0)
    prior = prior.with_common_moved(rng.normal(size=(13, 1)))
    Z, X, W = groups.sparse().toarray(), problem.row_design, rng.uniform(1, 5, (3, 20))
    slopes, (away, tight, common) = rng.normal(size=(3, 15)), prior.normals()
    cross = np.einsum("il,ji,im->jlm", Z, W, X)
    system = GroupSystem(groups, GroupSums(slopes[:, 2:], cross, groups.pairs.reduce(W.T).T), tight)
    covariance = np.linalg.inv(np.einsum("im,ji,ir->jmr", X, W, X) - system.lost)

    both = np.hstack([X, Z])
    hessian = scipy.linalg.block_diag(*(both.T * w @ both for w in W), np.diag(common[:, 0]))
    gradient = np.r_[slopes.ravel(), (common * prior.parts().common)[:, 0]]
    for j, unit in enumerate(prior.common_units):
        own = np.eye(58)[15 * j + 2 : 15 * j + 15] - unit * np.eye(58)[45:]
        hessian, gradient = (
            hessian + own.T * tight[:, j] @ own,
            gradient + own.T @ (tight * away)[:, j],
        )
    columns, effects, shared = system.newton(prior, covariance, slopes[:, :2], np.inf)
    step = np.r_[np.hstack([columns, effects.T]).ravel(), shared[:, 0]]
    assert_allclose(step, -np.linalg.solve(hessian, gradient), atol=0.02)
    variances = np.diag(np.linalg.inv(hessian[:45, :45])).reshape(3, 15)
    assert_allclose(np.einsum("jmm->jm", covariance), variances[:, :2])
    assert_allclose(system.variances(covariance)[1].T, variances[:, 2:], rtol=0.06)


@double
def test_the_samplers_coordinates_have_the_jacobian_that_they_claim(problem):
    groups, prior, rng = problem.terms.groups, problem.priors.groups, np.random.default_rng(0)
    pairs = groups.pairs.reduce(rng.uniform(1, 5, (20, 3))).T
    sums = GroupSums(np.zeros((3, 13)), np.zeros((3, 13, 1)), pairs)
    centring, size = GroupSystem(groups, sums, prior.normals()[1]).centring(), prior.hyper.size
    params = jax.tree.map(lambda x: rng.normal(size=x.shape), problem.padded(problem.null_model))
    on_device = jax.tree.map(jax.numpy.asarray, (centring, problem, params))

    def actual(flat):
        hyper, coef, jacobian = on_device[0].actual(
            *on_device[1:], flat[:size], flat[size:].reshape(13, 3)
        )
        return jax.numpy.concatenate([hyper, coef.ravel()]), jacobian

    gaps, slopes = [], jax.jit(lambda x: (jax.jacfwd(actual, has_aux=True)(x), actual(x)[0]))
    for flat in rng.normal(0, 0.5, (3, size + 39)):
        (matrix, claimed), found = jax.device_get(slopes(flat))
        gaps.append(np.linalg.slogdet(matrix)[1] - claimed)
        hyper, z = centring.coordinates(problem, params, found[:size], found[size:].reshape(13, 3))
        assert_allclose(np.r_[hyper, z.ravel()], flat, atol=1e-8)
    assert np.ptp(gaps) < 1e-8
