"""Rotations of principal axes towards simple structure. Arrays may have a leading draw axis.

As in factor analysis, they act on the pattern: each loading vector times its singular value. So
varimax keeps the scores uncorrelated, and its loadings are no longer orthogonal.
"""

import numpy as np


def varimax(pattern: np.ndarray, start: np.ndarray, normalize: bool) -> np.ndarray:
    """The orthogonal T that maximises the variance of the squared entries of `pattern` · T.

    With `normalize` (Kaiser's), every column of the table counts alike.
    """
    if normalize:
        lengths = np.linalg.norm(pattern, axis=-1, keepdims=True)
        pattern = pattern / np.maximum(lengths, 1e-8 * lengths.max(initial=1e-300))
    k = start.shape[-1]
    turn = np.array(np.broadcast_to(start, (*pattern.shape[:-2], k, k)))
    # Kaiser's plane rotations: each is the exact optimum in its plane, so no sweep can stall.
    turned = np.moveaxis(pattern @ turn, -1, 0).copy()
    turn = np.moveaxis(turn, -1, 0)
    for _ in range(500):
        largest = 0.0
        for a, b in zip(*np.triu_indices(k, 1), strict=True):
            squares = (turned[a] + 1j * turned[b]) ** 2
            angle = np.angle(np.mean(squares**2, axis=-1) - np.mean(squares, axis=-1) ** 2) / 4
            cos, sin = np.cos(angle)[..., None], np.sin(angle)[..., None]
            for matrix in (turned, turn):
                first, second = matrix[a], matrix[b]
                matrix[a], matrix[b] = cos * first + sin * second, cos * second - sin * first
            largest = max(largest, float(np.abs(angle).max()))
        if largest < (1e-10 if pattern.ndim == 2 else 1e-3):
            break
    return np.moveaxis(turn, 0, -1)


def promax(pattern: np.ndarray, turn: np.ndarray, power: float) -> np.ndarray:
    """The oblique T nearest to the varimax solution `turn` raised to a power."""
    simple = pattern @ turn
    fit = np.linalg.pinv(simple) @ (simple * np.abs(simple) ** (power - 1))
    # Scale so that the oblique scores keep unit variance.
    return turn @ fit * np.linalg.norm(np.linalg.inv(fit), axis=-1)[..., None, :]
