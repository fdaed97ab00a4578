import os
from pathlib import Path

import pandas as pd
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets. CI must have it; elsewhere its tests are skipped."""
    if not DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{DATA} is absent")
    return DATA


@pytest.fixture(scope="session")
def table(shared):
    return lambda name: pd.read_csv(shared / f"{name}.csv", index_col=0)
