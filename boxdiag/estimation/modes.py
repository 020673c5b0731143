"""A search for the posterior's modes, which a chain could not cross between."""

import numpy as np
from scipy import linalg, sparse, special

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.bad_sets import Contamination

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
    fit = model.regression
    n = min(fit.nobs, max(_MAX_ROWS, 5 * fit.rank))
    rows = rng.choice(fit.nobs, n, replace=False)
    x, y = fit.basis[rows], fit.direction[rows]

    def refit(weights: Array) -> tuple[Array, Array]:
        shifts = np.empty((starts, fit.rank))
        for batch in batches(starts, x.size):
            weighted = x.T * weights[batch, None]
            # The ridge leaves at least squares any direction that the rows miss.
            gram = weighted @ x + 1e-10 * np.eye(fit.rank)
            shifts[batch] = np.linalg.solve(gram, weighted @ y[:, None])[..., 0]
        return shifts, y - shifts @ x.T

    # With few rows to spare, a mode may have barely more good rows than coefficients.
    good = rng.integers(max(n // 2, fit.rank), (n + fit.rank) // 2 + 1, (starts, 1))
    # With a large kappa, a tight minority of the rows can be the good ones.
    good[::3] = rng.integers(fit.rank, max(n // 2, fit.rank) + 1, good[::3].shape)
    weights = np.empty((starts, n), dtype=bool)
    for batch in batches(starts, x.size):
        # Pivoting on randomly scaled rows picks some that cover every factor level.
        scaled = x * rng.lognormal(0, 4, (*weights[batch].shape, 1))
        weights[batch] = linalg.lu(scaled, p_indices=True)[0] < fit.rank
    for _ in range(_CONCENTRATION_STEPS):
        squares = refit(weights)[1] ** 2
        cut = np.take_along_axis(np.sort(squares), good, axis=1)
        weights = squares <= cut

    least = model.kappa**-2 / fit.nobs  # S_W is never below S / kappa^2
    resid, variance = refit(weights)[1], np.maximum(cut[:, 0], least)
    for _ in range(_EM_STEPS):
        weights = 1 - model.q * special.expit(model.log_odds_given(resid, variance))
        shifts, resid = refit(weights)
        variance = np.maximum(np.vecdot(weights, resid**2) / (n - fit.rank), least)

    height = _log_likelihood(model, resid, variance)
    height -= (n - fit.rank) / 2 * np.log(variance)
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
    fit, fits = model.regression, model.fit(sparse.csr_array(bad[None]))
    rows = np.flatnonzero(bad & (fit.leverage > 0.01))  # others move too many rows
    pull = fit.basis[rows] @ fits.inverse[0]
    steps = model.residuals(fits.shift[0], rows) / np.vecdot(pull, fit.basis[rows])
    shifts, variance = fits.shift + steps[:, None] * pull, fits.ssr / fit.df_resid
    heights = np.empty(len(rows))
    for batch in batches(len(rows), fit.nobs):
        heights[batch] = _log_likelihood(
            model, model.residuals(shifts[batch]), variance
        )
    best = shifts[np.argsort(-heights)[:_MAX_RIVALS]]
    return model.log_odds_given(model.residuals(best), variance) > 0


def _log_likelihood(model: Contamination, resid: Array, variance: Array) -> Array:
    """With the labels summed out, and without the power of sigma; one fit a row."""
    mixed = np.logaddexp(0, model.log_odds_given(resid, variance))
    return np.sum(mixed - resid**2 / (2 * variance[:, None]), axis=1)
