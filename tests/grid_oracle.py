"""Every model of bad rows by quadrature, with the labels summed out row by row.

It shares no code with boxdiag. It leaves out the limits on which sets of rows may be
bad, so it suits 30 rows or more, with few coefficients and a minority bad.
"""

import itertools

import numpy as np
from scipy import integrate, interpolate, special, stats

WILD = stats.t(0.1, scale=250**0.5)
SIGN_CHANCES = {0: 6 / 8, 1: 1 / 8, -1: 1 / 8}
FINE = 400  # points on an axis, for a distribution function


class Axis:
    """Gauss-Legendre nodes from `low` to `high`; with `even`, the trapezoid rule's."""

    def __init__(self, low, high, count, even=False):
        nodes, masses = special.roots_sh_legendre(count)
        if even:
            nodes, masses = np.linspace(0, 1, count), np.full(count, 1 / (count - 1))
        self.nodes, self.masses = low + (high - low) * nodes, (high - low) * masses
        self.fine = np.linspace(low, high, FINE)

    def refined(self, chances, axis=0):
        """A density on the fine points, from the chances at the nodes."""
        logs = np.log(np.moveaxis(chances, axis, -1) / self.masses + 1e-300)
        spline = interpolate.CubicSpline(self.nodes, logs, axis=-1)
        return np.moveaxis(np.exp(spline(self.fine)), -1, axis)

    def cdf(self, chances):
        below = integrate.cumulative_trapezoid(self.refined(chances), initial=0)
        return lambda x: np.interp(x, self.fine, below / below[-1])


def posterior(y, X, betas, sigma, share, kappa, weights=1.0, prior=None, signs=None):
    """The posterior, in the form of `oracles.every_set`.

    Each of `betas` is ``(low, high, count)``. So is each of `sigma`, `share` and
    `kappa`, unless it is known and so a number. `prior` is a conjugate one, as
    ``(mean, cov, sigma, df)``. `signs` are the kinds of bad row worth a search.
    """
    axes = [Axis(*limits, even=True) for limits in betas]
    points = np.array(list(itertools.product(*(axis.nodes for axis in axes))))
    sigma_axis, sigmas, sigma_masses = _log_nodes(sigma, even=True)
    kappa_axis, kappas, kappa_masses = _log_nodes(kappa)
    share_axis = Axis(*share) if isinstance(share, tuple) else None
    shares, share_masses = np.array([share]), np.ones(1)
    if share_axis:
        shares = share_axis.nodes
        share_masses = share_axis.masses * 9 * (1 - shares) ** 8 / (1 - 0.5**9)
    kinds, wild = [(0, kappa, 1.0)], 0.0
    if kappa_axis:
        wild = 0.01 / len(y)
        pairs = list(zip(kappas.tolist(), kappa_masses, strict=True))
        kinds = [
            (sign, size, SIGN_CHANCES[sign] * mass * 3.5 / size)
            for sign in signs or SIGN_CHANCES
            for size, mass in pairs
        ]

    whitened = np.column_stack([X, y]) * np.sqrt(np.reshape(weights, (-1, 1)))
    rows, which, counts = np.unique(
        whitened, axis=0, return_inverse=True, return_counts=True
    )
    z = (rows[:, -1] - points @ rows[:, :-1].T) / sigmas[:, None, None]
    # Single precision halves the time, and is good to 0.005 in the log likelihood.
    odd, z, counts = (x.astype(np.float32) for x in (wild * WILD.pdf(z), z, counts))
    good = (1 - wild) * _normal(z)
    cell = np.prod([axis.masses[0] for axis in axes])
    log_prior = _log_prior(points, sigmas, prior)
    log_prior += np.log(cell * sigma_masses)[:, None] - len(y) * np.log(sigmas)[:, None]

    # By kind and share; and then by sigma and the coefficients, or else by row.
    logs = np.empty((len(kinds), len(shares), *z.shape[:2]))
    by_row = np.empty((2, len(kinds), len(shares), len(rows)))
    for k, (sign, size, chance) in enumerate(kinds):
        spread = 1 if sign else size
        bad = (1 - wild) / spread * _normal((z - sign * size) / spread)
        for a, alpha in enumerate(shares.tolist()):
            density = (1 - alpha) * good + alpha * bad + odd
            logs[k, a] = np.log(density) @ counts + log_prior
            chances = special.softmax(logs[k, a])
            some = chances > 1e-7
            over = chances[some][:, None] / density[some]
            is_good = (1 - alpha) * np.sum(over * good[some], axis=0)
            is_tame = alpha * np.sum(over * bad[some], axis=0)
            by_row[:, k, a] = 1 - is_good, is_good + is_tame / size**2 * (sign == 0)
        logs[k] += np.log(chance * share_masses)[:, None, None]

    joint = special.softmax(logs)
    prob_bad, row_weights = np.tensordot(joint.sum((2, 3)), by_row, ([0, 1], [1, 2]))
    of_fit, of_kind = joint.sum((0, 1)), joint.sum((1, 2, 3)).reshape(-1, len(kappas))
    of_bad = np.einsum("kasb,a->ksb", joint, shares)
    of_beta = of_fit.sum(axis=0).reshape([len(axis.nodes) for axis in axes])
    for j, axis in enumerate(axes):
        assert of_beta.take([0, -1], j).sum() < 1e-3 * of_beta.sum(), "widen betas"
        of_beta = axis.refined(of_beta, j)
    fine = np.stack(np.meshgrid(*(axis.fine for axis in axes), indexing="ij"), axis=-1)
    sign, size, _ = np.transpose(kinds)[..., None, None]

    def mean_cdf(row, x):
        step = np.abs(row * [axis.fine[1] - axis.fine[0] for axis in axes]).max()
        return np.average(np.clip((x - fine @ row) / step + 0.5, 0, 1), weights=of_beta)

    def new_cdf(row, weight, is_any, x):
        z = (x - points @ row) * weight**0.5 / sigmas[:, None]
        below = np.sum(of_fit * special.ndtr(z))
        if not is_any:
            return below
        if_bad = special.ndtr((z - sign * size) / np.where(sign, 1, size))
        below += np.sum(of_bad * (if_bad - special.ndtr(z)))
        return (1 - wild) * below + wild * np.sum(of_fit * WILD.cdf(z))

    def moments(is_kept):
        """Of the part of the posterior where this holds of the coefficients."""
        part = of_fit * is_kept(points.T)
        cov = np.atleast_2d(np.cov(points.T, aweights=part.sum(axis=0), ddof=0))
        return {
            "chance": part.sum(),
            "mean": np.average(points, 0, part.sum(axis=0)),
            "cov": cov,
            "sd": np.sqrt(np.diag(cov)),
            "sigma": np.average(sigmas, weights=part.sum(axis=1)),
        }

    variance = of_fit.sum(axis=1) @ sigmas**2
    more = np.inf if wild else of_bad.sum((0, 2)) @ sigmas**2 * (kappa**2 - 1)
    exact = moments(lambda _: True) | {
        "part": moments,
        "mean_cdf": mean_cdf,
        "new_cdf": new_cdf,
        "error_variance": {"good": variance, "any": variance + more},
        "prob_bad": prob_bad[which],
        "weights": row_weights[which],
        "prob_kind": [joint[sign.ravel() == s].sum() for s in SIGN_CHANCES],
        "log_bayes_factor": special.logsumexp(logs) - _log_null(whitened, prior),
    }
    if sigma_axis:
        assert of_fit[[0, -1]].sum() < 2e-3, "widen sigma"
        exact["sigma_cdf"] = _of_log(sigma_axis.cdf(of_fit.sum(axis=1)))
    if share_axis:
        exact["share_cdf"] = share_axis.cdf(joint.sum((0, 2, 3)))
    if kappa_axis:
        exact["kappa_cdf"] = _of_log(kappa_axis.cdf(of_kind.sum(axis=0)))
    return exact


def _normal(z):
    return np.exp(np.maximum(-z * z / 2, -70)) * (2 * np.pi) ** -0.5


def _of_log(cdf):
    return lambda x: cdf(np.log(x))


def _log_nodes(limits, even=False):
    """The axis of a logarithm, the values at its nodes, and their masses."""
    if not isinstance(limits, tuple):
        return None, np.array([limits]), np.ones(1)
    axis = Axis(*np.log(limits[:2]), limits[2], even)
    return axis, np.exp(axis.nodes), axis.masses


def _log_prior(points, sigmas, prior):
    """The density of log sigma and the coefficients, with a row for each sigma."""
    if prior is None:
        return np.zeros((len(sigmas), len(points)))
    mean, cov, guess, df = prior
    ratios = (sigmas / guess) ** 2
    logs = [stats.multivariate_normal(mean, cov * r).logpdf(points) for r in ratios]
    logs = np.reshape(logs, (len(sigmas), -1))
    if 0 < df < np.inf:
        logs += (stats.chi2.logpdf(df / ratios, df) + np.log(2 * df / ratios))[:, None]
    return logs


def _log_null(whitened, prior):
    """With no bad rows. Given sigma, the posterior is normal in the coefficients."""
    X, y = whitened[:, :-1], whitened[:, -1]
    precision, pull = X.T @ X, X.T @ y
    logs, step = np.linspace(-8, 8, 1601, retstep=True)
    sigmas = np.exp(logs)
    if prior is not None:
        mean, cov, guess, df = prior
        own = np.linalg.inv(cov) * guess**2
        precision, pull = precision + own, pull + own @ mean
        if df == np.inf:
            sigmas, step = np.array([guess]), 1
    peak = np.linalg.solve(precision, pull)
    heights = _log_prior(peak[None], sigmas, prior)[:, 0]
    heights -= np.sum((y - X @ peak) ** 2) / 2 / sigmas**2
    heights -= (len(y) - len(peak)) / 2 * np.log(2 * np.pi * sigmas**2)
    return special.logsumexp(heights, b=step) - np.linalg.slogdet(precision)[1] / 2
