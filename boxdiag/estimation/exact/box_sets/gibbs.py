"""Gibbs sampling of sets of outliers. Each row of `is_outlier` is one chain's state.

A step draws sigma and the coefficients from the set's weighted fit. Given those, the
rows are independent, and one that lies z sigmas out is an outlier with the odds
``eps exp((1 - 1 / kappa^2) z^2 / 2)``.
"""

import numpy as np
from scipy import sparse, special

from boxdiag.core.arrays import Array, batches, with_progress
from boxdiag.estimation.model.contaminated import Contamination


def start(
    model: Contamination,
    shifts: Array,
    sigmas: Array,
    sizes: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Start a quarter of the chains with no outliers, and the rest at these modes."""
    is_outlier = np.zeros((count, model.base.nobs), dtype=bool)
    moved = is_outlier[count // 4 :]
    for batch in batches(len(moved), model.base.nobs):
        mode = np.arange(batch.start, batch.stop) % len(shifts)
        moved[batch] = _label(model, shifts[mode], sigmas[mode] ** 2, sizes[mode], rng)
    return is_outlier


def advance(
    model: Contamination, is_outlier: Array, steps: int, rng: np.random.Generator
) -> Array:
    """Return the chains' states after so many steps."""
    fit = model.base
    is_outlier = is_outlier.copy()
    for _ in with_progress(range(steps), "Sampling"):
        for batch in batches(len(is_outlier), fit.nobs + fit.rank**2):
            fits = model.fit(sparse.csr_array(is_outlier[batch]))
            variance = fit.sigma.draw(fits.ssr, rng)
            noise = rng.standard_normal(fits.shift.shape) * np.sqrt(variance)[:, None]
            noise = np.vecdot(np.linalg.cholesky(fits.inverse), noise[:, None])
            shifts, sizes = fits.shift + noise, is_outlier[batch].sum(axis=1)
            is_outlier[batch] = _label(model, shifts, variance, sizes, rng)
    return is_outlier


def _label(
    model: Contamination,
    shifts: Array,
    variance: Array,
    sizes: Array,
    rng: np.random.Generator,
) -> Array:
    log_odds = model.log_odds_given(model.residuals(shifts), variance, sizes)
    return rng.random(log_odds.shape) < special.expit(log_odds)
