import itertools
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import bayes_epca as be
from bayes_epca.plot.canvas import PALETTE
from tests.plot import fits

OF_COMPONENTS = ["biplot", "ranking", "scree", "loadings", "correlation"]


def drawn(ax, kind):
    return [each for each in ax.collections if type(each) is kind]


def points(ax):
    return np.vstack([each.get_offsets() for each in drawn(ax, PathCollection)])


def bars(ax):
    return np.array(drawn(ax, LineCollection)[0].get_segments())


def ticks(ax):
    return [label.get_text().replace(r"\$", "$") for label in ax.get_yticklabels()]


@pytest.mark.parametrize("name", [*OF_COMPONENTS, "observed_fitted", "qq"])
def test_plots_draw_awkward_labels_on_the_given_axes_and_change_nothing_global(name, either, ax):
    before = dict(dict.items(matplotlib.rcParams)), plt.get_fignums()
    assert getattr(be.plot, name)(either, ax=ax) is ax
    ax.figure.canvas.draw()
    assert (dict(dict.items(matplotlib.rcParams)), plt.get_fignums()) == before


def test_without_axes_a_plot_makes_a_pyplot_figure():
    ax = be.plot.scree(fits.mode())
    assert ax.figure.number in plt.get_fignums()
    plt.close(ax.figure)


@pytest.mark.parametrize("rotation", [None, "promax"])
def test_biplot_shows_the_scores_and_the_longest_loadings(either, rotation, ax):
    fit = either.rotate(rotation) if rotation else either
    be.plot.biplot(fit, (2, 1), arrows=5, ax=ax)
    assert_allclose(points(ax), fit.scores_[:, ::-1])
    loadings = fit.frame("loadings")[["PC2", "PC1"]].to_numpy()
    longest = loadings[np.argsort(-np.hypot(*loadings.T))[:5]]
    (arrows,) = drawn(ax, Quiver)
    stretch = float(ax.get_title("left").split("× ")[1].split(",")[0])
    assert_allclose(np.column_stack([arrows.U, arrows.V]), stretch * longest)


@pytest.mark.parametrize("prob", [0.5, 0.9])
def test_each_credible_region_holds_its_share_of_the_draws(prob, ax):
    fit = fits.posterior()
    (regions,) = drawn(be.plot.biplot(fit, prob=prob, ax=ax), PolyCollection)
    draws = fit.idata_.posterior["scores"].values.reshape(-1, 40, 2)
    held = [
        Path(outline.vertices).contains_points(draws[:, row]).mean()
        for row, outline in enumerate(regions.get_paths())
    ]
    assert_allclose(held, np.full(40, prob), atol=0.015)


def test_names_in_a_biplot_do_not_overlap(table, ax):
    be.plot.biplot(be.EPCA(standardize=True).fit(table("usarrests")), ax=ax).figure.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in ax.texts if text.get_visible()]
    assert len(boxes) >= 50
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_a_series_of_colours_is_matched_by_label(ax):
    fit = fits.mode()
    side = pd.Series(np.where(fit.scores_[:, 0] > 0, "_right", r"$\left{$"), fit.row_labels_)
    side.iloc[0] = None
    be.plot.biplot(fit, color=side.iloc[::-1], ax=ax).figure.canvas.draw()
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [r"\$\left{\$", "_right", "(missing)"]
    by_colour = {tuple(each.get_facecolor()[0, :3]): each for each in drawn(ax, PathCollection)}
    assert_allclose(by_colour[to_rgb(PALETTE[1])].get_offsets(), fit.scores_[side == "_right"])


def test_numbers_colour_along_a_scale(ax):
    values = np.linspace(-1, 3, 40)
    be.plot.biplot(fits.mode(), color=values, ax=ax)
    shades = drawn(ax, PathCollection)[0].get_facecolor()[:, :3]
    assert_allclose(shades, matplotlib.colormaps["viridis"]((values + 1) / 4)[:, :3], atol=0.01)
    assert ax.figure.axes[1].get_ylim() == (-1, 3)


def test_a_large_table_draws_every_row_and_few_names(figure):
    rng = np.random.default_rng(0)
    fit = be.EPCA().fit(rng.normal(size=(20_000, 4)))
    left, right = figure.subplots(1, 2)
    be.plot.biplot(fit, color=rng.integers(50, size=20_000).astype(str), ax=left)
    assert_allclose(np.sort(points(left), axis=0), np.sort(fit.scores_, axis=0))
    assert len(left.get_legend().get_texts()) == 21
    assert len(left.texts) == 4
    assert len(ticks(be.plot.ranking(fit, ax=right))) < 30


def test_ranking_orders_the_rows_with_their_intervals(ax):
    fit = fits.posterior()
    be.plot.ranking(fit, 2, prob=0.8, ax=ax)
    order = np.argsort(fit.scores_[:, 1])
    assert ticks(ax) == list(fit.row_labels_[order])
    assert_allclose(points(ax)[order], np.column_stack([fit.scores_[order, 1], np.arange(40)]))
    assert_allclose(bars(ax)[:, :, 0].T, np.array(fit.interval("scores", 0.8))[:, order, 1])


def test_a_biplot_of_one_component_is_its_ranking(ax):
    fit = fits.mode(1)
    assert_allclose(points(be.plot.biplot(fit, ax=ax))[:, 0], fit.scores_[:, 0])


def test_scree_shows_the_singular_values_with_their_intervals(ax):
    fit = fits.posterior()
    be.plot.scree(fit, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), fit.singular_values_)
    assert_allclose(bars(ax)[:, :, 1].T, fit.interval("singular_values"))


def test_loadings_shows_the_largest_with_their_intervals(ax):
    frame = fits.posterior().frame("loadings")
    top = frame.loc[frame["PC2"].abs().nlargest(6).index].sort_values("PC2")
    be.plot.loadings(fits.posterior(), 2, top=6, ax=ax)
    assert ticks(ax) == list(top.index)
    assert_allclose(points(ax)[:, 0], top["PC2"])
    assert_allclose(bars(ax)[:, :, 0], top[["PC2_lower", "PC2_upper"]])


def test_the_correlation_map_matches_its_labels(ax):
    fit = be.EPCA(3, standardize=True).fit(fits.counts().iloc[:, 1:].dropna())
    names = ticks(be.plot.correlation(fit, top=7, ax=ax))
    assert len(names) == 7
    assert_allclose(ax.images[0].get_array(), fit.residual_correlation().loc[names, names])


def test_observed_fitted_shows_each_observed_cell(ax):
    X, fit = fits.counts().to_numpy(), fits.mode()
    seen = ~np.isnan(X)
    be.plot.observed_fitted(fit, ax=ax)
    assert_allclose(points(ax), np.column_stack([fit.fitted()[seen], X[seen]]))


def test_qq_keeps_the_extreme_residuals(either, ax):
    residuals = be.checks.quantile_residuals(either).to_numpy()
    shown = points(be.plot.qq(either, ax=ax))[:, 1]
    assert_allclose(shown[[0, -1]], [np.nanmin(residuals), np.nanmax(residuals)])


def test_trace_shows_the_objective_above_its_least(ax):
    trace = fits.mode().objective_trace_
    assert_allclose(be.plot.trace(fits.mode(), ax=ax).lines[0].get_ydata(), trace - trace.min())


@pytest.mark.parametrize(
    ("ranks", "epsilons", "curves"),
    [([0, 1, 2, 3], [0.1, 0.2, 0.3, 0.4], [[0, 1, 2, 3]]),
     ([1, 1, 2, 2], [0.1, 1.0, 0.1, 1.0], [[0, 2], [1, 3]]),
     ([1, 1, 2, 2], [0.3, 1.0, 0.4, 1.0], [[0, 2], [1, 3]])],
)  # fmt: skip
def test_rank_curve_has_a_line_for_each_choice_of_epsilon(ranks, epsilons, curves, ax):
    table = pd.DataFrame({"rank": ranks, "epsilon": epsilons, "score": [-4.0, -2, -1, -3]})
    table = table.assign(se=0.1, converged=[True, True, True, False])
    be.plot.rank_curve(SimpleNamespace(best_rank=2, table=table), ax=ax)
    values = table[["rank", "score"]].to_numpy()
    assert_allclose([each[0].get_xydata() for each in ax.containers], values[np.array(curves)])
    assert_allclose(points(ax), values[3:])
    assert ax.lines[-1].get_xdata()[0] == 2


@pytest.mark.parametrize("name", OF_COMPONENTS)
def test_rank_zero_is_refused_before_a_figure_is_made(name):
    before = plt.get_fignums()
    with pytest.raises(be.InputError, match="no components"):
        getattr(be.plot, name)(fits.mode(0))
    assert plt.get_fignums() == before


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("biplot", {"components": (1, 3)}, "component"),
        ("biplot", {"components": (1, 1)}, "two different"),
        ("biplot", {"color": ["a", "b"]}, "each of the 40 rows"),
        ("biplot", {"color": pd.Series({"n5": 1})}, "no entry for"),
        ("loadings", {"component": 0}, "component"),
        ("scree", {"prob": 90}, "prob"),
        ("observed_fitted", {"family": "gamma"}, "Choose from 'poisson'"),
        ("diagnostics", {}, "Fit a BayesianEPCA"),
        ("diagnostics", {"kind": "pairs"}, "Choose from trace"),
        ("rank_curve", {}, "result of select_rank"),
    ],
)
def test_bad_arguments_are_named(name, options, message):
    with pytest.raises(be.InputError, match=message):
        getattr(be.plot, name)(fits.mode(), **options)


def test_the_wrong_estimator_is_refused():
    with pytest.raises(be.InputError, match=r"plot\.diagnostics"):
        be.plot.trace(fits.posterior())
    with pytest.raises(be.InputError, match="not DataFrame"):
        be.plot.biplot(fits.counts())
    with pytest.raises(NotFittedError):
        be.plot.biplot(be.EPCA())
