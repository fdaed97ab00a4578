"""A fitted estimator as one .npz file: plain arrays, and a JSON tree that refers to them.

Loading builds only the classes listed here, and never unpickles.
"""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_epca
from bayes_epca import families
from bayes_epca.core.problem import Block, Factors, Problem
from bayes_epca.data.design import Design
from bayes_epca.data.encoding import Encoding
from bayes_epca.data.metric import Metric
from bayes_epca.data.schema import Group, Schema
from bayes_epca.errors import InputError
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.bayesian import BayesianEPCA
from bayes_epca.estimators.fitted import Fit
from bayes_epca.estimators.point import EPCA
from bayes_epca.families.base import Family
from bayes_epca.families.dispersion import Dispersion, Thresholds
from bayes_epca.inference.baseline import Smoothing
from bayes_epca.inference.convergence import Convergence
from bayes_epca.inference.coordinates import Draws
from bayes_epca.inference.posterior import Posterior, Settings
from bayes_epca.io.atomic import atomic_path

FORMAT, VERSION = "bayes-epca", 1

# A file names these classes and their fields. Renaming one needs a new VERSION and a migration.
_CLASSES = {
    cls.__name__: cls
    for cls in (
        *(Fit, Encoding, Schema, Group, Design, Problem, Block, Factors, Smoothing, Metric),
        *(Posterior, Draws, Convergence, Settings, Dispersion, Thresholds),
        *families.BY_NAME.values(),
    )
}
_ESTIMATORS = {cls.__name__: cls for cls in (EPCA, BayesianEPCA)}


def save(estimator: BaseEPCA, path: str | Path, overwrite: bool) -> Path:
    arrays: dict[str, Any] = {}
    parameters = estimator.get_params()
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": bayes_epca.__version__,
        "estimator": "EPCA" if isinstance(estimator, EPCA) else "BayesianEPCA",
        "parameters": _pack(parameters, arrays),
        "fit": _pack(estimator._fitted, arrays),
    }
    with atomic_path(path, overwrite) as temporary, temporary.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return Path(path)


def load(path: str | Path, family: Any = None) -> Any:
    """Read an estimator that `save` wrote.

    Code is never saved, so a fit with a custom family needs it again as `family`. Several are
    given as a list, and are told apart by their names.
    """
    given = list(family.values()) if isinstance(family, Mapping) else np.ravel([family]).tolist()
    customs = {member.name: member for member in given if isinstance(member, Family)}
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError(header["format"])
            if header["version"] > VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade bayes-epca to {header['written_by']} or later."
                )
            estimator = _ESTIMATORS[header["estimator"]](
                **_unpack(header["parameters"], arrays, customs)
            )
            estimator._fit = _unpack(header["fit"], arrays, customs)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole bayes-epca model: it is cut short, damaged, or another kind of "
            "file. Use a file that an estimator's save method wrote."
        ) from error
    return estimator


def _pack(value: Any, arrays: dict[str, Any]) -> Any:
    """JSON for a value. Anything but a scalar is an object whose `type` says how to rebuild it."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"type": "array", "name": name}
    if isinstance(value, pd.Index):
        labels = _pack(value.tolist(), arrays)
        return {"type": "index", "labels": labels, "names": _pack(list(value.names), arrays)}
    if isinstance(value, Mapping):
        return {
            "type": "dict",
            "items": [[_pack(x, arrays) for x in pair] for pair in value.items()],
        }
    if isinstance(value, tuple | list | pd.Series):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {"type": kind, "items": [_pack(item, arrays) for item in value]}
    if isinstance(value, pd.Timestamp):
        return {"type": "time", "value": value.isoformat()}
    if dataclasses.is_dataclass(value) and type(value) in _CLASSES.values():
        fields = {f.name: _pack(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, "fields": fields}
    if isinstance(value, Family):
        return {"type": "custom_family", "name": value.name}
    raise InputError(
        f"A {type(value).__name__} ({value!r}) cannot be saved. Use text or numbers as labels."
    )


def _unpack(node: Any, arrays: Any, customs: dict[str, Family]) -> Any:
    if not isinstance(node, dict):
        return node

    def inner(child: Any) -> Any:
        return _unpack(child, arrays, customs)

    match node["type"]:
        case "array":
            return arrays[node["name"]]
        case "index":
            return pd.Index(inner(node["labels"])).set_names(inner(node["names"]))
        case "dict":
            return {inner(key): inner(value) for key, value in node["items"]}
        case "tuple" | "list":
            return (tuple if node["type"] == "tuple" else list)(map(inner, node["items"]))
        case "time":
            return pd.Timestamp(node["value"])
        case "custom_family" if node["name"] not in customs:
            raise InputError(
                f"This model uses the custom family {node['name']!r}, and code is not saved. Build "
                "it again and pass it: load(path, family=…)."
            )
        case "custom_family":
            return customs[node["name"]]
    return _CLASSES[node["type"]](**{name: inner(x) for name, x in node["fields"].items()})
