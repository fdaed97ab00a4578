"""Small JAX conveniences that every layer uses."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar, dataclass_transform

import jax
import numpy as np

# A NumPy array on the host, or a JAX array or tracer inside compiled code.
Array: TypeAlias = Any

P = ParamSpec("P")
T = TypeVar("T")


def static(default: Any = dataclasses.MISSING) -> Any:
    """Mark a field of a `pytree` as structure: a new value compiles a new program."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that can be passed to compiled functions."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Run with full float32 products: a GPU's or TPU's keep 10 bits of mantissa or fewer."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
            return function(*args, **kwargs)

    return wrapped


def double(function: Callable[P, T]) -> Callable[P, T]:
    """Run precisely and with float64 enabled, on this thread only."""

    @precise
    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


def to_numpy(tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def compiled(function: Callable[P, T], **options: Any) -> Callable[P, T]:
    """Compile a function for callers on the host: float64 is on, and results are NumPy."""
    jitted = jax.jit(function, **options)

    @double
    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        return to_numpy(jitted(*args, **kwargs))

    return wrapped
