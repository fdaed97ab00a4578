"""A fitted estimator as one file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayes_epca.data.schema import Schema
from bayes_epca.errors import InputError
from bayes_epca.estimators import archive, version_1
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.bayesian import BayesianEPCA
from bayes_epca.estimators.point import EPCA
from bayes_epca.families.base import Family

FORMAT = "bayes-epca"
_ESTIMATORS = {"point": EPCA, "posterior": BayesianEPCA}


def save(estimator: BaseEPCA, path: str | Path, overwrite: bool) -> Path:
    parameters = estimator.get_params()
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    kind = "point" if isinstance(estimator, EPCA) else "posterior"
    contents = {"estimator": kind, "parameters": parameters, "fit": estimator._fitted}
    archive.write(path, FORMAT, contents, overwrite)
    return Path(path).expanduser()


def load(path: str | Path, family: Any = None) -> Any:
    """Read an estimator that `save` wrote.

    Code is never saved, so a fit with a custom family needs it again as `family`. Several are
    given as a list, and are told apart by their names.
    """
    given = list(family.values()) if isinstance(family, Mapping) else np.ravel([family]).tolist()
    found = archive.read(path, FORMAT, {x.name: x for x in given if isinstance(x, Family)})
    try:
        kind = (
            version_1.ESTIMATORS[found["estimator"]]
            if found["version"] == 1
            else found["estimator"]
        )
        estimator = _ESTIMATORS[kind](**found["parameters"])
        estimator._fit = found["fit"]
        estimator.family = _shared(estimator.family, estimator._fit.encoding.schema)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} does not hold a whole model. Save it again.") from error
    return estimator


def _shared(family: Any, schema: Schema) -> Any:
    """A file has a copy for each column, but a composition is the columns that share one object."""
    if not isinstance(family, Mapping):
        return family
    groups = [schema.columns[group.sources] for group in schema.groups]
    first = {name: names[0] for names in groups for name in names}
    return {name: family.get(first.get(name), own) for name, own in family.items()}
