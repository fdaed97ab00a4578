"""The point estimate against its peers, and one gradient against its floor."""

import dataclasses
import time
import timeit
from unittest import mock

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
from common import HERE, cold, dense, load, peer, say, timed
from numpyro.infer import SVI, Trace_ELBO, init_to_uniform
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density
from scipy.special import xlogy
from scipy.stats import nbinom
from sklearn.decomposition import PCA

import bayes_epca as be
from bayes_epca.core.objective import objective
from bayes_epca.inference.device import on_device
from bayes_epca.inference.optimise.block_optimiser import ModeOptimiser


def deviance(family, X, eta, size=None):
    """For the negative binomial, whose size is estimated, it is −2 × the log likelihood."""
    if family == "poisson":
        return 2 * np.sum(xlogy(X, X) - X * eta - X + np.exp(eta))
    if family == "bernoulli":
        return 2 * np.sum(np.logaddexp(0, eta) - X * eta)
    return -2 * nbinom.logpmf(X, size, size / (size + np.exp(eta))).sum()


def descend(name, family, k, epsilon="auto"):
    """Rows of (seconds, deviance) along a fit. The last is the finished, converged fit."""
    X, run, path = load(name), ModeOptimiser.run, []

    def watched(self, tol, max_iter, tick=lambda: None):
        def note():
            tick()
            if not len(self.trace) % (2 + len(self.trace) // 6) and self.params.scores.any():
                size = np.array(getattr(self.problem.families[0], "size", 0))
                path.append((time.perf_counter() - start, self.params, size))

        run(self, tol, max_iter, note)

    kind = be.families.NegativeBinomial(per_column=False) if family == "nb" else family
    estimator = be.EPCA(k, kind, row_effect=family != "bernoulli", epsilon=epsilon)
    with mock.patch.object(ModeOptimiser, "run", watched):
        start = time.perf_counter()
        fit = estimator.fit(X)._result
    path.append((time.perf_counter() - start, fit.point, estimator.dispersion_.get("size")))
    assert fit.converged
    X, found = dense(X), []
    for seconds, params, size in path:
        left, right = params.sides(fit.problem)
        found.append((seconds, deviance(family, X, left @ right.T, size)))
    return np.array(found)


def compare(environment, tool, name, family, k, paths, *arguments):
    """`paths` are this package's, by ε. The first that reaches the peer's deviance counts."""
    X = dense(load(name))
    found = peer(
        environment, "tools.R" if environment == "r" else "tools.py", tool, X, k, *arguments
    )
    seconds = found["seconds"][0]
    reached = (
        found["deviance"][0]
        if "deviance" in found
        else deviance(family, X, found["eta"], found.get("size"))
    )
    line = f"{tool}, {name}, {family}, rank {k}: {seconds:.1f} s, deviance {reached:,.0f}."
    for epsilon, path in paths.items():
        spent, final = path[-1]
        line += f" Ours at ε {epsilon}: {spent:.1f} s ({seconds / spent:.1f}×), {final:,.0f}."
        if len(passed := path[path[:, 1] <= reached]):
            line += f" Passes it at {passed[0, 0]:.1f} s ({seconds / passed[0, 0]:.1f}×)."
            break
    say(line)
    return seconds, reached


def both_epsilons(name, family, k):
    """The default ε, and a small one. The peers hardly regularise, so they fit the noise too."""
    return {epsilon: cold(descend, name, family, k, epsilon) for epsilon in ("auto", 0.005)}


def poisson():
    """Poisson fits with row effects. It draws docs/deviance.png."""
    paths = both_epsilons("pbmc2k", "poisson", 10)
    peers = {
        "glmpca-fast": compare("python", "glmpca_fast", "pbmc2k", "poisson", 10, paths),
        "fastglmpca": compare("torch", "fastglmpca", "pbmc2k", "poisson", 10, paths),
        "glmpca (R)": compare("r", "glmpca", "pbmc2k", "poisson", 10, paths, "poi"),
    }
    figure, ax = plt.subplots(figsize=(6.5, 3.6), layout="constrained")
    for (epsilon, path), style in zip(paths.items(), ("-", "--"), strict=True):
        ax.plot(
            path[:, 0], path[:, 1] / 1e6, style, color="#0072B2", label=f"bayes-epca, ε {epsilon}"
        )
    for (label, (seconds, reached)), marker in zip(peers.items(), "osD", strict=True):
        ax.plot(seconds, reached / 1e6, marker, color="#D55E00", label=f"{label}, when it stops")
    ax.set(xscale="log", xlabel="seconds from a cold start", ylabel="deviance (millions)")
    ax.legend(frameon=False)
    figure.savefig(HERE.parent / "docs" / "deviance.png", dpi=110)
    for name, k in (("pbmc:2000x5000", 5), ("pbmc2k:1500x2000", 20)):
        compare("python", "glmpca_fast", name, "poisson", k, both_epsilons(name, "poisson", k))


def others():
    """Bernoulli and negative binomial fits."""
    name = "pbmc2k:3774x1000"
    compare(
        "python",
        "logisticpca",
        f"{name}>0",
        "bernoulli",
        10,
        {"auto": cold(descend, f"{name}>0", "bernoulli", 10)},
    )
    name = "pbmc2k:2000x600"
    compare("r", "glmpca", name, "nb", 10, both_epsilons(name, "nb", 10), "nb")


def against_adam(name, family, k, steps):
    X = load(name)
    seconds, fit = timed(be.EPCA(k, family, row_effect=family == "poisson").fit, X)
    problem, sites = fit.problem_, vars(fit._result.point)
    least = -float(log_density(be.map_model, (problem,), {}, sites)[0])
    guide = AutoDelta(be.map_model, init_loc_fn=init_to_uniform(radius=0.1))
    svi = SVI(be.map_model, guide, numpyro.optim.Adam(0.02), Trace_ELBO())
    search = jax.jit(lambda problem: svi.run(jax.random.key(0), steps, problem, progress_bar=False))
    spent, losses = timed(lambda: np.asarray(search(problem).losses))
    gaps = (losses - least) / fit.objective_
    near = (
        f"within 0.1% from step {np.argmax(gaps < 1e-3)}"
        if gaps.min() < 1e-3
        else "never within 0.1%"
    )
    theirs = f"{steps} steps in {spent:.1f} s, {gaps.min():.2%} above, {near}"
    return f"{name}: ours {seconds:.1f} s. Adam: {theirs}."


def adam():
    """Plain SVI with Adam on `be.map_model`, from a random start."""
    say(cold(against_adam, "senate109", "bernoulli", 2, 5000))
    say(cold(against_adam, "pbmc2k", "poisson", 10, 600))


def one_pca(ours, n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 20)) * np.geomspace(10, 1, 20) @ rng.normal(size=(20, d))
    X += rng.normal(5, 1, (n, d))
    return timed((be.EPCA if ours else PCA)(10).fit_transform, X)[0]


def pca():
    """Complete Gaussian tables at rank 10: the first `fit_transform` in a process, best of two."""
    for shape in ((50_000, 300), (5000, 2000), (300, 20_000), (2000, 100)):
        ours, theirs = (min(cold(one_pca, side, *shape) for _ in "ab") for side in (True, False))
        say(f"{shape}: {ours:.3f} s against scikit-learn's {theirs:.3f} s: {ours / theirs:.2f}×")


def best_time(function, *arguments, repeat=30):
    call = jax.jit(function)
    times = timeit.repeat(
        lambda: jax.block_until_ready(call(*arguments)), number=1, repeat=repeat + 1
    )
    return min(times[1:])


def floor(n, d, k, block, repeat=30):
    """Seconds for exp(A V) and its two products in float32, `block` rows at a time."""
    rng = np.random.default_rng(0)
    A, V = (jnp.array(rng.normal(0, 0.2, s), "float32") for s in ((n // block, block, k), (k, d)))

    def visit(total, rows):
        cells = jnp.exp(rows @ total[1])
        return (total[0] + rows.T @ cells, total[1]), cells @ total[1].T

    def whole(A, V):
        return visit((0, V), A[0]) if block == n else jax.lax.scan(visit, (0 * V, V), A)

    return best_time(whole, A, V, repeat=repeat) * n / (n // block * block)


def gradient():
    """One value and gradient at rank 10 with row effects, over the unblocked floor."""
    for name in ("pbmc2k", "pbmc:3774x6000", "pbmc2k:600x300"):
        problem = be.EPCA(10, "poisson", row_effect=True, epsilon=0.03).prepare(load(name))
        (n, d), rng = problem.shape, np.random.default_rng(0)
        random = {"scores": rng.normal(0, 0.2, (n, 10)), "loadings": rng.normal(0, 0.2, (10, d))}
        with jax.enable_x64(True):
            params = jax.device_put(dataclasses.replace(problem.null_model, **random))
            ours = best_time(jax.value_and_grad(objective, 1), on_device(problem), params)
        least = floor(n, d, 10, n)
        say(f"{name}: {1e3 * ours:.2f} ms over {1e3 * least:.2f} ms: {ours / least:.2f}×")
