"""Read a command's table, and the side inputs that go with it."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.cli.messages import say
from bayes_epca.cli.options import Reading, SideInputs
from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import cells
from bayes_epca.io.options import Options
from bayes_epca.io.reading import read_source
from bayes_epca.io.source import Source


def listed(texts: Iterable[str] | None) -> list[str]:
    """The items of a repeated option, each of which may be a list with commas."""
    return [item.strip() for text in texts or () for item in text.split(",")]


def whole_numbers(texts: Iterable[str] | None, option: str) -> list[int]:
    """From items such as 3 and 1-5."""
    spans = [item.partition("-") for item in listed(texts)]
    if not all(low.isdecimal() and (high or low).isdecimal() for low, _, high in spans):
        raise InputError(f"{option} takes whole numbers, as in 1,2,5 or 1-5.")
    return [n for low, _, high in spans for n in range(int(low), int(high or low) + 1)]


def _codes(texts: Iterable[str] | None) -> dict[str, Any]:
    codes = dict[str, Any]()
    for item in listed(texts):
        code, separator, word = (part.strip() for part in item.rpartition("="))
        if not separator:
            raise InputError(f"--codes takes CODE=VALUE, as in 1=1,6=0,9=NA, not {item!r}.")
        value = cells.number(word)
        codes[code] = None if word.lower() in cells.MISSING else word if np.isnan(value) else value
    return codes


class Inputs:
    """A table from which side inputs are taken. `remaining` is what is then left to be fitted."""

    def __init__(
        self, path: Path, reading: Reading, columns: Iterable[str] = (), side: bool = False
    ) -> None:
        given = dataclasses.asdict(reading)
        given["label"] = False if given.pop("no_label") else reading.label
        for name in ("columns", "drop", "missing", "row_field", "column_field"):
            given[name] = listed(given[name])
        given["columns"] = given["columns"] or list(columns)
        given["skip_lines"] = whole_numbers(reading.skip_lines, "--skip-lines")
        given["codes"] = _codes(reading.codes)
        self._options = Options(**given, side=side)
        self._path, self._source = path, read_source(path, self._options)
        self._taken: list[str] = []

    def remaining(self) -> Source:
        source = self._source
        source = source.selected(drop=[name for name in self._taken if name in source.columns])
        say(f"Read {self._path}: {source.describe()}")
        return source

    def sides(self, sides: SideInputs, named: Sequence[str] = ()) -> dict[str, Any]:
        """The keywords that the estimators take, for the options that were given.

        Covariates that the model has `named` are taken from the table, if no others are given.
        """
        found: dict[str, Any] = {}
        if sides.row_covariates:
            found["row_covariates"] = self.for_rows(sides.row_covariates, "--row-covariates")
        elif named:
            found["row_covariates"] = self._own_columns(list(named))
        if sides.offset:
            found["offset"] = self.for_rows(sides.offset, "--offset").squeeze(axis=1)
        if sides.trials and sides.trials.isdecimal():
            found["trials"] = int(sides.trials)
        elif sides.trials:
            found["trials"] = self.for_rows(sides.trials, "--trials").squeeze(axis=1)
        return found

    def _own_columns(self, names: list[str]) -> pd.DataFrame:
        known = [*self._source.annotations.columns, *self._source.columns]
        if absent := [name for name in names if name not in known]:
            raise InputError(
                f"The model names {some(absent)}, but {self._path} has no such column. It has: "
                f"{some(known, 12)}. If they are in another file, give it as --row-covariates."
            )
        self._taken += names
        return _named(self._source, names)

    def some_cells(self, columns: pd.Index) -> pd.DataFrame:
        """The table with just these columns, and with those that it lacks left empty."""
        present = [name for name in columns if name in self._source.columns]
        say(f"Read {self._path}: {len(present):,} of the model's {len(columns):,} columns.")
        if not present:
            return pd.DataFrame(np.nan, self._source.rows, columns)
        return self._source.selected(present).to_frame().reindex(columns=columns)

    def one_for_each_row(self, source: str | None, option: str) -> pd.Series | None:
        if source is None:
            return None
        frame = self.for_rows(source, option)
        if frame.shape[1] > 1:
            raise InputError(
                f"{option} takes one column. Choose from {some(frame.columns, 12)}, as FILE:COL."
            )
        return frame.iloc[:, 0]

    def for_rows(self, source: str, option: str) -> pd.DataFrame:
        """From columns of the table (`A,B`), a file, or columns of a file (`FILE:A,B`)."""
        own, names = self._source, listed([source])
        if all(name in own.columns or name in own.annotations.columns for name in names):
            self._taken += names
            return _named(own, names)
        if Path(source).exists():
            return self.side_file(Path(source))
        path, _, chosen = source.rpartition(":")
        if not path or not Path(path).exists():
            known = some([*own.annotations.columns, *own.columns], 12)
            raise InputError(
                f"{option} {source!r} is neither a file nor among the columns ({known})."
            )
        return self.side_file(Path(path), listed([chosen]))

    def side_file(self, path: Path, columns: list[str] | None = None) -> pd.DataFrame:
        shared = {name: getattr(self._options, name) for name in ("encoding", "decimal")}
        try:
            source = read_source(path, Options(columns=columns or (), side=True, **shared))
        except InputError as error:
            raise InputError(
                f"{error} As this is a side file, only --encoding and --decimal apply to it: save "
                "it with a header and with row labels under 'id'."
            ) from error
        return _named(source, list(source.columns))


def _named(source: Source, names: list[Any]) -> pd.DataFrame:
    """An annotation comes before a column of the same name: it may hold the names of its codes."""
    about = source.annotations
    fitted = [name for name in names if name not in about]
    frame = source.selected(fitted).to_frame() if fitted else about
    return pd.DataFrame({name: (about if name in about else frame)[name] for name in names})
