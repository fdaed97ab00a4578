"""One self-contained HTML page about a fit."""

import importlib.metadata
import platform
import re
import warnings
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

import bayes_epca
from bayes_epca.checks.access import fit_of
from bayes_epca.io.atomic import atomic_path
from bayes_epca.report import facts, sections

LIBRARIES = ("jax", "numpyro", "arviz", "numpy", "scipy", "pandas", "scikit-learn", "matplotlib")
LONGEST_SETTING = 2000


def write_report(
    estimator: Any, path: str | Path, *, color: Any = None, overwrite: bool = False
) -> Path:
    """Write the verdict, components, diagnostics and settings to a page that opens offline.

    `color` has a label or a number for each row, as for `plot.biplot`.
    """
    with atomic_path(path, overwrite) as temporary, warnings.catch_warnings():
        # One warning for each letter that the font lacks would bury the fit's own.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        temporary.write_text(_render(estimator, color), encoding="utf-8")
    return Path(path).expanduser()


def _render(estimator: Any, color: Any) -> str:
    fit = fit_of(estimator)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayes_epca.report"), autoescape=True,
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    versions = {"bayes-epca": bayes_epca.__version__, "Python": platform.python_version()}
    return environment.get_template("report.html").render(
        headline=facts.headline(estimator),
        converged=fit.converged,
        verdict=fit.verdict,
        cautions=facts.cautions(estimator),
        model=facts.model(estimator),
        components=sections.components(estimator, color),
        diagnostics=sections.convergence(estimator),
        checks=sections.checks(estimator),
        call=_call(estimator),
        resolved=_resolved(estimator),
        versions=versions | {name: importlib.metadata.version(name) for name in LIBRARIES},
    )


def _call(estimator: Any) -> str:
    """The constructor with every argument, so that a later change of default does not matter."""
    lines = []
    for name, value in estimator.get_params(deep=False).items():
        shown = repr(value.to_dict() if isinstance(value, pd.Series) else value)
        shown = re.sub(r" at 0x[0-9a-f]+", "", " ".join(shown.split()))
        lines.append(f"    {name}={shown[:LONGEST_SETTING]}{'…' * (len(shown) > LONGEST_SETTING)},")
    return "\n".join([f"be.{type(estimator).__name__}(", *lines, ")"])


def _resolved(estimator: Any) -> dict[str, Any]:
    """The settings as the run used them."""
    fit = fit_of(estimator)
    used: dict[str, Any] = {"n_components": fit.point.rank, "epsilon": estimator.epsilon_}
    if fit.posterior is not None:
        settings = fit.posterior.settings
        used |= (
            vars(settings)
            if fit.posterior.sampled
            else {"draws": settings.draws, "seed": settings.seed}
        )
    return used | ({"rotation": fit.rotation_name} if fit.rotation_name else {})
