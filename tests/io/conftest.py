import itertools
import warnings

import numpy as np
import pytest

import bayes_epca as be
from bayes_epca.results.user_table import training_table
from tests.command import as_options, run


@pytest.fixture(params=["library", "command line"])
def fitted_table(request, tmp_path, monkeypatch):
    """The table that reaches a Gaussian fit from a file, through each interface."""
    numbers = itertools.count()
    # Drawing is most of a small run's time.
    monkeypatch.setattr(be.EPCA, "report", lambda self, path, color: path.touch())

    def table(path, **keywords):
        if request.param == "library":
            fit = be.EPCA(0, "gaussian", epsilon=0.1).fit(be.read(path, **keywords))
        else:
            out = tmp_path / f"out{next(numbers)}"
            model = "-k", 0, "--family", "gaussian", "--epsilon", 0.1
            result = run("fit", path, *model, *as_options(keywords), "--out", out)
            lines = result.stderr.splitlines()
            if result.exit_code:
                assert result.exit_code == 1 and not out.exists()
                raise be.InputError(lines[-1])
            for line in lines:
                warnings.warn(line, be.ReadWarning, stacklevel=1)
            fit = be.load(out / "model.npz")
        return training_table(fit._result).frame.astype(np.float64)

    return table
