"""Whether a fitted model describes its data."""

from bayes_epca.checks.leave_one_out import loo
from bayes_epca.checks.overdispersion import advice
from bayes_epca.checks.predictive import predictive_checks
from bayes_epca.checks.residuals import quantile_residuals

__all__ = ["advice", "loo", "predictive_checks", "quantile_residuals"]
