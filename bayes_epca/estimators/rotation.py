"""Rotated and re-signed copies of a fit."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import numpy as np

from bayes_epca.core.terms import Factors
from bayes_epca.data.table import show
from bayes_epca.errors import InputError
from bayes_epca.estimators import arguments
from bayes_epca.estimators.fitted import Fit
from bayes_epca.inference import axes, rotations
from bayes_epca.inference.draws import Draws

if TYPE_CHECKING:
    from bayes_epca.estimators.base import BaseEPCA

Estimator = TypeVar("Estimator", bound="BaseEPCA")
METHODS = ("varimax", "promax", "procrustes")


def rotated(estimator: Estimator, method: str, normalize: bool, power: float) -> Estimator:
    if method not in METHODS:
        raise InputError(f"Unknown rotation {method!r}. Choose from {', '.join(METHODS)}.")
    arguments.real("power", power, 1, np.inf, closed=True)
    fit = estimator._fitted
    fit.refuse_metric("A rotation")
    live = fit.point.rank - fit.faded
    if live < 2:
        return copy.copy(estimator)
    weight = fit.problem.row_weight
    point = axes.fix_signs(axes.diagonalise(fit.point.leading(live), weight))
    lengths = axes.singular_values(point, weight)
    if lengths[-1] <= 1e-12 * lengths[0]:
        raise InputError(
            "The last component is zero, so there is no rotation. Fit fewer components."
        )

    def solve(
        factors: Factors, weight: np.ndarray, start: np.ndarray | None
    ) -> tuple[Factors, np.ndarray]:
        """The rotated factors, and the orthogonal solution's pattern."""
        lengths = axes.singular_values(factors, weight)
        pattern = factors.loadings.mT * lengths[..., None, :]
        turn = np.eye(factors.rank) if start is None else rotations.procrustes(pattern, start)
        if method != "procrustes":
            turn = rotations.varimax(pattern, turn, normalize)
        simple = pattern @ turn
        if method == "promax":
            turn = rotations.promax(pattern, turn, power)
        change = turn.mT * lengths[..., None, :]
        change /= np.linalg.norm(change, axis=-1, keepdims=True)
        scores, loadings = factors.scores @ np.linalg.inv(change), change @ factors.loadings
        return dataclasses.replace(factors, scores=scores, loadings=loadings), simple

    reference, pattern = solve(point, weight, None)
    order = np.argsort(-axes.singular_values(reference, weight), kind="stable")
    reference = axes.fix_signs(axes.turn(reference, np.eye(point.rank)[:, order]))
    if fit.posterior is None:
        scores = np.hstack([reference.scores, fit.point.scores[:, live:]])
        loadings = np.vstack([reference.loadings, fit.point.loadings[live:]])
        turned = dataclasses.replace(reference, scores=scores, loadings=loadings)
        return _replaced(estimator, turned, method)
    draws = fit.posterior.draws
    # A rotation depends on the scores only through their Gram matrix.
    stand_in = dataclasses.replace(draws.factors, scores=draws.score_roots(weight))
    ones = np.ones(point.rank)
    turned = solve(axes.diagonalise(stand_in, ones), ones, pattern)[0]
    axes.turn_in_place(turned, axes.matching(turned.loadings @ reference.loadings.T))
    scores = draws.factors.scores @ _change(draws.factors, turned)
    return _replaced(estimator, dataclasses.replace(turned, scores=scores), method)


def _change(old: Factors, new: Factors) -> np.ndarray:
    """(…, k, k): what takes the old scores to those that go with the new loadings."""
    return old.loadings @ np.linalg.pinv(new.loadings)


def anchored(
    estimator: Estimator, rows: Mapping[Any, int], columns: Mapping[Any, int]
) -> Estimator:
    fit = estimator._fitted
    wanted: dict[int, float] = {}
    for anchors, labels, values, what in (
        (rows, estimator.row_labels_, fit.point.scores, "row"),
        (columns, estimator.column_labels_, fit.point.loadings.T, "column"),
    ):
        for label, number in anchors.items():
            at = np.flatnonzero(labels == label)
            if len(at) != 1:
                raise InputError(
                    f"An anchor must name one {what}, but {len(at)} are {show(label)}."
                )
            axis = arguments.whole("An anchor's component", abs(number), 1, fit.point.rank) - 1
            sign = -1.0 if values[at[0], axis] * number < 0 else 1.0
            if wanted.setdefault(axis, sign) != sign:
                raise InputError(
                    f"The anchors for component {axis + 1} disagree. Keep one of them."
                )
    flip = np.diag([wanted.get(axis, 1.0) for axis in range(fit.point.rank)])
    factors = fit.point if fit.posterior is None else fit.posterior.draws.factors
    return _replaced(estimator, axes.turn(factors, flip), fit.rotation_name)


def _replaced(estimator: Estimator, factors: Factors, name: str) -> Estimator:
    """A copy with new factors: the point estimate's, or all the draws'."""
    fit: Fit = estimator._fitted
    point, posterior = factors, fit.posterior
    if posterior is not None:
        dtype = posterior.draws.factors.scores.dtype
        old = posterior.draws
        roots = None if old.roots is None else old.roots @ _change(old.factors, factors)
        draws = Draws(jax.tree.map(lambda x: x.astype(dtype), factors), old.free, old.hyper, roots)
        point, posterior = draws.mean().factors, dataclasses.replace(posterior, draws=draws)
    result = copy.copy(estimator)
    result._fit = dataclasses.replace(fit, point=point, posterior=posterior, rotation_name=name)
    return result
