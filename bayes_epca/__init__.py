"""Bayesian exponential-family PCA on NumPyro, JAX and ArviZ."""

import importlib
from typing import TYPE_CHECKING, Any

from bayes_epca._version import __version__ as __version__

# Names load when first used, so that the command line starts without importing JAX.
_HOMES = {
    "EPCA": "estimators.point",
    "BayesianEPCA": "estimators.bayesian",
    "select_rank": "tools.selection",
    "select_genes": "tools.genes",
    "load": "estimators.loading",
    "model": "core.models",
    "map_model": "core.models",
    "find_mode": "tools.drivers",
    "run_nuts": "tools.drivers",
    "align": "tools.alignment",
    "read": "io",
    "ReadWarning": "io",
    "InputError": "errors",
    "ConvergenceWarning": "errors",
    "ModelWarning": "errors",
}
_MODULES = ("checks", "families", "parts", "plot", "priors")

__all__ = [
    "EPCA", "BayesianEPCA", "ConvergenceWarning", "InputError", "ModelWarning", "ReadWarning",
    "align", "checks", "families", "find_mode", "load", "map_model", "model", "parts", "plot",
    "priors", "read", "run_nuts", "select_genes", "select_rank",
]  # fmt: skip

if TYPE_CHECKING:
    from bayes_epca import checks, families, parts, plot, priors
    from bayes_epca.core.models import map_model, model
    from bayes_epca.errors import ConvergenceWarning, InputError, ModelWarning
    from bayes_epca.estimators.bayesian import BayesianEPCA
    from bayes_epca.estimators.loading import load
    from bayes_epca.estimators.point import EPCA
    from bayes_epca.io import ReadWarning, read
    from bayes_epca.tools.alignment import align
    from bayes_epca.tools.drivers import find_mode, run_nuts
    from bayes_epca.tools.genes import select_genes
    from bayes_epca.tools.selection import select_rank


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
