"""The mathematics: the problem, its objective, and the NumPyro models."""

from bayes_epca.core.blocks import Block
from bayes_epca.core.problem import Dispersions, Problem
from bayes_epca.terms import COLUMNS, ROWS, Pair, Parameters

__all__ = ["COLUMNS", "ROWS", "Block", "Dispersions", "Pair", "Parameters", "Problem"]
