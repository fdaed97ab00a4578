"""Opening a saved estimator."""

from pathlib import Path
from typing import Any

from bayes_epca.estimators.bayesian import BayesianEPCA
from bayes_epca.estimators.point import EPCA
from bayes_epca.storage.models import read_model


def load(path: str | Path, family: Any = None) -> Any:
    """Read an estimator that `save` wrote.

    Code is never saved, so a fit with a custom family needs it again as `family`. Several are
    given as a list, and are told apart by their names.
    """
    result, parameters = read_model(path, family)
    estimator = EPCA() if result.posterior is None else BayesianEPCA()
    return estimator.set_params(**parameters)._holding(result)
