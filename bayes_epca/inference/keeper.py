"""Where a long run leaves its state, so that it can go on after it is stopped."""

from typing import Any


class Keeper:
    """This one keeps nothing. A state is a tree of arrays, numbers and dataclasses."""

    #: Whether anything is kept, so that a run should pause often enough to offer it.
    active = False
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

    def within(self, name: str) -> "Keeper":
        """For a part of the run whose stages have the same names as the main part's."""
        return _Part(self, name) if self.active else self


class _Part(Keeper):
    active = True

    def __init__(self, whole: Keeper, name: str) -> None:
        self.whole, self.name = whole, name

    def recall(self, stage: str) -> Any:
        return self.whole.recall(f"{self.name}: {stage}")

    def keep(self, stage: str, state: Any, final: bool = False) -> None:
        self.whole.keep(f"{self.name}: {stage}", state, final)
