"""The EPCA objective of a row of the table, and its minimum, in NumPy and SciPy."""

import numpy as np
import scipy.optimize
from scipy.special import xlogy


def least_loss(case, t, p):
    """−weight · F(t): each observation's least loss, by golden-section search."""
    if case.width > 1:
        groups = case.groups(t)
        return -xlogy(groups, groups / groups.sum(axis=2, keepdims=True)).sum(axis=2)

    def loss(u):
        return case.loss(t, u if np.isinf(case.edge) else case.edge - np.exp(u), p)

    reach = 1e6 if case.name == "continuous_bernoulli" else 30.0
    low, high = np.full(t.shape, -reach), np.full(t.shape, reach)
    for _ in range(70):
        left, right = high - 0.618034 * (high - low), low + 0.618034 * (high - low)
        falling = loss(left) > loss(right)
        low, high = np.where(falling, left, low), np.where(falling, high, right)
    return loss((low + high) / 2)


class Objective:
    """Σ B_F(x ‖ g(θ)) over the observed cells + ε Σ B_F(μ0 ‖ g(θ)), as a function of η."""

    def __init__(self, case, p, epsilon, mu0):
        self.case, self.p, self.epsilon = case, p, epsilon
        self.t, self.mu0 = case.T(case.x, p), np.broadcast_to(mu0, case.x.shape)
        self.seen = case.groups(case.seen).any(axis=2)
        self.totals = p, p
        if case.width > 1:
            # A composition is one of the parts that were seen.
            self.t = np.where(case.seen | ~self.seen.repeat(case.width, axis=1), self.t, 0)
            self.totals = case.groups(self.t).sum(axis=2), case.groups(self.mu0).sum(axis=2)
        least = self.seen * least_loss(case, self.t, p) + epsilon * least_loss(case, self.mu0, p)
        self.least = least.sum()

    def cells(self, eta):
        case = self.case
        among = np.where(case.seen, eta, -700) if case.width > 1 else eta
        data = self.seen * case.loss(self.t, among, self.totals[0])
        return data + self.epsilon * case.loss(self.mu0, eta, self.totals[1])

    def __call__(self, eta):
        return self.cells(eta).sum() - self.least

    def slopes(self, eta):
        width, step = self.case.width, 1e-5 * np.minimum(self.case.edge - eta, 1)
        own = [step * (np.arange(eta.shape[1]) % width == level) for level in range(width)]
        changes = [self.cells(eta + nudge) - self.cells(eta - nudge) for nudge in own]
        return np.stack(changes, axis=2).reshape(eta.shape) / (2 * step)

    def minimum(self, scores, loadings, intercept=None):
        """By L-BFGS-B from a start. Past the edge of the domain, a steep ramp leads back."""
        (n, k), d = scores.shape, loadings.shape[1]

        def value_and_gradient(flat):
            A, V, level = np.split(flat, [n * k, n * k + k * d])
            A, V = A.reshape(n, k), V.reshape(k, d)
            eta = A @ V + level.reshape(-1, d).sum(axis=0)
            inside = np.minimum(eta, self.case.edge - 1e-6)
            slopes = np.where(eta > inside, 1e6, self.slopes(inside))
            gradient = [slopes @ V.T, A.T @ slopes, slopes.sum(axis=0)[: level.size]]
            return self(inside) + 1e6 * np.sum(eta - inside), np.concatenate(gradient, axis=None)

        start = np.concatenate([scores, loadings, [] if intercept is None else intercept], None)
        options = {"ftol": 1e-12, "gtol": 1e-7, "maxls": 50}
        return scipy.optimize.minimize(
            value_and_gradient, start, jac=True, method="L-BFGS-B", options=options
        ).fun
