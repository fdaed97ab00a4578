"""The default prior of each term. Scales are in units of the link, for a standard covariate."""

import numpy as np

from bayes_epca.core.terms import Factors, Regressors, Terms
from bayes_epca.priors.joint import Normals
from bayes_epca.priors.levels import Learned, Term
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.pooled import Pooled

#: The widest prior of an intercept or a row effect, and of a covariate's effect.
LEVEL_SLAB, EFFECT_SLAB = 10.0, 2.5


def learned(terms: Terms, baseline: Factors, units: np.ndarray, pools: list[np.ndarray]) -> Learned:
    """`pools` lists the sets of columns whose intercepts are comparable. The others stand alone."""
    found, every = [], np.ones(1)
    if terms.rows.constant:
        levels, alone = baseline.column_coef[0] / units, np.ones(len(units))
        for columns in pools:
            centre = np.full((1, 1), levels[columns].mean())
            prior = Pooled(centre, (1,), 1.0, LEVEL_SLAB / 2, 1.0, LEVEL_SLAB)
            found.append(_term(prior, np.isin(np.arange(len(units)), columns) * 1.0, 1, 0))
            alone[columns] = 0
        if alone.any():
            found.append(_term(Pooled(levels[:, None], (1,), LEVEL_SLAB / 2), alone, 1, 0))
    if terms.rows.widths:
        found.append(_term(_effects(terms.rows, True, True), every, 1, terms.rows.constant))
    # Intercepts already hold the mean of whatever each row has.
    own_mean = not terms.rows.constant
    if terms.columns.constant:
        centre = np.full((1, 1), own_mean * np.median(baseline.row_coef[:, 0] / _rms(units)))
        # The floor leaves room for a new row that is read far deeper than the fitted ones.
        prior = Pooled(centre, (1,), 1.0, own_mean * LEVEL_SLAB / 2, 1.0, LEVEL_SLAB, floor=1.0)
        found.append(_term(prior, every, 0, 0))
    if terms.columns.widths:
        prior = _effects(terms.columns, own_mean, False)
        found.append(_term(prior, every, 0, terms.columns.constant))
    hyper = np.concatenate([np.zeros(0), *(term.prior.start() for term in found)])
    return Learned(tuple(found), hyper, units, units)


def _effects(design: Regressors, own_mean: bool, heavy: bool) -> Pooled:
    centre = np.zeros((1, sum(design.widths)))
    return Pooled(centre, design.widths, 0.1, own_mean * EFFECT_SLAB, 1.5, EFFECT_SLAB, heavy=heavy)


def _term(prior: Pooled, lines: np.ndarray, side: int, first: int) -> Term:
    return Term(prior, lines, side, int(first), len(prior.start()))


def _rms(units: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(units**2, keepdims=True))


def vague(terms: Terms, units: np.ndarray) -> Normals:
    """For fits of the levels alone: only enough to keep a covariate's coefficients finite."""
    normals = []
    for design, own in ((terms.columns, _rms(units)), (terms.rows, units)):
        covariate = np.arange(len(design.basis)) >= design.constant
        precision = covariate / (EFFECT_SLAB * own[:, None]) ** 2
        flat = np.zeros((terms.n_components,) * 2)
        normals.append(Normal.diagonal(0 * precision, precision).after(flat))
    return normals[0], normals[1]
