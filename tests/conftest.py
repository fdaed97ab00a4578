import gc
import os
from pathlib import Path

import jax
import pandas as pd
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
# scanpy's UMAP spends far longer compiling than running, on a table as small as the notebook's.
os.environ.setdefault("NUMBA_OPT", "0")

# A core for each parallel worker: JAX's threads slow each other badly when they share cores.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(worker[2:]) % len(cores)]})

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Each compiled program maps memory, and Linux allows a process only 65,530 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets. CI must have it; elsewhere its tests are skipped."""
    if not DATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{DATA} is absent")
    return DATA


@pytest.fixture(scope="session")
def table(shared):
    return lambda name: pd.read_csv(shared / f"{name}.csv", index_col=0)
