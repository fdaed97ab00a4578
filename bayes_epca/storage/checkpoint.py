"""A run's state in a file that is always whole."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayes_epca.core import Problem
from bayes_epca.errors import InputError
from bayes_epca.inference.checkpointer import Checkpointer
from bayes_epca.storage import archive, version_1
from bayes_epca.storage.records import described

FORMAT = "bayes-epca checkpoint"
#: Seconds between writes: at least this, and at least 20 times what a write takes.
INTERVAL = 10.0


class Checkpoint(Checkpointer):
    """A checkpointer that writes to a file. It refuses a file from another problem or settings."""

    enabled = True

    def __init__(
        self, path: str | Path, problem: Problem, settings: Any, metric: Any = None
    ) -> None:
        # A sparse block's sufficient statistics stand for its cells.
        blocks = tuple(b.replace(x=None) if b.sparse else b for b in problem.blocks)
        job = settings, problem.replace(blocks=blocks), metric
        self.path = Path(path).expanduser()
        self.fingerprint = _fingerprint(job, described, _rounded)
        self.states: dict[str, Any] = {}
        if self.path.exists():
            found = archive.read(self.path, FORMAT, {})
            old = found["version"] == 1
            if found["fingerprint"] != (
                _fingerprint(job, version_1.describe, np.asarray) if old else self.fingerprint
            ):
                raise InputError(
                    f"The checkpoint {path} is from a run with other data or settings. Repeat "
                    "those to resume it, or choose another path to start again."
                )
            self.plain = old or found["plain"]
            whitened = metric.whiten(problem) if old and metric else problem
            self.states = version_1.states(found["states"], whitened) if old else found["states"]
        self._write()  # a path that cannot be written should fail now, and not after an hour

    def recall(self, stage: str) -> Any:
        return self.states.get(stage)

    def due(self) -> bool:
        return time.monotonic() >= self.next_write

    def keep(self, stage: str, state: Any, final: bool = False) -> None:
        if final or self.due():
            self.states[stage] = state
            self._write()

    def _write(self) -> None:
        start = time.monotonic()
        if jax.process_index() == 0:
            contents = {"fingerprint": self.fingerprint, "plain": self.plain, "states": self.states}
            archive.write(self.path, FORMAT, contents, overwrite=True)
        self.next_write = start + max(INTERVAL, 20 * (time.monotonic() - start))


def fixed_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """The settings that a resumed run must repeat. The problem stands for family and formulas."""
    if isinstance(parameters["random_state"], np.random.Generator | np.random.RandomState):
        raise InputError(
            "A checkpoint cannot resume from a generator, which has moved on by then. Give "
            "random_state as a whole number."
        )
    ignored = ("family", "formula", "score_formula", "score_prior", "progress", "max_iter", "tol")
    kept = {name: x for name, x in parameters.items() if name not in ignored}
    return {name: list(x) if isinstance(x, pd.Series) else x for name, x in kept.items()}


def _rounded(array: np.ndarray) -> np.ndarray:
    """Round to 32 bits of mantissa, since the last digits differ between processors."""
    return (array.view(np.uint64) + (1 << 19)) >> 20 if array.dtype == np.float64 else array


def _fingerprint(job: Any, describe: Any, digits: Any) -> str:
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.sha256(json.dumps(archive.pack(job, arrays, describe)).encode())
    for array in arrays.values():
        digest.update(digits(np.ascontiguousarray(array)).data)
    return digest.hexdigest()
