"""ArviZ's leave-one-out estimate, with a warning where it cannot be trusted."""

import warnings
from typing import Any

import numpy as np

from bayes_epca.errors import ModelWarning
from bayes_epca.inference.mcmc.convergence import arviz
from bayes_epca.results import idata, result_of


def loo(estimator: Any) -> Any:
    """`az.loo` of a posterior, leaving out one cell at a time. It adds the log likelihood.

    The estimate is `.elpd_loo` on ArviZ 0.23 and `.elpd` on 1.x.
    """
    result = result_of(estimator)
    result.posterior_for("LOO")
    if "log_likelihood" not in (data := idata.as_arviz(result)):
        data["log_likelihood"] = idata.log_likelihood(result)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        estimate = arviz().loo(data, pointwise=True)
    shapes = np.asarray(estimate.pareto_k)
    if bad := int(np.sum(shapes > estimate.good_k)):
        warnings.warn(
            f"LOO is unreliable here: Pareto k is above {estimate.good_k:.2f} for {bad:,} of "
            f"{shapes.size:,} cells, each of which weighs heavily on its own row or column. "
            "Compare models on held-out cells instead, with select_rank or score.",
            ModelWarning,
            stacklevel=2,
        )
    return estimate
