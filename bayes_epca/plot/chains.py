"""ArviZ's plots of the chains, for quantities that the model identifies."""

import warnings
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bayes_epca import arguments
from bayes_epca.errors import InputError
from bayes_epca.inference.mcmc import convergence
from bayes_epca.plot import canvas
from bayes_epca.results import result_of
from bayes_epca.results.estimates import labelled_dispersions

KINDS = ("trace", "rank", "ess", "energy")
#: Beyond this many singular values, the rest appear only if they are among the worst-mixing.
LEADING = 4


def watched(estimator: Any, worst: int = 3) -> Any:
    """An ArviZ object of the leading singular values and the `worst` others by bulk ESS."""
    result = result_of(estimator)
    posterior = result.posterior_for("A plot of the chains")
    if not posterior.sampled:
        raise InputError("A variational fit has no chains to diagnose. Use method='nuts'.")
    schema, seed = result.schema, posterior.settings.seed
    found = convergence.identified(result.problem, posterior.draws, seed)
    length = "length of rotated scores" if result.rotation_name else "singular value"
    names = [f"{length} {number + 1}" for number in range(result.rank)]
    names += [
        f"Θ[{canvas.text(result.encoding.rows[i], 16)}, {canvas.text(schema.labels[j], 16)}]"
        for i, j in zip(*convergence.sampled_cells(result.problem.shape, seed), strict=True)
    ]
    values = [result.lengths(posterior.draws), found["cells of Θ"]]
    for name, (labels, draws) in labelled_dispersions(result, sampled=True).items():
        values.append(draws.reshape(len(draws), -1))
        for index in np.ndindex(draws.shape[1:]):
            parts = [] if labels is None else [canvas.text(labels[index[0]]), *map(str, index[1:])]
            names.append(f"{name}[{', '.join(parts)}]" if parts else name)

    chains = _halved(np.hstack(values).reshape(*posterior.statistics["lp"].shape, -1))
    shape, leading = chains.shape[:2], min(result.rank, LEADING)
    others = leading + np.flatnonzero(np.ptp(chains[:, :, leading:], axis=(0, 1)) > 0)
    slowest = others[np.argsort(convergence.mixing(chains[:, :, others])[1], kind="stable")]
    variables: dict[str, Any] = {}
    for at in [*range(leading), *slowest[: arguments.whole("worst", worst, int(not leading))]]:
        # A DataTree reads a slash as a path, and labels may repeat.
        name = names[at].replace("/", "∕")
        name += f" ({len(variables) + 1})" * (name in variables)
        variables[name] = ("chain", "draw"), chains[:, :, at].astype(float)
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    idata = convergence.arviz().from_dict({})
    idata["posterior"] = xr.Dataset(variables, coords)
    statistics = {name: (("chain", "draw"), _halved(x)) for name, x in posterior.statistics.items()}
    idata["sample_stats"] = xr.Dataset(statistics, coords)
    return idata


def _halved(chains: np.ndarray) -> np.ndarray:
    """A lone chain as its two halves, since ArviZ compares chains."""
    half = chains.shape[1] // 2
    return chains if len(chains) > 1 else chains[0, : 2 * half].reshape(2, half, *chains.shape[2:])


def diagnostics(
    estimator: Any, kind: str = "trace", *, worst: int = 3, figure: Figure | None = None
) -> Figure:
    """ArviZ's "trace", "rank" or "ess" plot of the singular values and the `worst` slowest-mixing
    cells of Θ and dispersions, or its "energy" plot.

    It fills an empty `figure`, or a new pyplot one, and returns it. A lone chain is shown as its
    two halves.
    """
    if kind not in KINDS:
        raise InputError(f"Unknown kind {kind!r}. Choose from {', '.join(KINDS)}.")
    idata = watched(estimator, worst)
    size = figure_size(idata, kind)
    return draw(idata, kind, canvas.new_figure(size) if figure is None else figure)


def figure_size(idata: Any, kind: str) -> tuple[float, float]:
    count = len(idata["posterior"].data_vars)
    if kind == "energy":
        return canvas.SIZE
    return 8, 0.4 + (1.45 * count if kind == "trace" else 2.1 * -(-count // 2))


def draw(idata: Any, kind: str, figure: Figure) -> Figure:
    """Draw `watched` quantities on our own axes, which keeps ArviZ away from pyplot."""
    az, names = convergence.arviz(), list(idata["posterior"].data_vars)
    if kind == "energy":
        grid = figure.subplots(squeeze=False)[0]
    elif kind == "trace":
        grid = figure.subplots(len(names), 2, squeeze=False, width_ratios=[1, 2])
    else:
        rows = -(-len(names) // 2)
        grid = np.array([figure.add_subplot(rows, 2, at + 1) for at in range(len(names))])
    with warnings.catch_warnings():
        # These concern ArviZ's own calls to its libraries, which a user cannot change.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        (_draw_collection if hasattr(az, "PlotCollection") else _draw_axes)(az, idata, kind, grid)

    for ax in figure.axes:
        canvas.axes(ax).tick_params(labelsize=8)
        for label in (ax.title, ax.xaxis.label, ax.yaxis.label):
            label.set_fontsize(9)
    return figure


def _shades(idata: Any) -> list[str]:
    chains = idata["posterior"].sizes["chain"]
    return [canvas.PALETTE[chain % len(canvas.PALETTE)] for chain in range(chains)]


def _draw_axes(az: Any, idata: Any, kind: str, grid: np.ndarray) -> None:
    """ArviZ 0.23 takes axes."""
    if kind == "trace":
        colors = {"color": _shades(idata)}
        az.plot_trace(idata, axes=grid, compact=False, chain_prop=colors, show=False)
    elif kind == "rank":
        az.plot_rank(idata, ax=grid, colors=_shades(idata), show=False)
    elif kind == "ess":
        az.plot_ess(idata, kind="evolution", ax=grid, textsize=8, show=False)
    else:
        az.plot_energy(idata, ax=grid[0], fill_color=canvas.PALETTE[:2], textsize=8, show=False)


def _draw_collection(az: Any, idata: Any, kind: str, grid: np.ndarray) -> None:
    """ArviZ 1 takes a collection that maps each variable to its axes."""
    data = idata["posterior"].to_dataset()

    def on(axes: np.ndarray, data: xr.Dataset, **aesthetics: Any) -> dict[str, Any]:
        tree = xr.DataTree(xr.Dataset({"figure": np.array(axes[0].figure, dtype=object)}))
        targets = [xr.DataArray(np.array(ax, dtype=object)) for ax in axes]
        # A lone axes is given to every variable, whatever ArviZ calls them.
        lone = len(targets) == 1
        tree["plot"] = targets[0] if lone else xr.Dataset(dict(zip(data, targets, strict=True)))
        collection = az.PlotCollection(data, tree, backend="matplotlib", **aesthetics)
        return {"plot_collection": collection, "backend": "matplotlib"}

    by_chain = {"aes": {"color": ["chain"], "overlay": ["chain"]}, "color": _shades(idata)}
    if kind == "trace":
        bare = dict.fromkeys(["credible_interval", "point_estimate", "point_estimate_text"], False)
        az.plot_dist(idata, sample_dims=["draw"], visuals=bare, **on(grid[:, 0], data, **by_chain))
        thin = {"trace": {"width": 0.6, "alpha": 0.7}, "xlabel": False}
        az.plot_trace(idata, visuals=thin, **on(grid[:, 1], data, **by_chain))
    elif kind == "rank":
        az.plot_rank(idata, **on(grid, data, **by_chain))
    elif kind == "ess":
        named = {f"ess_{part}_line": {"label": part} for part in ("bulk", "tail")}
        az.plot_ess_evolution(idata, visuals=named, **on(grid, data, aes={}))
        grid[0].legend(frameon=False, fontsize=8)
    else:
        energy = xr.Dataset({"Energy": ("energy", [0, 0])}, {"energy": ["marginal", "transition"]})
        colors = {"aes": {"color": ["energy"]}, "color": list(canvas.PALETTE[:2])}
        az.plot_energy(idata, show_bfmi=False, **on(grid, energy, **colors))
