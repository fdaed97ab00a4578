"""One self-contained HTML page about a fit."""

import importlib.metadata
import platform
import re
import warnings
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from bayes_epca._version import __version__
from bayes_epca.io.atomic import atomic_path
from bayes_epca.report import facts, sections
from bayes_epca.results import Result

LIBRARIES = ("jax", "numpyro", "arviz", "numpy", "scipy", "pandas", "scikit-learn", "matplotlib")
LONGEST_SETTING = 2000


def write_report(
    result: Result, parameters: dict[str, Any], path: str | Path, color: Any, overwrite: bool
) -> Path:
    """Write the verdict, components, diagnostics and settings to a page that opens offline.

    `color` has a label or a number for each row, as for `plot.biplot`.
    """
    with atomic_path(path, overwrite) as temporary, warnings.catch_warnings():
        # One warning for each letter that the font lacks would bury the fit's own.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        temporary.write_text(_render(result, parameters, color), encoding="utf-8")
    return Path(path).expanduser()


def _render(result: Result, parameters: dict[str, Any], color: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_epca.report"), autoescape=True,
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    versions = {"bayes-epca": __version__, "Python": platform.python_version()}
    return environment.get_template("report.html").render(
        headline=facts.headline(result),
        converged=result.converged,
        verdict=result.verdict,
        cautions=facts.cautions(result),
        model=facts.model(result, parameters),
        components=sections.components(result, color),
        diagnostics=sections.convergence(result),
        checks=sections.checks(result),
        call=_call(result, parameters),
        resolved=_resolved(result),
        versions=versions | {name: importlib.metadata.version(name) for name in LIBRARIES},
    )


def _call(result: Result, parameters: dict[str, Any]) -> str:
    """The constructor with every argument, so that a later change of default does not matter."""
    lines = []
    for name, value in parameters.items():
        shown = repr(value.to_dict() if isinstance(value, pd.Series) else value)
        shown = re.sub(r" at 0x[0-9a-f]+", "", " ".join(shown.split()))
        lines.append(f"    {name}={shown[:LONGEST_SETTING]}{'…' * (len(shown) > LONGEST_SETTING)},")
    return "\n".join([f"be.{facts.estimator_name(result)}(", *lines, ")"])


def _resolved(result: Result) -> dict[str, Any]:
    """The settings as the run used them."""
    used: dict[str, Any] = {"n_components": result.rank, "epsilon": float(result.problem.epsilon)}
    if result.posterior is not None:
        settings = result.posterior.settings
        variational = {"draws": settings.draws, "seed": settings.seed}
        used |= vars(settings) if result.posterior.sampled else variational
    return used | ({"rotation": result.rotation_name} if result.rotation_name else {})
