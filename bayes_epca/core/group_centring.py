"""Partial non-centring of the groups' effects, as `centring` does for the coefficients.

Each effect has a normal stand-in for its likelihood, on the sum of the effect and of whatever else
moves that level's rows. The terms are taken from the coarsest to the finest, each given the earlier
ones and with the later ones integrated out. So the sampler's coordinates are nearly independent
standard normals, and standard normal noise in them gives approximate draws.
"""

import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from bayes_epca._jax import Array, Frozen, pytree
from bayes_epca.core.problem import Problem
from bayes_epca.groups import Groups
from bayes_epca.priors.groups import GroupHyper, GroupPrior
from bayes_epca.terms import Pair, Parameters

#: From a name, a term, a normal's precision and its mean times that, to the value that it takes.
Place = Callable[[str, int, Array, Array], Array]


@pytree
class GroupCentring(Frozen):
    """The stand-ins have an information, and a target which is their centre times that."""

    information: Array  # (L, d)
    targets: Array
    scale_information: Array  # (T, d) the same for the columns' log scales
    scale_targets: Array
    #: (T, d) how much wider a term's mean effect is than its levels' widths imply. That is 1 unless
    #: a crossed term can make up for it.
    stretches: Array
    directions: Array  # (L, d) the coordinates of that mean, with unit length in each term

    def _walk(self, problem: Problem, params: Parameters, hyper: Array, place: Place) -> Pair:
        """The groups' hyperparameters and effects. `place` decides each part in turn."""
        groups, prior, weight = problem.terms.groups, problem.priors.groups, problem.row_weight
        assert groups is not None and groups.pairs is not None and prior is not None
        xp, logs, units = hyper.__array_namespace__(), prior.parts(hyper).logs, prior.common_units
        precision = self.scale_information + xp.exp(-2 * logs[..., 1, :, None])
        pull = self.scale_targets - self.scale_information * logs[..., 0, :, None]
        parts = GroupHyper(logs, place("deviations", 0, precision, pull), None)
        own, common = prior.precisions(parts)

        left, right = params.sides(problem.terms)
        totals = groups.totals(weight)[:, None] + 1e-300
        overlaps = groups.reduce(weight[:, None] * left) / totals @ right.mT
        links = groups.pairs.reduce(weight[:, None])
        commons, effects = [], list[Array]()
        for t, span in enumerate(groups.spans):
            overlap = overlaps[..., span, :]
            for earlier, coef in enumerate(effects):
                overlap = overlap + _carried(groups, links, earlier, t, coef) / totals[span]
            information, tight = self.information[span], own[..., t, None, :]
            pull = self.targets[span] - information * overlap
            share = tight / (information + tight)
            precision = common[..., t, None, :] + (share * information) @ units[:, None] ** 2
            commons.append(place("common", t, precision, (share * pull) @ units[:, None]))
            effects.append(
                place("coef", t, information + tight, pull + tight * commons[-1] * units)
            )
        parts = parts._replace(common=xp.concatenate(commons, axis=-2))
        return prior.flattened(parts), xp.concatenate(effects, axis=-2)

    def responses(self, problem: Problem, design: np.ndarray) -> np.ndarray:
        """(d, L, m): how far `actual` lowers the effects as a column's parameters rise."""
        groups, prior, weight = problem.terms.groups, problem.priors.groups, problem.row_weight
        assert groups is not None and groups.pairs is not None and prior is not None
        shares = (self.information / (self.information + prior.normals()[1])).T[..., None]
        totals = groups.totals(weight)[:, None] + 1e-300
        links = groups.pairs.reduce(weight[:, None])
        sums, found = groups.reduce(weight[:, None] * design), list[np.ndarray]()
        for t, span in enumerate(groups.spans):
            carried = sum(_carried(groups, links, earlier, t, x) for earlier, x in enumerate(found))
            found.append(shares[:, span] * (sums[span] - carried) / totals[span])
        return np.concatenate(found, axis=1)

    def _stretched(self, span: slice, term: int, z: Array, power: int) -> Array:
        if len(self.stretches) == 1:
            return z
        along = (self.directions[span] * z).sum(axis=-2, keepdims=True)
        return z + (self.stretches[term] ** power - 1) * along * self.directions[span]

    def actual(
        self,
        problem: Problem,
        params: Parameters,
        hyper: Array,
        z: Array,
        known: Pair | None = None,
    ) -> tuple[Array, Array, Array]:
        """From the sampler's coordinates to hyperparameters and effects, with the log Jacobian.

        Given the `known` hyperparameters and effects of new rows' levels, only new levels move.
        """
        xp, jacobians, given = z.__array_namespace__(), [], _Parts(problem, hyper, z)
        held = known and _Parts(problem, *known)

        def place(name: str, term: int, precision: Array, pull: Array) -> Array:
            value = given.of(name, term)
            value = self._stretched(given.spans[term], term, value, 1) if name == "coef" else value
            value = pull / precision + value / precision**0.5
            jacobians.append(-xp.log(precision).sum() / 2)
            return np.where(held.fresh(name, term), value, held.of(name, term)) if held else value

        return *self._walk(problem, params, hyper, place), sum(jacobians)

    def _standardised(
        self, problem: Problem, params: Parameters, hyper: Array, coef: Array
    ) -> dict[str, Pair]:
        """For each part, its distances from their centres in widths, and those widths."""
        given, found = _Parts(problem, hyper, coef), dict[str, list[Pair]]()

        def place(name: str, term: int, precision: Array, pull: Array) -> Array:
            value, width = given.of(name, term), precision**-0.5
            found.setdefault(name, []).append((value / width - pull * width, width))
            return value

        self._walk(problem, params, hyper, place)
        return {
            name: (np.concatenate([z for z, _ in own], -2), np.concatenate([w for _, w in own], -2))
            for name, own in found.items()
        }

    def coordinates(self, problem: Problem, params: Parameters, hyper: Array, coef: Array) -> Pair:
        """The inverse of `actual`."""
        given = _Parts(problem, hyper, coef)
        found = self._standardised(problem, params, hyper, coef)
        z = [
            self._stretched(x, t, found["coef"][0][..., x, :], -1)
            for t, x in enumerate(given.spans)
        ]
        parts = GroupHyper(given.hyper.logs, found["deviations"][0], found["common"][0])
        return GroupPrior.flattened(parts), np.concatenate(z, axis=-2)

    def fitted(self, problem: Problem, draws: Parameters, hyper: Array, coef: Array) -> Self:
        """With the targets that best centre these draws."""
        found = self._standardised(problem, draws, hyper, coef)
        effects, logs = (
            np.sum(z * width, axis=0) / np.sum(width**2, axis=0)
            for z, width in (found["coef"], found["deviations"])
        )
        return self.replace(targets=self.targets + effects, scale_targets=self.scale_targets + logs)


class _Parts:
    """The groups' hyperparameters and effects, by name and term."""

    def __init__(self, problem: Problem, hyper: Array, coef: Array) -> None:
        assert problem.priors.groups is not None and problem.terms.groups is not None
        self.hyper, self.coef = problem.priors.groups.parts(hyper), coef
        self.spans, self.origin = problem.terms.groups.spans, problem.terms.groups.origin

    def of(self, name: str, term: int) -> Array:
        if name == "deviations":
            return self.hyper.deviations
        return (self.coef if name == "coef" else self.hyper.common)[..., self.spans[term], :]

    def fresh(self, name: str, term: int) -> Any:
        return name != "deviations" and self.origin[self.spans[term], None] < 0


def _carried(groups: Groups, links: Array, source: int, target: int, coef: Array) -> Array:
    """The sums, within each level of the `target` term, of the `source` term's effects."""
    assert groups.pairs is not None
    order = list(itertools.combinations_with_replacement(range(len(groups.sizes)), 2))
    at = groups.pairs.spans[order.index((source, target))]
    ends = groups.ends[at] - np.array([groups.spans[source].start, groups.spans[target].start])
    into = Groups(ends[:, 1:], links[at], (groups.sizes[target],))
    return into.reduce(coef[..., ends[:, 0], :])
