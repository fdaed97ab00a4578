"""What a caller can say about a file, and how a reader answers back."""

import importlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bayes_epca.errors import InputError


class ReadWarning(UserWarning):
    """Part of a file was left out, renamed or guessed at. The message says which."""


@dataclass(frozen=True)
class Options:
    """The keywords of `read`."""

    transpose: bool | None = None
    label: str | bool | None = None
    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    missing: Sequence[str | float] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: Sequence[int] = ()
    sheet: str | None = None
    layer: str | None = None
    row_field: Sequence[str] = ()
    column_field: Sequence[str] = ()
    value_field: str | None = None
    codes: Mapping[Any, Any] | None = None
    absent: str | None = None
    #: Whether the file describes another table's rows or columns, and so is never in long form.
    side: bool = False

    @property
    def long(self) -> bool:
        return any((self.row_field, self.column_field, self.value_field, self.codes, self.absent))


def tell(message: str) -> None:
    warnings.warn(message, ReadWarning, stacklevel=2)


def optional(module: str, kind: str, package: str = "") -> Any:
    """Import the library of a reader that is an extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise InputError(f"Reading {kind} needs {package}. Run: pip install {package}") from error
