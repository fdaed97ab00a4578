"""CSV files that are safe to open in a spreadsheet."""

import os
from typing import Any

import numpy as np
import pandas as pd

from bayes_epca.io.atomic import atomic_path
from bayes_epca.io.cells import FORMULA_STARTS, number


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `read` removes."""
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "fiub":
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(_as_text))
    safe = safe.rename(index=_as_text, columns=_as_text)
    with atomic_path(path, overwrite) as temporary:
        safe.to_csv(temporary, index_label=[_as_text(x or "") for x in frame.index.names])


def _as_text(cell: Any) -> Any:
    runs = isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and np.isnan(number(cell))
    return f"'{cell}" if runs else cell
