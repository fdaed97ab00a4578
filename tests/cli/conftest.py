import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    """Rank-1 counts with one missing cell and a text column."""
    rng = np.random.default_rng(0)
    axis = rng.normal(size=24)
    values = rng.poisson(np.exp(2 + np.outer(axis, [0.8, -0.8, 0.5, -0.5, 0.2]))).astype(float)
    values[1, 1] = np.nan
    rows = pd.Index(["=1+1", *(f"r{i}" for i in range(1, 24))], name="site")
    frame = pd.DataFrame(values, rows, list("abcde")).assign(side=np.where(axis > 0, "up", "down"))
    frame.to_csv(path := tmp_path_factory.mktemp("cli") / "counts.csv")
    return path
