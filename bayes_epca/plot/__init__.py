"""Plots of a fit. Each draws on `ax`, or on a new pyplot figure, and returns the axes.

`diagnostics` fills a whole figure. Components are counted from 1.
"""

from bayes_epca.plot.chains import diagnostics
from bayes_epca.plot.components import correlation, loadings, scree
from bayes_epca.plot.curves import rank_curve, trace
from bayes_epca.plot.goodness import observed_fitted, qq
from bayes_epca.plot.scores import biplot, ranking

__all__ = [
    "biplot", "correlation", "diagnostics", "loadings", "observed_fitted", "qq", "rank_curve",
    "ranking", "scree", "trace",
]  # fmt: skip
