"""From the model's options to an estimator and the arguments of its `fit`."""

import dataclasses
from typing import Any

import numpy as np

from bayes_epca import families
from bayes_epca.cli.messages import say
from bayes_epca.cli.options import Job, Model
from bayes_epca.cli.side_inputs import Inputs, listed
from bayes_epca.data.inputs import as_table
from bayes_epca.data.matrix import Matrix
from bayes_epca.data.study import Formulas
from bayes_epca.data.table import cell_array
from bayes_epca.errors import InputError
from bayes_epca.io.source import Source, require
from bayes_epca.priors.smooth import Smooth
from bayes_epca.tools.genes import select_genes


def prepare(inputs: Inputs, job: Job) -> tuple[Source, dict[str, Any], dict[str, Any]]:
    """The table, the estimator's parameters and `fit`'s keywords."""
    model, formulas = job.model, formulas_of(job.model)
    keywords = inputs.sides(job.sides, formulas.columns)
    batch = inputs.for_rows(model.batch, "--batch") if model.batch else None
    if (tree := job.column_tree) is not None:
        is_table = tree.suffix.lower() in (".csv", ".tsv", ".xlsx")
        keywords["column_tree"] = inputs.side_file(tree) if is_table else tree
    keywords["sample_weight"] = inputs.one_for_each_row(job.weights, "--weights")
    if job.column_covariates:
        keywords["column_covariates"] = inputs.side_file(job.column_covariates)
    source = inputs.remaining()
    if model.genes is not None:
        chosen = select_genes(source.cells, model.genes, batch=batch)["selected"].to_numpy()
        source = source.selected(list(source.columns[chosen]))
        say(f"Kept the {len(source.columns):,} columns of the highest deviance.")
    family = _family(model, keywords.pop("trials", None), source)
    if isinstance(source.cells, Matrix) and not _has_zero(family):
        source = dataclasses.replace(source, cells=source.cells.in_memory())
    same = {name: getattr(model, name) for name in ("epsilon", "mu0", "row_effect", "standardize")}
    renamed = {"fit_intercept": not model.no_intercept, "random_state": model.seed}
    parameters = given(family=family, **vars(formulas), **same, **renamed)
    return source, parameters, keywords


def formulas_of(model: Model) -> Formulas:
    for name, needs in (("knots", "smooth"), ("batch", "genes")):
        if getattr(model, name) is not None and getattr(model, needs) is None:
            raise InputError(f"--{name} goes with --{needs}. Add that, or leave this out.")
    smooth = model.smooth and Smooth(listed([model.smooth]), **given(knots=model.knots))
    return Formulas(model.formula, model.score_formula, smooth)


def given(**options: Any) -> dict[str, Any]:
    """Options that were left out keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def _has_zero(family: Any) -> bool:
    """Only then can a table be streamed."""
    members = family.values() if isinstance(family, dict) else [families.resolve(family)]
    return all(member.discrete or member.admits(np.zeros(1)).all() for member in members)


def _family(model: Model, trials: Any, table: Source) -> Any:
    if trials is not None and not isinstance(trials, int):
        if model.column_family and trials.ndim > 1:
            raise InputError("With --column-family, give --trials as one number or one column.")
        trials = cell_array(trials, as_table(table.cells), "--trials")
    levels = model.levels and _levels(model.levels)
    settings = given(trials=trials, link=model.link, total=model.total, levels=levels)
    default = _member(model.family or "gaussian", settings)
    chosen: dict[str, families.Likelihood] = {}
    for text in model.column_family or ():
        columns, separator, name = text.partition("=")
        if not separator:
            raise InputError(
                f"--column-family takes COLUMN=FAMILY, as in sex=bernoulli, not {text!r}."
            )
        names = listed([columns])
        require(names, table.columns.astype(str))
        chosen |= dict.fromkeys(names, _member(name, settings))
    mapping = {column: chosen.get(str(column), default) for column in table.columns}
    for setting in settings:
        if not any(setting in member.options() for member in [default, *chosen.values()]):
            takers = [name for name, kind in families.BY_NAME.items() if setting in kind.options()]
            raise InputError(
                f"--{setting} is for the family {' or '.join(takers)}. Add it, or leave this out."
            )
    return mapping if chosen else default if model.family else None


def _member(text: str, settings: dict[str, Any]) -> families.Likelihood:
    """From `name`, `binomial:20` or `ordinal:low,high`."""
    name, _, detail = text.partition(":")
    family = families.resolve(name.strip())
    own = {key: value for key, value in settings.items() if key in family.options()}
    if detail and "levels" in family.options():
        own["levels"] = _levels(detail)
    elif detail.isdecimal() and "trials" in family.options():
        own["trials"] = int(detail)
    elif detail:
        raise InputError(
            f"In {text!r}, only levels or a number of binomial trials may follow the colon."
        )
    return family.replace(**own)


def _levels(text: str) -> tuple[Any, ...]:
    levels = listed([text])
    try:
        return tuple(map(float, levels))
    except ValueError:
        return tuple(levels)
