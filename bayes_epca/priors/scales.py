"""Learning log scales by Fisher scoring on their marginal likelihood.

Each function takes, for normal effects, their expected `squares` in units of their prior variance,
and the `shares` of their posterior precision that come from the data. Unlike EM, scoring does not
slow down where those shares are small.
"""

import numpy as np

from bayes_epca.terms import Pair

#: The share of a full step that is taken, since the effects move too, and the longest step.
DAMPING, LONGEST_STEP = 0.6, 0.5


def evidence(squares: np.ndarray, shares: np.ndarray) -> Pair:
    """Each effect's slope in its log scale, and its information about that."""
    return squares - 1, 2 * np.clip(shares, 0, 1) ** 2


def scoring_step(
    slopes: np.ndarray, information: np.ndarray, jacobian: np.ndarray, prior: Pair
) -> np.ndarray:
    """The step for hyperparameters, of which some log scales have this `jacobian`.

    `prior` is the hyperprior's slope and precision.
    """
    slope = slopes @ jacobian + prior[0]
    # Far from the solution the expected information is too low, and the slope limits the step.
    precision = (jacobian.T * information) @ jacobian + np.diag(prior[1] + np.abs(slope))
    return np.clip(DAMPING * np.linalg.solve(precision, slope), -LONGEST_STEP, LONGEST_STEP)
