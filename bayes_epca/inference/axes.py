"""From any factorisation to principal axes, and matching axes across draws."""

import dataclasses

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors


def regression(design: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(p, n): the map from a vector to its weighted least-squares coefficients."""
    root = np.sqrt(weight)
    return np.linalg.pinv(design * root[:, None]) * root


def centre(problem: Problem, factors: Factors, orthogonal: bool) -> Factors:
    """Move what the designs can express into their coefficients. Θ is unchanged.

    The scores are centred, and with `orthogonal` also cleared of the covariates. With row effects,
    a covariate's mean effect on the columns goes to the row effects, so its effects are relative.
    """
    rows, columns, null = problem.row_design, problem.column_design, problem.null_design
    weight, constant = problem.row_weight, int(problem.terms.rows.constant)
    on_rows, both = regression(rows, weight), np.hstack([columns, null])

    in_columns = factors.loadings @ np.linalg.pinv(both).T
    loadings = factors.loadings - in_columns @ both.T
    row_coef = factors.row_coef + factors.scores @ in_columns[..., : columns.shape[1]]
    on_constant = np.pad(
        regression(rows[:, :constant], weight), ((0, len(on_rows) - constant), (0, 0))
    )
    in_rows, shared = (on_rows if orthogonal else on_constant) @ factors.scores, on_rows @ row_coef
    column_coef = factors.column_coef + in_rows @ loadings + shared @ columns.T
    column_coef = column_coef - column_coef @ null @ null.T
    if problem.row_effect and problem.terms.rows.widths:
        level = columns[:, 0] - null @ (null.T @ columns[:, 0])
        # What stays with the intercepts keeps the row effects centred.
        common = (
            column_coef @ level / (level @ level) @ (np.eye(len(on_rows)) - on_constant @ rows).T
        )
        column_coef = column_coef - common[..., None] * level
        shared[..., 0] -= common
    return Factors(factors.scores - rows @ in_rows, loadings, column_coef, row_coef - rows @ shared)


def principal_axes(problem: Problem, factors: Factors, orthogonal: bool = False) -> Factors:
    """The same Θ with orthonormal loadings and orthogonal, centred scores, strongest first."""
    return diagonalise(centre(problem, factors, orthogonal), problem.row_weight)


def expressed(problem: Problem, factors: Factors, like: Factors) -> Factors:
    """The same Θ with the loadings and column coefficients of `like`, which differ only in form."""
    k, q = factors.rank, factors.row_coef.shape[1]
    inverse = np.linalg.pinv(
        np.hstack([like.loadings.T, problem.column_design, problem.null_design])
    )
    right = factors.right(problem.terms)
    right[:, k + q :] -= like.column_coef.T
    own = factors.left(problem.terms) @ (inverse[: k + q] @ right).T
    return dataclasses.replace(like, scores=own[:, :k], row_coef=own[:, k:])


def diagonalise(factors: Factors, weight: np.ndarray) -> Factors:
    """The SVD of scores · loadings, with rows weighted."""
    if factors.rank == 0:
        return factors
    frame, triangle = np.linalg.qr(factors.loadings.mT)
    scores = factors.scores @ triangle.mT
    rotation = np.linalg.svd(np.linalg.qr(scores * np.sqrt(weight)[:, None], mode="r"))[2]
    return dataclasses.replace(factors, scores=scores @ rotation.mT, loadings=rotation @ frame.mT)


def singular_values(factors: Factors, weight: np.ndarray) -> np.ndarray:
    """The weighted lengths of the score columns."""
    return np.sqrt(np.einsum("...ik,...ik,i->...k", factors.scores, factors.scores, weight))


def turn(factors: Factors, rotation: np.ndarray) -> Factors:
    """Apply an orthogonal (…, k, k) matrix to the components."""
    scores, loadings = factors.scores @ rotation, rotation.mT @ factors.loadings
    return dataclasses.replace(factors, scores=scores, loadings=loadings)


def fix_signs(factors: Factors) -> Factors:
    """Make each component's largest loading positive. Among near ties, the first decides."""
    size = np.abs(factors.loadings)
    largest = np.argmax(size >= size.max(axis=1, keepdims=True) * (1 - 1e-4), axis=1)
    signs = np.where(factors.loadings[np.arange(factors.rank), largest] < 0, -1.0, 1.0)
    return turn(factors, np.diag(signs))


def matching(overlap: np.ndarray) -> np.ndarray:
    """For (draws, k, k) overlaps with a reference, the signed permutations that best match it."""
    permutations = np.zeros_like(overlap)
    for permutation, table in zip(permutations, overlap, strict=True):
        pairs = linear_sum_assignment(np.abs(table), maximize=True)
        permutation[pairs] = np.where(table[pairs] < 0, -1, 1)
    return permutations


def mean_axes(draws: Factors, weight: np.ndarray) -> Factors:
    """The leading axes of the mean of scores · loadings over (draws, …), never formed in full."""
    count = len(draws.scores)
    loadings = draws.loadings[-1].astype(float)
    for _ in range(4):
        scores = np.mean(draws.scores @ (draws.loadings @ loadings.T), axis=0)
        inner = (scores.T * weight) @ draws.scores
        loadings = np.linalg.qr((inner @ draws.loadings).sum(axis=0).T / count)[0].T
    scores = np.mean(draws.scores @ (draws.loadings @ loadings.T), axis=0)
    mean = Factors(scores, loadings, draws.column_coef.mean(axis=0), draws.row_coef.mean(axis=0))
    return diagonalise(mean, weight)


def turn_in_place(draws: Factors, rotations: np.ndarray) -> None:
    """`turn` for (draws, …) arrays too large to copy."""
    for index, rotation in enumerate(rotations):
        turned = turn(draws[index], rotation)
        draws.scores[index], draws.loadings[index] = turned.scores, turned.loadings


def align(problem: Problem, draws: Factors) -> None:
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
    turn_in_place(draws, permutations[:, :, strongest])
