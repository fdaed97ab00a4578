"""The default ε: formulas in the no-component model's statistics."""

from bayes_epca.core.problem import Problem
from bayes_epca.inference.spectral import Spectrum


def for_mode(problem: Problem, spectrum: Spectrum) -> float:
    return problem.parameters / problem.observed


def for_posterior(problem: Problem, spectrum: Spectrum) -> float:
    return 0.05 * problem.parameters / problem.observed
