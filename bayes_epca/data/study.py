"""A study's design: what its formulas and priors make of the rows' covariates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.core import Problem
from bayes_epca.data.design import covariate_table
from bayes_epca.data.formula.factors import Expression
from bayes_epca.data.formula.parsing import Parsed, parse
from bayes_epca.data.formula.terms import FormulaDesign
from bayes_epca.data.grouping import Grouping, as_groups, infer_groupings
from bayes_epca.data.places import Places
from bayes_epca.data.table import Table, some
from bayes_epca.errors import InputError
from bayes_epca.groups import Groups, ScoreDesign
from bayes_epca.priors.smooth import Smooth
from bayes_epca.terms import Regressors, Terms
from bayes_epca.wording import either, option, routing

#: Beside the largest term, the scores' design is dense. A group term of `formula` with more levels
#: than the first does not enter it unasked, and the second is its limit.
IMPLIED_LEVELS, MOST_DENSE = 200, 1500


@dataclass(frozen=True)
class Formulas:
    """What the user named, as given to an estimator."""

    formula: Any = None
    score_formula: Any = None
    score_prior: Any = None

    def __bool__(self) -> bool:
        return any(x is not None for x in vars(self).values())

    def parsed(self) -> tuple[Parsed, Parsed]:
        return parse(self.formula, option("formula")), parse(
            self.score_formula, option("score_formula")
        )

    @property
    def columns(self) -> list[str]:
        """The covariates that are read."""
        prior, names = self.score_prior, list[str]()
        if prior is not None and not isinstance(prior, Smooth):
            raise InputError(f"score_prior must be a be.priors.Smooth, not {prior!r}.")
        if prior is not None and not 1 <= len(set(prior.names)) == len(prior.names) <= 3:
            raise InputError(
                f"A smooth surface has one to three different coordinates, not {prior.names}."
            )
        for parsed in self.parsed():
            terms = [*parsed.terms, *(term for group in parsed.groups for term in group.slopes)]
            names += [name for term in terms for text in term for name in Expression(text).columns]
            names += [name for group in parsed.groups for name in group.by]
        return list(dict.fromkeys([*names, *map(str, prior.names if prior else ())]))


@dataclass(frozen=True)
class Study:
    """How the covariates were coded, so that new rows are coded the same way."""

    columns: list[str]
    rows: FormulaDesign
    groups: tuple[Grouping, ...]
    scores: FormulaDesign
    #: From the coded covariates of the scores, with a constant first, to their standard form.
    to_standard: np.ndarray
    score_groups: tuple[Grouping, ...]
    places: Places | None

    @property
    def score_terms(self) -> list[str]:
        """A name for each term of the scores' design."""
        smooth = [f"smooth({', '.join(self.places.names)})"] if self.places else []
        return [
            *(x for x, _, _ in self.scores.spans()),
            *smooth,
            *(x.name for x in self.score_groups),
        ]

    def of_new_rows(self, fitted: Problem, covariates: Any, table: Table) -> Terms:
        read, terms = _read(covariates, table, self.columns), fitted.terms
        groups = _known(as_groups(self.groups, read, new=True), terms.groups, fitted.row_weight)
        if (design := terms.scores) is not None:
            matrix, missed = self.scores.of_table(read) @ self.to_standard, None
            if self.places is not None and fitted.priors.scores is not None:
                basis, missed = self.places.extended(
                    read, self.places.length(fitted.priors.scores.hyper[-1])
                )
                matrix = np.hstack([matrix, basis])
            own = _known(
                as_groups(self.score_groups, read, new=True), design.groups, fitted.row_weight
            )
            design = design.replace(matrix=matrix, groups=own, unexplained=missed)
        terms = terms.with_rows(self.rows.of_table(read))
        return terms.replace(groups=groups and groups.with_pairs(), scores=design)


def _known(new: Groups | None, fitted: Groups | None, weight: np.ndarray) -> Groups | None:
    """A level whose rows all had weight 0 is as new as any other."""
    if new is None or fitted is None:
        return None
    counts = fitted.replace(values=np.ones_like(fitted.values)).totals(weight)
    return new.replace(origin=np.where(counts[new.origin] > 0, new.origin, -1))


def _read(covariates: Any, table: Table, columns: list[str]) -> Table:
    what = option("row_covariates")
    if not columns:
        return Table(pd.DataFrame(index=table.rows), table.named_rows, True)
    if covariates is None:
        raise InputError(f"The model names {some(columns)}, so pass them in {what}.{routing()}")
    return covariate_table(covariates, table.rows, table.named_rows, what, columns)


def infer_study(
    formulas: Formulas, covariates: Any, table: Table, intercept: bool, weight: np.ndarray
) -> tuple[Study, Regressors, Groups | None, ScoreDesign | None]:
    """The coding, and the row design, the groups and the scores' design that it gives."""
    read, (main, of_scores) = _read(covariates, table, formulas.columns), formulas.parsed()
    names = option("formula"), option("score_formula")
    if intercept and not main.intercept:
        remedy = either("fit_intercept=False", "--no-intercept")
        raise InputError(f"{names[0]} removes the intercept. To do that, set {remedy} as well.")
    rows = FormulaDesign.of(main.terms, read, names[0], intercept, weight)
    groupings = infer_groupings(main.groups, read, names[0], weight)
    groups = as_groups(groupings, read)

    scores = FormulaDesign.of(of_scores.terms, read, names[1], True, weight)
    coded = scores.standardised(read, scores.of_table(read), weight)
    to_standard = np.linalg.inv(coded.basis)[:, 1:]
    named = infer_groupings(of_scores.groups, read, names[1], weight)
    # Rows of one group may have like scores too. Otherwise the components would pass for many
    # independent rows, and a covariate that is given to whole groups would seem too certain.
    implied = [x for x in groupings if x is groupings[-1] or len(x.levels) <= IMPLIED_LEVELS]
    score_groups = {x.name: x for x in (*implied, *named)}
    places = formulas.score_prior and Places.of(formulas.score_prior, read, weight)
    study = Study(
        formulas.columns, rows, groupings, scores, to_standard, tuple(score_groups.values()), places
    )
    dense = [coded.matrix @ to_standard, *([places.basis(read)] if places else [])]
    design = ScoreDesign(
        np.hstack(dense),
        as_groups(study.score_groups, read),
        coded.widths + tuple(x.shape[1] for x in dense[1:]),
        tuple(
            list(score_groups).index(x.name) if x.name in score_groups else None for x in groupings
        ),
        implied=not (coded.widths or named or places),
        spectrum=places and places.spectrum(),
    )
    if design.size - max(design.sizes, default=0) > MOST_DENSE:
        raise InputError(
            f"Beside its largest term, {names[1]} can have {MOST_DENSE:,} levels and columns, but "
            f"it has {design.size - max(design.sizes):,}. Move a group term to {names[0]}."
        )
    row_design = rows.standardised(read, rows.of_table(read), weight)
    return study, row_design, groups and groups.with_pairs(), design if design.size else None
