"""Tables, cold processes, and the peers' environments."""

import functools
import multiprocessing
import os
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("BAYES_EPCA_DATA", HERE.parents[1] / "shared" / "data"))
WORK = HERE / ".work"
say = functools.partial(print, flush=True)


def load(name):
    """A table by name. `pbmc2k:600x300` is a seeded random block, and `pbmc2k>0` is binary."""
    if name.endswith(">0"):
        return (load(name[:-2]) > 0) * 1.0
    name, _, block = name.partition(":")
    if (path := DATA / f"{name}.csv").exists():
        return pd.read_csv(path, index_col=0).to_numpy(float)
    matrix = scipy.sparse.load_npz(DATA / "large" / f"{name}.npz")
    if not block:
        return matrix
    rng = np.random.default_rng(0)
    n, d = map(int, block.split("x"))
    matrix = matrix[np.sort(rng.choice(matrix.shape[0], n, replace=False))]
    # The peers refuse an empty column.
    used = np.flatnonzero(matrix.getnnz(axis=0))
    return matrix[:, np.sort(rng.choice(used, d, replace=False))].toarray().astype(float)


def dense(X):
    return X.toarray().astype(float) if scipy.sparse.issparse(X) else X


def cold(function, *arguments):
    """Call a function in a new process, so that it pays for its own compilation."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def peak_gib():
    """This process's peak memory, on Linux."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def peer(environment, script, name, X, *arguments, **frames):
    """Run a peer on a table and any further `frames`. Returns the arrays that it wrote, by name."""
    if not (WORK / environment).exists():
        subprocess.run([HERE / "peers" / "install.sh", environment], check=True)
    program = WORK / environment / "bin" / ("Rscript" if environment == "r" else "python")
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/X.csv", dense(X), "%g", ",")
        for stem, frame in frames.items():
            frame.to_csv(f"{folder}/{stem}.csv")
        command = [program, HERE / "peers" / script, name, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{name} failed:\n{done.stderr[-2000:]}")
        return {
            path.stem: np.fromfile(path).reshape(
                np.loadtxt(path.with_suffix(".shape"), int, ndmin=1)
            )
            for path in Path(folder).glob("*.bin")
        }
