"""What a caller can say about a file, and how a reader answers back."""

import importlib
import warnings
from collections.abc import Sequence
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


def tell(message: str) -> None:
    warnings.warn(message, ReadWarning, stacklevel=2)


def optional(module: str, kind: str) -> Any:
    """Import the library of a reader that is an extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        raise InputError(f"Reading {kind} needs {library}. Run: pip install {library}") from error
