"""The prior on each term of the predictor. One description serves every method of fitting."""

from bayes_epca.priors.smooth import Smooth

__all__ = ["Smooth"]
