import base64
import copy
import dataclasses
import html
import re

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayes_epca as be
from bayes_epca.report import facts
from tests.plot import fits

pytestmark = pytest.mark.filterwarnings("ignore::bayes_epca.errors.ModelWarning")


def flat(text):
    return " ".join(text.split())


def titles(page):
    return re.findall(r'<img alt="([^"]*)"', page)


def changed(estimator, **changes):
    result = copy.copy(estimator)
    result._fit = dataclasses.replace(estimator._fit, **changes)
    return result


@pytest.fixture
def written(tmp_path):
    return lambda fit, **options: fit.report(tmp_path / "r.html", **options).read_text("utf-8")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    fit = changed(fits.posterior(), notes=(f"A note on {fits.AWKWARD[0]}.",))
    color, before = np.resize(fits.AWKWARD, 40), plt.get_fignums()
    path = fit.report(tmp_path_factory.mktemp("page") / "r.html", color=color)
    assert plt.get_fignums() == before
    return path.read_text("utf-8")


@pytest.mark.parametrize("made", [fits.mode, fits.posterior])
def test_the_summary_gives_the_verdict_and_the_estimators_numbers(made):
    fit = made()
    text = fit.summary()
    assert text.splitlines()[0] == f"{type(fit).__name__}: 2 components of 40 rows × 12 columns"
    assert max(map(len, text.splitlines())) <= 88
    shares = fit.explained_deviance_ratio_
    for part in (
        fit._fit.verdict, "Family poisson (log link)", f"ε {fit.epsilon_:.3g} (automatic)",
        f"{shares.sum():.1%} explained", f"PC2 {fit.singular_values_[1]:.3g}", f"{shares[1]:.1%}",
        f"Missing {100 * fits.counts().isna().to_numpy().mean():.3g}% of cells",
    ):  # fmt: skip
        assert part in flat(text)


def test_the_summary_gives_a_fixed_mu0_and_epsilon():
    text = flat(be.EPCA(1, epsilon=0.25, mu0=1.5).fit(fits.counts().dropna() + 0.5).summary())
    assert "ε 0.25 μ0 1.5 " in text


def test_weak_and_close_components_are_named(monkeypatch):
    table = pd.DataFrame(
        {"distinct_from_noise": [True, True, False], "too_close_to": ["PC2", "PC1", ""]},
        ["PC1", "PC2", "PC3"],
    )
    assert "Note" not in changed(fits.posterior(), notes=()).summary()
    monkeypatch.setattr(facts, "component_table", lambda result: table)
    text = flat(fits.posterior().summary())
    assert "PC3 is not distinguishable from noise" in text
    assert "too close to tell apart: PC1 and PC2. Only their plane is identified" in text
    assert 'rotate("procrustes")' in text
    assert 'rotate("procrustes")' not in fits.posterior().rotate("procrustes").summary()


def test_a_negative_share_is_explained():
    fit = changed(fits.mode(), deviances=(fits.mode().deviance_, fits.mode().deviance_ / 2))
    assert "A share of the deviance is negative" in flat(fit.summary())


@pytest.mark.compat
def test_the_page_runs_from_the_verdict_to_the_settings(page):
    parts = [
        fits.posterior()._fit.verdict, 'alt="Biplot"', "ArviZ summary", 'alt="ArviZ trace plot"',
        'alt="Quantile residuals"', "Predictive checks", "be.BayesianEPCA(", "numpyro",
    ]  # fmt: skip
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    assert "Left out" not in page
    assert f"<dd>{fits.posterior().epsilon_!r}</dd>" in page


def test_the_page_needs_nothing_outside_itself(page):
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == len(titles(page)) == 10
    for source in sources:
        assert base64.b64decode(source.removeprefix("data:image/png;base64,")).startswith(
            b"\x89PNG"
        )
    assert not re.search(r"https?:|url\(|@import", page)


def test_labels_are_escaped(page, written):
    assert "<script" not in page and "A note on &lt;script&gt;alert(1)" in page
    X = fits.counts().iloc[:, :4].dropna()
    own = written(be.EPCA(1, dict.fromkeys(X.columns, "gaussian")).fit(X))
    assert "<script" not in own and "column total: &lt;script&gt;alert(1)" in own


def test_the_printed_call_rebuilds_the_estimator(page):
    call = html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1])
    assert eval(call, {"be": be}).get_params() == fits.posterior().get_params()


def test_a_failed_fit_says_so_first(written):
    with pytest.warns(be.ConvergenceWarning):
        fit = be.EPCA(2, "poisson", max_iter=2).fit(fits.counts())
    page = written(fit)
    assert (
        page.index("Do not rely on this fit") < page.index("did not converge") < page.index("<h2")
    )


@pytest.mark.parametrize(("rank", "pictures"), [(0, []), (1, ["Rows", "Loadings of PC1"])])
def test_low_ranks_get_the_pictures_that_apply(rank, pictures, written):
    page = written(fits.mode(rank))
    assert titles(page[: page.index('id="diagnostics"')]) == pictures
    assert "Quantile residuals" in titles(page)
    assert "over-dispersed" in page


@pytest.mark.slow
def test_a_rotated_mixed_table_has_every_section(table, written):
    X = table("penguins").iloc[::4][["species", "bill_length_mm", "body_mass_g", "year"]]
    families = dict(zip(X.columns, ["categorical", "gaussian", "gamma", "ordinal"], strict=True))
    page = written(be.EPCA(2, families).fit(X).rotate("varimax"), color=table("penguins")["sex"])
    assert "4 columns, varimax rotation" in page and "Left out" not in page
    assert titles(page).count("Observed and fitted") == 4
    assert "<td>nan</td>" not in page


def test_a_family_with_no_sampler_or_cdf_has_those_sections_explained(written):
    page = written(be.EPCA(1, be.families.from_log_partition(jnp.exp)).fit(fits.counts()))
    assert "Left out. This needs a CDF" in page and "Left out. This needs a sampler" in page
    assert "Observed and fitted" in titles(page)


def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_page(tmp_path):
    path = tmp_path / "r.html"
    path.write_text("mine")
    with pytest.raises(be.InputError, match="already exists"):
        fits.mode(0).report(path)
    with pytest.raises(be.InputError, match="color"):
        fits.mode(0).report(path, color=[1, 2], overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "mine"
    assert fits.mode(0).report(path, overwrite=True) == path
    assert "<!DOCTYPE html>" in path.read_text("utf-8")
