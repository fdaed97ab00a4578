"""A problem: the cells, the terms of their predictor, and the priors on those terms."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from bayes_epca._jax import Array, Frozen, pytree, static
from bayes_epca.core.blocks import Block
from bayes_epca.families import Likelihood
from bayes_epca.priors import defaults
from bayes_epca.priors.fixed_effects import LearnedEffects, PriorContext
from bayes_epca.priors.joint import Priors
from bayes_epca.terms import Parameters, Terms

#: Each block's unconstrained dispersion, or None where the family is used as it stands.
Dispersions = tuple[Array, ...]


@pytree
class Copies:
    """The rows that a posterior samples. A row of weight w is sampled as ⌈w⌉ copies."""

    rows: Array  # the row that each copy repeats. The table's own rows come first.
    fractional: bool = static()  # whether some copy is worth less than a row


@pytree
class Problem(Frozen):
    """Everything that fixes the objective. An estimator's `prepare` builds one."""

    blocks: tuple[Block, ...]
    row_weight: Array  # (n,)
    terms: Terms
    priors: Priors
    copies: Copies | None = None
    #: Whether the models add the objective as one fused term, not as a site for each cell.
    fused: bool = static(False)
    #: The devices that share the rows, or None for one device.
    mesh: Any = static(None)

    @classmethod
    def blank(cls, blocks: tuple[Block, ...], weight: Array, terms: Terms) -> Self:
        """The plain model at ε = 0, before its null model is fitted."""
        return cls(blocks, weight, terms, Priors.flat(terms))

    @property
    def shape(self) -> tuple[int, int]:
        return self.terms.shape

    @property
    def cells(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def n_components(self) -> int:
        return self.terms.n_components

    @property
    def row_design(self) -> Array:
        return self.terms.rows.matrix

    @property
    def column_design(self) -> Array:
        return self.terms.columns.matrix

    @property
    def null_space(self) -> Array:
        return self.terms.null_space

    @property
    def intercept(self) -> bool:
        return self.terms.rows.ones

    @property
    def row_effect(self) -> bool:
        return self.terms.columns.constant

    @property
    def epsilon(self) -> Array:
        return self.priors.epsilon

    @property
    def null_model(self) -> Parameters:
        return self.priors.null_model

    @property
    def context(self) -> PriorContext:
        return PriorContext(self.terms, self.row_weight, self.null_model)

    def at_rank(self, rank: int) -> Self:
        return self.replace(terms=self.terms.replace(n_components=rank))

    def with_priors(self, **changes: Any) -> Self:
        return self.replace(priors=self.priors.replace(**changes))

    def with_vague_priors(self) -> Self:
        """For a fit of the fixed effects alone. The plain model keeps its flat priors."""
        if not isinstance(effects := self.priors.fixed_effects, LearnedEffects):
            return self
        return self.with_priors(plug_in=defaults.vague(self.terms, effects.units))

    def with_terms(self, terms: Terms) -> Self:
        """The same problem with the covariates of `terms`, which differ only in their units."""
        null = terms.from_standard(self.terms.to_standard(self.null_model))
        return self.replace(terms=terms).at_rank(self.n_components).with_priors(null_model=null)

    def standardised(self) -> Self:
        """The problem with centred and scaled covariates, which keep a fit well conditioned."""
        return self.with_terms(self.terms.standardised())

    def copied(self) -> Self:
        """The problem with each weighted row repeated, and its weight shared among the copies."""
        if self.copies is None:
            return self
        rows, xp = self.copies.rows, self.row_weight.__array_namespace__()
        shares = self.row_weight / xp.maximum(xp.ceil(self.row_weight), 1)
        return self.replace(row_weight=shares).take_rows(rows)

    @property
    def families(self) -> tuple[Likelihood, ...]:
        return tuple(block.family for block in self.blocks)

    @property
    def observed(self) -> float:
        """The total weight of the observed cells. A softmax counts one less than its width."""
        total = 0.0
        for block in self.blocks:
            whole = block.weight is None and not block.sparse
            per_row = block.x.shape[1] if whole else block.by_row()[1]
            width = block.family.width
            total += np.sum(self.row_weight * per_row) * (1 - (width > 1) / width)
        return float(total)

    @property
    def observed_share(self) -> float:
        """The share of the cells that are observed, each counted with its weight."""
        columns = self.shape[1] - self.null_space.shape[1]
        return self.observed / (float(self.row_weight.sum()) * columns)

    @property
    def model_df(self) -> float:
        """The degrees of freedom of the components. A row counts as often as its weight."""
        rows = self.row_weight.sum() - self.row_design.shape[1]
        columns = self.shape[1] - self.column_design.shape[1] - self.null_space.shape[1]
        return float(self.n_components * (rows + columns - self.n_components))

    @property
    def residual_df(self) -> float:
        """The degrees of freedom that are left to the noise."""
        (d, q), p = self.column_design.shape, self.row_design.shape[1]
        fixed = p * (d - self.null_space.shape[1]) + q * (self.row_weight.sum() - p)
        return self.observed - self.model_df - fixed

    @property
    def bounded(self) -> bool:
        """Whether some family confines η to part of the real line."""
        return any(np.isfinite(family.domain).any() for family in self.families)

    @property
    def quadratic(self) -> bool:
        return all(family.quadratic for family in self.families)

    @property
    def has_common_scale(self) -> bool:
        """Whether the objective is one squared error with a single scale."""
        return len(self.blocks) == 1 and self.quadratic and np.size(self.families[0].weight) == 1

    @property
    def is_pca(self) -> bool:
        return self.has_common_scale and self.blocks[0].complete and not self.terms.structured

    def at_dispersions(self, dispersions: Dispersions) -> Self:
        pairs = zip(self.blocks, dispersions, strict=True)
        return self.replace(blocks=tuple(b if u is None else b.at_dispersion(u) for b, u in pairs))

    def with_dispersions_of(self, other: "Problem") -> Self:
        blocks = []
        for block, source in zip(self.blocks, other.blocks, strict=True):
            name = source.family.dispersion
            family = block.family.replace(**{name: getattr(source.family, name)} if name else {})
            blocks.append(block.replace(family=family, dispersion=source.dispersion))
        return self.replace(blocks=tuple(blocks))

    @property
    def dispersions(self) -> Dispersions:
        return tuple(block.dispersion and block.dispersion.unconstrained for block in self.blocks)

    @property
    def sampled_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shapes of what NUTS samples.

        They are the rows, the columns, the core, the few hyperparameters, each dispersion, the many
        hyperparameters, and the groups' effects.
        """
        (n, p), (d, q), k = self.row_design.shape, self.column_design.shape, self.n_components
        dispersions = ((0, 0) if u is None else u.shape for u in self.dispersions)
        few, many = ((int(x.sum()),) for x in (~self.priors.many, self.priors.many))
        levels = sum(self.terms.groups.sizes) if self.terms.groups else 0
        return (k + q, n), (k + p, d), (k, k), few, *dispersions, many, (levels, d)

    def padded(self, params: Parameters) -> Parameters:
        """Give a null model components of zeros, so that it can reuse this rank's programs."""
        (n, d), k = self.shape, self.n_components
        return params.replace(scores=np.zeros((n, k)), loadings=np.zeros((k, d)))

    def map_rows(self, take: Callable[[Array], Array]) -> Self:
        """Apply `take` to every array that has one entry for each row."""
        return self.replace(
            blocks=tuple(block.map_rows(take) for block in self.blocks),
            row_weight=take(self.row_weight),
            terms=self.terms.map_rows(take),
            priors=self.priors.map_rows(take),
        )

    def take_rows(self, index: Any) -> Self:
        return self.map_rows(operator.itemgetter(index))

    @property
    def sparse(self) -> bool:
        return self.blocks[0].sparse

    @property
    def rows_alike(self) -> bool:
        """Whether the null model is the same in every row."""
        per_row = any(b.offset is not None and len(b.offset) > 1 for b in self.blocks)
        effects = self.row_design.shape[1] + self.column_design.shape[1]
        return not per_row and effects == self.intercept

    def fetched(self) -> Self:
        """Inside compiled code, read any sparse cells of these rows into dense arrays."""
        return self.replace(blocks=tuple(block.fetched() for block in self.blocks))

    def block_part(self, block: Block, per_column: Array) -> Array:
        """A block's share of an array whose first axis runs over all d columns."""
        return per_column if len(self.blocks) == 1 else per_column[block.columns]

    def join_blocks(self, parts: list[Array], axis: int = 0) -> Array:
        """The inverse of `block_part`: join the blocks' arrays, in the table's column order."""
        if len(parts) == 1:
            return parts[0]
        xp: Any = np if isinstance(parts[0], np.ndarray) else jnp
        order = xp.argsort(xp.concatenate([block.columns for block in self.blocks]))
        return xp.take(xp.concatenate(parts, axis=axis), order, axis=axis)

    def predictors(self, left: Array, right: Array) -> Iterator[tuple[Block, Array]]:
        """Each block with its η, in the precision of its data."""
        for block in self.blocks:
            dtype = block.x.dtype
            own = right if len(self.blocks) == 1 else right[..., block.columns, :]
            eta = self.with_group_effects(block, left.astype(dtype) @ own.astype(dtype).mT)
            yield block, eta if block.offset is None else eta + block.offset

    def at_groups(self, coef: Array) -> Self:
        """The problem with these effects for its groups. None leaves them as they are."""
        if coef is None or self.priors.groups is None:
            return self
        return self.with_priors(groups=self.priors.groups.replace(coef=coef))

    def with_group_effects(self, block: Block, cells: Array, variances: bool = False) -> Array:
        """Add to a block's cells the groups' present effects, or the variances of those."""
        groups, prior = self.terms.groups, self.priors.groups
        if groups is None or prior is None:
            return cells
        groups, values = (groups.squared(), prior.variances) if variances else (groups, prior.coef)
        return cells + groups.expand(self.block_part(block, values.T).T.astype(block.x.dtype))

    def null_predictor(self, block: Block) -> Array:
        """η under the null model, of shape (n, m), or (1, m) if all rows are alike."""
        left, right = (side.astype(block.x.dtype) for side in self.null_model.sides(self.terms))
        right = self.block_part(block, right)
        if left.shape[1] == self.intercept:
            eta = right.sum(axis=1)[None, :]
        elif left.shape[1] <= 3:
            # Outer products fuse into the cell kernel, where a matrix product would not.
            eta = sum(left[:, j, None] * right[:, j] for j in range(left.shape[1]))
        else:
            eta = left @ right.T
        if block.anchor is not None:
            eta = eta + block.anchor
        return eta if block.offset is None else eta + block.offset

    def mu0(self, block: Block) -> Array:
        """The value of the imaginary observations."""
        if block.mu0 is not None:
            return block.mu0 * block.family.limits()[1] if block.family.width > 1 else block.mu0
        return block.family.expected(self.null_predictor(block))
