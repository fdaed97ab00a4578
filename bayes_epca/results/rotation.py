"""Rotated and re-signed copies of a fit."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bayes_epca import arguments
from bayes_epca._jax import Array
from bayes_epca.core import Parameters
from bayes_epca.data.table import show
from bayes_epca.errors import InputError
from bayes_epca.inference import axes
from bayes_epca.linalg import procrustes
from bayes_epca.results import simple_structure
from bayes_epca.results.result import Result

METHODS = ("varimax", "promax", "procrustes")


def rotated(result: Result, method: str, normalize: bool, power: float) -> Result:
    if method not in METHODS:
        raise InputError(f"Unknown rotation {method!r}. Choose from {', '.join(METHODS)}.")
    arguments.real("power", power, 1, np.inf, closed=True)
    result.refuse_metric("A rotation")
    active = result.rank - result.faded
    if active < 2:
        return result
    weight = result.problem.row_weight
    point = axes.fix_signs(axes.diagonalise(result.point.leading(active), weight))
    lengths = axes.singular_values(point, weight)
    if lengths[-1] <= 1e-12 * lengths[0]:
        raise InputError(
            "The last component is zero, so there is no rotation. Fit fewer components."
        )

    def solve(params: Parameters, weight: Array, start: Array) -> tuple[Parameters, Array]:
        """The rotated parameters, and the pattern of the orthogonal solution."""
        lengths = axes.singular_values(params, weight)
        pattern = params.loadings.mT * lengths[..., None, :]
        turn = np.eye(params.rank) if start is None else procrustes(pattern, start)
        if method != "procrustes":
            turn = simple_structure.varimax(pattern, turn, normalize)
        simple = pattern @ turn
        if method == "promax":
            turn = simple_structure.promax(pattern, turn, power)
        change = turn.mT * lengths[..., None, :]
        change /= np.linalg.norm(change, axis=-1, keepdims=True)
        scores, loadings = params.scores @ np.linalg.inv(change), change @ params.loadings
        return params.replace(scores=scores, loadings=loadings), simple

    reference, pattern = solve(point, weight, None)
    order = np.argsort(-axes.singular_values(reference, weight), kind="stable")
    reference = axes.fix_signs(axes.rotate(reference, np.eye(point.rank)[:, order]))
    if result.posterior is None:
        scores = np.hstack([reference.scores, result.point.scores[:, active:]])
        loadings = np.vstack([reference.loadings, result.point.loadings[active:]])
        turned = reference.replace(scores=scores, loadings=loadings)
        return _replaced(result, turned, method)
    draws = result.posterior.draws
    # A rotation depends on the scores only through their Gram matrix.
    stand_in = draws.params.replace(scores=draws.score_roots(weight))
    ones = np.ones(point.rank)
    turned = solve(axes.diagonalise(stand_in, ones), ones, pattern)[0]
    axes.rotate_in_place(turned, axes.matching(turned.loadings @ reference.loadings.T))
    scores = draws.params.scores @ axes.score_change(draws.params, turned)
    return _replaced(result, turned.replace(scores=scores), method)


def anchored(result: Result, rows: Mapping[Any, int], columns: Mapping[Any, int]) -> Result:
    wanted: dict[int, float] = {}
    for anchors, labels, values, what in (
        (rows, result.encoding.rows, result.point.scores, "row"),
        (columns, result.schema.labels, result.point.loadings.T, "column"),
    ):
        for label, number in anchors.items():
            at = np.flatnonzero(labels == label)
            if len(at) != 1:
                raise InputError(
                    f"An anchor must name one {what}, but {len(at)} are {show(label)}."
                )
            axis = arguments.whole("An anchor's component", abs(number), 1, result.rank) - 1
            sign = -1.0 if values[at[0], axis] * number < 0 else 1.0
            if wanted.setdefault(axis, sign) != sign:
                raise InputError(
                    f"The anchors for component {axis + 1} disagree. Keep one of them."
                )
    flip = np.diag([wanted.get(axis, 1.0) for axis in range(result.rank)])
    params = result.point if result.posterior is None else result.draws.params
    return _replaced(result, axes.rotate(params, flip), result.rotation_name)


def _replaced(result: Result, params: Parameters, name: str) -> Result:
    """A copy with new parameters, which are the point estimate's or those of all the draws."""
    if result.posterior is None:
        return result.replace(point=params, rotation_name=name)
    old = result.draws
    change = axes.score_change(old.params, params)
    roots, coef = jax.tree.map(lambda x: x @ change, (old.roots, old.score_coef))
    params = jax.tree.map(lambda x: x.astype(old.params.scores.dtype), params)
    posterior = result.posterior.replace(
        draws=old.replace(params=params, roots=roots, score_coef=coef)
    )
    return result.replace(
        point=posterior.draws.mean().params, posterior=posterior, rotation_name=name
    )
