"""Warm-up, for the package's model and for a user's: windows of draws, adapting between them."""

from typing import Protocol

import numpy as np

from bayes_epca.inference.mcmc.nuts import Chain, Kernel
from bayes_epca.inference.policy import Window
from bayes_epca.progress import Progress


class Adapter(Protocol):
    def adapt(self) -> Kernel:
        """A kernel whose mass matrix suits the draws that were last observed."""

    def observe(self, positions: np.ndarray) -> None:
        """Take note of the later (draws, size) positions of a window. There may be none."""


def warm_up(
    adapter: Adapter, chains: list[Chain], windows: list[Window], target: float, progress: Progress
) -> Kernel | None:
    """Tune the chains' step size to the acceptance `target`, and return the last kernel."""
    kernel = None
    tick = progress("warm-up", sum(x.draws * len(chains[: x.chains]) for x in windows))
    for window in windows:
        kernel, running = adapter.adapt(), chains[: window.chains]
        kernel.run(running, window.draws, tick, target, window.depth)
        for chain in chains[len(running) :]:
            chain.position, chain.step_size = chains[0].position, chains[0].step_size
        adapter.observe(np.array([x for c in running for x in c.positions[window.draws // 3 :]]))
    return kernel
