"""The package's objects in one .npz file: plain arrays, and a JSON tree that refers to them.

Loading builds only the kinds of record in `records`, and never unpickles.
"""

import datetime
import decimal
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import scipy.sparse

from bayes_epca._version import __version__
from bayes_epca.chunks import sparse_row_chunks
from bayes_epca.data.on_disk import OnDisk
from bayes_epca.errors import InputError
from bayes_epca.families import Likelihood
from bayes_epca.io.atomic import atomic_path
from bayes_epca.storage import records, version_1

VERSION = 2


def write(path: str | Path, kind: str, contents: dict[str, Any], overwrite: bool) -> None:
    arrays: dict[str, Any] = {}
    header = {"format": kind, "version": VERSION, "written_by": __version__}
    header |= {name: pack(value, arrays) for name, value in contents.items()}
    arrays = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)} | arrays
    with atomic_path(path, overwrite) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                if isinstance(array, _Streamed):
                    array.write(file)
                else:
                    np.lib.format.write_array(file, array, allow_pickle=False)


@dataclass(frozen=True)
class _Streamed:
    """The `data` or the `indices` of a matrix on disk, which are copied a few rows at a time."""

    matrix: OnDisk
    part: str
    size: int

    def write(self, file: IO[bytes]) -> None:
        dtype = self.matrix[:1].dtype if self.part == "data" else np.dtype(np.int32)
        header = {"descr": dtype.str, "fortran_order": False, "shape": (self.size,)}
        np.lib.format.write_array_header_1_0(file, header)
        for rows in sparse_row_chunks(self.matrix):
            file.write(getattr(self._nonzero(self.matrix, rows), self.part).astype(dtype).data)

    @classmethod
    def parts(cls, matrix: OnDisk) -> tuple["_Streamed", "_Streamed", np.ndarray]:
        lengths = [np.diff(cls._nonzero(matrix, rows).indptr) for rows in sparse_row_chunks(matrix)]
        pointers = np.cumsum(np.concatenate([[0], *lengths]))
        size = int(pointers[-1])
        return cls(matrix, "data", size), cls(matrix, "indices", size), pointers

    @staticmethod
    def _nonzero(matrix: OnDisk, rows: slice) -> Any:
        part = matrix[rows]
        part.eliminate_zeros()
        return part


def read(path: str | Path, kind: str, customs: dict[str, Likelihood]) -> dict[str, Any]:
    """What `write` was given. `customs` are the user's own families, by name."""
    try:
        with Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != kind:
                raise ValueError(header["format"])
            if header["version"] > VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade bayes-epca to {header['written_by']} or later."
                )
            build = version_1.built if header["version"] == 1 else records.built
            return {name: _unpack(node, arrays, customs, build) for name, node in header.items()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        what = kind if " " in kind else f"{kind} model"
        raise InputError(
            f"{path} is not a whole {what}: it is cut short, damaged, or another kind of file. "
            "Check the path, and that the file was copied in full."
        ) from error


def pack(
    value: Any, arrays: dict[str, Any], describe: Callable[[Any], Any] = records.described
) -> Any:
    """JSON for a value. Anything but a scalar is an object whose `type` says how to rebuild it."""

    def inner(child: Any) -> Any:
        return pack(child, arrays, describe)

    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:
        return inner(value.tolist())
    if isinstance(value, np.ndarray | _Streamed):
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"type": "array", "name": name}
    if isinstance(value, scipy.sparse.csr_array | OnDisk):
        # A saved model must not depend on another file.
        if isinstance(value, OnDisk):
            parts = _Streamed.parts(value)
        else:
            parts = value.data, value.indices, value.indptr
        return {"type": "sparse", "parts": inner(parts), "shape": list(map(int, value.shape))}
    if isinstance(value, pd.Index):
        labels = inner(value.tolist())
        return {"type": "index", "labels": labels, "names": inner(list(value.names))}
    if isinstance(value, Mapping):
        return {"type": "dict", "items": [[inner(x) for x in pair] for pair in value.items()]}
    if isinstance(value, pd.Series | pd.DataFrame):
        return {"type": "pandas", "values": inner(value.to_numpy()), "axes": inner(value.axes)}
    if isinstance(value, tuple | list):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {"type": kind, "items": [inner(item) for item in value]}
    if label := _packed_label(value):
        return label
    if record := describe(value):
        return {"type": record[0], "fields": {name: inner(x) for name, x in record[1].items()}}
    if isinstance(value, Likelihood):
        return {"type": "custom_family", "name": value.name}
    raise InputError(
        f"A {type(value).__name__} ({value!r}) cannot be saved. Use text or numbers as labels."
    )


def _packed_label(value: Any) -> dict[str, Any] | None:
    """Times and the like, as text."""
    if value is pd.NaT or value is pd.NA:
        return {"type": "time", "value": "NaT"} if value is pd.NaT else {"type": "no label"}
    match value:
        case datetime.datetime():
            # Only a named zone knows its summer time. A fixed offset is in the text.
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
            return {"type": "time", "value": value.isoformat(), "zone": zone}
        case datetime.date():
            return {"type": "date", "value": value.isoformat()}
        case datetime.timedelta():
            return {"type": "duration", "value": pd.Timedelta(value).isoformat()}
        case pd.Period():
            return {"type": "period", "value": value.ordinal, "frequency": value.freqstr}
        case decimal.Decimal():
            return {"type": "decimal", "value": str(value)}
        case pd.Interval():
            ends = [pack(end, {}) for end in (value.left, value.right)]
            return {"type": "interval", "ends": ends, "closed": value.closed}
    return None


def _unpack(
    node: Any, arrays: Any, customs: dict[str, Likelihood], build: Callable[..., Any]
) -> Any:
    if not isinstance(node, dict):
        return node

    def inner(child: Any) -> Any:
        return _unpack(child, arrays, customs, build)

    match node["type"]:
        case "array":
            return arrays[node["name"]]
        case "sparse":
            matrix = scipy.sparse.csr_array(inner(node["parts"]), tuple(node["shape"]))
            matrix.check_format(full_check=True)  # SciPy's routines trust the indices
            return matrix
        case "index":
            return pd.Index(inner(node["labels"])).set_names(inner(node["names"]))
        case "dict":
            return {inner(key): inner(value) for key, value in node["items"]}
        case "tuple" | "list":
            return (tuple if node["type"] == "tuple" else list)(map(inner, node["items"]))
        case "pandas":
            axes = inner(node["axes"])
            return (pd.Series, pd.DataFrame)[len(axes) - 1](inner(node["values"]), *axes)
        case "time":
            time = pd.Timestamp(node["value"])
            return time.tz_convert(node["zone"]) if node.get("zone") else time
        case "date":
            return datetime.date.fromisoformat(node["value"])
        case "duration":
            return pd.Timedelta(node["value"])
        case "period":
            return pd.Period(ordinal=node["value"], freq=node["frequency"])
        case "decimal":
            return decimal.Decimal(node["value"])
        case "interval":
            return pd.Interval(*map(inner, node["ends"]), node["closed"])
        case "no label":
            return pd.NA
        case "custom_family" if node["name"] not in customs:
            raise InputError(
                f"This model uses the custom family {node['name']!r}, and code is not saved. Build "
                "it again and pass it: load(path, family=…)."
            )
        case "custom_family":
            return customs[node["name"]]
    return build(node["type"], {name: inner(x) for name, x in node["fields"].items()})
