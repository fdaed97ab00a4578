"""The folder of results: checked before a long run, and written after it."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bayes_epca.errors import InputError

FILES = ("scores.csv", "loadings.csv", "model.npz", "posterior.nc", "imputed.csv", "report.html")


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
    """The names of the files written. The report is last, as the most likely to fail."""
    from bayes_epca.io.atomic import atomic_path
    from bayes_epca.io.writing import write_csv

    folder.mkdir(parents=True, exist_ok=True)
    scores, loadings, model, posterior, imputed, report = paths = [folder / name for name in FILES]
    write_csv(estimator.frame("scores"), scores, force)
    write_csv(estimator.frame("loadings"), loadings, force)
    estimator.save(model, overwrite=force)
    # An earlier run's files would pass for this one's.
    for stale in (posterior, imputed, report) if force else ():
        stale.unlink(missing_ok=True)
    if hasattr(type(estimator), "idata_"):
        with atomic_path(posterior) as temporary:
            estimator.idata_.to_netcdf(str(temporary))
    if impute:
        write_csv(estimator.impute(), imputed)
    estimator.report(report, color=color)
    return [path.name for path in paths if path.exists()]
