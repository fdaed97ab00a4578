import numpy as np
import pandas as pd
import pytest

import bayes_epca as be


def frame(cell=1.0):
    X = pd.DataFrame(np.eye(8, 3), [f"r{i}" for i in range(8)], ["a", "b", "c"]).astype(object)
    X.loc["r2", "b"] = cell
    return X.infer_objects()


WHERE = "row 'r2', column 'b'"
CASES = {
    "support": ({"family": "bernoulli"}, frame(2), {}, f"2 at {WHERE}.*poisson"),
    "negative count": ({"family": "poisson"}, frame(-1), {}, f"-1 at {WHERE}.*gaussian"),
    "infinity": ({}, frame(np.inf), {}, f"{WHERE} is infinite.*NaN"),
    "text": ({}, frame("yea"), {}, f"'yea' at {WHERE} is not a number.*categorical"),
    "rank": ({"n_components": 4}, frame(), {}, "n_components=4 is too large.*Use 3 or fewer"),
    "negative rank": ({"n_components": -1}, frame(), {}, "n_components"),
    "empty": ({}, frame()[:0], {}, "empty"),
    "all missing": ({}, frame() * np.nan, {}, "Every cell is missing"),
    "one dimension": ({}, np.ones(5), {}, "2-D"),
    "too large": ({}, np.broadcast_to(1.0, (10**5, 10**4)), {}, "7.5 GiB"),
    "family": ({"family": "poison"}, frame(), {}, "Choose from.*poisson"),
    "trials": ({"family": "binomial"}, frame(), {}, "trials"),
    "epsilon": ({"epsilon": -1}, frame(), {}, "epsilon"),
    "mu0": ({"family": "bernoulli", "mu0": 1}, frame(), {}, "mu0.*between 0 and 1"),
    "standardize": ({"family": "poisson", "standardize": True}, frame(), {}, "Gaussian"),
    "weight": ({}, frame(), {"sample_weight": [1, 1, -1] + [1] * 5}, "negative at row 'r2'"),
    "offset shape": ({}, frame(), {"offset": np.ones(3)}, r"offset has shape \(3,\)"),
    "offset value": ({}, frame(), {"offset": np.full(8, -np.inf)}, "offset is -inf"),
    "labels": ({}, frame(), {"row_covariates": frame()[1:]}, "no entry for 'r0'"),
    "covariate": ({}, frame(), {"row_covariates": frame(np.nan)}, f"missing at {WHERE}"),
    "batch codes": ({}, frame(), {"row_covariates": np.arange(8) % 3}, "codes or a quantity"),
    "metric": ({}, frame(), {"column_metric": np.diag([1, 1, -2])}, "not positive definite.*-2"),
    "metric family": ({"family": "poisson"}, frame(), {"column_metric": np.eye(3)}, "gaussian"),
}


@pytest.mark.parametrize("estimator", [be.EPCA, be.BayesianEPCA])
@pytest.mark.parametrize("case", CASES)
def test_the_error_names_the_cause(estimator, case):
    parameters, X, sides, message = CASES[case]
    with pytest.raises(be.InputError, match=message):
        estimator(**parameters).fit(X, **sides)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_components": 3},
        {"chains": 0},
        {"draws": 1.5},
        {"draws": 10**9},
        {"target_accept": 1},
        {"method": "gibbs"},
    ],
)
def test_a_bad_sampler_setting_is_named(setting):
    with pytest.raises(be.InputError, match=next(iter(setting))):
        be.BayesianEPCA(**setting).fit(frame())
