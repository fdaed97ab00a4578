"""Advice in the words of the interface that is in use: Python's, or the command line's."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
#: The options that are not their keyword with hyphens.
_FLAGS = {"n_components": "-k", "random_state": "--seed", "sample_weight": "--weights"}


@contextmanager
def command_line() -> Iterator[None]:
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def either(in_python: str, on_command_line: str) -> str:
    return on_command_line if _ON_COMMAND_LINE.get() else in_python


def option(name: str, value: Any = None) -> str:
    """A keyword or its option, with a value if one is given. `...` stands for any value."""
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    if value is None:
        return either(name, flag)
    if value is ...:
        return either(f"{name}=…", flag)
    if isinstance(value, bool):
        return either(f"{name}={value}", flag if value else f"--no-{flag[2:]}")
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return either(f"{name}={value!r}", f"{flag} {shlex.quote(text)}")


def make_missing() -> str:
    """How to mark a value as missing, to follow "make it"."""
    return either("NaN", "missing (--missing CODE)")


def routing() -> str:
    """A sentence for a side input that did not arrive."""
    return either(" In a search, call sklearn.set_config(enable_metadata_routing=True) first.", "")
