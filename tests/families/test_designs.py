"""Every family with groups, explained scores and prediction."""

import numpy as np
import pandas as pd
import pytest

import bayes_epca as be
from tests.families.cases import CASES, RANK, N

ROWS = pd.DataFrame({"site": np.arange(N) // 6, "x": np.sin(np.arange(N))})
NEW = ROWS[:12].assign(site=[0] * 6 + [99] * 6)
#: The families whose predictor has an unusual structure.
USUAL = ("ordinal", "categorical", "multinomial", "gamma-canonical")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")
@pytest.mark.parametrize("case", [x for x in CASES if x.name in USUAL], ids=lambda x: x.name)
def test_a_design_that_explains_nothing_does_no_harm(case):
    fit = be.EPCA(RANK, case.family, formula="x + (1 | site)").fit(case.table, row_covariates=ROWS)
    truth, found = (case.groups(x) for x in (case.eta, fit.fitted("natural")))
    error = found - truth
    error -= (case.width > 1) * error.mean(axis=2, keepdims=True)
    assert error.std() < 0.5 * truth.std()
    np.testing.assert_allclose(
        fit.transform(case.table, row_covariates=ROWS), fit.scores_, atol=0.02
    )
    lower, upper = fit.predict_interval(case.table[:12], row_covariates=NEW)
    means = fit.fitted(rows=slice(12))
    assert np.mean((lower <= means) & (means <= upper)) > 0.8
    assert np.isfinite(fit.predict_mean(row_covariates=NEW)).all()
