"""A change of coordinates for scores that their design almost wholly explains.

The data then say little about how small the rest is, and its length wanders widely. NUTS can change
the length of n numbers by only about 1/√n in a draw. So the sampler moves a shorter range of
lengths, which is raised to a power. The posterior is unchanged.
"""

from bayes_epca._jax import Array, Frozen, pytree
from bayes_epca.groups import MixedDesign
from bayes_epca.terms import Pair


@pytree
class ResidualLengths(Frozen):
    directions: MixedDesign  # orthonormal, spanning the design
    kept: Array  # (M, k) 1 for a direction that counts as residual, since the design adds little
    squares: Array  # (k,) the usual squared length of each component's residual
    powers: Array  # (k,) 1 leaves the lengths as they are

    @property
    def sizes(self) -> Array:
        return len(self.directions.matrix) - (1 - self.kept).sum(axis=0)

    def residual(self, factor: Array) -> Pair:
        """The residual of an (…, n, k) factor, and its squared lengths."""
        rest = self.directions.scaled(factor, self.kept)
        return rest, (rest**2).sum(axis=-2, keepdims=True) + 1e-300

    def _raised(self, factor: Array, powers: Array) -> Pair:
        xp, (rest, squares) = factor.__array_namespace__(), self.residual(factor)
        log_ratio = (powers - 1) * xp.log(squares / self.squares) / 2
        return factor + xp.expm1(log_ratio) * rest, (self.sizes * log_ratio).sum()

    def actual(self, factor: Array) -> Pair:
        """The rows' factor at the sampler's coordinates, and the log Jacobian up to a constant."""
        return self._raised(factor, self.powers)

    def coordinates(self, factor: Array) -> Array:
        return self._raised(factor, 1 / self.powers)[0]
