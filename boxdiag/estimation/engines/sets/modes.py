"""A search for the posterior's modes, which a chain could not cross between."""

import numpy as np
from scipy import linalg, sparse, special

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.rows.contaminated import Contamination

_MAX_ROWS = 1500  # a sample of this many shows where the modes are
_CONCENTRATION_STEPS = 3
_EM_STEPS = 10
_MAX_RIVALS = 32


def find_modes(
    model: Contamination, starts: int, most: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the shift and variance of the `most` highest modes, in order.

    Each start fits a few random rows exactly, concentrates on the rows nearest that
    fit, and then climbs the posterior by EM.
    """
    fit, sigma = model.base, model.base.sigma
    n = min(fit.nobs, max(_MAX_ROWS, 5 * fit.rank))
    rows = rng.choice(fit.nobs, n, replace=False)
    x, y, share = fit.basis[rows], fit.resid[rows], n / fit.nobs
    # The ridge leaves at the base fit any direction that the rows miss.
    prior_gram = share * fit.prior_basis.T @ fit.prior_basis + 1e-10 * np.eye(fit.rank)
    prior_pull = share * fit.prior_basis.T @ fit.prior_resid

    def refit(weights: Array) -> tuple[Array, Array]:
        shifts = np.empty((starts, fit.rank))
        for batch in batches(starts, x.size + fit.rank**2):
            weighted = x.T * weights[batch, None]
            pull = (weighted @ y + prior_pull)[..., None]
            shifts[batch] = np.linalg.solve(weighted @ x + prior_gram, pull)[..., 0]
        return shifts, y - shifts @ x.T

    # With few rows to spare, a mode may have barely more good rows than coefficients.
    needed = fit.nobs - fit.data_df  # those on which the prior is flat
    half = max(n // 2, needed)
    most_good = max(half, (n + min(fit.rank, n - 1)) // 2)
    good = rng.integers(half, most_good + 1, (starts, 1))
    # With a large kappa, a tight minority of the rows can be the good ones.
    good[::3] = rng.integers(needed, half + 1, good[::3].shape)
    weights = np.empty((starts, n), dtype=bool)
    for batch in batches(starts, x.size):
        # Pivoting on randomly scaled rows picks some that cover every factor level.
        scaled = x * rng.lognormal(0, 4, (*weights[batch].shape, 1))
        pivots = linalg.lu(scaled, p_indices=True)[0]
        weights[batch] = pivots < np.minimum(fit.rank, good[batch])
    for _ in range(_CONCENTRATION_STEPS):
        squares = refit(weights)[1] ** 2
        cut = np.take_along_axis(np.sort(squares), good.clip(max=n - 1), axis=1)
        weights = squares <= cut

    least = fit.ssr / model.kappa**2  # that S_W can be
    resid, variance = refit(weights)[1], np.maximum(cut[:, 0], sigma.estimate(least))
    for _ in range(_EM_STEPS):
        weights = 1 - model.q * special.expit(model.log_odds_given(resid, variance))
        shifts, resid = refit(weights)
        ssr = np.vecdot(weights, resid**2) / share + fit.prior_ssr(shifts)
        variance = sigma.estimate(ssr := np.maximum(ssr, least))

    # With sigma summed out of the rows' squares, so that its prior counts.
    height = _log_likelihood(model, resid, variance) / share + sigma.log_kernel(ssr)
    height += (ssr - fit.prior_ssr(shifts)) / (2 * variance)
    distinct: list[int] = []
    for i in np.argsort(-height):
        apart = np.sum((resid[distinct] - resid[i]) ** 2, axis=1) / variance[i]
        apart += n * np.log(variance[distinct] / variance[i]) ** 2 / 2
        if np.all(apart > 4):  # two posterior SDs
            distinct.append(i)
        if len(distinct) == most:
            break
    return shifts[distinct], variance[distinct]


def rivals(model: Contamination, bad: Array) -> Array:
    """The sets that would be bad if the fit went through one of the rows in `bad`.

    Such a mode can be too rare for chance to find and yet far enough away to set an
    SD, as when two rows of three are bad and the odd one out is good.
    """
    fit, fits = model.base, model.fit(sparse.csr_array(bad[None]))
    rows = np.flatnonzero(bad & (fit.room < 0.99))  # others move too many rows
    pull = fit.basis[rows] @ fits.inverse[0]
    steps = model.residuals(fits.shift[0], rows) / np.vecdot(pull, fit.basis[rows])
    shifts, variance = fits.shift + steps[:, None] * pull, fit.sigma.estimate(fits.ssr)
    heights = -fit.prior_ssr(shifts) / (2 * variance)
    for batch in batches(len(rows), fit.nobs):
        heights[batch] += _log_likelihood(
            model, model.residuals(shifts[batch]), variance
        )
    best = shifts[np.argsort(-heights)[:_MAX_RIVALS]]
    return model.log_odds_given(model.residuals(best), variance) > 0


def _log_likelihood(model: Contamination, resid: Array, variance: Array) -> Array:
    """With the labels summed out, and without the power of sigma; one fit a row."""
    mixed = np.logaddexp(0, model.log_odds_given(resid, variance))
    return np.sum(mixed - resid**2 / (2 * variance[:, None]), axis=1)
