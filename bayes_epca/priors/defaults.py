"""The default prior of each term. Scales are in units of the link, for a standard covariate."""

import numpy as np

from bayes_epca.priors.fixed_effects import LearnedEffects, Term
from bayes_epca.priors.joint import Normals
from bayes_epca.priors.normal import Normal
from bayes_epca.priors.pooled import Pooled
from bayes_epca.priors.traits import Explained
from bayes_epca.terms import Parameters, Regressors, Terms

#: The largest prior standard deviation of an intercept or row effect, and of a covariate's effect.
INTERCEPT_SLAB, EFFECT_SLAB = 10.0, 2.5


def learned(
    terms: Terms, null_model: Parameters, units: np.ndarray, pools: list[np.ndarray]
) -> LearnedEffects:
    """The priors of the fixed effects. Each of the `pools` of columns has comparable intercepts."""
    found, every = [], np.ones(1)
    if terms.rows.constant:
        intercepts, alone = null_model.column_coef[0] / units, np.ones(len(units))
        for columns in pools:
            centre = np.full((1, 1), intercepts[columns].mean())
            prior = Pooled(centre, (1,), 1.0, INTERCEPT_SLAB / 2, 1.0, INTERCEPT_SLAB)
            found.append(_term(prior, np.isin(np.arange(len(units)), columns) * 1.0, 1, 0))
            alone[columns] = 0
        if alone.any():
            found.append(_term(Pooled(intercepts[:, None], (1,), INTERCEPT_SLAB / 2), alone, 1, 0))
    if terms.rows.widths:
        found.append(_term(_coefficients(terms), every, 1, terms.rows.constant))
    # If there are intercepts, they hold the mean of the rows' coefficients, which is then 0.
    own_mean = not terms.rows.constant
    if terms.columns.constant:
        centre = np.full((1, 1), own_mean * np.median(null_model.row_coef[:, 0] / _rms(units)))
        # The floor leaves room for a new row that is read far deeper than the fitted ones.
        prior = Pooled(
            centre, (1,), 1.0, own_mean * INTERCEPT_SLAB / 2, 1.0, INTERCEPT_SLAB, floor=1.0
        )
        found.append(_term(prior, every, 0, 0))
    if terms.columns.widths:
        prior = _effects(terms.columns, own_mean, False)
        found.append(_term(prior, every, 0, terms.columns.constant))
    hyper = np.concatenate([np.zeros(0), *(term.prior.start() for term in found)])
    return LearnedEffects(tuple(found), hyper, units, units)


def _coefficients(terms: Terms) -> Pooled:
    """The prior of the row covariates' coefficients. The terms must be standardised."""
    # Pagel's model of a tree is normal, and heavy tails would bias its signal.
    prior = _effects(terms.rows, True, terms.tree is None)
    if terms.scores is not None and terms.scores.covariates.size:
        # A covariate of both formulas moves the scores, and biases only the odd column.
        own = terms.rows.matrix[:, int(terms.rows.constant) :]
        rest = own - terms.scores.covariates @ np.linalg.lstsq(terms.scores.covariates, own)[0]
        prior = prior.replace(has_mean=1.0 * (rest.var(axis=0) > 0.01 * own.var(axis=0)))
    if not terms.columns.widths and terms.tree is None:
        return prior
    null, widths = terms.null_space, terms.columns.widths
    traits = terms.columns.matrix[:, int(terms.columns.constant) :]
    traits = traits - traits.mean(axis=0)
    if not terms.columns.constant:  # in which case the design was not centred before it was scaled
        numeric = np.repeat(np.equal(widths, 1), widths) & (traits.std(axis=0) > 1e-12)
        traits = traits / np.where(numeric, traits.std(axis=0), 1)
    tree = traits[:, :0] if terms.tree is None else terms.tree
    traits, tree = (x - null @ (null.T @ x) for x in (traits, tree))
    return Explained(**vars(prior), traits=traits, trait_widths=widths, tree=tree)


def _effects(design: Regressors, own_mean: bool, heavy: bool) -> Pooled:
    centre = np.zeros((1, sum(design.widths)))
    return Pooled(centre, design.widths, 0.1, own_mean * EFFECT_SLAB, 1.5, EFFECT_SLAB, heavy=heavy)


def _term(prior: Pooled, covers: np.ndarray, side: int, first: int) -> Term:
    return Term(prior, covers, side, int(first), len(prior.start()))


def _rms(units: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(units**2, keepdims=True))


def vague(terms: Terms, units: np.ndarray) -> Normals:
    """Weak priors for the null model, which only keep a covariate's coefficients finite."""
    normals = []
    for design, own in ((terms.columns, _rms(units)), (terms.rows, units)):
        covariate = np.arange(len(design.basis)) >= design.constant
        precision = covariate / (EFFECT_SLAB * own[:, None]) ** 2
        flat = np.zeros((terms.n_components,) * 2)
        normals.append(Normal.diagonal(0 * precision, precision).with_components(flat))
    return normals[0], normals[1]
