"""The kinds of record in a saved file.

A file names a record by its kind here, never by its class, so classes can be renamed and moved.
A new field needs a default. Any other change needs a new `archive.VERSION` and a migration.
"""

import dataclasses
from typing import Any

from bayes_epca import families
from bayes_epca.core.data import Block, Digest
from bayes_epca.core.problem import Copies, Problem
from bayes_epca.core.stored import Fold
from bayes_epca.core.terms import Factors, Regressors, Terms
from bayes_epca.data.design import Design
from bayes_epca.data.encoding import Encoding
from bayes_epca.data.metric import Metric
from bayes_epca.data.schema import Group, Schema
from bayes_epca.data.sparse_blocks import Recoded
from bayes_epca.estimators.fitted import Fit
from bayes_epca.families.dispersion import Dispersion, Thresholds
from bayes_epca.inference.approximation import Approximation
from bayes_epca.inference.baseline import Smoothing
from bayes_epca.inference.convergence import Convergence
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.posterior import Posterior, Settings, Stage
from bayes_epca.inference.variational_draws import Settling
from bayes_epca.priors.joint import Priors
from bayes_epca.priors.levels import Flat, Learned, Term
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.pooled import Pooled

RECORDS: dict[str, type] = {
    "fit": Fit,
    "encoding": Encoding,
    "schema": Schema,
    "column group": Group,
    "covariate coding": Design,
    "metric": Metric,
    "problem": Problem,
    "block": Block,
    "block summary": Digest,
    "sparse cells": Recoded,
    "fold": Fold,
    "row copies": Copies,
    "terms": Terms,
    "regressors": Regressors,
    "factors": Factors,
    "priors": Priors,
    "flat levels": Flat,
    "learned levels": Learned,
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
    "sampler state": Stage,
    "variational settling": Settling,
    "variational state": Approximation,
} | {f"{name} family": family for name, family in families.BY_NAME.items()}
_KINDS = {cls: kind for kind, cls in RECORDS.items()}


def described(value: Any) -> tuple[str, dict[str, Any]] | None:
    """A record's kind and its fields, or None for anything else."""
    if type(value) not in _KINDS:
        return None
    names = [f.name for f in dataclasses.fields(value) if f.metadata.get("saved", True)]
    return _KINDS[type(value)], {name: getattr(value, name) for name in names}
