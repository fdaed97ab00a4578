"""Where a long run leaves its state, so that it can go on after it is stopped."""

from typing import Any


class Keeper:
    """This one keeps nothing. A state is a tree of arrays, numbers and dataclasses."""

    #: Whether anything is kept, so that a run should pause often enough to offer it.
    active = False

    def recall(self, stage: str) -> Any:
        """The state in which an earlier run left a stage, or None."""
        return None

    def due(self) -> bool:
        """Whether a state would be written now. Ask before building one that is costly."""
        return False

    def keep(self, stage: str, state: Any, final: bool = False) -> None:
        """Offer a stage's state. A `final` one is always written."""
