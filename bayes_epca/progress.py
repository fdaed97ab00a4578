"""Progress bars."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from bayes_epca.arguments import is_auto
from bayes_epca.errors import InputError

#: Called after each step or draw.
Tick = Callable[[], object]
#: Called with a stage's name and its length, if that is known, as the stage begins.
Progress = Callable[[str, int | None], Tick]


@contextlib.contextmanager
def progress_bars(progress: Any) -> Iterator[Progress]:
    """With "auto", a bar appears only on a terminal, and only once a stage has taken a second."""
    if not is_auto(progress) and not isinstance(progress, bool):
        raise InputError(f"progress must be 'auto', True or False, not {progress!r}.")
    options = {"disable": None, "delay": 1.0} if is_auto(progress) else {"disable": not progress}
    with contextlib.ExitStack() as bars:

        def stage(name: str, length: int | None) -> Tick:
            bars.close()
            unit = " steps" if length is None else " draws"
            bar = tqdm(desc=name, total=length, unit=unit, leave=False, **options)
            return bars.enter_context(bar).update

        yield stage
