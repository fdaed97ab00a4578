"""Draws from a posterior, and the record of the run that made them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from bayes_epca._jax import Array, Frozen, optional, pytree
from bayes_epca.core import Dispersions, Parameters, Problem
from bayes_epca.inference import axes
from bayes_epca.linalg import matrix_power


@pytree
class Draws(Frozen):
    """Parameters with a leading axis over draws."""

    params: Parameters
    dispersions: Dispersions
    hyper: Array  # (draws, size) the learned priors' hyperparameters
    #: The `score_roots`, if weighted rows were sampled as copies. `params` has one copy of each.
    roots: Array = None
    group_coef: Array = optional()  # (draws, L, d)
    #: If the scores have a design: (draws, M + 1 + k, k). It holds their coefficients, their
    #: intercept, and a root of their residual covariance, which all turn as the scores do.
    score_coef: Array = optional()

    @classmethod
    def single(cls, problem: Problem, params: Parameters) -> "Draws":
        """A point estimate as one draw."""
        groups, scores = problem.priors.groups, problem.priors.scores
        others = {"group_coef": groups and groups.coef, "score_coef": scores and scores.coef}
        point = cls(params, problem.dispersions, problem.priors.hyper, **others)
        return jax.tree.map(lambda x: np.asarray(x)[None], point)

    @classmethod
    def joined(cls, parts: Any) -> "Draws":
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def evenly(self, count: int) -> "Draws":
        return self[np.linspace(0, len(self) - 1, count).astype(int)]

    def mean(self) -> "Draws":
        return jax.tree.map(lambda x: x.mean(axis=0, dtype=float), self)

    def as_axes(self, problem: Problem, dtype: Any) -> "Draws":
        """Turn each draw into principal axes, and store them in this precision."""
        params = axes.principal_axes(problem, self.params)
        hyper = axes.with_moved_corner(problem, self.hyper, self.params, params)
        params, coef = jax.tree.map(lambda x: x.astype(dtype), (params, self.group_coef))
        return self.replace(params=params, hyper=hyper, group_coef=coef)

    def with_score_coef(self, problem: Problem, seed: int) -> "Draws":
        """Draw the scores' coefficients, which a fit integrates out, given each draw's scores."""
        prior, design, weight = problem.priors.scores, problem.terms.scores, problem.row_weight
        if prior is None or design is None:
            return self
        found, rng, k = [], np.random.default_rng(seed), problem.n_components
        for scores, hyper in zip(
            self.params.scores, self.hyper[:, problem.priors.spans[2]], strict=True
        ):
            # Centring has moved the scores' mean to the intercepts, so it is estimated again.
            both = np.column_stack([scores, np.ones(len(scores))])
            coef, gram = prior.regression(design, weight, both, hyper)
            mean = problem.intercept * gram[k:, :k] / gram[k, k]
            root = matrix_power((gram[:k, :k] - gram[:k, k:] @ mean) / weight.sum(), 0.5)
            noise = rng.standard_normal((design.size + 1, k)) @ root
            mean = mean + problem.intercept * noise[-1] / np.sqrt(gram[k, k])
            coef = coef[:, :k] - coef[:, k:] @ mean + prior.ridge(design, hyper).colour(noise[:-1])
            found.append(np.vstack([coef, mean, root]))
        return self.replace(score_coef=np.array(found))

    def score_roots(self, weight: np.ndarray) -> Array:
        """For each draw, a (k, k) R such that RᵀR is the weighted Gram matrix of the scores."""
        if self.roots is not None:
            return self.roots
        return np.linalg.qr(self.params.scores * np.sqrt(weight)[:, None], mode="r")

    def __len__(self) -> int:
        return len(self.params.scores)

    def __getitem__(self, index: Any) -> "Draws":
        return jax.tree.map(lambda leaf: leaf[index], self)


def split_score_coef(values: np.ndarray) -> list[np.ndarray]:
    """The three parts of `Draws.score_coef`."""
    size = values.shape[-2] - values.shape[-1]
    return np.split(values, [size - 1, size], axis=-2)


def join_chains(slices: list[list[Draws]]) -> Draws:
    """Join slices of draws chain after chain, and free each as it is copied."""
    chains, count = len(slices[0]), sum(len(by_chain[0]) for by_chain in slices)
    first, start = slices[0][0], 0
    joined = jax.tree.map(lambda x: np.empty((chains * count, *x.shape[1:]), x.dtype), first)
    while slices:
        by_chain = slices.pop(0)
        for chain, part in enumerate(by_chain):
            for whole, piece in zip(*map(jax.tree.leaves, (joined, part)), strict=True):
                whole[chain * count + start :][: len(part)] = piece
        start += len(by_chain[0])
    return joined


@dataclass(frozen=True)
class Settings(Frozen):
    """What the user asked of a posterior. None leaves the choice to `policy`."""

    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    target_accept: float | None = None
    max_tree_depth: int = 10
    seed: int = 0


@dataclass(frozen=True)
class Posterior(Frozen):
    draws: Draws  # aligned principal axes, chain after chain
    statistics: dict[str, np.ndarray]  # each (chains, draws); none for a variational fit
    convergence: Any  # a `Convergence`, or a variational fit's `VariationalConvergence`
    settings: Settings  # with the values that the run chose
    gradients: int  # of the whole run, warm-up and abandoned rounds included

    @property
    def sampled(self) -> bool:
        return bool(self.statistics)

    @property
    def shape(self) -> tuple[int, int]:
        return self.settings.chains, len(self.draws) // self.settings.chains
