"""Cells as they were typed, turned into numbers, missing values or text."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_epca.errors import InputError
from bayes_epca.io.lines import Number
from bayes_epca.io.options import Options
from bayes_epca.wording import option

#: In any column, spelled so or in capitals. "Na" among words is sodium.
MISSING = ("", "na", "n/a", "n.a.", "nan", "NaN", "null", "<NA>", "#N/A", "#NULL!", "?", ".")
#: These can be a level of a text column, so they are missing only among numbers, in any case.
MISSING_AMONG_NUMBERS = frozenset({"none", "missing", *map(str.lower, MISSING)})
TRUTH = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
#: The kinds of cell. A column becomes numbers if all that it has are of one of the first three.
NUMBER, ANSWER, PERCENTAGE, TEXT, BLANK = range(5)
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


def spelled(column: pd.Series) -> list[str]:
    """A column as labels."""
    return [clean(str(cell)) for cell in column]


def number(text: str, decimal: str = ".") -> float:
    """NaN if the text is not a number."""
    text = (text if decimal == "." else text.translate(_SWAP_MARKS)).replace("−", "-")
    if _PLAIN.fullmatch(text):
        return float(text)
    return float(re.sub(r"[^\d.+-]", "", text)) if _GROUPED.fullmatch(text) else np.nan


def rough_value(text: str) -> float:
    """A cell's value under either decimal mark, to judge a file's layout by."""
    text = text.removesuffix("%").rstrip()
    value = TRUTH.get(text.lower(), number(text))
    return number(text, ",") if np.isnan(value) else value


def numeric_codes(missing: Sequence[str | float]) -> list[float]:
    return [value for code in missing if not np.isnan(value := rough_value(str(code)))]


def missing_words(missing: Sequence[str | float]) -> set[str]:
    """The user's own codes, in lower case."""
    return {str(code).strip().lower() for code in missing}


def typed(
    grid: np.ndarray, names: pd.Index, options: Options, delimiter: str, text: Sequence[str] = ()
) -> pd.DataFrame:
    """From an (n, d) array of strings. A column is int64 if it is written wholly as integers.

    The columns named as `text` stay so. A workbook has no `delimiter`.
    """
    # Tables of counts and answers repeat a few spellings, so each is parsed once.
    codes, spellings = pd.factorize(grid.ravel())
    exact = np.zeros(len(spellings), bool)
    if not delimiter:
        codes, pairs = pd.factorize(2 * codes + [type(cell) is Number for cell in grid.flat])
        spellings, exact = spellings[pairs // 2], pairs % 2 == 1
    words = np.array([clean(text) for text in spellings], dtype=object)
    marks = np.where(exact, ".", _decimal_mark(words[~exact], options.decimal, delimiter))
    values, kinds = map(np.array, zip(*map(_value, words, marks), strict=True))
    whole = np.array([mark not in word for word, mark in zip(words, marks, strict=True)])
    whole &= (kinds == NUMBER) & (np.abs(values) < 2**53) & (values == np.round(values))

    own_words, usual = missing_words(options.missing), {*MISSING, *map(str.upper, MISSING)}
    absent = (kinds == NUMBER) & np.isin(values, numeric_codes(options.missing))
    other = kinds != NUMBER
    absent[other] = [word in usual or word.lower() in own_words for word in words[other]]
    values[absent], words[absent], kinds[absent], whole[absent] = np.nan, np.nan, BLANK, False

    def column(own: np.ndarray, stays: bool) -> np.ndarray:
        counts = np.bincount(kinds[own], minlength=BLANK)[:BLANK]
        if not stays and counts[:TEXT].max() == counts.sum():
            return values[own].astype(np.int64) if whole[own].all() else values[own]
        if stays or 2 * counts[commonest := counts[:TEXT].argmax()] <= counts.sum():
            return words[own]
        # A stray word among numbers stays the only cell that an estimator complains of.
        kept = commonest != ANSWER and np.isin(kinds[own], [int(commonest), BLANK])
        return np.where(kept, values[own], words[own])

    columns = map(column, codes.reshape(grid.shape).T, names.isin(text))
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def _value(word: str, mark: str) -> tuple[float, int]:
    """A cell's value, if it has one, and its kind. 12.5% is 0.125, as it is in a workbook."""
    if not np.isnan(value := number(word, mark)):
        return value, NUMBER
    if word.lower() in TRUTH:
        return TRUTH[word.lower()], ANSWER
    if word.endswith("%") and not np.isnan(value := number(word[:-1].rstrip(), mark)):
        return value / 100, PERCENTAGE
    return np.nan, BLANK if word.lower() in MISSING_AMONG_NUMBERS else TEXT


def _decimal_mark(words: np.ndarray, stated: str | None, delimiter: str) -> str:
    """1,234 and 1.234 can each be read two ways. Only the file's other numbers can say which."""
    if stated is not None:
        if stated not in (".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {stated!r}.")
        return stated
    if delimiter != ";" and not any("," in word for word in words):
        return "."
    bare = (word.removesuffix("%").rstrip() for word in words if "," in word or "." in word)
    marked = [word for word in bare if not np.isnan(rough_value(word))]
    unclear = [word for word in marked if _EITHER.fullmatch(word)]
    votes = [np.isnan(number(word)) for word in marked if not _EITHER.fullmatch(word)]
    commas, points = sum(votes), len(votes) - sum(votes)
    mark, grouping = (",", ".") if commas > points else (".", ",")
    thousands = [word for word in unclear if grouping in word or (delimiter == ";" and not votes)]
    # A stray "2,5" must not turn a column of 1.234s into thousands.
    if thousands and (bool(commas) == bool(points) or 0 < commas < len(thousands)):
        raise InputError(
            f"The mark in {thousands[0]!r} could be a decimal mark or could group thousands. Name "
            f"the file's decimal mark: {option('decimal', '.')} or {option('decimal', ',')}."
        )
    return mark
