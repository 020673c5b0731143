"""Slow, obvious computations that share no code with boxdiag."""

import itertools

import numpy as np
from scipy import integrate, linalg, special, stats


def conjugate(y, X, mean, cov, sigma, df, weights=None):
    """A proper prior's posterior and evidence, from the n by n predictive covariance.

    `cov` is the coefficients' prior covariance when the errors' SD is `sigma`.
    """
    n = len(y)
    shape = X @ cov @ X.T + np.diag(
        sigma**2 / (np.ones(n) if weights is None else weights)
    )
    gain, away = cov @ X.T @ np.linalg.inv(shape), y - X @ mean
    g = away @ np.linalg.solve(shape, away)
    ratio = 1 if np.isinf(df) else (df + g) / (df + n)
    predictive = stats.multivariate_t(X @ mean, shape, df=df)
    return {
        "mean": mean + gain @ away,
        "shape": (cov - gain @ X @ cov) * ratio,
        "sigma": sigma * np.sqrt(ratio),
        "g": g,
        "log_evidence": predictive.logpdf(y),
    }


def every_set(y, X, eps, kappa, max_bad=None):
    """The contaminated posterior, by one weighted fit for each set of bad rows."""
    nu = len(y) - X.shape[1]

    def fit(weights):
        x, z = X * weights[:, None] ** 0.5, y * weights**0.5
        mean = np.linalg.lstsq(x, z)[0]
        ssr = np.sum((z - x @ mean) ** 2)
        log_det = np.linalg.slogdet(x.T @ x)[1] - np.log(weights).sum()
        return (
            -log_det / 2 - nu / 2 * np.log(ssr),
            mean,
            np.linalg.inv(x.T @ x) * ssr / nu,
            ssr / nu,
        )

    return _mixture(fit, len(y), nu, eps, kappa, max_bad)


def every_set_with_prior(y, X, eps, kappa, mean, cov, sigma, df):
    """The same under a proper prior."""

    def fit(weights):
        exact = conjugate(y, X, mean, cov, sigma, df, weights)
        return exact["log_evidence"], exact["mean"], exact["shape"], exact["sigma"] ** 2

    return _mixture(fit, len(y), len(y) + df, eps, kappa, None)


def _mixture(fit, n, nu, eps, kappa, max_bad):
    sizes = range((n if max_bad is None else max_bad) + 1)
    sets = (rows for size in sizes for rows in itertools.combinations(range(n), size))
    members = np.array([np.isin(np.arange(n), rows) for rows in sets])
    fits = (fit(np.where(bad, kappa**-2.0, 1)) for bad in members)
    logs, means, shapes, variances = map(np.array, zip(*fits, strict=True))
    logs += members.sum(axis=1) * np.log(eps * kappa) - logs[0]
    weights = special.softmax(logs)
    mean = weights @ means
    cov = np.tensordot(weights, shapes, 1) / (1 - 2 / nu)
    cov += ((means - mean).T * weights) @ (means - mean)
    scales = np.sqrt(np.einsum("sjj->sj", shapes))
    alpha = eps * kappa / (1 + eps * kappa)
    variance = weights @ variances / (1 - 2 / nu)

    def below(row, ratio, x):
        """For the mean at `row`, plus an error with `ratio` times sigma's variance."""
        scales = np.sqrt(shapes @ row @ row + ratio * variances)
        return weights @ stats.t.cdf(x, nu, means @ row, scales)

    def new_cdf(row, weight, is_any, x):
        good, bad = below(row, 1 / weight, x), below(row, kappa**2 / weight, x)
        return good + is_any * alpha * (bad - good)

    return {
        "mean": mean,
        "sd": np.sqrt(np.diag(cov)),
        "cov": cov,
        "cdf": lambda x: weights @ stats.t.cdf(x, nu, means, scales),
        "mean_cdf": lambda row, x: below(row, 0, x),
        "new_cdf": new_cdf,
        "sigma_cdf": lambda x: weights @ stats.chi2.sf(nu * variances / x**2, nu),
        "error_variance": {
            "good": variance,
            "any": variance * (1 - alpha + alpha * kappa**2),
        },
        "weights": weights @ np.where(members, kappa**-2.0, 1),
        "prob_bad": weights @ members,
        "log_bayes_factor": special.logsumexp(logs) - n * np.log1p(eps * kappa),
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
