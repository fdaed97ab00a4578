"""Find the table among a file's lines: below its titles, and above its totals and footnotes."""

import functools
import itertools
import re
from collections import Counter

import numpy as np

from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import cells
from bayes_epca.io.lines import SAMPLE, Line
from bayes_epca.io.options import Options, tell
from bayes_epca.wording import option

SUMMARY = re.compile(r"(grand |column )?(totals?|sum|mean|average):?", re.IGNORECASE)


def find_table(lines: list[Line], options: Options) -> tuple[list[str] | None, np.ndarray]:
    """The header, if there is one, and an (n, d) array of the strings below it."""
    if not lines:
        raise InputError("The file is empty. Check the step that wrote it.")
    width = _width(lines)
    lines, titles = _without_notes(lines, width, options.header is not False)
    first, body = [cells.clean(field) for field in lines[0].fields], lines[1:]
    if not body:
        raise InputError("The file has a header but no rows. Check the step that wrote it.")
    # One field short, the header lacks either R's row names or the rows' trailing delimiter.
    short = len(first) == width - 1
    if short:
        first = ["", *first] if any(line.fields[-1].strip() for line in body) else [*first, ""]
    first = _fitted(Line(lines[0].number, first), width)
    grid = np.array([_fitted(line, width) for line in body], dtype=object)

    values = np.vectorize(lambda text: cells.rough_value(cells.clean(text)))(grid[:SAMPLE])
    absent = cells.missing_words(options.missing) | cells.MISSING_AMONG_NUMBERS
    words = np.isnan(values) & np.vectorize(lambda text: text.strip().lower() not in absent)(
        grid[:SAMPLE]
    )
    numeric = np.sum(~np.isnan(values), axis=0) > words.sum(axis=0)
    header = options.header
    if header is None:
        stated = short or first[0].startswith("#")
        header = stated or _is_header(Line(lines[0].number, first), values, numeric, absent)
    if not header:
        if titles:
            numbers = [line.number for line in titles]
            raise InputError(
                f"Line(s) {some(numbers)} could be titles, or rows with few values. Give "
                f"{option('skip_lines', numbers)} for titles, or {option('header', False)} for "
                "rows."
            )
        top = first if short else _fitted(lines[0], width)
        return None, np.vstack([np.array(top, dtype=object), grid])
    if 2 * words[0, numeric].sum() > max(numeric.sum(), 2):
        raise InputError(
            f"Lines {lines[0].number} and {body[0].number} both hold text above columns of "
            "numbers, like a second header or a row of units. Leave one out, as with "
            f"{option('skip_lines', body[0].number)}."
        )
    if first[0].startswith("# "):
        first[0] = first[0][2:]
    return first, grid


def _width(lines: list[Line]) -> int:
    """The commonest number of fields. A tie goes to the later line, since titles come first."""
    widths = Counter(len(line.fields) for line in reversed(lines) if not _is_comment(line))
    return widths.most_common(1)[0][0] if widths else len(lines[-1].fields)


def _is_comment(line: Line) -> bool:
    return line.fields[0].startswith("#")


def _filled(line: Line) -> list[str]:
    return [field.strip() for field in line.fields if field.strip()]


def _without_notes(lines: list[Line], width: int, titled: bool) -> tuple[list[Line], list[Line]]:
    """The table's lines, and the titles above it that are as wide as it."""
    # A header or a row may start with "#" too, but then it spans the table.
    kept = [
        line
        for line in lines
        if not _is_comment(line) or (len(line.fields) == width and len(_filled(line)) > 1)
    ] or lines
    spans = (len(line.fields) - _trailing_blanks(line) for line in kept[:SAMPLE])
    used = min(width, max(spans))

    def is_title(line: Line) -> bool:
        filled = _filled(line)
        if line.fields[0].strip() == "" and len(filled) == used - 1:
            return False
        if not titled and len(line.fields) == width:
            return False
        has_text = any(np.isnan(cells.rough_value(field)) for field in filled)
        return has_text and len(filled) <= used // 2 + (used > 3 and used % 2)

    start = next((at for at, line in enumerate(kept) if not is_title(line)), 0)
    stop = len(kept)
    while stop > start + 2 and _is_footnote(kept[stop - 1], width):
        stop -= 1
    stop -= _summaries(kept[start + 1 : stop], width)
    if outside := kept[:start] + kept[stop:]:
        quoted = some((_filled(line)[0][:40] for line in outside), 3)
        numbers = some(line.number for line in outside)
        tell(f"Left out line(s) {numbers} as titles, totals or footnotes: {quoted}.")
    return kept[start:stop], [line for line in kept[:start] if len(line.fields) == width]


def _trailing_blanks(line: Line) -> int:
    return next(at for at, field in enumerate(reversed(line.fields)) if field.strip())


def _is_footnote(line: Line, width: int) -> bool:
    # A field with a line break is more likely the rest of the file behind an unclosed quote.
    return len(line.fields) == 1 < width and "\n" not in line.fields[0]


def _summaries(body: list[Line], width: int) -> int:
    """How many of the last lines are called totals or means, and are so by their arithmetic."""
    named = list(itertools.takewhile(lambda x: SUMMARY.fullmatch(_filled(x)[0]), reversed(body)))
    rows = [line.fields[:width] for line in body[: len(body) - len(named)]]
    if not named or len(rows) < 2 or any(len(row) < width for row in rows):
        return 0
    if any(SUMMARY.fullmatch(field.strip()) for row in rows for field in row):
        return 0  # the word is one of the table's own values
    read = functools.cache(lambda text: cells.rough_value(text.strip()))
    values = np.ma.masked_invalid(np.vectorize(read)(np.array(rows, dtype=object)))

    def adds_up(line: Line) -> bool:
        fields = [field.strip() for field in line.fields[:width]]
        given = np.ma.masked_invalid([read(field) for field in fields])
        # A fraction may have been rounded to the digits that it shows.
        digits = np.array([len("".join(re.findall(r"[.,](\d+)$", field))) for field in fields])
        slack = np.where(digits, 0.51 * 10.0**-digits, 0) + 1e-9 * np.abs(given)
        truths = (values.sum(axis=0)[: len(fields)], values.mean(axis=0)[: len(fields)])
        return any(np.ma.filled(np.all(np.abs(given - x) <= slack), False) for x in truths)

    return len(list(itertools.takewhile(adds_up, named)))


def _fitted(line: Line, width: int) -> list[str]:
    """The line's fields. A delimiter at the end of some lines only is harmless."""
    fields = line.fields
    if len(fields) == width:
        return fields
    if len(fields) > width and not any(map(str.strip, fields[width:])):
        return fields[:width]
    raise InputError(
        f"Line {line.number} has {len(fields)} field(s), but most lines have {width}. Mend its "
        f"quotes or delimiters, or leave it out with {option('skip_lines', line.number)}."
    )


def _is_header(line: Line, below: np.ndarray, numeric: np.ndarray, absent: set[str]) -> bool:
    """Names can be numbers, such as years or wavelengths, and then the values below decide."""
    fields = np.array(line.fields, dtype=object)
    top = np.array([cells.rough_value(field) for field in fields])
    named = np.isnan(top) & np.array([field.lower() not in absent for field in fields])
    if not numeric.any() or named[numeric].any():
        return True
    corner = not fields[0] and not np.isnan(top[1:]).any()
    numeric = numeric & (np.arange(len(top)) >= corner)
    top, below = top[numeric], below[:, numeric]
    if len(np.unique(top[~np.isnan(top)])) == len(top):
        beyond = np.mean((top < np.nanmin(below, axis=0)) | (top > np.nanmax(below, axis=0))) > 0.5
        rising = len(top) > 1 and np.all(np.diff(top) > 0)
        counting = rising and np.all(np.diff(top) == 1) and top[0] in (0, 1)
        if (corner and (counting or beyond)) or (named.any() and rising and beyond):
            return True
        if corner or named.any() or counting or (beyond and len(below) >= 10):
            raise InputError(
                f"Line {line.number} holds numbers ({some(fields, 4)}), which could be column "
                f"names or data. Say which, with {option('header', True)} or "
                f"{option('header', False)}."
            )
    stated = option("header", True)
    tell(f"Line {line.number} was read as data. If it names the columns, give {stated}.")
    return False
