"""Delimited text and workbooks as numbered lines of fields."""

import bz2
import codecs
import csv
import gzip
import itertools
import lzma
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any, NamedTuple

from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import limits
from bayes_epca.io.options import Options, optional, tell
from bayes_epca.wording import either, option

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
#: In order of precedence: a comma may be a decimal mark in a file of tabs or semicolons.
DELIMITERS = "\t;,|"
#: A file's layout is judged from this many lines.
SAMPLE = 200


class Number(str):
    """A number that a workbook holds as one. Its spelling is Python's, whatever the file's is."""


class Line(NamedTuple):
    number: int
    fields: list[str]


def opener(path: Path) -> Any:
    return OPENERS.get(path.suffix.lower(), open)


def from_text(path: Path, options: Options) -> tuple[list[Line], str]:
    """The lines that hold anything, and their delimiter."""
    try:
        encoding = codecs.lookup(options.encoding).name
    except LookupError as error:
        raise InputError(
            f"Unknown encoding {options.encoding!r}. Try {option('encoding', 'cp1252')}."
        ) from error
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with opener(path)(path, "rt", encoding=encoding) as file:
            head = list(itertools.islice(_bounded(file, options), SAMPLE))
            delimiter = _stated(options.delimiter) if options.delimiter else _delimiter(head)
            file.seek(0)
            _check_size(file, delimiter)
            file.seek(0)
            return _collect(_split(_bounded(file, options), delimiter)), delimiter
    except UnicodeError as error:
        raise InputError(
            f"The file is not {options.encoding} text. Name its encoding, such as "
            f"{option('encoding', 'cp1252')} for Western Windows or {option('encoding', 'utf-16')}."
        ) from error


def from_workbook(path: Path, options: Options) -> list[Line]:
    openpyxl = optional("openpyxl", "xlsx")
    limits.check_archive(path)
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        names = [sheet.title for sheet in book.worksheets]
        name = options.sheet or names[0]
        if name not in names:
            raise InputError(f"There is no sheet {name!r}. The sheets are {some(names, 20)}.")
        if len(names) > 1 and not options.sheet:
            another = either("sheet=NAME", "--sheet NAME")
            tell(f"Read the first of the sheets {some(names)}. For another, give {another}.")
        blanks: set[str] = set()
        lines = _collect(
            Line(number, [_field(cell, blanks) for cell in row])
            for number, row in enumerate(_rows(book[name]), 1)
            if number not in options.skip_lines
        )
    if blanks:
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            for cell in itertools.chain.from_iterable(_rows(book[name])):
                if cell.data_type == "f" and cell.coordinate in blanks:
                    raise InputError(
                        f"Cell {cell.coordinate} holds a formula with no saved value. Open the "
                        "workbook in a spreadsheet program, and save it from there."
                    )
    width = max((len(line.fields) for line in lines), default=0)
    limits.check(width * len(lines), limits.MOST_TEXT_CELLS, "cells")
    return [Line(number, fields + [""] * (width - len(fields))) for number, fields in lines]


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # the size that a workbook declares is often wrong
    return sheet.iter_rows()


def _field(cell: Any, blanks: set[str]) -> str:
    """A cell that is in the file but has no value, as an unsaved formula is, joins `blanks`."""
    if cell.value is not None:
        return Number(cell.value) if cell.data_type == "n" else str(cell.value)
    if cell.data_type == "n" and hasattr(cell, "coordinate"):
        blanks.add(cell.coordinate)
    return ""


def _check_size(file: IO[str], delimiter: str) -> None:
    """Count in large blocks, which is many times faster than splitting the lines."""
    size = count = fields = 0
    while block := file.read(1 << 22):
        size, count = size + len(block), count + block.count("\n")
        fields += block.count(delimiter) if delimiter != " " else 0  # spaces also pad
        limits.check(count, limits.MOST_ROWS, "lines")
        limits.check(count + fields, limits.MOST_TEXT_CELLS, "cells")
        limits.check(size, limits.MOST_BYTES, "characters")


def _bounded(file: IO[str], options: Options) -> Iterator[str]:
    """A skipped line comes back blank, so that the others keep their numbers."""
    for number, line in enumerate(iter(lambda: file.readline(limits.MOST_LINE + 1), ""), 1):
        limits.check(len(line), limits.MOST_LINE, "characters in a line")
        yield "\n" if number in options.skip_lines else line


def _stated(delimiter: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter, delimiter)
    if len(delimiter) != 1:
        raise InputError(
            f"The delimiter must be one character, 'tab' or 'space', not {delimiter!r}."
        )
    return delimiter


def _delimiter(head: list[str]) -> str:
    """The one that gives the most lines the same number of fields."""
    head = [line for line in head if line.strip()]
    head = [line for line in head if not line.startswith("#")] or head

    def agreement(delimiter: str) -> int:
        widths = Counter(map(len, csv.reader(head, delimiter=delimiter, skipinitialspace=True)))
        # A tie goes to the wider, since titles are narrow.
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        # R leaves the header one field short.
        return 0 if width < 2 else widths[width] + (width > 2 and width - 1 in widths)

    best = max(DELIMITERS, key=agreement)
    return best if agreement(best) or not agreement(" ") else " "


def _split(text: Iterable[str], delimiter: str) -> Iterator[Line]:
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for fields in reader:
            yield Line(start, fields)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {start} cannot be split ({error}). Check its quotes.") from error


def _collect(lines: Iterable[Line]) -> list[Line]:
    kept, cells = [], 0
    for line in lines:
        cells += len(line.fields)
        limits.check(len(line.fields), limits.MOST_COLUMNS, "columns")
        limits.check(cells, limits.MOST_TEXT_CELLS, "cells")
        if any(map(str.strip, line.fields)):
            kept.append(line)
    return kept
