"""Reading tables and writing results. Nothing here imports JAX."""

from bayes_epca.io.options import ReadWarning
from bayes_epca.io.reading import read

__all__ = ["ReadWarning", "read"]
