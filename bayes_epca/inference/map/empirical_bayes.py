"""What the point estimate learns from a variational fit: its priors' scales, and the rank."""

import numpy as np

from bayes_epca._jax import Array
from bayes_epca.core import Parameters, Problem
from bayes_epca.inference import policy
from bayes_epca.inference.optimise.balance import balanced
from bayes_epca.inference.start.spectral import spectral_start
from bayes_epca.inference.state import FitState
from bayes_epca.inference.vi import quasi_likelihood
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.rounds import NOISE_KNOWN, fit_variational
from bayes_epca.linalg import diagonals, matrix_power
from bayes_epca.priors.joint import Normals
from bayes_epca.priors.normal import Normal
from bayes_epca.progress import Tick

#: On a large table, rounds stop once no shrinkage factor moves by this much. A surplus component
#: fades by a few hundredths a round, so a looser limit would keep it.
SHRINKAGE_KNOWN = 0.01
#: The search for a rank starts with this many components, and doubles while none of them fades.
FIRST_RANK, LAST_RANK = 10, 80
#: How many standard errors a real component stands past the longest that pure noise gives.
MARGIN = 1.0
#: A component with less than this share of the least detectable strength is fading to zero.
FADING = 0.5
#: The mode's ε is this share of the mean variance of a cell of Θ, up to a limit.
EPSILON_RATE, MOST_EPSILON = 0.25, 0.1


def learn_priors(
    state: FitState, start: Parameters, tick: Tick
) -> tuple[FitState, Parameters, Array]:
    """The state with its plug-in priors and ε, a start for the mode, and the covariance root.

    That root is a (k, d) R, where RᵀR is the covariance between columns that the components give.
    """
    approx = _approximate(state, start, tick)
    problem = approx.applied(state.problem)
    approx = approx.normalised(problem)
    active = int(np.sum(np.cumprod(_strengths(problem, approx) > FADING)))
    # Unless one stands clear of the noise, they are more likely to spoil a prediction than help.
    active *= bool(np.any(_clearances(problem, approx) > MARGIN))
    if active < state.active:
        # A fading component is held at zero, or else the mode would revive it.
        return learn_priors(state.with_active(active), approx.mean.zeroed_from(active), tick)
    state = state.at(problem)
    priors = plug_in_priors(state, approx)
    start = balanced(problem.terms, problem.row_weight, priors, approx.mean)[0]
    problem = problem.with_priors(plug_in=priors, epsilon=np.array(_epsilon(state, approx)))
    if approx.scores is not None:
        (coef, gram), kept = approx.explained(problem), np.arange(start.rank) < active
        root = matrix_power(gram / problem.row_weight.sum(), 0.5)
        coef = np.vstack([coef, np.zeros(start.rank), root]) * kept
        problem = problem.with_priors(scores=approx.scores.replace(coef=coef))
    return state.at(problem), start, approx.mean.loadings


def learn_groups(state: FitState, start: Parameters, tick: Tick) -> FitState:
    """The plain model with its groups' effects and scales, which are all that it learns."""
    return state.at(state.problem.with_priors(groups=_approximate(state, start, tick).groups))


def choose_rank(state: FitState, most: int, tick: Tick) -> int:
    """The number of components that stand clear of the noise, in a fit with more than enough."""
    tried = min(FIRST_RANK, most)
    while tried:
        wider = state.at(state.problem.at_rank(tried).with_vague_priors())
        approx = _approximate(wider, spectral_start(wider), tick)
        found = int(np.sum(_clearances(approx.applied(wider.problem), approx) > MARGIN))
        if found < tried or tried >= min(most, LAST_RANK):
            return found
        tried = min(2 * tried, most)
    return 0


def plug_in_priors(state: FitState, approx: Approximation) -> Normals:
    """The learned priors as normals, for the mode and for new rows.

    A mode ignores how uncertain the scores are, and would inflate the loadings of a table with few
    columns. So the loadings' precision includes what that uncertainty adds.
    """
    (rows, columns), k = approx.priors(state), approx.mean.rank
    precisions = [rows.precision, columns.precision.copy()]
    precisions[1][:, :k, :k] += (approx.added + approx.added.mT) / 2
    if approx.information is not None:
        # The mode's likelihood is not discounted for over-dispersion, so its priors are stronger.
        whole = approx.information.sum(axis=0, keepdims=True)
        each = approx.information + 1e-6 * whole / len(approx.information)
        for side, x in enumerate((whole, each)):
            precisions[side] = precisions[side] * (x[:, 0] / x[:, 1])[:, None, None]
    return Normal(rows.mean, precisions[0]), Normal(columns.mean, precisions[1])


def _approximate(state: FitState, start: Parameters, tick: Tick) -> Approximation:
    def enough(old: Approximation, new: Approximation) -> bool:
        moved = np.abs(_shrinkage(new) - _shrinkage(old)).max(initial=0)
        return bool(moved < SHRINKAGE_KNOWN and new.noise_change < NOISE_KNOWN)

    rough, quasi = policy.is_large(state.problem), quasi_likelihood.applies(state.problem)
    return fit_variational(state, start, tick, enough if rough else None, quasi)


def _shrinkage(approx: Approximation) -> np.ndarray:
    """For each component and coefficient, the share of its variance that is in the means."""
    shares = []
    for means, covariance in zip(approx.mean.stacked, approx.covariances, strict=True):
        spread = means.var(axis=0)
        shares.append(spread / (spread + diagonals(covariance).mean(axis=0) + 1e-300))
    return np.concatenate(shares)


def _epsilon(state: FitState, approx: Approximation) -> float:
    """The mode's ε, which follows the share of cells observed and falls as Θ becomes certain.

    A point estimate cannot average over its uncertainty, and for a count too low a mean costs far
    more than too high a one. The conjugate prior keeps an uncertain mean away from zero.
    """
    problem = state.problem
    if not problem.priors.learned or not all(family.log_counts for family in problem.families):
        return float(problem.epsilon)
    complete = min(EPSILON_RATE * approx.variance(problem, state.units), MOST_EPSILON)
    return max(min(problem.observed_share, 1.0) * complete, float(problem.epsilon))


def _strengths(problem: Problem, approx: Approximation) -> np.ndarray:
    """Each component's squared singular value over √(n d), which is the least that is detectable.

    Singular values are in standard errors of a cell. They follow from how far the means of the
    scores, and of the loadings, stand out from their own uncertainty.
    """
    k, (n, d) = approx.mean.rank, problem.priors.sizes(problem.context)
    pairs = zip(approx.mean.stacked, approx.covariances, strict=True)
    rows, columns = (means[:, :k] ** 2 / diagonals(spread)[:, :k] for means, spread in pairs)
    return np.sqrt((problem.row_weight @ rows) * columns.sum(axis=0) / (n * d))


def _clearances(problem: Problem, approx: Approximation) -> np.ndarray:
    """How far each noisy singular value stands past √n + √d, the largest that pure noise gives."""
    n, d = problem.priors.sizes(problem.context)
    signal = np.maximum(_strengths(problem, approx.normalised(problem)), 1) * np.sqrt(n * d)
    return np.sqrt((signal + n) * (signal + d) / signal) - np.sqrt(n) - np.sqrt(d)
