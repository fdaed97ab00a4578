"""What the two estimators share: checking input, and the methods that use a result."""

import copy
import warnings
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bayes_epca import arguments
from bayes_epca._jax import make_room
from bayes_epca.core import Problem
from bayes_epca.data.encoding import Encoding, RowMetadata, encode_table
from bayes_epca.data.inputs import as_table, side_input
from bayes_epca.data.metric import Metric, checked_metric
from bayes_epca.data.study import Formulas
from bayes_epca.data.table import Table, some
from bayes_epca.errors import ConvergenceWarning, InputError, ModelWarning
from bayes_epca.estimators.attributes import FittedAttributes
from bayes_epca.estimators.fitting.prepare import ModelOptions, model_argument
from bayes_epca.estimators.validation import guards, hints
from bayes_epca.estimators.validation.settings import checked_epsilon
from bayes_epca.priors.smooth import Smooth
from bayes_epca.report import text
from bayes_epca.results import (
    Result,
    annotation,
    correlation,
    effects,
    partition,
    prediction,
    rotation,
)
from bayes_epca.results.cellwise import mean_cells
from bayes_epca.storage import models
from bayes_epca.storage.checkpoint import Checkpoint, fixed_settings

_ROW_INPUTS = ("offset", "row_covariates", "cell_weight", "layer")


class BaseEPCA(FittedAttributes, TransformerMixin, BaseEstimator):
    n_components: int | float | str
    family: Any
    formula: str | None
    score_formula: str | None
    score_prior: Smooth | None
    epsilon: float | str
    mu0: Any
    fit_intercept: bool
    row_effect: bool
    standardize: bool
    random_state: Any
    progress: bool | str

    #: Whether the fit is a posterior.
    _sampled: ClassVar[bool]

    # With scikit-learn's metadata routing on, these reach a fit unasked: it needs them all.
    __metadata_request__fit: ClassVar = dict.fromkeys(_ROW_INPUTS, True)
    __metadata_request__transform: ClassVar = dict.fromkeys((*_ROW_INPUTS, "trials"), True)
    __metadata_request__score: ClassVar = dict.fromkeys((*_ROW_INPUTS, "trials"), True)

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
        row_metric: Any = None,
        column_metric: Any = None,
        column_tree: Any = None,
        layer: str | None = None,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Fit an (n, d) table, in which NaN is a missing cell. `y` is ignored.

        A `sample_weight` of 2 counts a row twice. `cell_weight` scales a cell's likelihood. An
        `offset` is on the link scale: a 1-D one is per row, and any other broadcasts to X.
        Covariates are arrays or DataFrames with one line for each row, or for each column, of X.
        The metrics, positive-definite matrices, give generalised PCA of a Gaussian table.
        `column_tree`, a Newick file or a correlation matrix, makes related columns' coefficients
        alike.
        pandas inputs are matched to X by label if X has labels, and otherwise by position. For an
        AnnData, `layer` replaces its X, and may be "raw". Side inputs may then name columns of its
        `obs`, or `var` for the column covariates.

        The run keeps its state in the file `checkpoint`, and resumes from it if it exists.
        """
        table, _, encoding, problem = self._encode(
            X, column_covariates, layer, column_tree, sample_weight=sample_weight,
            cell_weight=cell_weight, offset=offset, row_covariates=row_covariates,
        )  # fmt: skip
        metric, options = checked_metric(table, row_metric, column_metric), self._options()
        outliers = hints.about_outliers(problem, encoding, table)
        early = [*hints.about_layers(problem, table), *guards.about_weights(problem)]
        early += [*outliers, *hints.about_offsets(problem)]
        for note in early:
            warnings.warn(note, ModelWarning, stacklevel=2)
        if checkpoint is not None:
            checkpointer = Checkpoint(
                checkpoint, problem, fixed_settings(self.get_params()), metric
            )
            options = options.replace(checkpointer=checkpointer)

        result = self._estimate_under(metric, encoding, problem, options)

        notes = list(result.notes)
        notes += [] if outliers else hints.about_row_totals(result.problem, result.point)
        notes += hints.about_family(result.problem, self.standardize) if self.family is None else []
        self._holding(result.replace(notes=(*early, *notes)))
        for note in notes:
            warnings.warn(note, ModelWarning, stacklevel=2)
        if not result.converged:
            warnings.warn(result.verdict, ConvergenceWarning, stacklevel=2)
        return self

    def prepare(self, X: Any, column_covariates: Any = None, **sides: Any) -> Problem:
        """The argument of `bayes_epca.model` and `map_model` for these settings, without a fit.

        It takes `fit`'s keywords. Learned scales, and with them the dispersions, come from a
        variational fit. With a numeric ε, dispersions are at their first guesses.
        """
        return model_argument(self._encode(X, column_covariates, **sides)[-1], self._options())

    def transform(
        self,
        X: Any,
        *,
        offset: Any = None,
        row_covariates: Any = None,
        cell_weight: Any = None,
        trials: Any = None,
        layer: str | None = None,
        return_row_effects: bool = False,
    ) -> Any:
        """The scores of new rows, of shape (n, k). They are fitted at fixed loadings.

        Each row is fitted alone, but rows that share a new level of a group term also estimate its
        effect together. The rows need their own offsets, covariates and trials if the fit had them.
        With `return_row_effects`, the result is (scores, row effects).
        """
        sides = {"offset": offset, "row_covariates": row_covariates, "trials": trials}
        new = self._new_rows(X, layer, cell_weight=cell_weight, **sides)
        placed = prediction.place(self._result, prediction.new_problem(self._result, *new))[1]
        effects = placed.row_coef[:, 0] if placed.row_coef.shape[1] == 1 else placed.row_coef
        return (placed.scores, effects) if return_row_effects else placed.scores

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
        metadata = RowMetadata(offset=offset, row_covariates=row_covariates, trials=trials)
        return prediction.means_of_scores(self._result, X, row_effects, metadata)

    def predict_mean(self, X: Any = None, **sides: Any) -> np.ndarray:
        """The (n, d) means of new rows, from their covariates and any cells of X that are observed.

        It averages over what is unknown about each row, and about any new group. It takes
        `transform`'s keywords, such as `row_covariates` and `offset`.
        """
        return prediction.predicted_means(self._result, *self._rows_to_predict(X, sides))

    def predict_interval(
        self, X: Any = None, *, kind: str = "mean", prob: float = 0.9, **sides: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper limits for each new cell's "mean", or for its "predictive" value.

        Rows are given as for `predict_mean`. `EPCA` takes its loadings and coefficients as known.
        """
        new = self._rows_to_predict(X, sides)
        lower, upper = prediction.predicted_interval(self._result, *new, kind, prob)
        return lower, upper

    def variance_partition(self, *, overall: bool = False, noise: bool = False) -> Any:
        """Each term's share of each column's variance on the link scale. Each line sums to 1.

        `overall` gives the mean over the columns. `noise` adds a column's own noise as a term.
        """
        shares = partition.variance_partition(self._result, noise)
        return shares.mean() if overall else shares

    def covariate_correlation(self, columns: Any = None) -> pd.DataFrame:
        """The correlation between columns' responses to the covariates, on the link scale.

        `columns` are positions. A posterior gives its mean.
        """
        return correlation.covariate_correlation(self._result, columns)

    def fitted(self, kind: str = "mean", *, rows: Any = None, columns: Any = None) -> np.ndarray:
        """Each cell's fitted mean or, with "natural", its predictor. A posterior averages them.

        `rows` and `columns` are positions that select a part of the table.
        """
        result, draws = self._result, self._result.thinned()
        return mean_cells(result.schema, result.problem, draws, kind, rows=rows, columns=columns)

    def frame(self, kind: str = "scores") -> pd.DataFrame:
        """Labelled "scores" (n, k), "loadings" (d, k), or "fitted" means (n, d).

        "coef", "score_coef", "fourth_corner" and "group_coef" have a line for each effect.
        """
        if kind in effects.KINDS:
            return effects.long_frame(self._result, kind)
        if kind == "scores":
            return pd.DataFrame(self.scores_, self.row_labels_, self.component_labels_)
        if kind == "loadings":
            loadings = self._result.point.loadings.T
            return pd.DataFrame(loadings, self.column_labels_, self.component_labels_)
        if kind == "fitted":
            return pd.DataFrame(self.fitted(), self.row_labels_, self.column_labels_)
        raise InputError(
            f"Unknown kind {kind!r}. Choose from "
            f"{some(['scores', 'loadings', 'fitted', *effects.KINDS], 9)}."
        )

    def impute(self, X: Any = None, **sides: Any) -> Any:
        """The training table, or new rows X, with each missing cell replaced by its mean.

        A categorical cell, or an ordinal one with text levels, takes a level. A DataFrame comes
        back as a DataFrame. New rows take `transform`'s keywords.
        """
        return prediction.impute(self._result, None if X is None else self._new_rows(X, **sides))

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        row_covariates: Any = None,
        cell_weight: Any = None,
        trials: Any = None,
        layer: str | None = None,
        hold_out: str = "cells",
    ) -> float:
        """The mean log predictive density of the cells of new rows. Higher is better.

        Each cell is predicted from a fit of its row to the other four fifths of the columns, so
        more components do not win by fitting noise. With `hold_out="rows"` no cell of X is seen, so
        each is predicted from covariates alone. It takes `transform`'s keywords.
        """
        sides = {"offset": offset, "row_covariates": row_covariates, "trials": trials}
        weights = {"sample_weight": sample_weight, "cell_weight": cell_weight}
        new = self._new_rows(X, layer, **weights, **sides)
        return prediction.score(self._result, *new, hold_out)

    def compression(self, X: Any = None, **sides: Any) -> prediction.Compression:
        """The size and the error of `transform` then `inverse_transform` as a codec.

        It is for the training table, or for new rows X with `transform`'s keywords.
        """
        new = None if X is None else self._new_rows(X, **sides)
        return prediction.compression(self._result, new)

    def residual_correlation(self, columns: Any = None, *, noise: bool = True) -> pd.DataFrame:
        """The correlation between columns on the link scale, once the covariates are allowed for.

        A column's variance is the components' and its own noise, which `noise=False` leaves out.
        `columns` are positions. A posterior gives its mean.
        """
        return correlation.residual_correlation(self._result, columns, noise)

    def rotate(self, method: str = "varimax", *, normalize: bool = True, power: float = 4) -> Self:
        """A copy of the fit with its components rotated, draw by draw. Θ is unchanged.

        "varimax" and "promax" seek simple structure, with Kaiser's normalisation and promax's
        `power`. "procrustes" turns each draw to lie nearest the mean, for axes too close to tell
        apart.
        """
        return copy.copy(self)._holding(rotation.rotated(self._result, method, normalize, power))

    def anchor(self, rows: Any = None, columns: Any = None) -> Self:
        """A copy of the fit with signs chosen so that some rows or columns are positive.

        Each argument maps a label to a component number, counted from 1: `anchor({"Smith": 1})`.
        A negative number puts the label on the negative side.
        """
        return copy.copy(self)._holding(rotation.anchored(self._result, rows or {}, columns or {}))

    def summary(self) -> str:
        """A short account of the fit, with a plain verdict on convergence."""
        return text.summary(self._result, self.get_params())

    def report(self, path: str | Path, *, color: Any = None, overwrite: bool = False) -> Path:
        """Write one self-contained HTML page. `color` has a label or a number for each row."""
        # Matplotlib is slow to import, and nothing else here needs it.
        from bayes_epca.report.page import write_report

        return write_report(self._result, self.get_params(), path, color, overwrite)

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write the fit to one file, which `bayes_epca.load` reads."""
        return models.save(self._result, self.get_params(), path, overwrite)

    def annotate(self, adata: Any, key: str = "epca", *, overwrite: bool = False) -> None:
        """Write the fit into the AnnData that it came from, or one with more genes.

        The scores go to `obsm["X_epca"]`, the loadings to `varm["epca_loadings"]`, with zeros for
        genes that were left out, and the settings and deviances to `uns["epca"]`.
        """
        annotation.annotate(self._result, adata, key, overwrite)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        columns = self._result.schema.columns
        if input_features is not None and len(input_features) != len(columns):
            raise InputError(f"input_features should have length equal to {len(columns)}.")
        known = getattr(self, "feature_names_in_", input_features)
        if input_features is not None and not np.array_equal(input_features, known):
            raise InputError("input_features is not equal to feature_names_in_.")
        return np.array(self.component_labels_, dtype=object)

    def _encode(
        self,
        X: Any,
        column_covariates: Any = None,
        layer: str | None = None,
        column_tree: Any = None,
        **sides: Any,
    ) -> tuple[Table, RowMetadata, Encoding, Problem]:
        """Turn `fit`'s arguments into a checked table and the problem that it poses."""
        make_room()
        formulas = Formulas(self.formula, self.score_formula, self.score_prior)
        table, metadata = as_table(X, layer), RowMetadata.of(X, sides, bool(formulas))
        traits = side_input(X, "var", column_covariates)
        return table, metadata, *encode_table(
            table, metadata, traits, family=self.family, standardize=bool(self.standardize),
            intercept=bool(self.fit_intercept), row_effect=bool(self.row_effect), mu0=self.mu0,
            formulas=formulas, column_tree=column_tree,
        )  # fmt: skip

    def _options(self) -> ModelOptions:
        epsilon, seed = checked_epsilon(self.epsilon), arguments.seed(self.random_state)
        return ModelOptions(self.n_components, epsilon, seed, self.progress, self._sampled)

    def _estimate(self, encoding: Encoding, problem: Problem, options: ModelOptions) -> Result:
        raise NotImplementedError

    def _estimate_under(
        self, metric: Metric | None, encoding: Encoding, problem: Problem, options: ModelOptions
    ) -> Result:
        if metric is None:
            return self._estimate(encoding, problem, options)
        whitened = metric.whiten(problem, refit_scale=True)
        return self._estimate(encoding, whitened, options).under(metric, problem)

    def _new_rows(
        self, X: Any, layer: str | None = None, **sides: Any
    ) -> tuple[Table, RowMetadata]:
        make_room()
        table = self._result.schema.conform(as_table(X, layer), type(self).__name__)
        return table, RowMetadata.of(X, sides, self._result.encoding.study is not None)

    def _rows_to_predict(self, X: Any, sides: dict[str, Any]) -> tuple[Table, RowMetadata]:
        if X is not None:
            return self._new_rows(X, **sides)
        metadata = RowMetadata.of(X, sides)
        return prediction.blank_rows(self._result, metadata), metadata

    def _holding(self, result: Result) -> Self:
        self._fit = result
        return self

    @property
    def _result(self) -> Result:
        check_is_fitted(self)
        return self._fit

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
