"""How a design of groups or places changes the posterior's shape, for the sampler to adapt to."""

from typing import Any, NamedTuple

import numpy as np

from bayes_epca.core import COLUMNS, Parameters, Problem
from bayes_epca.core.group_centring import GroupCentring
from bayes_epca.core.residual_lengths import ResidualLengths
from bayes_epca.groups import MixedDesign, ScoreDesign
from bayes_epca.inference.vi.approximation import Approximation
from bayes_epca.inference.vi.expectations import expected
from bayes_epca.inference.vi.group_system import GroupSystem
from bayes_epca.linalg import diagonals
from bayes_epca.priors import scores

#: The directions among the rows include every group term up to this many levels, and the largest.
DENSE_LEVELS = 300
#: They include this many of a smooth surface's, which are those of the greatest variance.
SMOOTH_DIRECTIONS = 48
#: The share of its measured spread by which a residual's length is stretched. Its law is skewed.
LENGTH_SHARE = 0.7


class GroupCurvature(NamedTuple):
    centring: GroupCentring
    #: (L, k + q) the information about a shift of a level's rows: in all, and after its effects.
    whole: np.ndarray
    left: np.ndarray

    def normalised(self, problem: Problem) -> "GroupCurvature":
        """Give the directions unit length again, after they have been averaged."""
        assert problem.terms.groups is not None
        directions = self.centring.directions
        parts = [
            x / np.linalg.norm(x, axis=0)
            for x in (directions[at] for at in problem.terms.groups.spans)
        ]
        return self._replace(centring=self.centring.replace(directions=np.vstack(parts)))


def group_curvature(
    problem: Problem, device: Problem, params: Parameters, turn: np.ndarray
) -> tuple[np.ndarray, GroupCurvature]:
    """The columns' curvatures as the groups' effects follow them, and the groups' own.

    `turn` maps the rows' factor to their scores.
    """
    groups, prior = problem.terms.groups, problem.priors.groups
    assert groups is not None and prior is not None
    exact = device.with_priors(groups=prior.replace(variances=0 * prior.variances))
    covariances = Approximation.at(problem, params).covariances
    found = expected(exact, params, covariances, None, np.array(COLUMNS))[1]
    assert found.groups is not None
    system = GroupSystem(groups, found.groups, precision := prior.normals()[1])
    squares = params.replace(loadings=turn.T @ params.loadings).designs(problem.terms)[0] ** 2
    held = system.information()
    left = held * precision / (held + precision)
    centring = system.centring()
    lost = system.lost_under(centring.responses(problem, params.designs(problem.terms)[1]))
    return found.curvature - lost, GroupCurvature(centring, held @ squares, left @ squares)


class RowGeometry:
    """The rows' posterior along each direction of their design, and in what that leaves."""

    def __init__(
        self,
        problem: Problem,
        factor: np.ndarray,
        hyper: np.ndarray,
        likelihood: np.ndarray,
        blocks: np.ndarray,
        groups: GroupCurvature | None,
    ) -> None:
        """`factor` holds draws of the rows' factor, and `blocks` the rows' precisions so far."""
        design, prior, k = problem.terms.scores, problem.priors.scores, problem.n_components
        assert design is not None
        self.problem = problem
        self.factor = factor
        self.likelihood = likelihood
        self.groups = groups
        self.blocks, variances = blocks.copy(), np.zeros(design.size)
        if prior is not None and k:
            own, weight = hyper[:, problem.priors.spans[2]], problem.row_weight
            grams = [
                prior.regression(design, weight, x, y)[1] for x, y in zip(factor, own, strict=True)
            ]
            precision = (weight.sum() - k) * np.linalg.inv(np.mean(grams, axis=0))
            self.blocks[:, :k, :k] = likelihood[:, :k, :k] + precision
            variances = scores.variances(design, np.median(own, axis=0))
        self.directions = _directions(design, variances)
        #: How many times the residual's prior variance each direction has.
        self.ratios = 1 + self.directions.cross(design) ** 2 @ variances

    def stretch(self) -> dict[str, Any]:
        """The mass matrix's directions and stretches."""
        directions, terms, k = self.directions, self.problem.terms, self.problem.n_components
        squares = MixedDesign(
            directions.matrix**2, directions.groups and directions.groups.squared()
        )
        information, whole, variance = (
            squares.reduce(diagonals(x))
            for x in (self.likelihood, self.blocks, np.linalg.inv(self.blocks))
        )
        prior, lost = np.maximum(whole - information, 0), np.zeros_like(whole)
        prior[:, :k] /= self.ratios[:, None]
        if self.groups is not None and terms.groups is not None:
            counts = terms.groups.totals(np.ones(len(self.blocks)))[:, None] + 1e-300
            shares = (1 - self.groups.left / (self.groups.whole + 1e-300)) / counts
            overlaps = directions.cross(MixedDesign(directions.matrix[:, :0], terms.groups)) ** 2
            lost = np.max([overlaps[:, at] @ shares[at] for at in terms.groups.spans], axis=0)
        ratio = variance * (information * (1 - lost) + prior)
        stretches = np.where(ratio > 0, ratio, 1).clip(1e-4, 1) ** -0.5
        return {"directions": directions, "stretches": stretches}

    def residual_lengths(self) -> ResidualLengths | None:
        if self.problem.priors.scores is None or not (k := self.problem.n_components):
            return None
        kept = np.repeat(self.ratios[:, None] < 2, k, axis=1) * 1.0
        plain = ResidualLengths(self.directions, kept, np.ones(k), np.ones(k))
        logs = np.log(plain.residual(self.factor)[1][:, 0])
        # A normal vector's log squared length has the variance 2 / size.
        powers = np.maximum(LENGTH_SHARE * logs.std(axis=0) * np.sqrt(plain.sizes.clip(0) / 2), 1)
        return plain.replace(squares=np.exp(logs.mean(axis=0)), powers=powers)


def _directions(design: ScoreDesign, variances: np.ndarray) -> MixedDesign:
    """The levels of the largest group term, and the rest of the design at right angles to them."""
    dense, lead, most = design.matrix, None, design.covariates.shape[1] + SMOOTH_DIRECTIONS
    if (groups := design.groups) is not None:
        largest = int(np.argmax(groups.sizes))
        lead = groups.term(largest)
        lengths = np.sqrt(lead.totals(np.ones(len(dense))))[lead.codes]
        lead = lead.replace(values=lead.values / np.where(lengths > 0, lengths, 1))
        small = [t for t, size in enumerate(groups.sizes) if t != largest and size <= DENSE_LEVELS]
        dense = np.hstack([dense, *(groups.term(t).sparse().toarray() for t in small)])
    most += dense.shape[1] - design.matrix.shape[1]
    rest = dense if lead is None else dense - lead.expand(lead.reduce(dense))
    basis, sizes, _ = np.linalg.svd(rest, full_matrices=False)
    basis = basis[:, sizes > 1e-8 * np.linalg.norm(dense)]
    overlaps = design.reduce(basis)
    return MixedDesign(
        basis @ np.linalg.eigh((overlaps.T * variances) @ overlaps)[1][:, -most:], lead
    )
