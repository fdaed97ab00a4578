"""Each notebook's code runs in order, and the claims in its text hold."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
#: By the notebook's number, a claim in terms of its variables.
CLAIMS = {
    "1": "angles['gaussian'] < 1e-3 and angles['poisson'] > 2",
    "2": "abs(by_scipy / fit.objective_ - 1) < 1e-6 and default[1] > curve[:, 1].max() - 0.03",
    "3": "post.converged_ and 0.85 < coverage < 0.95",
    "4": "post.converged_ and selection.best_rank == 2",
    "5": "adata.obsm['X_umap'].shape == (700, 2) and accuracy['EPCA'] > 0.75",
    "6": "abs(pooled - truth) < abs(answers['N1'].mean() - truth) / 2",
    "7": "max(kl['EPCA', 4]) < min(0.018, min(kl['PCA', 4]) / 10)",
    "8": "post.converged_ and abs(shares.sum(axis=1) - 1).max() < 1e-9 and gain > 0",
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_and_is_right(path, tmp_path, monkeypatch, request):
    if "BAYES_EPCA_DATA" in path.read_text("utf-8"):
        monkeypatch.setenv("BAYES_EPCA_DATA", str(request.getfixturevalue("shared")))
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), path.name, "exec"), namespace)
            plt.close("all")
    assert eval(CLAIMS[path.name[0]], namespace)
