"""Write a file so that a reader sees either all of it or none of it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayes_epca.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it into place if the block succeeds.

    The temporary name ends as the target's does, because many writers choose a format by it.
    """
    target = Path(path).expanduser()
    _check_target(target, overwrite)
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        yield temporary
        # A long write leaves time for another program to create the target.
        _check_target(target, overwrite)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _check_target(target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} already exists. Choose another name, or pass overwrite=True.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it first.")
