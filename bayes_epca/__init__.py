"""Bayesian exponential-family PCA on NumPyro, JAX and ArviZ."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load when first used, so that the command line starts without importing JAX.
_HOMES = {
    "EPCA": "estimators.point",
    "BayesianEPCA": "estimators.bayesian",
    "select_rank": "estimators.selection",
    "select_genes": "estimators.single_cell",
    "load": "estimators.saving",
    "model": "core.models",
    "map_model": "core.models",
    "find_mode": "estimators.drivers",
    "run_nuts": "estimators.drivers",
    "align": "alignment",
    "read": "io",
    "ReadWarning": "io",
    "InputError": "errors",
    "ConvergenceWarning": "errors",
    "ModelWarning": "errors",
}
_MODULES = ("checks", "families", "parts", "plot")

__all__ = [
    "EPCA",
    "BayesianEPCA",
    "ConvergenceWarning",
    "InputError",
    "ModelWarning",
    "ReadWarning",
    "align",
    "checks",
    "families",
    "find_mode",
    "load",
    "map_model",
    "model",
    "parts",
    "plot",
    "read",
    "run_nuts",
    "select_genes",
    "select_rank",
]  # fmt: skip

if TYPE_CHECKING:
    from bayes_epca import checks, families, parts, plot
    from bayes_epca.alignment import align
    from bayes_epca.core.models import map_model, model
    from bayes_epca.errors import ConvergenceWarning, InputError, ModelWarning
    from bayes_epca.estimators.bayesian import BayesianEPCA
    from bayes_epca.estimators.drivers import find_mode, run_nuts
    from bayes_epca.estimators.point import EPCA
    from bayes_epca.estimators.saving import load
    from bayes_epca.estimators.selection import select_rank
    from bayes_epca.estimators.single_cell import select_genes
    from bayes_epca.io import ReadWarning, read


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
