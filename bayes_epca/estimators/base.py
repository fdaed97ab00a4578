"""What the two estimators share: preparing a problem, and everything that uses a fit."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bayes_epca._jax import make_room
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors
from bayes_epca.core.weights import with_copies
from bayes_epca.data import encoding
from bayes_epca.data.encoding import Encoding, Sides
from bayes_epca.data.inputs import annotation, as_table
from bayes_epca.data.metric import Metric, checked_metric
from bayes_epca.data.table import Table, check_dense
from bayes_epca.errors import ConvergenceWarning, InputError, ModelWarning
from bayes_epca.estimators import (
    arguments,
    guards,
    hints,
    holdout,
    outputs,
    reading,
    rotation,
    single_cell,
    version_1,
)
from bayes_epca.estimators.checkpoint import Checkpoint, fixed_settings
from bayes_epca.estimators.fitted import Fit, FittedAttributes
from bayes_epca.inference import baseline, fitting, rows, scales
from bayes_epca.inference.draws import Draws
from bayes_epca.inference.keeper import Keeper
from bayes_epca.inference.setup import Setup, default_epsilon, for_posterior, set_up

_ROW_INPUTS = ("offset", "row_covariates", "cell_weight", "layer")


class BaseEPCA(FittedAttributes, TransformerMixin, BaseEstimator):
    n_components: int | float | str
    family: Any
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

    def _finish(self, coding: Encoding, problem: Problem, keeper: Keeper) -> Fit:
        """Fit a problem whose rank is set, on standard covariates."""
        raise NotImplementedError

    def _plain_epsilon(self, problem: Problem) -> float | None:
        """The ε of the plain model, or None if the priors are to be learned."""
        if not arguments.is_auto(self.epsilon):
            return float(self.epsilon)
        # A metric has mixed the columns, so there are none to pool.
        return default_epsilon(problem) if problem.terms.mixed else None

    def _setup(self, problem: Problem, keeper: Keeper) -> Setup:
        """The problem with its no-component model and this estimator's priors."""
        seed, epsilon = arguments.seed(self.random_state), self._plain_epsilon(problem)
        problem = fitting.with_settled_dispersions(problem, seed)
        if keeper.plain and arguments.is_auto(self.epsilon):
            setup = version_1.at_its_epsilon(set_up(problem, 0.0, seed, self._sampled))
        else:
            setup = set_up(problem, epsilon, seed, self._sampled)
        return dataclasses.replace(setup, keeper=keeper)

    def _rank(self, problem: Problem, keeper: Keeper) -> int:
        """The rank that was asked for, or for "auto" the one that a larger fit leaves standing."""
        if not arguments.is_auto(self.n_components):
            return arguments.rank(self.n_components, problem)
        guards.check_total_weight(problem.at_rank(1))
        most = min(arguments.greatest_rank(problem), int(problem.row_weight.sum()))
        # The last direction is left to the noise, which could not be told from a component.
        most, seed = max(most - 1, 0), arguments.seed(self.random_state)
        problem = fitting.with_settled_dispersions(
            problem.at_rank(min(most, scales.FIRST_RANK)), seed
        )
        setup = dataclasses.replace(set_up(problem, None, seed), keeper=keeper.within("rank"))
        with arguments.progress_bars(self.progress) as stage:
            return scales.rank(setup, most, stage("choosing the rank", None))

    def _solve(self, coding: Encoding, problem: Problem, keeper: Keeper) -> Fit:
        return self._solve_at(self._rank(problem, keeper), coding, problem, keeper)

    def _solve_at(self, rank: int, coding: Encoding, problem: Problem, keeper: Keeper) -> Fit:
        problem = problem.at_rank(rank)
        if self._plain_epsilon(problem) is None and not keeper.plain:
            guards.check_total_weight(problem)
        if self._sampled or arguments.is_auto(self.epsilon):
            guards.check_linked(problem, coding.rows, coding.schema.labels)
        return self._finish(coding, problem, keeper).in_units_of(problem.terms)

    def _point_estimator(self, **changes: Any) -> Any:
        """An unfitted `EPCA` with the same model."""
        raise NotImplementedError

    def _place_with(self, fit: Fit, problem: Problem) -> Factors:
        """The fit with the scores and row effects of a problem's new rows."""
        raise NotImplementedError

    def _place(self, problem: Problem) -> Factors:
        fit, problem, back = self._fitted.for_new_rows(problem)
        return back(self._place_with(fit, problem))

    def _solve_under(
        self, metric: Metric | None, coding: Encoding, problem: Problem, keeper: Keeper
    ) -> Fit:
        if metric is None:
            return self._solve(coding, problem, keeper)
        fit = self._solve(coding, metric.whiten(problem, refit_scale=True), keeper)
        problem = (
            problem.with_dispersions_of(fit.problem)
            .at_rank(fit.point.rank)
            .with_priors(
                baseline=metric.backward(fit.problem.baseline), epsilon=fit.problem.epsilon
            )
        )
        return dataclasses.replace(fit.mapped(metric.backward, problem), metric=metric)

    def _encode(
        self, X: Any, column_covariates: Any = None, layer: str | None = None, **given: Any
    ) -> tuple[Table, Sides, Encoding, Problem]:
        """`fit`'s arguments as a checked table with its side inputs, and the problem they pose."""
        make_room()
        if not arguments.is_auto(self.epsilon):
            arguments.real("epsilon", self.epsilon, 0, np.inf, closed=True)
        table, sides = as_table(X, layer), Sides.of(X, given)
        traits = annotation(X, "var", column_covariates)
        return table, sides, *encoding.build(
            table, sides, traits, family=self.family, standardize=bool(self.standardize),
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
        row_metric: Any = None,
        column_metric: Any = None,
        layer: str | None = None,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Fit an (n, d) table, in which NaN is a missing cell. `y` is ignored.

        A `sample_weight` of 2 counts a row twice. `cell_weight` scales a cell's likelihood. An
        `offset` is on the link scale: a 1-D one is per row, and any other broadcasts to X.
        Covariates are arrays or DataFrames with one line for each row, or for each column, of X.
        The metrics, positive-definite matrices, give generalised PCA of a Gaussian table.
        pandas inputs are matched to X by label if X has labels, and otherwise by position. For an
        AnnData, `layer` replaces its X, and may be "raw". Side inputs may then name columns of its
        `obs`, or `var` for the column covariates.

        The run keeps its state in the file `checkpoint`, and resumes from it if it exists.
        """
        table, _, coding, problem = self._encode(
            X, column_covariates, layer, sample_weight=sample_weight, cell_weight=cell_weight,
            offset=offset, row_covariates=row_covariates,
        )  # fmt: skip
        metric = checked_metric(table, row_metric, column_metric)
        outliers = hints.about_outliers(problem, coding, table)
        early = [*hints.about_layers(problem, table), *guards.about_weights(problem)]
        early += [*outliers, *hints.about_offsets(problem)]
        for note in early:
            warnings.warn(note, ModelWarning, stacklevel=2)
        keeper = Keeper()
        if checkpoint is not None:
            keeper = Checkpoint(checkpoint, problem, fixed_settings(self.get_params()), metric)
        fit = self._solve_under(metric, coding, problem, keeper)
        notes = [*fit.notes, *([] if outliers else hints.about_row_totals(fit.problem, fit.point))]
        if self.family is hints.GAUSSIAN:
            notes += hints.about_family(fit.problem, self.standardize)
        self._fit = dataclasses.replace(fit, notes=(*early, *notes))
        for note in notes:
            warnings.warn(note, ModelWarning, stacklevel=2)
        if not fit.converged:
            warnings.warn(fit.verdict, ConvergenceWarning, stacklevel=2)
        return self

    def prepare(self, X: Any, column_covariates: Any = None, **sides: Any) -> Problem:
        """The argument of `bayes_epca.model` and `map_model` for these settings, without a fit.

        It takes `fit`'s keywords. Learned scales, and with them the dispersions, come from a
        variational fit. With a numeric ε, dispersions are at their no-component estimates.
        """
        problem = self._encode(X, column_covariates, **sides)[-1]
        setup = self._setup(problem.at_rank(self._rank(problem, Keeper())), Keeper())
        if setup.problem.priors.learned:
            setup = fitting.begin(setup, lambda: None)[0]
        ready = encoding.densified(setup.problem.with_terms(problem.terms), "The table")
        return (
            for_posterior(with_copies(ready)) if self._sampled else baseline.with_open_lines(ready)
        )

    def _read_new(self, X: Any, layer: str | None = None, **sides: Any) -> tuple[Table, Sides]:
        make_room()
        table = self._fitted.encoding.schema.conform(as_table(X, layer), type(self).__name__)
        return table, Sides.of(X, sides)

    def _new_rows(self, X: Any, **keywords: Any) -> tuple[Table, Problem]:
        fit, (table, sides) = self._fitted, self._read_new(X, **keywords)
        problem = encoding.new_rows(fit.encoding, fit.problem, table, sides)
        return table, rows.with_row_baseline(problem, fit.smoothing)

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
        """(n, k) scores of new rows, each solved alone with the loadings fixed.

        The rows need their own offsets, covariates and trials if the fit had them. With
        `return_row_effects`, the result is (scores, row effects).
        """
        sides = {"offset": offset, "row_covariates": row_covariates, "trials": trials}
        placed = self._place(self._new_rows(X, cell_weight=cell_weight, layer=layer, **sides)[1])
        scores = placed.scores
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
                f"The fit has {q} effect(s) for each row, so row_effects must hold {n * q} numbers."
                " Get them from transform(X, return_row_effects=True), or from row_effects_."
            )
        index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(n)
        check_dense((n, fit.problem.shape[1]), "The result", "Pass fewer rows at a time")
        blank = pd.DataFrame(np.nan, index, fit.encoding.schema.columns)
        table = fit.encoding.schema.conform(as_table(blank), type(self).__name__)
        sides = Sides(offset=offset, row_covariates=row_covariates, trials=trials)
        problem = encoding.new_rows(fit.encoding, fit.problem, table, sides)
        effects = np.reshape(row_effects if q else [], (n, q)).astype(float)
        factors = dataclasses.replace(fit.point, scores=scores, row_coef=effects)
        return outputs.mean_cells(
            fit.encoding.schema, problem, Draws.single(problem, factors), "mean"
        )

    def fitted(self, kind: str = "mean", *, rows: Any = None, columns: Any = None) -> np.ndarray:
        """(n, d) fitted means or, with "natural", predictors. For a posterior, their means.

        `rows` and `columns` are positions that select a part of the table.
        """
        fit = self._fitted
        schema, draws = fit.encoding.schema, fit.thinned()
        return outputs.mean_cells(schema, fit.problem, draws, kind, rows=rows, columns=columns)

    def impute(self, X: Any = None, **sides: Any) -> Any:
        """The training table, or new rows X, with each missing cell replaced by its mean.

        A categorical cell, or an ordinal one with text levels, takes a level. A DataFrame comes
        back as a DataFrame. New rows take `transform`'s keywords.
        """
        fit = self._fitted
        table, problem = (fit.table(), fit.problem) if X is None else self._new_rows(X, **sides)
        check_dense(problem.shape, "The result", "Pass fewer rows at a time")
        draws = fit.thinned() if X is None else self._row_draws(problem)
        guesses = outputs.mean_cells(fit.encoding.schema, problem, draws, "mean")
        return outputs.fill(fit.encoding.schema, problem, table, guesses)

    def _row_draws(self, problem: Problem) -> Draws:
        """What predictions for new rows average over."""
        return Draws.single(problem, self._place(problem))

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
    ) -> float:
        """The mean log predictive density of the cells of new rows. Higher is better.

        Each cell is predicted from a fit of its row to the other four fifths of the columns, so
        more components do not win by fitting noise. It takes `transform`'s keywords.
        """
        sides = {"offset": offset, "row_covariates": row_covariates, "trials": trials}
        weights = {"sample_weight": sample_weight, "cell_weight": cell_weight}
        return holdout.score_rows(self, *self._read_new(X, layer, **weights, **sides))

    def compression(self, X: Any = None, **sides: Any) -> reading.Compression:
        """The size and the error of `transform` then `inverse_transform` as a codec.

        It is for the training table, or for new rows X with `transform`'s keywords.
        """
        fit = self._fitted
        problem = fit.problem if X is None else self._new_rows(X, **sides)[1]
        factors = fit.point if X is None else self._place(problem)
        return reading.compression(fit.encoding.schema, problem, factors)

    def residual_correlation(self, columns: Any = None, *, noise: bool = True) -> pd.DataFrame:
        """The correlation between columns on the link scale, once the covariates are allowed for.

        A column's variance is the components' and its own noise, which `noise=False` leaves out.
        `columns` are positions. A posterior gives its mean.
        """
        fit = self._fitted
        chosen = outputs.positions(fit.problem.shape[1], columns, "columns")
        roots = reading.correlation_roots(fit, 200, chosen, noise)
        stacked, labels = roots.reshape(-1, len(chosen)), self.column_labels_[chosen]
        found = np.where(chosen[:, None] == chosen, 1.0, stacked.T @ stacked / len(roots))
        return pd.DataFrame(found, labels, labels)

    def rotate(self, method: str = "varimax", *, normalize: bool = True, power: float = 4) -> Self:
        """A copy of the fit with its components rotated, draw by draw. Θ is unchanged.

        "varimax" and "promax" seek simple structure, with Kaiser's normalisation and promax's
        `power`. "procrustes" turns each draw to lie nearest the mean, for axes too close to tell
        apart.
        """
        return rotation.rotated(self, method, normalize, power)

    def anchor(self, rows: Any = None, columns: Any = None) -> Self:
        """A copy of the fit with signs chosen so that some rows or columns are positive.

        Each argument maps a label to a component number, counted from 1: `anchor({"Smith": 1})`.
        A negative number puts the label on the negative side.
        """
        return rotation.anchored(self, rows or {}, columns or {})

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

    def annotate(self, adata: Any, key: str = "epca", *, overwrite: bool = False) -> None:
        """Write the fit into the AnnData that it came from, or one with more genes.

        The scores go to `obsm["X_epca"]`, the loadings to `varm["epca_loadings"]`, with zeros for
        genes that were left out, and the settings and deviances to `uns["epca"]`.
        """
        single_cell.annotate(self, adata, key, overwrite)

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
