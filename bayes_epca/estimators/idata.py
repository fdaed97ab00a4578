"""A posterior as an ArviZ object, with the user's labels."""

import io
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayes_epca
from bayes_epca.data.encoding import densified
from bayes_epca.estimators import outputs
from bayes_epca.estimators.fitted import Fit
from bayes_epca.inference import cells
from bayes_epca.inference.convergence import arviz

#: A sparse table with more cells than this is left out, since the object lists every cell.
MOST_OBSERVED = 5_000_000


def coordinate(labels: pd.Index) -> np.ndarray:
    """Labels that NetCDF can store and xarray can select by. A repeat becomes `name (2)`."""
    if labels.is_unique and labels.dtype.kind in "iuf":
        return labels.to_numpy()
    names = pd.Series([str(label) for label in labels], dtype=object)
    repeat = names.groupby(names).cumcount()
    return np.array(
        [f"{name} ({n + 1})" if n else name for name, n in zip(names, repeat, strict=True)],
        dtype=object,
    )


def posterior_variables(
    fit: Fit,
) -> tuple[dict[str, tuple[tuple[str, ...], np.ndarray]], dict[str, Any]]:
    """Name → (dimensions, (draws, …) values), and the dimensions' coordinates.

    The table's columns are `feature`, since ArviZ's plots reserve the name `column`.
    """
    assert fit.posterior is not None
    problem, coding = fit.problem, fit.encoding
    factors = fit.posterior.draws.factors
    p, q = int(problem.intercept), int(problem.row_effect)
    variables = {
        "scores": (("row", "component"), factors.scores),
        "loadings": (("component", "feature"), factors.loadings),
        "singular_values": (("component",), fit.lengths(fit.posterior.draws)),
        "intercept": (("feature",), factors.column_coef[:, :p].sum(axis=1)),
        "coef": (("covariate", "feature"), factors.column_coef[:, p:]),
        "row_effect": (("row",), factors.row_coef[:, :, :q].sum(axis=2)),
        "trait_coef": (("row", "trait"), factors.row_coef[:, :, q:]),
    }
    absent = {"intercept": not p, "row_effect": not q}
    kept: dict[str, Any] = {n: v for n, v in variables.items() if v[1].size and not absent.get(n)}
    coords: dict[str, Any] = {
        "row": coordinate(coding.rows),
        "feature": coordinate(coding.schema.labels),
        "component": [f"PC{number + 1}" for number in range(factors.rank)],
        "covariate": list(coding.row_design.kept),
        "trait": list(coding.column_design.kept),
    }
    if scales := outputs.prior_scales(coding, problem, fit.posterior.draws.hyper):
        kept["prior_scale"] = ("term",), np.column_stack(list(scales.values()))
        coords["term"] = list(scales)
    found = outputs.dispersions(coding.schema, problem, fit.posterior.draws.free)
    for name, (labels, values) in found.items():
        dimension = "feature" if len(problem.blocks) == 1 else f"{name}_column"
        kept[name] = (dimension, f"{name}_level")[: values.ndim - 1], values
        if labels is not None:
            coords[dimension] = coordinate(labels)
    used = {dimension for dimensions, _ in kept.values() for dimension in dimensions}
    return kept, {name: values for name, values in coords.items() if name in used}


def _by_chain(fit: Fit, variables: dict[str, Any], coords: dict[str, Any]) -> xr.Dataset:
    assert fit.posterior is not None
    return by_chain(*fit.posterior.shape, variables, coords)


def by_chain(
    chains: int, draws: int, variables: dict[str, Any], coords: dict[str, Any]
) -> xr.Dataset:
    """From name → (dimensions, values), with the draws of all chains on the first axis."""
    data = {
        name: (("chain", "draw", *dimensions), values.reshape(chains, draws, *values.shape[1:]))
        for name, (dimensions, values) in variables.items()
    }
    attributes = {
        "inference_library": "bayes-epca",
        "inference_library_version": bayes_epca.__version__,
    }
    return xr.Dataset(
        data, {"chain": np.arange(chains), "draw": np.arange(draws), **coords}, attributes
    )


def sample_stats(statistics: dict[str, np.ndarray], deepest: int) -> xr.Dataset:
    """From (chains, draws) arrays. `az.diagnose` reads `reached_max_treedepth`."""
    statistics = statistics | {"reached_max_treedepth": statistics["tree_depth"] >= deepest}
    chains, draws = statistics["tree_depth"].shape
    return by_chain(chains, draws, {name: ((), x.ravel()) for name, x in statistics.items()}, {})


def to_netcdf(idata: Any) -> bytes:
    """A file's bytes. HDF5 crashes the process if the disk fills while it writes to one."""
    tree, buffer = idata if isinstance(idata, xr.DataTree) else idata.to_datatree(), io.BytesIO()
    tree.to_netcdf(buffer, engine="h5netcdf")
    return buffer.getvalue()


def build(fit: Fit) -> Any:
    assert fit.posterior is not None
    idata = arviz().from_dict({})
    posterior = _by_chain(fit, *posterior_variables(fit))
    posterior.attrs |= {
        "family": ", ".join(family.name for family in fit.problem.families),
        "epsilon": float(fit.problem.epsilon),
        "verdict": fit.verdict,
    }
    idata["posterior"] = posterior
    if fit.posterior.sampled:
        depth = fit.posterior.convergence.own_depth or fit.posterior.settings.max_tree_depth
        idata["sample_stats"] = sample_stats(fit.posterior.statistics, depth)
    if fit.problem.stored and np.prod(fit.problem.shape) > MOST_OBSERVED:
        return idata
    values = outputs.observed(fit.encoding.schema, fit.problem)
    row, column = np.nonzero(~np.isnan(values))
    idata["observed_data"] = xr.Dataset({"X": ("cell", values[row, column])})
    positions = {"cell_row": row, "cell_column": column}
    idata["constant_data"] = xr.Dataset(
        {name: ("cell", at.astype(np.int32)) for name, at in positions.items()}
    )
    return idata


def log_likelihood(fit: Fit) -> xr.Dataset:
    """Each observation's weighted log density. A softmax group is one observation."""
    assert fit.posterior is not None
    problem, draws = densified(fit.problem, "The table"), fit.posterior.draws
    seen = np.zeros(problem.shape, dtype=bool)
    for block in problem.blocks:
        weight = block.cell_weights(np.ones(len(seen))).reshape(len(seen), -1, block.family.width)
        seen[:, block.columns[:: block.family.width]] = weight.max(axis=2) > 0
    slot = np.cumsum(seen).reshape(seen.shape) - 1
    values = np.empty((len(draws), int(seen.sum())))
    for rows, _, block, eta in cells.slabs(problem, draws):
        density, weight = cells.log_likelihood(block, eta)
        at = slot[rows, block.columns[:: block.family.width]]
        values[:, at[weight > 0]] = (density * weight * problem.row_weight[rows, None])[
            :, weight > 0
        ]
    grouped = any(family.width > 1 for family in problem.families)
    return _by_chain(fit, {"X": (("observation" if grouped else "cell",), values)}, {})


def posterior_predictive(fit: Fit, seed: int) -> xr.Dataset:
    """A new value of each observed cell for each draw."""
    assert fit.posterior is not None
    problem, schema, draws = fit.problem, fit.encoding.schema, fit.posterior.draws
    seen, rng = ~np.isnan(outputs.observed(schema, problem)), np.random.default_rng(seed)
    slot = np.cumsum(seen).reshape(seen.shape) - 1
    values = np.empty((len(draws), int(seen.sum())))
    for rows, index, block, eta in cells.slabs(problem, draws):
        new = schema.means(schema.groups[index], block.family.draw(rng, eta))
        mask = seen[rows, block.columns]
        values[:, slot[rows, block.columns][mask]] = new[:, mask]
    return _by_chain(fit, {"X": (("cell",), values)}, {})
