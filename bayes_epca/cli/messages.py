"""Printing that cannot fail, and the library's errors and warnings as plain lines."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import typer

from bayes_epca import wording
from bayes_epca.cli import cache
from bayes_epca.errors import InputError

#: Status 2 is for a malformed command.
FAILED, NOT_CONVERGED = 1, 3


def accept_any_text() -> None:
    """Windows redirects output in an encoding that has no ε."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str, error: bool = False) -> None:
    try:
        typer.echo(text, err=error)
    except OSError:
        # Nobody is reading, as after `| head`. Python would fail again as it flushed at exit.
        with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), (sys.stderr if error else sys.stdout).fileno())


def _line(kind: str, message: object) -> None:
    say(f"{kind}: {' '.join(str(message).split())}", error=True)


@contextmanager
def plain_lines() -> Iterator[None]:
    """Print each warning once, and end on bad input with one line and status 1."""
    seen: set[str] = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if not cache.drop_damaged(str(message)) and str(message) not in seen:
            seen.add(str(message))
            _line("Warning", message)

    with warnings.catch_warnings(), wording.command_line():
        warnings.filterwarnings("always", category=UserWarning)
        warnings.showwarning = show
        try:
            yield
        except (InputError, OSError) as error:
            _line("Error", error)
            raise typer.Exit(FAILED) from error
        except MemoryError as error:
            _line("Error", "Out of memory. Keep fewer rows, columns or components.")
            raise typer.Exit(FAILED) from error
