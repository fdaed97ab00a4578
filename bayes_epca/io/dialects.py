"""Text tables that a known program wrote, recognised by the header that it always writes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bayes_epca.data.table import some
from bayes_epca.errors import InputError
from bayes_epca.io import cells
from bayes_epca.io.lines import Line
from bayes_epca.io.options import Options
from bayes_epca.wording import option

_FEATURECOUNTS = ["geneid", "chr", "start", "end", "strand", "length"]
_QIIME = ("otuid", "featureid")
_QIIME_ANNOTATIONS = ("taxonomy", "taxon", "consensus lineage", "consensuslineage")
_MOTHUR = ("label", "group", "numotus", "numasvs")
_QUALTRICS = (
    "startdate", "enddate", "status", "ipaddress", "progress", "durationinseconds", "finished",
    "recordeddate", "recipientlastname", "recipientfirstname", "recipientemail",
    "externalreference", "locationlatitude", "locationlongitude", "distributionchannel",
    "userlanguage",
)  # fmt: skip
#: A header is looked for in this many lines, and its telltale names among this many fields.
HEAD, WIDTH = 20, 40


@dataclass(frozen=True)
class Dialect:
    #: Without those that are neither the header nor data.
    lines: list[Line]
    kind: str = ""
    label: str = ""
    #: The columns that are not data, and those that stay text even if they hold digits.
    aside: Sequence[str] = ()
    text: Sequence[str] = ()
    turned: bool = False


def recognise(lines: list[Line], options: Options) -> Dialect:
    for at, line in enumerate(lines[:HEAD]):
        names = [cells.clean(field) for field in line.fields]
        keys = [re.sub(r"[\W_]", "", name.lower()) for name in names[:WIDTH]]
        if len(found := [keys.index(key) for key in _MOTHUR if key in keys]) == 3:
            return _mothur(lines[at:], names, found, options.layer)
        if options.layer:
            continue
        if keys[:6] == _FEATURECOUNTS:
            return Dialect(lines[at:], "featureCounts table", names[0], names[1:6], turned=True)
        if names[0].startswith("#") and keys[0] in _QIIME:
            aside = [name for name in names if name.lower() in _QIIME_ANNOTATIONS]
            return Dialect(lines[at:], "QIIME table", names[0], aside, turned=True)
        if at and names[0].lower() == "#q2:types":
            return _qiime_metadata(lines[at - 1 :], names)
        if {"startdate", "responseid"} <= set(keys):
            aside = [name for name, key in zip(names, keys, strict=False) if key in _QUALTRICS]
            return _qualtrics(lines[at:], names, keys.index("responseid"), aside)
    if options.layer:
        raise InputError(f"This format has no layers. Leave out {option('layer', ...)}.")
    return Dialect(lines)


def _mothur(lines: list[Line], names: list[str], places: list[int], wanted: str | None) -> Dialect:
    """Each `label`, a distance at which the reads were clustered, has a table of its own."""
    label, group, count = places
    rows = [line for line in lines[1:] if len(line.fields) > max(places)]
    found = list(dict.fromkeys(line.fields[label].strip() for line in rows))
    wanted = found[0] if wanted is None and len(found) == 1 else wanted
    if found and wanted not in found:
        raise InputError(
            f"The file holds a table for each of the labels {some(found, 12)}. Choose one, as with "
            f"{option('layer', found[0])}."
        )
    body = [line for line in lines[1:] if _field(line, label) in (wanted, "")]
    header = Line(lines[0].number, names[: len(body[0].fields)] if body else names)
    return Dialect([header, *body], "mothur table", names[group], [names[label], names[count]])


def _qiime_metadata(lines: list[Line], types: list[str]) -> Dialect:
    header, *rest = lines
    names = [cells.clean(field) for field in header.fields]
    text = [name for name, kind in zip(names, types, strict=False) if kind.lower() == "categorical"]
    body = [line for line in rest if not line.fields[0].startswith("#")]
    return Dialect([header, *body], "QIIME 2 metadata", names[0], text=text)


def _qualtrics(lines: list[Line], names: list[str], at: int, aside: list[str]) -> Dialect:
    """Below the header come the questions' wording and, in a CSV file, their internal names."""
    header, *rest = lines
    extra = ("Response ID", '{"ImportId"')
    body = [line for line in rest[:2] if not _field(line, at).startswith(extra)]
    return Dialect([header, *body, *rest[2:]], "Qualtrics export", names[at], aside)


def _field(line: Line, at: int) -> str:
    return line.fields[at].strip() if at < len(line.fields) else ""
