"""A robust first fit of many fixed effects, by median polish and reweighting.

With a coefficient for every few rows, no random subset is free of outliers, as least
trimmed squares needs. So it is applied to the response less these effects.
"""

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.absorption import Absorption, weighted_fit
from boxdiag.core.structure.ties import find_ties

_CAUCHY_SCALE = 3  # median absolute residuals, at which a row's weight is halved
_HIGH_LEVERAGE = 5  # times the mean, beyond which a row is given less weight
_MOST_STEPS, _FEWEST_STEPS, _WORK = 10, 2, 10**6  # the last is steps times rows
_SETTLED = 0.05  # the largest change in a weight at which to stop
_FULL_LEVERAGE, _ROUNDING = 0.99, 1e-12


def robust_effects(absorbed: Absorption, basis: Array, values: Array) -> Array:
    """Fit the dummies beside the orthonormal `basis`; return their coefficients."""
    raw = pd.Series(values / absorbed.root_weights)
    for factor in absorbed.factors:
        raw -= raw.groupby(factor.codes).transform("median")
    leverage = np.vecdot(basis, basis)
    most = _HIGH_LEVERAGE * leverage.mean()
    resid = raw.to_numpy() * absorbed.root_weights
    is_free, weights = absorbed.leverage < _FULL_LEVERAGE, np.full(len(values), np.inf)
    steps = int(np.clip(_WORK // len(values), _FEWEST_STEPS, _MOST_STEPS))
    for _ in range(steps):
        sizes = np.abs(resid[is_free & (resid != 0)])
        ratios = resid / (_CAUCHY_SCALE * np.median(sizes) if len(sizes) else 1)
        before, weights = weights, np.hypot(1, ratios) ** -4.0
        if np.abs(weights - before).max() < _SETTLED:
            break
        limited = weights * (most / leverage.clip(most)) ** 2
        resid = values - (fitted := weighted_fit(absorbed, basis, values, limited))
    if find_ties(values / absorbed.root_weights):
        fitted = _exact_fit(absorbed, basis, values, fitted, 2 * steps)
    return absorbed.effects_of(fitted)


def _exact_fit(
    absorbed: Absorption, basis: Array, values: Array, start: Array, steps: int
) -> Array:
    """Seek an exact fit to half of the rows, by concentration; or keep the `start`."""
    half = min((len(values) + absorbed.rank + basis.shape[1] + 1) // 2, len(values) - 1)
    fitted = start
    for _ in range(steps):
        sizes = np.abs(values - fitted)
        worst = np.partition(sizes, half)[half]
        if worst <= _ROUNDING * np.median(np.abs(values)):
            return fitted
        fitted = weighted_fit(absorbed, basis, values, 1.0 * (sizes <= worst))
    return start
