"""The commands and their help."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

import bayes_epca as be
from bayes_epca.cli import cache, folder, options
from bayes_epca.cli.groups import with_groups
from bayes_epca.cli.messages import accept_any_text, plain_lines
from bayes_epca.cli.options import File, Job, Model, Reading, Results, Sampler, SideInputs

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"bayes-epca {be.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Bayesian exponential-family PCA: principal components of counts, votes, ratings and more."""
    accept_any_text()


@contextmanager
def _running(targets: Iterable[Path] = (), force: bool = False) -> Iterator[None]:
    with plain_lines():
        folder.check(targets, force)
        cache.keep_compiled_code()
        yield


def _into(results: Results) -> list[Path]:
    return [results.out / name for name in folder.FILES]


@app.command()
@with_groups
def fit(
    file: File,
    *,
    k: options.Rank = "2",
    model: Model,
    max_iter: options.MaxIter = None,
    results: Results,
    reading: Reading,
    sides: SideInputs,
    weights: options.Weights = None,
    column_covariates: options.ColumnCovariates = None,
    column_tree: options.ColumnTree = None,
) -> None:
    """Find the best-fitting scores and loadings (the MAP estimate)."""
    with _running(_into(results), results.force):
        from bayes_epca.cli import runs

        job = Job(file, reading, sides, model, weights, column_covariates, column_tree)
        runs.estimate(be.EPCA, k, {"max_iter": max_iter}, job, results)


@app.command()
@with_groups
def sample(
    file: File,
    *,
    k: options.Rank = "2",
    model: Model,
    results: Results,
    sampler: Sampler,
    reading: Reading,
    sides: SideInputs,
    weights: options.Weights = None,
    column_covariates: options.ColumnCovariates = None,
    column_tree: options.ColumnTree = None,
) -> None:
    """Sample the posterior by NUTS, for scores and loadings with 90% intervals."""
    with _running(_into(results), results.force):
        from bayes_epca.cli import runs

        job = Job(file, reading, sides, model, weights, column_covariates, column_tree)
        runs.estimate(be.BayesianEPCA, k, dataclasses.asdict(sampler), job, results)


@app.command()
def demo(
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default bayes-epca-demo, or the next free name."),
    ] = None,
    force: options.Force = False,
) -> None:
    """Sample the posterior of a small real table. It needs no file."""
    results = Results(out or folder.fresh("bayes-epca-demo"), force=force)
    with _running(_into(results), force):
        from bayes_epca.cli import runs

        runs.demo(results)


@app.command()
@with_groups
def transform(
    model: options.SavedModel,
    file: File,
    *,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A .csv file, or a folder for scores.csv.")
    ],
    force: options.Force = False,
    reading: Reading,
    sides: SideInputs,
) -> None:
    """Score new rows with a saved model."""
    target = out if out.suffix.lower() == ".csv" else out / "scores.csv"
    with _running([target], force):
        from bayes_epca.cli import runs

        runs.transform(model, Job(file, reading, sides), target, force)


@app.command()
@with_groups
def predict(
    model: options.SavedModel,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="New rows: covariates, any observed cells, or both."),
    ],
    *,
    out: Annotated[Path, typer.Option(metavar="PATH", help="A .csv file for the means.")],
    interval: Annotated[
        Literal["mean", "predictive"] | None,
        typer.Option(help="Add limits for each mean, or for a new observation."),
    ] = None,
    prob: Annotated[float, typer.Option(metavar="X", help="The interval's probability.")] = 0.9,
    force: options.Force = False,
    reading: Reading,
    sides: SideInputs,
) -> None:
    """Predict new rows with a saved model."""
    target = out if out.suffix.lower() == ".csv" else out / "predictions.csv"
    with _running([target], force):
        from bayes_epca.cli import runs

        runs.predict(model, Job(file, reading, sides), interval, prob, target, force)


@app.command()
@with_groups
def rank(
    file: File,
    *,
    ranks: Annotated[str | None, typer.Option(metavar="0-8", help="The ranks to try.")] = None,
    folds: Annotated[int, typer.Option(metavar="N", help="How many folds.")] = 5,
    hold_out: Annotated[
        Literal["cells", "rows"], typer.Option(help="Hide single cells, or whole rows.")
    ] = "cells",
    groups: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Hide whole groups of rows, such as sites.")
    ] = None,
    model: Model,
    max_iter: options.MaxIter = None,
    reading: Reading,
    sides: SideInputs,
    weights: options.Weights = None,
    column_covariates: options.ColumnCovariates = None,
    column_tree: options.ColumnTree = None,
) -> None:
    """Choose the number of components by cross-validation."""
    with _running():
        from bayes_epca.cli import runs

        job = Job(file, reading, sides, model, weights, column_covariates, column_tree)
        runs.rank(job, ranks, max_iter, groups, folds=folds, hold_out=hold_out)
