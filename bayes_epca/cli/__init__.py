"""The command line. Heavy libraries load inside the commands, so that `--help` is instant."""

from bayes_epca.cli.commands import app

__all__ = ["app"]
