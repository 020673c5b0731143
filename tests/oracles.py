"""Slow, obvious computations that share no code with boxdiag."""

import itertools

import numpy as np
from scipy import integrate, linalg, special, stats


def every_set(y, X, eps, kappa, max_bad=None):
    """The contaminated posterior, by one weighted fit for each set of bad rows."""
    n, p = X.shape
    nu = n - p
    logs, means, covs, members = [], [], [], []
    for size in range((n if max_bad is None else max_bad) + 1):
        for rows in itertools.combinations(range(n), size):
            bad = np.isin(np.arange(n), rows)
            root = np.where(bad, 1 / kappa, 1.0)
            x = X * root[:, None]
            mean = np.linalg.lstsq(x, y * root)[0]
            ssr = np.sum((y * root - x @ mean) ** 2)
            log_det = np.linalg.slogdet(x.T @ x)[1]
            logs.append(size * np.log(eps) - log_det / 2 - nu / 2 * np.log(ssr))
            means.append(mean)
            covs.append(np.linalg.inv(x.T @ x) * ssr / (nu - 2))
            members.append(bad)
    weights, means, covs = special.softmax(logs), np.array(means), np.array(covs)
    mean = weights @ means
    cov = np.tensordot(weights, covs, 1) + ((means - mean).T * weights) @ (means - mean)
    scales = np.sqrt(np.einsum("sjj->sj", covs) * (nu - 2) / nu)
    return {
        "mean": mean,
        "sd": np.sqrt(np.diag(cov)),
        "cov": cov,
        "cdf": lambda x: weights @ stats.t.cdf(x, nu, means, scales),
        "prob_bad": weights @ np.array(members),
        "log_bayes_factor": special.logsumexp(logs)
        - logs[0]
        - n * np.log1p(eps * kappa),
    }


def on_a_grid(y, X, eps, kappa, axes, sigmas):
    """The contaminated posterior with the labels summed out, by quadrature.

    `axes` holds even steps for each coefficient; `sigmas` is even in its logarithm.
    """
    n, p = X.shape
    betas = np.array(list(itertools.product(*axes)))
    squares = (y - betas @ X.T) ** 2
    logs, chances = [], []
    for sigma in sigmas:
        good = -squares / (2 * sigma**2)
        bad = np.log(eps) + good / kappa**2
        either = np.logaddexp(good, bad)
        logs.append(either.sum(axis=1) - n * np.log(sigma))
        chances.append(special.softmax(logs[-1]) @ np.exp(bad - either))
    weights = special.softmax(logs)
    mean = weights.sum(axis=0) @ betas
    cell = np.prod([a[1] - a[0] for a in axes]) * np.log(sigmas[1] / sigmas[0])
    ssr, nu = np.linalg.lstsq(X, y)[1][0], n - p
    no_bad_rows = (
        p / 2 * np.log(2 * np.pi)
        - np.linalg.slogdet(X.T @ X)[1] / 2
        + special.gammaln(nu / 2)
        - nu / 2 * np.log(ssr / 2)
        - np.log(2)
    )
    total = special.logsumexp(logs) + np.log(cell) - n * np.log1p(eps * kappa)
    return {
        "mean": mean,
        "sd": np.sqrt(weights.sum(axis=0) @ (betas - mean) ** 2),
        "prob_bad": weights.sum(axis=1) @ np.array(chances),
        "log_bayes_factor": total - no_bad_rows,
    }


def one_way(y, eps, kappa):
    """The contaminated posterior of group means, for `y` with one group a row.

    Given sigma the groups are independent, so only sigma needs quadrature.
    """
    size = y.shape[1]
    bad = np.array(list(itertools.product([0, 1], repeat=size)))
    w = np.where(bad, kappa**-2.0, 1.0)
    total = w.sum(axis=1)
    means = y @ w.T / total
    ssr = np.sum(w * (y[:, None] - means[..., None]) ** 2, axis=-1)
    sigma = np.geomspace(1e-3, 1e3, 2000)[:, None, None]
    logs = bad.sum(axis=1) * np.log(eps) - np.log(total) / 2
    logs = logs - ssr / (2 * sigma**2) - (size - 1) * np.log(sigma)
    by_sigma = special.logsumexp(logs, axis=2).sum(axis=1)
    weights = special.softmax(by_sigma)[:, None, None] * special.softmax(logs, axis=2)
    mean = np.sum(weights * means, axis=(0, 2))
    squares = sigma**2 / total + (means - mean[:, None]) ** 2
    factor = special.logsumexp(by_sigma) - special.logsumexp(logs[..., 0].sum(axis=1))
    return {
        "mean": mean,
        "sd": np.sqrt(np.sum(weights * squares, axis=(0, 2))),
        "prob_bad": (weights.sum(axis=0) @ bad).ravel(),
        "log_bayes_factor": factor - y.size * np.log1p(eps * kappa),
    }


def chance_above(matrix, X, observed):
    """P(u'Au > observed), by Imhof's integral on dense eigenvalues."""
    space = linalg.null_space(X.T)
    roots = np.linalg.eigvalsh(space.T @ matrix @ space) - observed

    def integrand(log_t):
        x = roots * np.exp(log_t)
        return np.sin(np.arctan(x).sum() / 2) * np.exp(-np.log1p(x**2).sum() / 4)

    return 0.5 + integrate.quad(integrand, -35, 35, limit=500, epsabs=1e-12)[0] / np.pi


def pair_matrices(n, pairs):
    """The matrices of the sum of products and the sum of squared differences."""
    products, steps = np.zeros((2, n, n))
    for i, j in pairs:
        products[i, j] = products[j, i] = 0.5
        step = np.eye(n)[i] - np.eye(n)[j]
        steps += np.outer(step, step)
    return products, steps
