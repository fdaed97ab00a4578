"""`python -m bayes_epca`."""

from bayes_epca.cli import app

app(prog_name="bayes-epca")
