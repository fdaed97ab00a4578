"""Seeing what JAX compiles."""

import contextlib

import jax


@contextlib.contextmanager
def compilations():
    """Yields a list that gains the name of each program that is compiled."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
