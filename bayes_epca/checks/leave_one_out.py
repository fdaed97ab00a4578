"""ArviZ's leave-one-out estimate, with a warning where it cannot be trusted."""

import warnings
from typing import Any

import numpy as np

from bayes_epca.checks import access
from bayes_epca.errors import ModelWarning
from bayes_epca.inference.convergence import arviz


def loo(estimator: Any) -> Any:
    """`az.loo` of a posterior, leaving out one cell at a time. It adds the log likelihood.

    The estimate is `.elpd_loo` on ArviZ 0.23 and `.elpd` on 1.x.
    """
    access.posterior_of(estimator, "LOO")
    if "log_likelihood" not in estimator.idata_:
        estimator.add_log_likelihood()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        result = arviz().loo(estimator.idata_, pointwise=True)
    shapes = np.asarray(result.pareto_k)
    if bad := int(np.sum(shapes > result.good_k)):
        warnings.warn(
            f"LOO is unreliable here: Pareto k is above {result.good_k:.2f} for {bad:,} of "
            f"{shapes.size:,} cells, each of which weighs heavily on its own row or column. "
            "Compare models on held-out cells instead, with select_rank or score.",
            ModelWarning,
            stacklevel=2,
        )
    return result
