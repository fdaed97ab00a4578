"""Where a long run leaves its state, so that it can go on after it is stopped."""

import math
from typing import Any

from bayes_epca.errors import InputError


class Checkpointer:
    """This base class keeps nothing. A state is a tree of arrays, numbers and dataclasses."""

    #: Whether anything is kept, so that a run should pause often enough to offer it.
    enabled = False
    #: Whether the run began before priors were learned, and so goes on as the plain model.
    plain = False

    def recall(self, stage: str) -> Any:
        """The state in which an earlier run left a stage, or None."""
        return None

    def due(self) -> bool:
        """Whether a state would be written now. Ask before building one that is costly."""
        return False

    def keep(self, stage: str, state: Any, final: bool = False) -> None:
        """Offer a stage's state. A `final` one is always written."""

    def insist(self, name: str, value: float) -> None:
        """Keep a number that defines the posterior, and refuse to resume with a different one."""
        if (old := self.recall(name)) is None:
            self.keep(name, value, final=True)
        elif not math.isclose(old, value, rel_tol=1e-4):
            raise InputError(
                f"The checkpoint's draws were made at {name} = {old:.4g}, but this run has "
                f"{value:.4g}, so they cannot be pooled. Choose another path to start again."
            )

    def within(self, name: str) -> "Checkpointer":
        """A checkpointer for a side fit, whose stages have the same names as the main fit's."""
        return _Part(self, name) if self.enabled else self


class _Part(Checkpointer):
    enabled = True

    def __init__(self, whole: Checkpointer, name: str) -> None:
        self.whole, self.name = whole, name

    def recall(self, stage: str) -> Any:
        return self.whole.recall(f"{self.name}: {stage}")

    def due(self) -> bool:
        return self.whole.due()

    def keep(self, stage: str, state: Any, final: bool = False) -> None:
        self.whole.keep(f"{self.name}: {stage}", state, final)
