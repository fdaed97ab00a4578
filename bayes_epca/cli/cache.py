"""JAX's cache of compiled code, which is process-wide and so is only for the command line."""

import contextlib
import os
import re
from pathlib import Path

import platformdirs


def keep_compiled_code() -> None:
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_path("bayes-epca") / "jax"
            # Whoever can write here can run code as this user.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def drop_damaged(warning: str) -> bool:
    """If JAX is warning of an entry that it cannot read, delete it. JAX never writes over one."""
    found = re.match(r"Error reading persistent compilation cache entry for '([\w.-]+)'", warning)
    if found:
        import jax

        # The warning names only the program, so its entries for other shapes go too.
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{found[1]}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()
    return bool(found)
