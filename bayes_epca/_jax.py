"""Small JAX conveniences that every layer uses."""

import dataclasses
import functools
import gc
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import numpy as np

# A NumPy array on the host, or a JAX array or tracer inside compiled code.
Array: TypeAlias = Any

P = ParamSpec("P")
T = TypeVar("T")

#: JAX keeps a program for each new shape. Each takes memory maps, of which Linux allows 65,530.
MOST_PROGRAMS = 250
#: A function for each program that has been compiled since they were last freed.
_traced: list[Any] = []


def static(default: Any = dataclasses.MISSING) -> Any:
    """Mark a field of a `pytree` as a constant, so that a new value compiles a new program."""
    return dataclasses.field(default=default, metadata={"static": True})


def optional(default: Any = None, static: bool = False) -> Any:
    """A field that only some models use. At its default it is left out of a saved file."""
    return dataclasses.field(default=default, metadata={"static": static, "optional": True})


class Frozen:
    """A base for frozen dataclasses. Each stage of a fit returns a changed copy."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


@dataclass_transform(frozen_default=True)
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that can be passed to compiled functions."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Run with full float32 matrix products. By default a GPU or TPU keeps only about 3 digits."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
            return function(*args, **kwargs)

    return wrapped


def double(function: Callable[P, T]) -> Callable[P, T]:
    """Run with float64 turned on, on this thread only, and with `precise` products."""

    @precise
    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


def to_numpy(tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def jit(function: Callable[..., T], **options: Any) -> Any:
    """`jax.jit`, whose programs `make_room` can free."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> T:
        _traced.append(jitted)
        return function(*args, **kwargs)

    jitted = jax.jit(traced, **options)
    return jitted


def make_room() -> None:
    """Free the package's compiled programs if there are many. Call it between jobs."""
    if len(_traced) > MOST_PROGRAMS:
        for jitted in set(_traced):
            jitted.clear_cache()
        _traced.clear()
        gc.collect()


def compiled(function: Callable[P, T], **options: Any) -> Callable[P, T]:
    """Compile a function for callers on the host: float64 is on, and results are NumPy."""
    jitted = jit(function, **options)

    @double
    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        return to_numpy(jitted(*args, **kwargs))

    return wrapped
