"""The parts for your own NumPyro models, which `find_mode` and `run_nuts` then fit."""

from bayes_epca.core.models import Cells, flat, low_rank, observe
from bayes_epca.core.problem import Problem

__all__ = ["Cells", "Problem", "flat", "low_rank", "observe"]
