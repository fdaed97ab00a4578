"""A posterior as an ArviZ object, with the user's labels."""

import io
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_epca._version import __version__
from bayes_epca.data.encoding import densified
from bayes_epca.data.table import check_bytes
from bayes_epca.inference.mcmc.convergence import arviz
from bayes_epca.results import cellwise, effects
from bayes_epca.results.estimates import labelled_dispersions, term_scales
from bayes_epca.results.result import Result
from bayes_epca.results.user_table import observed

#: A sparse table with more cells than this is left out, since the object lists every cell.
MOST_OBSERVED = 5_000_000


_EFFECTS = {
    "score_coef": ("score_covariate", "component"),
    "fourth_corner": ("covariate", "trait"),
    "group_coef": ("level", "feature"),
}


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


def posterior_variables(result: Result) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each variable's dimensions and draws by name, and the coordinates of the dimensions.

    The table's columns are called `feature`, since ArviZ's plots reserve the name `column`.
    """
    problem, encoding = result.problem, result.encoding
    params = result.draws.params
    p, q = int(problem.intercept), int(problem.row_effect)
    variables = {
        "scores": (("row", "component"), params.scores),
        "loadings": (("component", "feature"), params.loadings),
        "singular_values": (("component",), result.lengths(result.draws)),
        "intercept": (("feature",), params.column_coef[:, :p].sum(axis=1)),
        "coef": (("covariate", "feature"), params.column_coef[:, p:]),
        "row_effect": (("row",), params.row_coef[:, :, :q].sum(axis=2)),
        "trait_coef": (("row", "trait"), params.row_coef[:, :, q:]),
    }
    absent = {"intercept": not p, "row_effect": not q}
    kept: dict[str, Any] = {n: v for n, v in variables.items() if v[1].size and not absent.get(n)}
    coords: dict[str, Any] = {
        "row": coordinate(encoding.rows),
        "feature": coordinate(encoding.schema.labels),
        "component": result.component_labels,
        "covariate": list(encoding.row_design.kept),
        "trait": list(encoding.column_design.kept),
    }
    for name, dimensions in _EFFECTS.items():
        values, *labels = effects.KINDS[name](result, result.draws)
        if values.size:
            kept[name] = dimensions, values
            if name == "group_coef":
                labels[0] = pd.Index([f"{term}={level}" for term, level in labels[0]])
            coords = dict(zip(dimensions, map(coordinate, labels), strict=True)) | coords
    if (signal := effects.signal_draws(result)) is not None:
        kept["phylogenetic_signal"] = (), signal
    if scales := term_scales(result, result.draws.hyper):
        kept["prior_scale"] = ("term",), np.column_stack(list(scales.values()))
        coords["term"] = list(scales)
    for name, (labels, values) in labelled_dispersions(result, sampled=True).items():
        dimension = "feature" if len(problem.blocks) == 1 else f"{name}_column"
        kept[name] = (dimension, f"{name}_level")[: values.ndim - 1], values
        if labels is not None:
            coords[dimension] = coordinate(labels)
    used = {dimension for dimensions, _ in kept.values() for dimension in dimensions}
    return kept, {name: values for name, values in coords.items() if name in used}


def by_chain(shape: tuple[int, ...], variables: dict, coords: dict) -> xr.Dataset:
    """A data set from (dimensions, draws) by name. `shape` is (chains, draws in each)."""
    data = {
        name: (("chain", "draw", *dimensions), values.reshape(*shape, *values.shape[1:]))
        for name, (dimensions, values) in variables.items()
    }
    attributes = {
        "inference_library": "bayes-epca",
        "inference_library_version": __version__,
    }
    numbers = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    return xr.Dataset(data, numbers | coords, attributes)


def sample_stats(statistics: dict[str, np.ndarray], deepest: int) -> xr.Dataset:
    """The sampler's statistics, with the `reached_max_treedepth` that `az.diagnose` reads."""
    statistics = statistics | {"reached_max_treedepth": statistics["tree_depth"] >= deepest}
    variables = {name: ((), x.ravel()) for name, x in statistics.items()}
    return by_chain(statistics["tree_depth"].shape, variables, {})


def to_netcdf(idata: Any) -> bytes:
    """A file's bytes. HDF5 crashes the process if the disk fills while it writes to one."""
    tree, buffer = idata if isinstance(idata, xr.DataTree) else idata.to_datatree(), io.BytesIO()
    tree.to_netcdf(buffer, engine="h5netcdf")
    return buffer.getvalue()


def as_arviz(result: Result) -> Any:
    """The ArviZ object, which holds the aligned draws, sampler statistics and observed cells."""
    if "idata" in result.cache:
        return result.cache["idata"]
    idata, run = arviz().from_dict({}), result.posterior_for()
    posterior = by_chain(result.posterior_for().shape, *posterior_variables(result))
    posterior.attrs |= {
        "family": ", ".join(family.name for family in result.problem.families),
        "epsilon": float(result.problem.epsilon),
        "verdict": result.verdict,
    }
    idata["posterior"] = posterior
    if run.sampled:
        idata["sample_stats"] = sample_stats(run.statistics, run.settings.max_tree_depth)
    if not result.problem.sparse or result.problem.cells <= MOST_OBSERVED:
        values = observed(result.schema, result.problem)
        row, column = np.array(np.nonzero(~np.isnan(values)), np.int32)
        idata["observed_data"] = xr.Dataset({"X": ("cell", values[row, column])})
        idata["constant_data"] = xr.Dataset(
            {"cell_row": ("cell", row), "cell_column": ("cell", column)}
        )
    return result.cache.setdefault("idata", idata)


def log_likelihood(result: Result) -> xr.Dataset:
    """Each observation's weighted log density. A softmax group is one observation."""
    _check_cells(result, "The pointwise log likelihood")
    problem, draws = densified(result.problem, "The table"), result.draws
    seen = np.zeros(problem.shape, dtype=bool)
    for block in problem.blocks:
        weight = block.cell_weights(np.ones(len(seen))).reshape(len(seen), -1, block.family.width)
        seen[:, block.columns[:: block.family.width]] = weight.max(axis=2) > 0
    slot = np.cumsum(seen).reshape(seen.shape) - 1
    values = np.empty((len(draws), int(seen.sum())))
    for rows, _, block, eta in cellwise.predictor_chunks(problem, draws):
        density, weight = cellwise.log_likelihood(block, eta)
        at = slot[rows, block.columns[:: block.family.width]]
        weighted = density * weight * problem.row_weight[rows, None]
        values[:, at[weight > 0]] = weighted[:, weight > 0]
    grouped = any(family.width > 1 for family in problem.families)
    return by_chain(
        result.posterior_for().shape, {"X": (("observation" if grouped else "cell",), values)}, {}
    )


def posterior_predictive(result: Result) -> xr.Dataset:
    """A new value of each observed cell for each draw."""
    _check_cells(result, "The posterior predictive draws")
    seed = result.posterior_for().settings.seed
    problem, schema, draws = result.problem, result.schema, result.draws
    seen, rng = ~np.isnan(observed(schema, problem)), np.random.default_rng(seed)
    slot = np.cumsum(seen).reshape(seen.shape) - 1
    values = np.empty((len(draws), int(seen.sum())))
    for rows, index, block, eta in cellwise.predictor_chunks(problem, draws):
        new = schema.means(schema.groups[index], block.family.draw(rng, eta))
        mask = seen[rows, block.columns]
        values[:, slot[rows, block.columns][mask]] = new[:, mask]
    return by_chain(result.posterior_for().shape, {"X": (("cell",), values)}, {})


def _check_cells(result: Result, what: str) -> None:
    result.refuse_metric(what)
    size = 8 * len(result.draws) * result.problem.cells
    check_bytes(size, what, "Compare models on held-out cells with select_rank or score")
