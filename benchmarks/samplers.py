"""Effective draws a second, with compilation and warm-up counted.

Every sampler's draws become aligned principal axes. The figures are the bulk ESS at the 5th
percentile of 300 cells of Θ, the same for 300 loadings, and the least of the singular values. A
peer's chains may also count one by one, which forgives them for settling in different modes.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import cold, load, peer, say, timed
from numpyro.infer import MCMC, NUTS

import bayes_epca as be
from bayes_epca.core import Parameters, Problem
from bayes_epca.inference import axes
from bayes_epca.inference.mcmc import convergence
from bayes_epca.terms import Regressors, Terms

#: Warm-up draws, and as many kept, in each of a general peer's two chains.
DRAWS = 400


def rates(found, lenient=False):
    """From (chains, draws, …) arrays named as in `idata_.posterior`, and `seconds`."""
    chains, draws, n, _ = found["scores"].shape
    d = found["loadings"].shape[-1]
    effects = (
        found["row_effect"][..., None] if "row_effect" in found else np.zeros((chains, draws, n, 0))
    )
    parts = found["scores"], found["loadings"], found["intercept"][:, :, None], effects
    params = Parameters(*(np.array(x, float).reshape(chains * draws, *x.shape[2:]) for x in parts))
    sides = (
        Regressors.of(np.ones((n, 1)), True),
        Regressors.of(np.ones((d, effects.shape[-1])), effects.size > 0),
    )
    problem = Problem.blank((), np.ones(n), Terms(*sides, np.ones((d, 0))))
    params = axes.principal_axes(problem, params)
    axes.align(problem, params)
    rows, columns = convergence.sampled_cells((params.rank, d), 0)
    quantities = (
        (convergence.theta(problem, params, 0), 0.05),
        (params.loadings[:, rows, columns], 0.05),
        (axes.singular_values(params, np.ones(n)), 0),
    )

    def effective(x):
        by_chain = x.reshape(chains, draws, -1)
        pooled = convergence.mixing(by_chain)[1]
        apart = sum(convergence.mixing(chain[None])[1] for chain in by_chain)
        return np.maximum(pooled, apart) if lenient else pooled

    sizes = [np.quantile(effective(x), q) for x, q in quantities]
    return np.array(sizes) / found["seconds"]


def ours(name, family, k, row_effect):
    seconds, fit = timed(be.BayesianEPCA(k, family, row_effect=row_effect).fit, load(name))
    say(f"{name}, rank {k}. {fit._result.verdict}")
    draws = fit.idata_.posterior
    return {name: draws[name].values for name in draws.data_vars} | {"seconds": seconds}


def plain_numpyro(name, family, k, row_effect):
    """The model that nutpie gets, in NumPyro's default float32."""
    jax.config.update("jax_num_cpu_devices", 2)

    def model(x, seen):
        n, d = x.shape
        scores = numpyro.sample("scores", dist.Normal().expand([n, k]))
        eta = scores @ numpyro.sample("loadings", dist.Normal().expand([k, d]))
        eta += numpyro.sample("intercept", dist.Normal(0, 3).expand([d]))
        if row_effect:
            eta += numpyro.sample("row_effect", dist.Normal().expand([n]))[:, None]
        partition = jnp.exp(eta) if family == "poisson" else jax.nn.softplus(eta)
        numpyro.factor("cells", jnp.sum(x * eta - seen * partition))

    def sample(X):
        mcmc = MCMC(
            NUTS(model), num_warmup=DRAWS, num_samples=DRAWS, num_chains=2, progress_bar=False
        )
        mcmc.run(jax.random.key(0), np.nan_to_num(X), ~np.isnan(X))
        return jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))

    seconds, draws = timed(sample, load(name))
    return draws | {"seconds": seconds}


def report(runs):
    found = {name: rates(run, lenient=name != "ours") for name, run in runs.items()}
    for name, run in runs.items():
        say(f"    {name}: {np.squeeze(run['seconds']):.0f} s, {np.round(found[name], 2)} a second")
    say("    over the best peer:", np.round(found.pop("ours") / np.max([*found.values()], 0), 1))


def general():
    """Default runs against nutpie and plain NumPyro: Θ, loadings, singular values."""
    for case in (
        ("house_votes84", "bernoulli", 2, False),
        ("pbmc2k:600x300", "poisson", 5, True),
    ):
        name, family, k, row_effect = case
        runs = {"ours": cold(ours, *case), "NumPyro": cold(plain_numpyro, *case)}
        runs["nutpie"] = peer(
            "python", "tools.py", "nutpie", load(name), k, family, row_effect, DRAWS
        )
        report(runs)


def special():
    """Default runs at rank 2 against the Gibbs samplers of pscl and Hmsc, on their own models."""
    for tool, name, family, steps in (
        ("pscl", "senate109", "bernoulli", 25_000),
        ("Hmsc", "ants", "poisson", 15_000),
        ("Hmsc", "microbial", "poisson", 1250),
    ):
        report(
            {
                "ours": cold(ours, name, family, 2, False),
                tool: peer("r", "tools.R", tool, load(name), 2, steps),
            }
        )


def intervals(method, name, family, k, row_effect):
    seconds, fit = timed(
        be.BayesianEPCA(k, family, row_effect=row_effect, method=method).fit, load(name)
    )
    assert fit.converged_
    kinds = (
        fit.interval("natural", rows=slice(100)),
        fit.interval("loadings"),
        fit.interval("singular_values"),
    )
    return seconds, [np.array(bounds) for bounds in kinds]


def variational():
    """VI against NUTS: the median ratio of 90% widths, and the shift of centres in posterior sd."""
    for case in (("pbmc2k:1000x500", "poisson", 5, True), ("senate109", "bernoulli", 2, False)):
        (slow, exact), (fast, rough) = (cold(intervals, method, *case) for method in ("nuts", "vi"))
        say(f"{case[0]}: {fast:.1f} s against {slow:.1f} s ({slow / fast:.1f}×)")
        for kind, a, b in zip(("Θ", "loadings", "singular values"), exact, rough, strict=True):
            shift = np.abs(a.mean(axis=0) - b.mean(axis=0)) / (a[1] - a[0]) * 3.29
            width = (b[1] - b[0]) / (a[1] - a[0])
            say(f"    {kind}: width {np.median(width):.2f}, shift {np.median(shift):.2f}")
