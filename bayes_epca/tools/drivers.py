"""The package's optimiser and sampler for a NumPyro model of your own."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_feasible

from bayes_epca import arguments
from bayes_epca._jax import double, make_room
from bayes_epca.core import Parameters, Problem
from bayes_epca.core.models import TRACING
from bayes_epca.data.table import some
from bayes_epca.errors import ConvergenceWarning, InputError
from bayes_epca.estimators.validation.settings import checked_settings
from bayes_epca.inference import axes, user_models
from bayes_epca.inference.device import on_device, put
from bayes_epca.inference.mcmc import convergence
from bayes_epca.inference.user_models import BoundModel
from bayes_epca.progress import progress_bars
from bayes_epca.results import idata

#: Only the product of these sites is identified.
FACTOR_SITES = ("scores", "loadings", "row_factor", "column_factor", "core")
#: A site with no start is drawn within this distance of zero, unconstrained. Zero is a saddle.
START_RADIUS = 0.3


@dataclass(frozen=True)
class Optimum:
    #: Every latent and deterministic site.
    values: dict[str, np.ndarray]
    #: The negative log density after each step, up to a constant.
    trace: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Sample:
    #: The ArviZ object, with every latent and deterministic site.
    idata: Any
    converged: bool
    verdict: str


@double
def find_mode(
    model: Callable[..., Any],
    *args: Any,
    start: Mapping[str, Any] | None = None,
    tol: float = 1e-9,
    max_iter: int = 10_000,
    random_state: Any = 0,
    progress: bool | str = "auto",
) -> Optimum:
    """The mode of `model(*args)`, by SVI with `AutoDelta` and L-BFGS.

    `start` gives values for some sites. The measure of `parts.low_rank` is left out, since the
    mode is a property of the objective.
    """
    tol, max_iter = arguments.real("tol", tol, 0, np.inf), arguments.whole("max_iter", max_iter, 1)
    bound, arrays, position, problem = _bind(model, args, start, arguments.seed(random_state))
    optimiser = user_models.UserModelOptimiser(bound, arrays, position, problem)
    with progress_bars(progress) as stage:
        optimiser.run(tol, max_iter, stage("fitting", None))
    if not (converged := bool(optimiser.remaining < tol)):
        message = (
            f"The optimiser did not converge in {len(optimiser.trace)} steps. Try a larger "
            "max_iter. If a scale runs to zero, write its variable as the scale times a "
            "standard one."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    found = user_models.values(bound, arrays, bound.join(optimiser.sites)[None])
    return Optimum({name: x[0] for name, x in found.items()}, np.array(optimiser.trace), converged)


@double
def run_nuts(
    model: Callable[..., Any],
    *args: Any,
    start: Mapping[str, Any] | None = None,
    unidentified: Iterable[str] = (),
    dims: Mapping[str, Iterable[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    chains: int = 4,
    draws: int = 500,
    warmup: int = 500,
    target_accept: float = 0.9,
    max_tree_depth: int = 10,
    random_state: Any = 0,
    progress: bool | str = "auto",
) -> Sample:
    """The posterior of `model(*args)` by NUTS, with chains in parallel, and a verdict on it.

    The verdict covers every site but those named as `unidentified`. Sites called `scores` and
    `loadings` are judged by their product and its singular values. `dims` names each site's axes
    and `coords` labels them, as in ArviZ.
    """
    settings = checked_settings(
        chains, draws, warmup, target_accept, max_tree_depth, random_state, allow_auto=False
    )
    bound, arrays, position, _ = _bind(model, args, start, settings.seed)
    with progress_bars(progress) as stage:
        positions, statistics = user_models.sample(bound, arrays, position, settings, stage)
    sites = user_models.values(bound, arrays, positions.reshape(chains * draws, -1))
    quantities = _identified(sites, set(unidentified), settings.seed)
    if "singular values" in quantities:
        sites.setdefault("singular_values", quantities["singular values"])
    by_chain = {name: x.reshape(chains, draws, -1) for name, x in quantities.items()}
    judged = convergence.assess(by_chain, statistics, max_tree_depth)
    if not judged.passed:
        warnings.warn(judged.verdict(), ConvergenceWarning, stacklevel=3)

    def axes_of(name: str) -> Iterable[str]:
        return (dims or {}).get(name) or [f"{name}_dim_{i}" for i in range(sites[name].ndim - 1)]

    result = convergence.arviz().from_dict({})
    labels = {name: idata.coordinate(pd.Index(x)) for name, x in (coords or {}).items()}
    variables = {name: (axes_of(name), x) for name, x in sites.items()}
    result["posterior"] = idata.by_chain((chains, draws), variables, labels)
    result["sample_stats"] = idata.sample_stats(statistics, max_tree_depth)
    return Sample(result, judged.passed, judged.verdict())


def _bind(
    model: Callable[..., Any], args: tuple[Any, ...], start: Mapping[str, Any] | None, seed: int
) -> tuple[BoundModel, tuple[Any, ...], np.ndarray, Problem | None]:
    """The model, its arrays, a position to start from, and its problem if it has one."""
    make_room()
    args = tuple(on_device(x) if isinstance(x, Problem) else x for x in args)
    leaves, structure = jax.tree.flatten(args)
    leaves = [
        np.asarray(x) if isinstance(x, pd.Series | pd.DataFrame | pd.Index) else x for x in leaves
    ]
    is_array = [isinstance(x, np.ndarray | jax.Array) for x in leaves]
    arrays = put(tuple(x for x, found in zip(leaves, is_array, strict=True) if found))
    fixed = tuple(None if found else x for x, found in zip(leaves, is_array, strict=True))
    bound = BoundModel(model, structure, fixed)

    def shapes(*arrays: Any) -> dict[str, Any]:
        seeded = handlers.substitute(handlers.seed(bound, 0), substitute_fn=init_to_feasible)
        with TRACING:
            trace = handlers.trace(seeded).get_trace(*arrays)
        latent = {n: x for n, x in trace.items() if x["type"] == "sample" and not x["is_observed"]}
        if discrete := [name for name, site in latent.items() if site["fn"].support.is_discrete]:
            raise InputError(f"The sites {some(discrete)} are discrete. Sum them out.")
        return {name: biject_to(x["fn"].support).inv(x["value"]) for name, x in latent.items()}

    latent = tuple((name, x.shape) for name, x in jax.eval_shape(shapes, *arrays).items())
    if not latent:
        raise InputError("The model has no latent sites, so there is nothing to fit.")
    bound, rng = dataclasses.replace(bound, latent=latent), np.random.default_rng(seed)
    sites = {name: rng.uniform(-START_RADIUS, START_RADIUS, shape) for name, shape in latent}
    if start:
        sites |= _unconstrained(bound, arrays, sites, start)
    problem = next((x for x in args if isinstance(x, Problem)), None)
    return bound, arrays, bound.join(sites), problem


def _unconstrained(
    bound: BoundModel,
    arrays: tuple[Any, ...],
    sites: dict[str, np.ndarray],
    start: Mapping[str, Any],
) -> dict[str, np.ndarray]:
    """The latent sites of `start`. It may also hold deterministic ones, as an `Optimum` does."""
    values = user_models.values(bound, arrays, bound.join(sites)[None])
    known = {name: x[0] for name, x in values.items()}
    if unknown := [name for name in start if name not in known]:
        raise InputError(f"start names {some(unknown)}, but the sites are {some(known, 12)}.")
    for name, value in start.items():
        if np.shape(value) != known[name].shape:
            raise InputError(
                f"start[{name!r}] has shape {np.shape(value)}, not {known[name].shape}."
            )
    given = {name: np.asarray(start.get(name, known[name]), dtype=float) for name in sites}
    with TRACING:
        trace = handlers.trace(handlers.substitute(bound, given)).get_trace(*arrays)
    found = {
        name: np.asarray(biject_to(trace[name]["fn"].support).inv(given[name])) for name in sites
    }
    if outside := [name for name, x in found.items() if not np.isfinite(x).all()]:
        raise InputError(f"start puts {some(outside)} on or past the edge of its support.")
    return found


def _identified(
    sites: dict[str, np.ndarray], left_out: set[str], seed: int
) -> dict[str, np.ndarray]:
    """The draws of each quantity that the verdict covers."""
    scores, loadings = sites.get("scores"), sites.get("loadings")
    if scores is None or loadings is None or scores.ndim != 3 or loadings.ndim != 3:
        return {name: x for name, x in sites.items() if name not in left_out}
    (count, n, _), d = scores.shape, loadings.shape[2]
    params = Parameters(scores, loadings, np.zeros((count, 0, d)), np.zeros((count, n, 0)))
    rows, columns = convergence.sampled_cells((n, d), seed)
    return {
        "cells of Θ": np.einsum("sik,ski->si", scores[:, rows], loadings[:, :, columns]),
        "singular values": axes.singular_values(axes.diagonalise(params, np.ones(n)), np.ones(n)),
    } | {name: x for name, x in sites.items() if name not in {*left_out, *FACTOR_SITES}}
