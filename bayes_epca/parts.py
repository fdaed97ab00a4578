"""The parts for your own NumPyro models, which `find_mode` and `run_nuts` then fit."""

from bayes_epca.core import Problem
from bayes_epca.core.models import Cells, flat, low_rank, observe

__all__ = ["Cells", "Problem", "flat", "low_rank", "observe"]
