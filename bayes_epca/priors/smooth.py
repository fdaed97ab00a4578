"""The prior that a user names for scores that vary smoothly."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Smooth:
    """Scores that vary smoothly over space or time, with a learned length scale.

    Parameters
    ----------
    coordinates : the names of one to three columns of `row_covariates`, all in one unit.
    knots : the most places at which the surface is free to bend. More give finer detail.
    """

    coordinates: Any
    knots: int = 256

    @property
    def names(self) -> list[Any]:
        return [self.coordinates] if np.isscalar(self.coordinates) else list(self.coordinates)
