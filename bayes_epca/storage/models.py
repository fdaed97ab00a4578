"""A result, with its estimator's parameters, as one file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayes_epca.data.schema import Schema
from bayes_epca.errors import InputError
from bayes_epca.families import Likelihood
from bayes_epca.results import Result
from bayes_epca.storage import archive

FORMAT = "bayes-epca"


def save(result: Result, parameters: dict[str, Any], path: str | Path, overwrite: bool) -> Path:
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters = parameters | {"random_state": None}
    kind = "point" if result.posterior is None else "posterior"
    archive.write(
        path, FORMAT, {"estimator": kind, "parameters": parameters, "fit": result}, overwrite
    )
    return Path(path).expanduser()


def read_model(path: str | Path, family: Any) -> tuple[Result, dict[str, Any]]:
    """`family` gives any custom families, alone or in a list or a mapping."""
    given = list(family.values()) if isinstance(family, Mapping) else np.ravel([family]).tolist()
    found = archive.read(path, FORMAT, {x.name: x for x in given if isinstance(x, Likelihood)})
    try:
        result, parameters = found["fit"], found["parameters"]
        return result, parameters | {"family": _shared(parameters["family"], result.schema)}
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} does not hold a whole model. Save it again.") from error


def _shared(family: Any, schema: Schema) -> Any:
    """A file has a copy for each column, but a composition is the columns that share one object."""
    if not isinstance(family, Mapping):
        return family
    groups = [schema.columns[group.sources] for group in schema.groups]
    first = {name: names[0] for names in groups for name in names}
    return {name: family.get(first.get(name), own) for name, own in family.items()}
