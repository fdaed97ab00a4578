"""From any factorisation to principal axes, and matching axes across draws."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayes_epca._jax import Array
from bayes_epca.core import Parameters, Problem
from bayes_epca.priors.fixed_effects import LearnedEffects


def regression(design: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The (p, n) matrix that gives a vector's weighted least-squares coefficients."""
    root = np.sqrt(weight)
    return np.linalg.pinv(design * root[:, None]) * root


def centre(problem: Problem, params: Parameters, orthogonal: bool) -> Parameters:
    """Move what the designs can express into their coefficients. Θ is unchanged.

    The scores are centred, and with `orthogonal` also cleared of the covariates. With row effects,
    a covariate's mean effect on the columns goes to the row effects, so its effects are relative.
    """
    rows, columns, null = problem.row_design, problem.column_design, problem.null_space
    weight, constant = problem.row_weight, int(problem.terms.rows.constant)
    on_rows, both = regression(rows, weight), np.hstack([columns, null])

    in_columns = params.loadings @ np.linalg.pinv(both).T
    loadings = params.loadings - in_columns @ both.T
    row_coef = params.row_coef + params.scores @ in_columns[..., : columns.shape[1]]
    on_constant = np.zeros_like(on_rows)
    on_constant[:constant] = regression(rows[:, :constant], weight)
    in_rows, shared = (on_rows if orthogonal else on_constant) @ params.scores, on_rows @ row_coef
    column_coef = params.column_coef + in_rows @ loadings + shared @ columns.T
    column_coef = column_coef - column_coef @ null @ null.T
    if problem.row_effect and problem.terms.rows.widths:
        ones = columns[:, 0] - null @ (null.T @ columns[:, 0])
        # The covariates are centred as they move, so that the row effects stay centred too.
        centring = np.eye(len(on_rows)) - on_constant @ rows
        common = column_coef @ ones / (ones @ ones) @ centring.T
        column_coef = column_coef - common[..., None] * ones
        shared[..., 0] -= common
    scores = params.scores - rows @ in_rows
    return Parameters(scores, loadings, column_coef, row_coef - rows @ shared)


def principal_axes(problem: Problem, params: Parameters, orthogonal: bool = False) -> Parameters:
    """The same Θ with orthonormal loadings and orthogonal, centred scores, strongest first."""
    return diagonalise(centre(problem, params, orthogonal), problem.row_weight)


def with_moved_corner(problem: Problem, hyper: Array, old: Parameters, new: Parameters) -> Array:
    """Give the fourth corner the part of it that `centre` has moved into the coefficients."""
    effects = problem.priors.fixed_effects
    if not isinstance(effects, LearnedEffects) or (explained := effects.explained) is None:
        return hyper
    moved = (new.coefs[1] - old.coefs[1])[..., explained.coefs] / effects.units[:, None]
    return explained.with_corner_moved(hyper, np.linalg.pinv(explained.prior.traits) @ moved)


def score_change(old: Parameters, new: Parameters) -> np.ndarray:
    """The (…, k, k) map from the old scores to those that go with the new loadings."""
    return old.loadings @ np.linalg.pinv(new.loadings)


def expressed(problem: Problem, params: Parameters, like: Parameters) -> Parameters:
    """Express the rows of `params` on the axes of `like`, which span the same space."""
    k, q = params.rank, params.row_coef.shape[1]
    basis = np.hstack([like.loadings.T, problem.column_design, problem.null_space])
    right = params.right(problem.terms)
    right[:, k + q :] -= like.column_coef.T
    return like.with_rows(params.left(problem.terms) @ (np.linalg.pinv(basis)[: k + q] @ right).T)


def diagonalise(params: Parameters, weight: np.ndarray) -> Parameters:
    """The SVD of scores · loadings under row weights. The scores carry the singular values."""
    if params.rank == 0:
        return params
    frame, triangle = np.linalg.qr(params.loadings.mT)
    scores = params.scores @ triangle.mT
    rotation = np.linalg.svd(np.linalg.qr(scores * np.sqrt(weight)[:, None], mode="r"))[2]
    return params.replace(scores=scores @ rotation.mT, loadings=rotation @ frame.mT)


def singular_values(params: Parameters, weight: np.ndarray) -> np.ndarray:
    """The weighted lengths of the score columns."""
    return np.sqrt(np.einsum("...ik,...ik,i->...k", params.scores, params.scores, weight))


def rotate(params: Parameters, rotation: np.ndarray) -> Parameters:
    """Apply an orthogonal (…, k, k) matrix to the components."""
    scores, loadings = params.scores @ rotation, rotation.mT @ params.loadings
    return params.replace(scores=scores, loadings=loadings)


def fix_signs(params: Parameters) -> Parameters:
    """Make each component's largest loading positive. Among near ties, the first decides."""
    size = np.abs(params.loadings)
    largest = np.argmax(size >= size.max(axis=1, keepdims=True) * (1 - 1e-4), axis=1)
    signs = np.where(params.loadings[np.arange(params.rank), largest] < 0, -1.0, 1.0)
    return rotate(params, np.diag(signs))


def matching(overlap: np.ndarray) -> np.ndarray:
    """For (draws, k, k) overlaps with a reference, the signed permutations that best match it."""
    permutations = np.zeros_like(overlap)
    for permutation, table in zip(permutations, overlap, strict=True):
        pairs = linear_sum_assignment(np.abs(table), maximize=True)
        permutation[pairs] = np.where(table[pairs] < 0, -1, 1)
    return permutations


def mean_axes(draws: Parameters, weight: np.ndarray) -> Parameters:
    """The leading axes of the mean of scores · loadings over draws, by subspace iteration."""
    count = len(draws.scores)
    loadings = draws.loadings[-1].astype(float)
    for _ in range(4):
        scores = np.mean(draws.scores @ (draws.loadings @ loadings.T), axis=0)
        inner = (scores.T * weight) @ draws.scores
        loadings = np.linalg.qr((inner @ draws.loadings).sum(axis=0).T / count)[0].T
    scores = np.mean(draws.scores @ (draws.loadings @ loadings.T), axis=0)
    mean = Parameters(scores, loadings, draws.column_coef.mean(axis=0), draws.row_coef.mean(axis=0))
    return diagonalise(mean, weight)


def rotate_in_place(draws: Parameters, rotations: np.ndarray) -> None:
    """`rotate` for (draws, …) arrays too large to copy."""
    for index, rotation in enumerate(rotations):
        turned = rotate(draws[index], rotation)
        draws.scores[index], draws.loadings[index] = turned.scores, turned.loadings


def align(problem: Problem, draws: Parameters) -> None:
    """Match each draw's order and signs to the axes of the posterior mean, in place."""
    weight = problem.row_weight
    few = draws[:: max(1, len(draws.scores) // 200)]
    reference = fix_signs(mean_axes(few, weight))
    frame = reference.scores / np.maximum(singular_values(reference, weight), 1e-300)
    lengths = singular_values(draws, weight)
    by_scores = draws.scores.mT @ (frame * weight[:, None]).astype(draws.scores.dtype)
    by_loadings = draws.loadings @ reference.loadings.T.astype(draws.loadings.dtype)
    permutations = matching(by_scores / np.maximum(lengths, 1e-300)[..., None] + by_loadings)
    strongest = np.argsort(-np.einsum("sk,skl->l", lengths, np.abs(permutations)), kind="stable")
    rotate_in_place(draws, permutations[:, :, strongest])
