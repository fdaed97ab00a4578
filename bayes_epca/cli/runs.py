"""What each command does."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

import bayes_epca as be
from bayes_epca.cli import folder
from bayes_epca.cli.messages import NOT_CONVERGED, say
from bayes_epca.cli.model import formulas_of, given, prepare
from bayes_epca.cli.options import Job, Results
from bayes_epca.cli.side_inputs import Inputs, whole_numbers
from bayes_epca.data.table import check_dense, matched, some
from bayes_epca.errors import InputError
from bayes_epca.io.source import Source
from bayes_epca.io.writing import write_csv
from bayes_epca.results import result_of


def estimate(kind: Any, k: str, settings: dict[str, Any], job: Job, results: Results) -> None:
    inputs = Inputs(job.file, job.reading)
    color = inputs.one_for_each_row(results.color, "--color")
    source, parameters, keywords = prepare(inputs, job)
    estimator = kind(_rank(k), **parameters, **given(**settings))
    _finish(estimator, source, keywords, color, results)


def demo(results: Results) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits(as_frame=True)
    shown = digits.target[digits.target.isin([0, 1, 7])].head(90)
    inked = digits.data.loc[shown.index] >= 8
    table = inked.astype(int).rename(index="image{}".format).rename_axis("image")
    say(
        f"The demo: {len(table)} handwritten digits (0, 1 and 7) from scikit-learn. Each pixel is "
        "inked or blank,\nso the family is bernoulli. The fit does not see the digits, which only "
        "colour the report.\nCompiling and sampling…"
    )
    estimator = be.BayesianEPCA(2, family="bernoulli")
    digit = shown.set_axis(table.index).rename("digit")
    _finish(estimator, Source(table, "demo"), {}, digit, results)


def transform(model: Path, job: Job, out: Path, force: bool) -> None:
    estimator, named = _saved(model)
    # The model says which columns are data, which a few new rows could not show.
    inputs = Inputs(job.file, job.reading, getattr(estimator, "feature_names_in_", ()))
    keywords, source = inputs.sides(job.sides, named), inputs.remaining()
    scores = estimator.transform(source.cells, **keywords)
    _write(pd.DataFrame(scores, source.rows, estimator.component_labels_), out, force)


def predict(model: Path, job: Job, kind: str | None, prob: float, out: Path, force: bool) -> None:
    (estimator, named), inputs = _saved(model), Inputs(job.file, job.reading, side=True)
    result = result_of(estimator)
    named = named or [name for name, _ in result.encoding.row_design.terms]
    keywords, cells = inputs.sides(job.sides, named), inputs.some_cells(result.schema.columns)
    limits = estimator.predict_interval(cells, kind=kind, prob=prob, **keywords) if kind else ()
    found = np.stack([estimator.predict_mean(cells, **keywords), *limits], axis=2)
    ends = ("", "_lower", "_upper")[: found.shape[2]]
    names = [f"{name}{end}" for name in estimator.column_labels_ for end in ends]
    _write(pd.DataFrame(found.reshape(len(cells), -1), cells.index, names), out, force)


def _saved(model: Path) -> tuple[Any, list[str]]:
    """The estimator, and the covariates that its formulas name."""
    estimator = be.load(model / "model.npz" if model.is_dir() else model)
    study = result_of(estimator).encoding.study
    return estimator, study.columns if study else []


def _write(frame: pd.DataFrame, out: Path, force: bool) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(frame, out, force)
    say(f"Wrote {out}.")


def rank(
    job: Job, ranks: str | None, max_iter: int | None, groups: str | None, **folds: Any
) -> None:
    tried = whole_numbers([ranks], "--ranks") if ranks else None
    inputs = Inputs(job.file, job.reading)
    # The groups may be one of the covariates, which `select_rank` then finds by its name.
    named = groups in formulas_of(job.model).columns
    folds["groups"] = groups if named else inputs.one_for_each_row(groups, "--groups")
    source, parameters, keywords = prepare(inputs, job)
    estimator = be.EPCA(**parameters, **given(max_iter=max_iter))
    selection = be.select_rank(estimator, source.cells, tried, **folds, **keywords)
    say(selection.table.to_string(float_format="{:.4g}".format))
    say(f"Best rank: {selection.best_rank}")


def _finish(
    estimator: Any, source: Source, keywords: dict[str, Any], color: Any, results: Results
) -> None:
    # These are used only after the fit, but a mistake in them should not cost the whole run.
    rows = source.rows
    anchors = dict(_anchor(text, rows, estimator.n_components) for text in results.anchor or ())
    color = matched(color, rows, True, "--color")
    if color is not None and len(color) != len(rows):
        raise InputError(f"--color has {len(color)} lines, but the table has {len(rows)} rows.")
    if results.impute:
        check_dense(source.cells.shape, "imputed.csv", "Leave out --impute")

    estimator.fit(source.cells, **keywords, checkpoint=results.checkpoint)
    if results.rotate:
        estimator = estimator.rotate(results.rotate)
    if anchors:
        estimator = estimator.anchor(anchors)
    color = None if color is None else color.set_axis(rows)
    names = folder.write(estimator, results.out, color, results.impute, results.force)
    say(f"\n{estimator.summary()}\n")
    say(f"Wrote {', '.join(names)} to {results.out}.")
    if not estimator.converged_:
        say("The run did not converge, so these results are not to be relied on.")
        raise typer.Exit(NOT_CONVERGED)


def _rank(text: str) -> float | str:
    try:
        number = float(text)
    except ValueError:
        if text == "auto":
            return text
        raise InputError(
            f"-k takes a whole number, a share such as 0.9, or auto, not {text!r}."
        ) from None
    return int(number) if number.is_integer() else number


def _anchor(text: str, rows: pd.Index, k: float | str) -> tuple[Any, int]:
    labels = rows.map(str)
    numbered = text not in labels and re.fullmatch(r"(.*)=([+-]?\d+)", text)
    label, component = (numbered[1], int(numbered[2])) if numbered else (text, 1)
    found = rows[labels == label]
    if len(found) != 1:
        raise InputError(
            f"--anchor must name one row, but {len(found)} are {label!r}. Rows: {some(rows)}."
        )
    if not component or (isinstance(k, int) and abs(component) > k):
        raise InputError(f"--anchor {text!r} names no component. They are numbered from 1 to {k}.")
    return found[0], component
