"""The prior on scores that covariates, groups or places explain: A = Z Γ + E.

The rows of E, which is what is particular to a row, have the learned covariance Σ. Each row of Γ
has that covariance too, times its term's learned variance. With Γ and Σ integrated out,

    log p(A) = −(n − k)/2 · log|Aᵀ K⁻¹ A|  −  k/2 · log|K|,    where K = I + Z D Zᵀ.

That takes the place of the first term in `components`, and still prefers no rotation.
"""

import functools
from typing import Self

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, Frozen, pytree
from bayes_epca.groups import ScoreDesign
from bayes_epca.linalg import consecutive, spliced
from bayes_epca.priors import scales
from bayes_epca.priors.gram import Gram, Ridge
from bayes_epca.terms import Pair

#: Each term's scale, in standard deviations of E, has a log-normal prior with this median and
#: spread.
MEDIAN, SPREAD = 0.5, 1.0
#: The prior standard deviation of the logit of the length scale's place in its range.
LENGTH_SPREAD = 1.5


@pytree
class ScorePrior(Frozen):
    hyper: Array  # each term's log scale, and last that logit if there is a smooth term
    gram: Gram
    #: For a mode: its `Draws.score_coef`, for the factorisation on which the priors act.
    coef: Array = None

    @classmethod
    def of(cls, design: ScoreDesign, weight: np.ndarray) -> Self:
        return cls(np.zeros(len(_hyperprior(design)[0])), Gram.of(design, weight))

    def ridge(self, design: ScoreDesign, hyper: Array = None) -> Ridge:
        return Ridge(self.gram, variances(design, self.hyper if hyper is None else hyper))

    def regression(
        self, design: ScoreDesign, weight: Array, scores: Array, hyper: Array = None
    ) -> Pair:
        """The mean of Γ given the scores, and Aᵀ K⁻¹ A."""
        ridge, weighted = self.ridge(design, hyper), weight[:, None] * scores
        white = ridge.whiten(design.reduce(weighted))
        return ridge.colour(white), scores.T @ weighted - white.T @ white

    def log_density(self, design: ScoreDesign, weight: Array, scores: Array, hyper: Array) -> Array:
        k, gram = scores.shape[1], self.regression(design, weight, scores, hyper)[1]
        log_lengths = jnp.log(jnp.diag(jnp.linalg.cholesky(gram))).sum()
        return -(weight.sum() - k) * log_lengths - k * self.ridge(design, hyper).log_determinant / 2

    def learned(self, design: ScoreDesign, squares: np.ndarray, shares: np.ndarray) -> Self:
        """One step for the hyperparameters. The (M, k) arguments are as in `scales`."""
        nudged = variances(design, self.hyper + 1e-4 * np.eye(len(self.hyper)))
        jacobian = np.log(nudged / variances(design, self.hyper)).T / 2e-4
        centre, precision = _hyperprior(design)
        slopes, information = (x.sum(axis=1) for x in scales.evidence(squares, shares))
        prior = precision * (centre - self.hyper), precision
        step = scales.scoring_step(slopes, information, jacobian, prior)
        return self.replace(hyper=self.hyper + step)


def variances(design: ScoreDesign, hyper: Array) -> Array:
    """The diagonal of D."""
    xp, sizes = hyper.__array_namespace__(), design.sizes
    logs = 2 * hyper[..., np.repeat(np.arange(len(sizes)), sizes)]
    if design.spectrum is not None:
        span = consecutive(sizes)[len(design.widths) - 1]
        place = xp.tanh(hyper[..., -1:] / 2)
        smooth = functools.reduce(lambda total, coef: total * place + coef, design.spectrum)
        logs = spliced(logs, span, logs[..., span] + smooth)
    return xp.exp(logs)


def log_hyperprior(design: ScoreDesign, hyper: Array) -> Array:
    centre, precision = _hyperprior(design)
    return -(precision * (hyper - centre) ** 2).sum() / 2


def _hyperprior(design: ScoreDesign) -> Pair:
    laws = [(np.log(MEDIAN), SPREAD**-2)] * len(design.sizes)
    centre, precision = np.array(laws + [(0, LENGTH_SPREAD**-2)] * (design.spectrum is not None)).T
    return centre, precision
