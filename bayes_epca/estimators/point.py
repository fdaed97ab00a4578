"""EPCA: the point estimate."""

from typing import Any

import numpy as np

from bayes_epca import arguments
from bayes_epca.core import Problem
from bayes_epca.data.encoding import Encoding
from bayes_epca.estimators.attributes import attribute
from bayes_epca.estimators.base import BaseEPCA
from bayes_epca.estimators.fitting.point_estimate import MAX_ITER, estimate_mode
from bayes_epca.estimators.fitting.prepare import ModelOptions
from bayes_epca.priors.smooth import Smooth
from bayes_epca.results import Result


class EPCA(BaseEPCA):
    """Exponential-family PCA: the mode of the model, found by SVI.

    Parameters
    ----------
    n_components : the rank; "auto" for the components that stand clear of the noise; or a share,
        such as 0.9, of the deviance to explain.
    family : a name, an object from `bayes_epca.families`, or a mapping from column to either.
        None is Gaussian, with a warning if the table looks like counts.
    formula : the terms for which each column has its own coefficients, such as
        "pH + poly(moisture, 2) + (1 | site)". It names columns of `fit`'s `row_covariates`.
    score_formula : the same, for terms that act through the components.
    score_prior : a `bayes_epca.priors.Smooth`, so that nearby rows have like scores. With none of
        these three, every covariate is a term of `formula`.
    epsilon : "auto" learns a prior for each term. A number gives the plain EPCA objective instead,
        whose only regulariser is that many imaginary observations of `mu0` in each cell.
    mu0 : their value. "auto" is the mean under the model with no components.
    fit_intercept, row_effect : whether each column, and each row, has its own intercept.
    standardize : whether to scale Gaussian columns to unit variance.
    random_state : the seed of the start.
    progress : whether to draw a progress bar. "auto" does so for long work on a terminal.
    tol : stop when less than this share of the objective remains. "auto" is 1e-6, and less for a
        small table.
    max_iter : the most gradients to spend on the mode, and the most rounds on its priors.
    """

    _sampled = False

    def __init__(
        self,
        n_components: int | float | str = 2,
        family: Any = None,
        *,
        formula: str | None = None,
        score_formula: str | None = None,
        score_prior: Smooth | None = None,
        epsilon: float | str = "auto",
        mu0: Any = "auto",
        fit_intercept: bool = True,
        row_effect: bool = False,
        standardize: bool = False,
        random_state: Any = 0,
        progress: bool | str = "auto",
        tol: float | str = "auto",
        max_iter: int = MAX_ITER,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.formula = formula
        self.score_formula = score_formula
        self.score_prior = score_prior
        self.epsilon = epsilon
        self.mu0 = mu0
        self.fit_intercept = fit_intercept
        self.row_effect = row_effect
        self.standardize = standardize
        self.random_state = random_state
        self.progress = progress
        self.tol = tol
        self.max_iter = max_iter

    def _estimate(self, encoding: Encoding, problem: Problem, options: ModelOptions) -> Result:
        tol = None if arguments.is_auto(self.tol) else arguments.real("tol", self.tol, 0, np.inf)
        max_iter = arguments.whole("max_iter", self.max_iter, 1)
        return estimate_mode(encoding, problem, options, tol, max_iter)

    objective_ = attribute(lambda x: float(x.objective or 0.0), "The EPCA objective at the fit.")
    penalty_ = attribute(lambda x: x.penalty, "What the learned priors add to `objective_`.")
    objective_trace_ = attribute(lambda x: np.asarray(x.trace), "Their sum after each step.")
    n_iter_ = attribute(lambda x: max(1, np.asarray(x.trace).size), "The number of steps.")
