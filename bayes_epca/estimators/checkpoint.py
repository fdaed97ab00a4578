"""A run's state in a file that is always whole."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bayes_epca.errors import InputError
from bayes_epca.estimators import archive
from bayes_epca.inference.keeper import Keeper

FORMAT = "bayes-epca checkpoint"
#: Seconds between writes: at least this, and at least 20 times what a write takes.
INTERVAL = 10.0


class Checkpoint(Keeper):
    """`job` is everything that fixes the run. A file from another job is refused."""

    active = True

    def __init__(self, path: str | Path, job: Any) -> None:
        self.path, self.fingerprint = Path(path).expanduser(), _fingerprint(job)
        self.states: dict[str, Any] = {}
        if self.path.exists():
            found = archive.read(self.path, FORMAT, {})
            if found["fingerprint"] != self.fingerprint:
                raise InputError(
                    f"The checkpoint {path} is from a run with other data or settings. Repeat "
                    "those to resume it, or choose another path to start again."
                )
            self.states = found["states"]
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
            contents = {"fingerprint": self.fingerprint, "states": self.states}
            archive.write(self.path, FORMAT, contents, overwrite=True)
        self.next_write = start + max(INTERVAL, 20 * (time.monotonic() - start))


def _fingerprint(job: Any) -> str:
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.sha256(json.dumps(archive.pack(job, arrays)).encode())
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
