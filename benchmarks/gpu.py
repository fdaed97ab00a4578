"""Times on whichever device JAX uses, with no peers: python benchmarks/gpu.py"""

import jax
import scale
from common import cold, load, say, timed

import bayes_epca as be


def twice():
    X = load("pbmc2k")
    runs = [timed(be.EPCA(10, "poisson", row_effect=True).fit, X) for _ in range(2)]
    say(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    say(f"pbmc2k: {runs[0][0]:.1f} s, then {runs[1][0]:.1f} s, at {runs[1][1].deviance_:,.0f}")


if __name__ == "__main__":
    cold(twice)
    scale.posterior()
    cold(scale.fit, "news", 10)
