"""A finished fit, and everything that is computed from one. It knows nothing of the estimators."""

from bayes_epca.results.result import HasResult, Result, result_of

__all__ = ["HasResult", "Result", "result_of"]
