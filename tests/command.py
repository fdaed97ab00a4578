"""The command line, run in this process."""

import pytest
from typer.testing import CliRunner

from bayes_epca.cli import app, cache


def run(*arguments, **settings):
    with pytest.MonkeyPatch.context() as patch:
        # The cache is process-wide, and would outlive the test.
        patch.setattr(cache, "keep_compiled_code", lambda: None)
        return CliRunner(**settings).invoke(app, list(map(str, arguments)), catch_exceptions=False)


def as_options(keywords):
    """The keywords of `read` as a user would type them."""
    for name, value in keywords.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
            continue
        if isinstance(value, dict):
            value = [f"{code}={'NA' if x is None else x}" for code, x in value.items()]
        yield f"--{flag}={','.join(map(str, value)) if isinstance(value, list) else value}"
