"""Draws from a posterior."""

import dataclasses
from typing import Any

import jax
import numpy as np

from bayes_epca._jax import Array, pytree
from bayes_epca.core.problem import Problem
from bayes_epca.core.terms import Factors


@pytree
class Draws:
    """Parameters with a leading axis over draws."""

    factors: Factors
    free: tuple[Any, ...]  # each block's unconstrained dispersion, or None
    hyper: Array  # (draws, size) the learned priors' hyperparameters
    #: (draws, k, k) with the scores' Gram matrix, where weighted rows were sampled as copies and
    #: `factors` holds one copy of each.
    roots: Array = None

    @classmethod
    def single(cls, problem: Problem, factors: Factors) -> "Draws":
        """A point estimate as one draw."""
        point = cls(factors, problem.free, problem.priors.levels.hyper)
        return jax.tree.map(lambda x: np.asarray(x)[None], point)

    @classmethod
    def joined(cls, parts: Any) -> "Draws":
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def with_factors(self, factors: Factors) -> "Draws":
        return dataclasses.replace(self, factors=factors)

    def evenly(self, count: int) -> "Draws":
        return self[np.linspace(0, len(self) - 1, count).astype(int)]

    def mean(self) -> "Draws":
        return jax.tree.map(lambda x: x.mean(axis=0, dtype=float), self)

    def score_roots(self, weight: np.ndarray) -> Array:
        """(draws, k, k) R, where RᵀR is the Gram matrix of the scores under the row weights."""
        if self.roots is not None:
            return self.roots
        return np.linalg.qr(self.factors.scores * np.sqrt(weight)[:, None], mode="r")

    def __len__(self) -> int:
        return len(self.factors.scores)

    def __getitem__(self, index: Any) -> "Draws":
        return jax.tree.map(lambda leaf: leaf[index], self)
