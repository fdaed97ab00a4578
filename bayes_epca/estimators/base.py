"""What the two estimators share: preparing a problem, and everything that uses a fit."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bayes_epca.core.problem import Factors, Problem
from bayes_epca.data import encoding
from bayes_epca.data.encoding import Encoding, Sides
from bayes_epca.data.table import Table, as_table
from bayes_epca.errors import ConvergenceWarning, InputError, ModelWarning
from bayes_epca.estimators import arguments, hints, outputs
from bayes_epca.estimators.fitted import Fit, FittedAttributes
from bayes_epca.inference import baseline, rows
from bayes_epca.inference.coordinates import Draws
from bayes_epca.inference.fitting import Setup


class BaseEPCA(FittedAttributes, TransformerMixin, BaseEstimator):
    n_components: int | float
    family: Any
    epsilon: float | str
    mu0: Any
    fit_intercept: bool
    row_effect: bool
    standardize: bool
    random_state: Any
    progress: bool | str

    def _solve(self, coding: Encoding, problem: Problem) -> Fit:
        """Fit a problem that is still at rank 0 and ε = 0."""
        raise NotImplementedError

    def _setup(self, problem: Problem, rank: int) -> Setup:
        """The problem at a rank, with its no-component model and this estimator's ε."""
        raise NotImplementedError

    def _place(self, problem: Problem) -> Factors:
        """The fit with the scores and row effects of a problem's new rows."""
        raise NotImplementedError

    def _encode(
        self, table: Table, sides: Sides, column_covariates: Any
    ) -> tuple[Encoding, Problem]:
        if not arguments.is_auto(self.epsilon):
            arguments.real("epsilon", self.epsilon, 0, np.inf, closed=True)
        return encoding.build(
            table, sides, column_covariates, family=self.family, standardize=bool(self.standardize),
            intercept=bool(self.fit_intercept), row_effect=bool(self.row_effect), mu0=self.mu0,
        )  # fmt: skip

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        row_covariates: Any = None,
        column_covariates: Any = None,
        *,
        cell_weight: Any = None,
    ) -> Self:
        """Fit an (n, d) table, in which NaN is a missing cell. `y` is ignored.

        A `sample_weight` of 2 counts a row twice. `cell_weight` scales a cell's likelihood. An
        `offset` is on the link scale: a 1-D one is per row, and any other broadcasts to X.
        Covariates are arrays or DataFrames with one line for each row, or for each column, of X.
        pandas inputs are matched to X by label.
        """
        sides = Sides(sample_weight, cell_weight, offset, row_covariates)
        coding, problem = self._encode(as_table(X), sides, column_covariates)
        fit = self._solve(coding, problem)
        notes = [*fit.notes, *hints.about_row_totals(fit.problem, fit.point)]
        if isinstance(self.family, hints.DefaultFamily):
            notes += hints.about_family(fit.problem, self.standardize)
        self._fit = dataclasses.replace(fit, notes=tuple(notes))
        for note in notes:
            warnings.warn(note, ModelWarning, stacklevel=2)
        if not fit.converged:
            warnings.warn(fit.verdict, ConvergenceWarning, stacklevel=2)
        return self

    def prepare(self, X: Any, column_covariates: Any = None, **sides: Any) -> Problem:
        """The argument of `bayes_epca.model` and `map_model` for these settings, without a fit.

        It takes `fit`'s keywords. Dispersions are at their no-component estimates; `problem_` has
        the fitted ones.
        """
        problem = self._encode(as_table(X), Sides(**sides), column_covariates)[1]
        setup = self._setup(problem, arguments.rank(self.n_components, problem))
        return baseline.with_open_lines(setup.problem)

    def _new_rows(self, X: Any, **sides: Any) -> tuple[Table, Problem]:
        fit = self._fitted
        table = fit.encoding.schema.conform(as_table(X), type(self).__name__)
        problem = encoding.new_rows(fit.encoding, fit.problem, table, Sides(**sides))
        return table, rows.with_row_baseline(problem, fit.smoothing)

    def transform(
        self,
        X: Any,
        *,
        offset: Any = None,
        row_covariates: Any = None,
        cell_weight: Any = None,
        trials: Any = None,
        return_row_effects: bool = False,
    ) -> Any:
        """(n, k) scores of new rows, each solved alone with the loadings fixed.

        The rows need their own offsets, covariates and trials if the fit had them. With
        `return_row_effects`, the result is (scores, row effects).
        """
        sides = {"offset": offset, "row_covariates": row_covariates, "trials": trials}
        placed = self._place(self._new_rows(X, cell_weight=cell_weight, **sides)[1])
        scores = self._fitted.rotated(placed).scores
        if not return_row_effects:
            return scores
        return scores, placed.row_coef[:, 0] if placed.row_coef.shape[1] == 1 else placed.row_coef

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and return `scores_`."""
        return self.fit(X, y, **fit_params).scores_.copy()

    def inverse_transform(
        self,
        X: Any,
        *,
        row_effects: Any = None,
        offset: Any = None,
        row_covariates: Any = None,
        trials: Any = None,
    ) -> np.ndarray:
        """The means for (n, k) scores. Row effects, offsets and covariates are as for the fit."""
        fit = self._fitted
        scores, k = np.asarray(X, dtype=float), fit.point.rank
        if scores.ndim != 2 or scores.shape[1] != k or not np.isfinite(scores).all():
            raise InputError(f"Expected finite scores of shape (rows, {k}), not {scores.shape}.")
        n, q = len(scores), fit.point.row_coef.shape[1]
        if np.size(() if row_effects is None else row_effects) != n * q:
            raise InputError(
                f"The fit has {q} effect(s) for each row, so row_effects must hold {n * q} numbers. "
                "Get them from transform(X, return_row_effects=True), or from row_effects_."
            )
        index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(n)
        blank = pd.DataFrame(np.nan, index, fit.encoding.schema.columns)
        table = fit.encoding.schema.conform(as_table(blank), type(self).__name__)
        sides = Sides(offset=offset, row_covariates=row_covariates, trials=trials)
        problem = encoding.new_rows(fit.encoding, fit.problem, table, sides)
        effects = np.reshape(row_effects if q else [], (n, q)).astype(float)
        factors = dataclasses.replace(fit.rotated(fit.point), scores=scores, row_coef=effects)
        return outputs.mean_cells(fit.encoding.schema, problem, single(problem, factors), "mean")

    def fitted(self, kind: str = "mean", *, rows: Any = None, columns: Any = None) -> np.ndarray:
        """(n, d) fitted means or, with "natural", predictors. For a posterior, their means.

        `rows` and `columns` are positions that select a part of the table.
        """
        fit = self._fitted
        problem, draws = outputs.select_rows(fit.problem, fit.thinned(), rows)
        cells = outputs.mean_cells(fit.encoding.schema, problem, draws, kind)
        return cells if columns is None else cells[:, columns]

    def impute(self, X: Any = None, **sides: Any) -> Any:
        """The training table, or new rows X, with each missing cell replaced by its mean.

        A categorical cell, or an ordinal one with text levels, takes a level. A DataFrame comes
        back as a DataFrame. New rows take `transform`'s keywords.
        """
        fit = self._fitted
        table, problem = (fit.table(), fit.problem) if X is None else self._new_rows(X, **sides)
        draws, schema = (
            fit.thinned() if X is None else self._row_draws(problem),
            fit.encoding.schema,
        )
        return outputs.fill(
            schema, problem, table, outputs.mean_cells(schema, problem, draws, "mean")
        )

    def _row_draws(self, problem: Problem) -> Draws:
        """What predictions for new rows average over."""
        return single(problem, self._place(problem))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **sides: Any) -> float:
        """The mean log predictive density of the cells of new rows. Higher is better.

        Each cell is predicted from a fit of its row to the other four fifths of the columns, so
        more components do not win by fitting noise. It takes `transform`'s keywords.
        """
        from bayes_epca.estimators.selection import score_rows

        return score_rows(self, X, sample_weight=sample_weight, **sides)

    def rotate(self, method: str = "varimax", **options: Any) -> Self:
        """A copy of the fit with its components rotated by "varimax" or "promax". Θ is unchanged."""
        from bayes_epca.estimators.rotation import rotated

        return rotated(self, method, **options)

    def anchor(self, rows: Any = None, columns: Any = None) -> Self:
        """A copy of the fit with signs chosen so that some rows or columns are positive.

        Each argument maps a label to a component number, counted from 1: `anchor({"Smith": 1})`.
        A negative number puts the label on the negative side.
        """
        from bayes_epca.estimators.rotation import anchored

        return anchored(self, rows or {}, columns or {})

    def summary(self) -> str:
        """A short account of the fit, with a plain verdict on convergence."""
        from bayes_epca.report import summary

        return summary(self)

    def report(self, path: str | Path, *, color: Any = None, overwrite: bool = False) -> Path:
        """Write one self-contained HTML page. `color` has a label or a number for each row."""
        from bayes_epca.report import write_report

        return write_report(self, path, color=color, overwrite=overwrite)

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write the fit to one file, which `bayes_epca.load` reads."""
        from bayes_epca.estimators.saving import save

        return save(self, path, overwrite)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        columns = self._fitted.encoding.schema.columns
        if input_features is not None and len(input_features) != len(columns):
            raise InputError(f"input_features should have length equal to {len(columns)}.")
        known = getattr(self, "feature_names_in_", input_features)
        if input_features is not None and not np.array_equal(input_features, known):
            raise InputError("input_features is not equal to feature_names_in_.")
        return np.array(self.component_labels_, dtype=object)

    @property
    def _fitted(self) -> Fit:
        check_is_fitted(self)
        return self._fit

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def single(problem: Problem, factors: Factors) -> Draws:
    """A point estimate as one draw."""
    return Draws(jax.tree.map(lambda x: x[None], factors), (None,) * len(problem.blocks))
