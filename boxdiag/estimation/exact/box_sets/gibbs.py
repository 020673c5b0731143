"""Markov chains on sets of bad rows. Each row of `bad` is one chain's state.

Gibbs steps draw sigma and the coefficients from the set's weighted fit. Given those,
the rows are independent, and one that lies z sigmas out is bad with the odds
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
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Start a quarter of the chains with no bad rows, and the rest at these modes."""
    bad = np.zeros((count, model.base.nobs), dtype=bool)
    moved = bad[count // 4 :]
    for batch in batches(len(moved), model.base.nobs):
        mode = np.arange(batch.start, batch.stop) % len(shifts)
        moved[batch] = _label(model, shifts[mode], sigmas[mode] ** 2, rng)
    return bad


def advance(
    model: Contamination, bad: Array, steps: int, rng: np.random.Generator
) -> Array:
    """Return the chains' states after so many steps."""
    fit = model.base
    bad = bad.copy()
    for _ in with_progress(range(steps), "Sampling"):
        for batch in batches(len(bad), fit.nobs + fit.rank**2):
            fits = model.fit(sparse.csr_array(bad[batch]))
            variance = fit.sigma.draw(fits.ssr, rng)
            noise = rng.standard_normal(fits.shift.shape) * np.sqrt(variance)[:, None]
            noise = np.vecdot(np.linalg.cholesky(fits.inverse), noise[:, None])
            bad[batch] = _label(model, fits.shift + noise, variance, rng)
    return bad


def _label(
    model: Contamination, shifts: Array, variance: Array, rng: np.random.Generator
) -> Array:
    log_odds = model.log_odds_given(model.residuals(shifts), variance)
    return rng.random(log_odds.shape) < special.expit(log_odds)
