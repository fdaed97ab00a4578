"""Comparisons whose tolerances come from Monte Carlo error."""

import numpy as np

from bayes_epca.inference.mcmc.convergence import mixing


def mean_and_error(chains):
    """The means of (chains, draws, …) values, and their standard errors."""
    flat = np.asarray(chains).reshape(*chains.shape[:2], -1)
    return flat.mean(axis=(0, 1)), flat.std(axis=(0, 1)) / np.sqrt(mixing(flat)[1])


def largest_z(first, second):
    """The largest gap between two (means, errors) pairs, in standard errors."""
    return np.max(np.abs(first[0] - second[0]) / np.hypot(first[1], second[1]))


def theta_draws(estimator):
    """(chains, draws, n, d), rebuilt from the public ArviZ object."""
    posterior = estimator.idata_.posterior
    theta = posterior["scores"].values @ posterior["loadings"].values
    if "intercept" in posterior:
        theta = theta + posterior["intercept"].values[:, :, None, :]
    if "row_effect" in posterior:
        theta = theta + posterior["row_effect"].values[..., None]
    return theta
