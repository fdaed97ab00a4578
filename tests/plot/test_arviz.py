import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayes_epca as be
from bayes_epca.inference.mcmc.convergence import arviz, mixing, sampled_cells
from bayes_epca.plot import chains
from tests.monte_carlo import theta_draws
from tests.plot import fits

pytestmark = pytest.mark.compat


@pytest.mark.parametrize("name", ["trace", "rank", "forest", "ess", "energy"])
def test_arviz_plots_the_object_as_it_is(name):
    chosen = {} if name == "energy" else {"var_names": ["singular_values"]}
    getattr(arviz(), f"plot_{name}")(fits.posterior().idata_, backend="matplotlib", **chosen)
    assert any(ax.has_data() for ax in plt.gcf().axes)
    plt.close("all")


def test_arviz_draws_a_forest_of_the_loadings():
    az, idata = arviz(), fits.posterior().idata_
    az.plot_forest(idata, var_names=["loadings"], backend="matplotlib")
    assert any(ax.has_data() for ax in plt.gcf().axes)
    plt.close("all")


def test_arviz_can_check_the_tree_depth():
    az, fit = (
        arviz(),
        fits.short_run(fits.counts(), 1, "poisson", draws=20, warmup=20, max_tree_depth=2),
    )
    reached = fit.idata_.sample_stats["reached_max_treedepth"].values
    assert reached.any() and np.array_equal(reached, fit.idata_.sample_stats["tree_depth"] == 2)
    if hasattr(az, "diagnose"):
        found = az.diagnose(fit.idata_, var_names=["intercept"], return_diagnostics=True)[1]
        assert found["treedepth"]["n_max"] == reached.sum()


def test_one_chain_of_independent_draws_is_worth_its_length():
    draws = np.random.default_rng(0).normal(size=(1, 1000, 50))
    assert_allclose(mixing(draws)[1][0], arviz().ess(draws[:, :, 0]))
    assert np.mean(mixing(draws)[1]) == pytest.approx(1000, rel=0.1)


def test_arviz_summarises_with_the_users_labels():
    fit = fits.posterior()
    table = arviz().summary(fit.idata_, var_names=["loadings"], round_to="none")
    assert table.index[-1] == "loadings[PC2, n11]"
    assert_allclose(table["mean"], fit.frame("loadings")[["PC1", "PC2"]].to_numpy().T.ravel())


def test_the_watched_quantities_are_the_singular_values_and_the_slowest_cells():
    fit = fits.posterior()
    watched = [x.values for x in chains.watched(fit, 3)["posterior"].data_vars.values()]
    assert_allclose(np.dstack(watched[:2]), fit.idata_.posterior["singular_values"])
    rows, columns = sampled_cells(fit.problem_.shape, 0)
    cells = theta_draws(fit)[:, :, rows, columns]
    assert_allclose(np.dstack(watched[2:]), cells[:, :, np.argsort(mixing(cells)[1])[:3]])


@pytest.mark.parametrize(("kind", "count"), [("trace", 10), ("rank", 5), ("ess", 5), ("energy", 1)])
def test_diagnostics_fill_the_given_figure(kind, count, figure):
    before = plt.get_fignums()
    assert be.plot.diagnostics(fits.posterior(), kind, figure=figure) is figure
    assert [ax.has_data() for ax in figure.axes] == [True] * count
    assert plt.get_fignums() == before


def test_the_traces_are_the_chains(figure):
    fit = fits.posterior()
    be.plot.diagnostics(fit, worst=0, figure=figure)
    lines = [line.get_ydata() for line in figure.axes[1].lines]
    assert_allclose(lines, fit.idata_.posterior["singular_values"].values[:, :, 0])


def test_a_lone_chain_with_awkward_labels_is_shown_as_halves(figure):
    fit = fits.short_run(fits.counts().iloc[1:3, 1:3], 0, "poisson", chains=1, draws=41, warmup=30)
    idata = chains.watched(fit, 4)
    assert dict(idata["posterior"].sizes) == {"chain": 2, "draw": 20}
    assert len(idata["posterior"].data_vars) == 4
    chains.draw(idata, "rank", figure).canvas.draw()
