"""Among the factorisations of one Θ, the one with the least penalty.

Θ = left · rightᵀ is unchanged when left is multiplied by an invertible M and right by M⁻ᵀ. Only the
priors have curvature along such moves, so an optimiser that is scaled to the likelihood crawls
along them. Finding the best M needs no pass over the table.
"""

import numpy as np
import scipy.optimize

from bayes_epca.core import Parameters
from bayes_epca.priors.joint import Normals
from bayes_epca.terms import Terms

#: A few steps are enough, since the main optimiser finishes the job.
MOST_STEPS = 6


def balanced(
    terms: Terms, row_weight: np.ndarray, priors: Normals, params: Parameters
) -> tuple[Parameters, float]:
    """The better parameters, and the fall in the penalty. The covariates must be standardised."""
    (left, right), k = params.sides(terms), params.rank
    size, weight = left.shape[1], row_weight[:, None]
    # The places in `left` and `right` that hold parameters. The rest hold designs, which stay.
    of_rows = np.arange(k + params.row_coef.shape[1])
    of_columns = np.r_[:k, len(of_rows) : size]
    moving = np.ix_(of_columns, of_rows)
    rows, columns = (np.einsum("imm->m", x.precision) / len(x.precision) for x in priors)
    curvature = np.outer(row_weight @ left[:, of_columns] ** 2, rows)
    curvature += np.outer(len(right) * columns, np.mean(right[:, of_rows] ** 2, axis=0))
    scale = (curvature + 1) ** -0.5

    def moved(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        change = np.eye(size)
        change[moving] += scale * x.reshape(scale.shape)
        inverse = np.linalg.inv(change)
        return left @ change[:, of_rows], right @ inverse.T, inverse

    def penalty(x: np.ndarray) -> tuple[float, np.ndarray]:
        rows, whole, inverse = moved(x)
        columns = whole[:, of_columns]
        by_row, by_column = weight * priors[0].slope(rows), priors[1].slope(columns)
        value = np.vdot(by_row, rows - priors[0].mean)
        value += np.vdot(by_column, columns - priors[1].mean)
        slope = (left.T @ by_row)[of_columns]
        slope -= inverse[np.ix_(of_columns, of_columns)].T @ by_column.T @ whole[:, of_rows]
        return value / 2, (scale * slope).ravel()

    start = np.zeros(scale.size)
    if not start.size:
        return params, 0.0
    options = {"maxiter": MOST_STEPS, "gtol": 1e-8}
    best = scipy.optimize.minimize(penalty, start, jac=True, method="CG", options=options)
    rows, whole, _ = moved(best.x)
    return Parameters.from_stacked(rows, whole[:, of_columns], k), penalty(start)[0] - best.fun
