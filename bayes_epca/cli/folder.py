"""The folder of results: checked before a long run, and written after it."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from bayes_epca.errors import InputError

#: The tables of effects that a fit may have, by their name in `frame`.
EFFECTS = {
    "coef": "coefficients.csv", "score_coef": "score_coefficients.csv",
    "group_coef": "group_effects.csv", "fourth_corner": "fourth_corner.csv",
}  # fmt: skip
FILES = (
    *("scores.csv", "loadings.csv", "model.npz", "posterior.nc", "imputed.csv", "report.html"),
    *(*EFFECTS.values(), "variance_partition.csv"),
)


def check(targets: Iterable[Path], force: bool) -> None:
    """Refuse files that could not be written, or not without loss. It creates nothing."""
    for target in targets:
        if target.is_dir():
            raise InputError(f"{target} is a folder, where a file must go. Choose another --out.")
        if target.exists() and not force:
            raise InputError(f"{target} already exists. Choose another --out, or pass --force.")
        nearest = next(parent for parent in target.absolute().parents if parent.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(
                f"{nearest} is not a folder that can be written to. Choose another --out."
            )


def fresh(name: str) -> Path:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def write(estimator: Any, folder: Path, color: Any, impute: bool, force: bool) -> list[str]:
    """Replace the folder's results as a whole, and return the names of the new files."""
    import pandas as pd

    from bayes_epca.io.atomic import atomic_files
    from bayes_epca.io.writing import write_csv
    from bayes_epca.results.idata import to_netcdf

    writers: dict[str, Callable[[Path], object]] = {
        "scores.csv": lambda path: write_csv(estimator.frame("scores"), path),
        "loadings.csv": lambda path: write_csv(estimator.frame("loadings"), path),
        "model.npz": estimator.save,
    }
    tables = {name: x for kind, name in EFFECTS.items() if len(x := estimator.frame(kind))}
    if tables or estimator.score_formula or estimator.score_prior:
        tables["variance_partition.csv"] = estimator.variance_partition()
    writers |= {name: functools.partial(write_csv, table) for name, table in tables.items()}
    if hasattr(type(estimator), "idata_"):
        writers["posterior.nc"] = lambda path: path.write_bytes(to_netcdf(estimator.idata_))
    if impute:
        writers["imputed.csv"] = lambda path: write_csv(pd.DataFrame(estimator.impute()), path)
    writers["report.html"] = lambda path: estimator.report(path, color=color)
    with atomic_files(folder, FILES) as new:
        for name, writer in writers.items():
            try:
                writer(new / name)
            except OSError as error:
                raise InputError(
                    f"{folder / name} could not be written ({error.strerror or error}), so the "
                    "folder was left as it was. Free some space, or choose another --out."
                ) from error
        # A long run leaves time for another to use the folder.
        check((folder / name for name in FILES), force)
    return list(writers)
