"""The library's errors and warnings as plain lines, in the command line's own words."""

import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from bayes_epca.errors import InputError

_PHRASES = {
    "Ordinal(levels=[…])": "--levels A,B,C",
    "levels=[…]": "--levels A,B,C",
    "Multinomial(total=…)": "--total N",
    "Binomial(trials=…) in Python, or --trials on the command line": "--trials N",
    " Convert it with .astype('category') for codes, such as batches, or with .astype(float) for "
    "a slope.": "",
    ", or an ordered pandas Categorical": "",
    "pass overwrite=True": "pass --force",
    "use EPCA": "use bayes-epca fit",
    "ake it NaN": "ake it missing (--missing CODE)",
    "a larger epsilon": "a larger --epsilon",
    "more draws": "more --draws",
}
_RENAMED = {
    "n_components": "-k",
    "random_state": "--seed",
    "sample_weight": "--weights",
    "fit_intercept": "--intercept",
}
#: These are options wherever they appear.
_NAMES = (
    *_RENAMED, "row_effect", "target_accept", "max_tree_depth", "max_iter", "row_covariates",
    "column_covariates", "skip_lines",
)  # fmt: skip
#: These are also plain words, so they count only before "=" or as the subject of a rule.
_WORDS = (
    "label", "columns", "drop", "encoding", "delimiter", "decimal", "header", "sheet", "layer",
    "family", "link", "trials", "offset", "standardize", "epsilon", "mu0", "chains", "draws",
    "warmup", "folds", "method",
)  # fmt: skip
_QUOTED = r"'[^']*'"
_ARGUMENT = re.compile(
    # A quoted label or a part of a path is the user's own text.
    rf"(?<!\w){_QUOTED}|(?<![\w/\\-])"
    rf"(?P<name>(?:{'|'.join(_NAMES)})(?![\w/\\]|\.\w)|(?:{'|'.join(_WORDS)})(?==| must| applies))"
    rf"(?:=(?P<value>{_QUOTED}|…|[\w-]+(?:\.\d+)?))?"
)


def reworded(message: str) -> str:
    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _ARGUMENT.sub(_as_option, message)


def _as_option(match: re.Match[str]) -> str:
    name, value = match["name"], match["value"]
    if name is None:
        return match[0]
    option = _RENAMED.get(name, "--" + name.replace("_", "-"))
    if value in (None, "True", "…"):
        return option
    if value == "False":
        return f"--no-{option[2:]}"
    return f"{option} {shlex.quote(value.strip(chr(39)))}"


def _say(kind: str, message: object) -> None:
    typer.echo(f"{kind}: {' '.join(reworded(str(message)).split())}", err=True)


@contextmanager
def plain_lines() -> Iterator[None]:
    """Print each warning once, and end on bad input with one line and status 1."""
    seen: set[str] = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            _say("Warning", message)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning)
        warnings.showwarning = show
        try:
            yield
        except (InputError, OSError) as error:
            _say("Error", error)
            raise typer.Exit(1) from error
        except MemoryError as error:
            _say("Error", "Out of memory. Keep fewer rows, columns or components.")
            raise typer.Exit(1) from error
