"""Read a command's table, and the side inputs that go with it."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from bayes_epca.cli.options import Reading, Sides
from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io.options import Options
from bayes_epca.io.reading import read_source


def listed(texts: Iterable[str] | None) -> list[str]:
    """The items of a repeated option, each of which may be a list with commas."""
    return [item.strip() for text in texts or () for item in text.split(",")]


def whole_numbers(texts: Iterable[str] | None, option: str) -> list[int]:
    """From items such as 3 and 1-5."""
    spans = [item.partition("-") for item in listed(texts)]
    if not all(low.isdecimal() and (high or low).isdecimal() for low, _, high in spans):
        raise InputError(f"{option} takes whole numbers, as in 1,2,5 or 1-5.")
    return [n for low, _, high in spans for n in range(int(low), int(high or low) + 1)]


class Inputs:
    """A table from which side inputs are taken. `table` is what then remains to be fitted."""

    def __init__(self, path: Path, reading: Reading, columns: Iterable[str] = ()) -> None:
        self._options = Options(
            transpose=reading.transpose,
            label=False if reading.no_label else reading.label,
            columns=listed(reading.columns) or list(columns),
            drop=listed(reading.drop),
            missing=listed(reading.missing),
            encoding=reading.encoding,
            delimiter=reading.delimiter,
            decimal=reading.decimal,
            header=reading.header,
            skip_lines=whole_numbers(reading.skip_lines, "--skip-lines"),
            sheet=reading.sheet,
            layer=reading.layer,
        )
        self._path, self._source = path, read_source(path, self._options)
        self._taken: list[str] = []

    @property
    def table(self) -> pd.DataFrame:
        frame = self._source.frame
        return frame.drop(columns=self._taken, errors="ignore") if self._taken else frame

    def announce(self, table: pd.DataFrame) -> None:
        typer.echo(
            f"Read {self._path}: {dataclasses.replace(self._source, frame=table).describe()}"
        )

    def sides(self, sides: Sides) -> dict[str, Any]:
        """The keywords that the estimators take, for the options that were given."""
        found: dict[str, Any] = {}
        if sides.row_covariates:
            found["row_covariates"] = self.for_rows(sides.row_covariates, "--row-covariates")
        if sides.offset:
            found["offset"] = self.for_rows(sides.offset, "--offset").squeeze(axis=1)
        if sides.trials and sides.trials.isdecimal():
            found["trials"] = int(sides.trials)
        elif sides.trials:
            found["trials"] = self.for_rows(sides.trials, "--trials").squeeze(axis=1)
        return found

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
        frame, annotations = self._source.frame, self._source.annotations
        names = listed([source])
        if all(name in frame.columns or name in annotations.columns for name in names):
            self._taken += names
            return pd.DataFrame(
                {x: (frame if x in frame.columns else annotations)[x] for x in names}
            )
        if Path(source).exists():
            return self.side_file(Path(source))
        path, _, chosen = source.rpartition(":")
        if not path or not Path(path).exists():
            known = some([*annotations.columns, *frame.columns], 12)
            raise InputError(
                f"{option} {source!r} is neither a file nor among the columns ({known})."
            )
        return self.side_file(Path(path), listed([chosen]))

    def side_file(self, path: Path, columns: list[str] | None = None) -> pd.DataFrame:
        options = Options(
            encoding=self._options.encoding, decimal=self._options.decimal, columns=columns or ()
        )
        try:
            return read_source(path, options).frame
        except InputError as error:
            raise InputError(
                f"{error} As this is a side file, only --encoding and --decimal apply to it: save "
                "it with a header and with row labels under 'id'."
            ) from error
