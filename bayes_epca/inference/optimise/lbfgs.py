"""Preconditioned L-BFGS as a NumPyro optimiser, with one gradient for each update."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.optim import Minimize

from bayes_epca._jax import Array

MEMORY = 12
#: With more parameters than this, past steps are kept in float32, and down to 5 of them.
LARGE = 500_000
SUFFICIENT_DECREASE = 1e-4
#: Each accepted step multiplies the trust radius by this. A rejected one resets it to 1.
TRUST_GROWTH = 1.1


class Preconditioner(Protocol):
    """What is known of a loss's curvature. Arguments and results are shaped like the parameters."""

    def precondition(self, gradient: Any) -> Any:
        """An approximate Newton step."""

    def clip(self, step: Any, trust_radius: Array) -> Any:
        """Shorten any parts of the step that are longer than the trust radius."""


class Search(NamedTuple):
    """The best point so far, and the line along which the next update looks."""

    params: Any
    value: Array  # inf until the point has been evaluated
    gradient: Array
    direction: Array
    step: Array
    moves: Array  # (memory, size) ring of past steps
    changes: Array  # (memory, size) the gradient's change over each
    inverse_products: Array  # (memory,) 1 / (move · change), or 0 for an empty slot
    newest: Array
    decrement: Array  # Newton's decrement: the decrease that the quadratic model still expects
    trust_radius: Array  # see `Preconditioner.clip`


class LBFGS(Minimize):
    """An optimiser for `SVI` with no learning rate.

    Each update tries one point on the current line. If the loss fell enough, the point is kept
    and a new line is chosen; otherwise the step shrinks. So the loss never rises by more than
    `noise`, its relative rounding error, and a non-finite loss is never kept.

    With no `preconditioner`, the curvature along the newest step sets the scale.
    """

    def __init__(self, preconditioner: Preconditioner | None = None, noise: Array = 1e-15) -> None:
        super().__init__()
        self.preconditioner, self.noise = preconditioner, noise

    def init(self, params: Any) -> tuple[Array, Search]:
        size = sum(leaf.size for leaf in jax.tree.leaves(params))
        memory = int(np.clip(8 * MEMORY * LARGE // max(size, 1), 5, MEMORY))
        ring = np.zeros((memory, size), np.float32 if size > LARGE else float)
        vector, unknown, zero = np.zeros(size), np.array(np.inf), np.array(0)
        return zero, Search(
            params, unknown, vector, vector, np.array(0.0), ring, ring, np.zeros(memory), zero,
            unknown, np.array(1.0),
        )  # fmt: skip

    def get_params(self, state: tuple[Array, Search]) -> Any:
        return state[1].params

    def eval_and_update(
        self,
        fn: Callable[[Any], tuple[Array, Any]],
        state: tuple[Array, Search],
        forward_mode_differentiation: bool = False,
    ) -> tuple[tuple[Array, None], tuple[Array, Search]]:
        count, old = state
        point, unravel = ravel_pytree(old.params)
        move = old.step * old.direction
        value, gradient = jax.value_and_grad(lambda x: fn(unravel(x))[0])(point + move)
        slope, new_slope = old.gradient @ move, gradient @ move

        # Where rounding hides the decrease, the slopes still show that the step was downhill.
        hidden = (value <= old.value + self.noise * jnp.abs(old.value)) & (new_slope < -0.8 * slope)
        enough = value <= old.value + SUFFICIENT_DECREASE * slope
        keep = jnp.isfinite(value + new_slope) & (enough | hidden)

        product = new_slope - slope
        learn = keep & (product > -1e-8 * slope) & (product > 0)
        newest = (old.newest + learn) % len(old.moves)

        def store(ring: Array, entry: Array) -> Array:
            return ring.at[newest].set(jnp.where(learn, entry.astype(ring.dtype), ring[newest]))

        old = old._replace(**{name: jnp.asarray(getattr(old, name)) for name in _RINGS})
        new = old._replace(
            params=unravel(jnp.where(keep, point + move, point)),
            value=jnp.where(keep, value, old.value),
            gradient=jnp.where(keep, gradient, old.gradient),
            moves=store(old.moves, move),
            changes=store(old.changes, gradient - old.gradient),
            inverse_products=store(old.inverse_products, 1 / product),
            newest=newest,
            trust_radius=jnp.where(keep, jnp.minimum(TRUST_GROWTH * old.trust_radius, 1e6), 1.0),
        )
        if (preconditioner := self.preconditioner) is None:
            newton = clipped = _two_loop(new, lambda x: _usual_scale(new) * x)
        else:
            newton = _two_loop(
                new, lambda x: ravel_pytree(preconditioner.precondition(unravel(x)))[0]
            )
            clipped = ravel_pytree(preconditioner.clip(unravel(newton), new.trust_radius))[0]
            clipped = jnp.where(new.gradient @ clipped > 0, clipped, newton)
        # A rejected step shrinks to the minimum of the parabola fitted along the line.
        shrink = jnp.nan_to_num(-slope / (2 * (value - old.value - slope)))
        # If the line showed no curvature, the step was too short, and the next is doubled.
        stretch = jnp.where(learn | (old.step == 0), 1.0, 2 * old.step)
        new = new._replace(
            direction=jnp.where(keep, -clipped, old.direction),
            step=jnp.where(keep, stretch, old.step * jnp.clip(shrink, 0.1, 0.5)),
            decrement=new.gradient @ newton / 2,
        )
        return (new.value, None), (count + 1, new)


_RINGS = ("moves", "changes", "inverse_products")


def restart(search: Search) -> Search:
    """Have the next update evaluate the same point again, because the loss has changed."""
    return search._replace(value=np.array(np.inf), step=np.array(0.0))


def _usual_scale(search: Search) -> Array:
    change = search.changes[search.newest]
    bend = search.inverse_products[search.newest] * (change @ change)
    return 1 / jnp.where(bend > 0, bend, 1 + jnp.linalg.norm(search.gradient))


def _two_loop(search: Search, precondition: Callable[[Array], Array]) -> Array:
    """The inverse-Hessian estimate times the gradient (Nocedal and Wright, algorithm 7.4)."""
    moves, changes, inverse = search.moves, search.changes, search.inverse_products
    order = (search.newest - jnp.arange(len(moves))) % len(moves)

    def backward(vector: Array, slot: Array) -> tuple[Array, Array]:
        share = inverse[slot] * (moves[slot] @ vector)
        return vector - share * changes[slot], share

    def forward(vector: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
        slot, share = entry
        return vector + (share - inverse[slot] * (changes[slot] @ vector)) * moves[slot], None

    vector, shares = jax.lax.scan(backward, search.gradient, order)
    return jax.lax.scan(forward, precondition(vector), (order, shares), reverse=True)[0]
