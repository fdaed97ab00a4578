"""Write a file, or a set of them, so that a reader sees either all of it or none of it."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bayes_epca.errors import InputError
from bayes_epca.wording import either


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


@contextmanager
def atomic_files(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace all `names` in `folder`.

    Every old file leaves before a new one comes, so not even a kill can leave the two mixed.
    """
    made = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
    home = folder.parent if made else folder
    new, old = (home / f".{uuid.uuid4().hex[:12]}.{age}" for age in ("new", "old"))
    new.mkdir(parents=True)
    try:
        yield new
        if folder.exists():
            old.mkdir()
            leaving = [(folder / name, old / name) for name in names if (folder / name).exists()]
            _move_all([*leaving, *((path, folder / path.name) for path in new.iterdir())])
            shutil.rmtree(old, ignore_errors=True)
        else:
            new.replace(folder)
    finally:
        shutil.rmtree(new, ignore_errors=True)
        # Only what is empty goes, so old files that could not be put back are kept.
        for path in (old, *made[1:]):
            with suppress(OSError):
                path.rmdir()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = 0
    try:
        for source, target in moves:
            done += 1
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves[:done]):
            if target.exists() and not source.exists():
                target.replace(source)
        raise


def _check_target(target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file.")
    if target.exists() and not overwrite:
        force = either("overwrite=True", "--force")
        raise InputError(f"{target} already exists. Choose another name, or pass {force}.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it first.")
