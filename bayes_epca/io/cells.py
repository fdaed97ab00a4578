"""Cells as they were typed, turned into numbers, missing values or text."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_epca.errors import InputError
from bayes_epca.io.options import Options

MISSING = frozenset({"", "na", "n/a", "n.a.", "nan", "null", "<na>", "#n/a", "?", "."})
#: These can be a level of a text column, so they are missing only among numbers.
MISSING_AMONG_NUMBERS = frozenset({"none", "missing"})
TRUTH = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
#: A spreadsheet would run text that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '’\xa0\u202f]\d{3})+(\.\d*)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SWAP_MARKS = str.maketrans(".,", ",.")


def clean(text: str) -> str:
    """Without padding, and without the apostrophe that keeps a spreadsheet from running it."""
    text = unicodedata.normalize("NFC", text.strip().strip("\0"))
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def number(text: str, decimal: str = ".") -> float:
    """NaN if the text is not a number."""
    text = (text if decimal == "." else text.translate(_SWAP_MARKS)).replace("−", "-")
    if _PLAIN.fullmatch(text):
        return float(text)
    return float(re.sub(r"[^\d.+-]", "", text)) if _GROUPED.fullmatch(text) else np.nan


def rough_value(text: str) -> float:
    """A cell's value under either decimal mark, to judge a file's layout by."""
    value = TRUTH.get(text.lower(), number(text))
    return number(text, ",") if np.isnan(value) else value


def numeric_codes(missing: Sequence[str | float]) -> list[float]:
    return [value for code in missing if not np.isnan(value := rough_value(str(code)))]


def missing_words(missing: Sequence[str | float]) -> frozenset[str]:
    return MISSING | {str(code).strip().lower() for code in missing}


def typed(grid: np.ndarray, names: pd.Index, options: Options, delimiter: str) -> pd.DataFrame:
    """From an (n, d) array of strings. A column is int64 if it is written wholly as integers."""
    # Tables of counts and answers repeat a few spellings, so each is parsed once.
    codes, spellings = pd.factorize(grid.ravel())
    codes = codes.reshape(grid.shape)
    words = np.array([clean(text) for text in spellings], dtype=object)
    decimal = _decimal_mark(words, options.decimal, delimiter)
    values = np.array([number(word, decimal) for word in words])
    whole = np.array([decimal not in word for word in words]) & (np.abs(values) < 2**53)
    whole &= values == np.round(values)

    other = np.isnan(values)
    lowered = pd.Series(words[other], dtype=object).str.lower()
    absent = np.isin(values, numeric_codes(options.missing))
    absent[other] = lowered.isin(missing_words(options.missing))
    values[other] = lowered.map(TRUTH)
    values[absent], words[absent] = np.nan, np.nan
    text = np.isnan(values) & ~absent
    text[other] &= ~lowered.isin(MISSING_AMONG_NUMBERS).to_numpy()
    numeric = ~other & ~absent

    def column(own: np.ndarray) -> np.ndarray:
        if not text[own].any():
            return (
                values[own].astype(np.int64)
                if numeric[own].all() and whole[own].all()
                else values[own]
            )
        if 2 * numeric[own].sum() <= np.sum(~absent[own]):
            return words[own]
        # A stray word among numbers stays the only cell that an estimator complains of.
        return np.where(numeric[own], values[own], words[own])

    return pd.DataFrame(dict(enumerate(map(column, codes.T)))).set_axis(names, axis=1)


def _decimal_mark(words: np.ndarray, stated: str | None, delimiter: str) -> str:
    if stated is not None:
        if stated not in (".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {stated!r}.")
        return stated
    commas = [word for word in words if "," in word and not np.isnan(rough_value(word))]
    if not commas and delimiter != ";":
        return "."
    marked = commas + [word for word in words if "." in word and not np.isnan(rough_value(word))]
    clear = [word for word in marked if not _EITHER.fullmatch(word)]
    if marked and not clear:
        raise InputError(
            f"The mark in {marked[0]!r} could be a decimal mark or could group thousands. Name the "
            "file's decimal mark: decimal='.' or decimal=','."
        )
    with_comma = sum(np.isnan(number(word)) for word in clear)
    return "," if 2 * with_comma > len(clear) else "."
