"""The stages of a point estimate."""

from collections.abc import Callable

from bayes_epca.core import Problem
from bayes_epca.data.encoding import Encoding
from bayes_epca.errors import InputError
from bayes_epca.estimators.fitting import prepare
from bayes_epca.estimators.fitting.prepare import ModelOptions
from bayes_epca.estimators.validation.settings import greatest_rank, is_share
from bayes_epca.inference import evaluate
from bayes_epca.inference.map.deviance import bregman_sums, null_deviance, reporting_unit
from bayes_epca.inference.map.mode import Mode, fit_mode
from bayes_epca.progress import progress_bars
from bayes_epca.results import Result
from bayes_epca.wording import either, option

MAX_ITER = 5000


def estimate_mode(
    encoding: Encoding,
    problem: Problem,
    options: ModelOptions,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
) -> Result:
    if is_share(options.n_components):

        def at_rank(rank: int) -> Result:
            return estimate_mode(
                encoding, problem, options.replace(n_components=rank), tol, max_iter
            )

        return _for_share(at_rank, float(options.n_components), greatest_rank(problem))

    ranked = prepare.with_rank(problem, options)
    prepare.check_identified(encoding, ranked, options)
    with progress_bars(options.progress) as progress:
        mode = fit_mode(
            prepare.initial_state(ranked, options), tol, max_iter, progress("fitting", None)
        )

    state, deviances, conjugate = mode.state, mode.deviances, 0.0
    if deviances is None:
        half, conjugate = map(float, bregman_sums(state, mode.params))
        deviances = null_deviance(state, mode.params), 2 * half
    return Result(
        encoding, state.problem, mode.params, state.smoothing, deviances, mode.converged,
        _verdict(mode), objective=deviances[1] / 2 + conjugate, trace=mode.trace,
        raw=mode.raw if state.problem.priors.shrinks else None,
        penalty=evaluate.penalty(state.problem, mode.raw) / reporting_unit(state.problem),
        faded=state.faded, covariance_root=mode.covariance_root,
        choices={"precision": state.precision} | mode.choices,
    ).in_units_of(problem.terms)  # fmt: skip


def _verdict(mode: Mode) -> str:
    steps = len(mode.trace)
    if mode.converged:
        return f"The optimiser converged in {steps} steps." if steps else "The fit is exact."
    return (
        f"The optimiser did not converge in {steps} steps. Try a larger {option('max_iter')}; a "
        f"larger {option('epsilon')}, since near 0 there may be no finite optimum; or fewer "
        "components."
    )


def _for_share(fit_at: Callable[[int], Result], share: float, most: int) -> Result:
    """The least rank that explains the share. Axes are not nested, so each rank is refitted."""
    fits: dict[int, Result] = {}

    def enough(rank: int) -> bool:
        fits[rank] = fit_at(rank)
        return bool(fits[rank].deviances[-1] <= (1 - share) * fits[rank].deviances[0])

    rank = _least(enough, most)
    if rank is None:
        best = max(1 - fit.deviances[-1] / fit.deviances[0] for fit in fits.values())
        raise InputError(
            f"No rank explains {share:.0%} of the deviance: the most was {best:.0%}, since the "
            "rest is noise that the priors hold back. Ask for less, or use "
            f"{either('select_rank', 'bayes-epca rank')}."
        )
    return fits[rank]


def _least(enough: Callable[[int], bool], most: int) -> int | None:
    """The least rank up to `most` that is enough, by doubling and then bisection."""
    low, high = 0, min(1, most)
    while not enough(high):
        if high == most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
