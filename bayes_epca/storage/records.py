"""The kinds of record in a saved file, and the names of their fields.

A file uses the names here, so classes and their attributes can be renamed and moved. A new field
needs a default. Any other change to the file needs a new `archive.VERSION` and a migration.
"""

import dataclasses
from typing import Any

from bayes_epca import families
from bayes_epca.core import Block, Parameters, Problem
from bayes_epca.core.blocks import SufficientStatistics
from bayes_epca.core.problem import Copies
from bayes_epca.core.sparse_cells import Fold
from bayes_epca.data.design import Design
from bayes_epca.data.encoding import Encoding
from bayes_epca.data.formula.factors import Factor
from bayes_epca.data.formula.terms import FormulaDesign
from bayes_epca.data.grouping import Grouping
from bayes_epca.data.metric import Metric
from bayes_epca.data.places import Places
from bayes_epca.data.schema import Group, Schema
from bayes_epca.data.sparse_blocks import RecodedCells
from bayes_epca.data.study import Study
from bayes_epca.families.dispersion import Dispersion, Thresholds
from bayes_epca.groups import Groups, ScoreDesign
from bayes_epca.inference.draws import Draws, Posterior, Settings
from bayes_epca.inference.mcmc.convergence import Convergence
from bayes_epca.inference.mcmc.run import SamplerState
from bayes_epca.inference.state import Smoothing
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.simulation import VariationalConvergence
from bayes_epca.priors.fixed_effects import FlatEffects, LearnedEffects, Term
from bayes_epca.priors.gram import Gram
from bayes_epca.priors.groups import GroupPrior
from bayes_epca.priors.joint import Priors
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.pooled import Pooled
from bayes_epca.priors.scores import ScorePrior
from bayes_epca.priors.smooth import Smooth
from bayes_epca.priors.traits import Explained
from bayes_epca.results import Result
from bayes_epca.terms import Regressors, Terms

RECORDS: dict[str, type] = {
    "fit": Result,
    "encoding": Encoding,
    "schema": Schema,
    "column group": Group,
    "covariate coding": Design,
    "formula coding": FormulaDesign,
    "formula factor": Factor,
    "grouping": Grouping,
    "places": Places,
    "study": Study,
    "smooth": Smooth,
    "groups": Groups,
    "score design": ScoreDesign,
    "group prior": GroupPrior,
    "score prior": ScorePrior,
    "gram": Gram,
    "explained prior": Explained,
    "metric": Metric,
    "problem": Problem,
    "block": Block,
    "block summary": SufficientStatistics,
    "sparse cells": RecodedCells,
    "fold": Fold,
    "row copies": Copies,
    "terms": Terms,
    "regressors": Regressors,
    "factors": Parameters,
    "priors": Priors,
    "flat levels": FlatEffects,
    "learned levels": LearnedEffects,
    "term": Term,
    "pooled prior": Pooled,
    "normal prior": Normal,
    "dispersion": Dispersion,
    "thresholds": Thresholds,
    "null model smoothing": Smoothing,
    "posterior": Posterior,
    "draws": Draws,
    "convergence": Convergence,
    "sampler settings": Settings,
    "sampler state": SamplerState,
    "variational settling": VariationalConvergence,
    "variational state": Approximation,
} | {f"{name} family": family for name, family in families.BY_NAME.items()}
_KINDS = {cls: kind for kind, cls in RECORDS.items()}
#: The attributes that have another name in a file.
SAVED_AS = {
    "covers": "lines", "dispersions": "free", "fixed_effects": "levels", "has_missing": "gaps",
    "intercepts": "levels", "null_model": "baseline", "null_space": "null_design",
    "params": "factors", "plug_in": "held", "separated_columns": "open_columns",
    "separated_rows": "open_rows", "summary": "digest", "unconstrained": "free",
}  # fmt: skip
#: Fields that some files have, and that only repeat what their verdict says.
IGNORED = ("own_depth", "at_own_depth")


def _attributes(cls: type) -> dict[str, str]:
    """The attribute for each field in a file."""
    names = [f.name for f in dataclasses.fields(cls) if f.metadata.get("saved", True)]
    return {SAVED_AS.get(x, x): x for x in names}


def described(value: Any) -> tuple[str, dict[str, Any]] | None:
    """A record's kind and its fields, or None for anything else."""
    if type(value) not in _KINDS:
        return None
    # A checkpoint knows its job by a hash of these, which a field that it does not use must not
    # change.
    fields = (f for f in dataclasses.fields(value) if f.metadata.get("optional"))
    unused = [f.name for f in fields if getattr(value, f.name) is f.default]
    names = _attributes(type(value)).items()
    return _KINDS[type(value)], {x: getattr(value, y) for x, y in names if y not in unused}


def built(kind: str, fields: dict[str, Any]) -> Any:
    """The inverse of `described`."""
    names = _attributes(RECORDS[kind])
    return RECORDS[kind](**{names[name]: x for name, x in fields.items() if name not in IGNORED})
