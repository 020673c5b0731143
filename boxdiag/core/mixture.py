"""Mixtures of t distributions with common degrees of freedom."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from scipy.optimize import elementwise

from boxdiag.core.arrays import Array

LEAST_SCALE = 1e-150  # whose square is still a float


@dataclass(frozen=True, eq=False)
class TMixture:
    """Components with these weights, means and variances."""

    weights: Array
    means: Array
    variances: Array
    df: float

    def merged(self) -> "TMixture":
        """Pool components that nearly coincide, keeping their first two moments.

        Quantiles move by under 0.001 SD, and cost no more for a million components.
        """
        spread = np.round(np.log(self.variances) / 0.1)
        centre = np.round(self.means / np.exp(0.05 * spread) / 0.2)
        cell = np.unique(spread + 1e4 * centre, return_inverse=True)[1]
        weights = np.bincount(cell, self.weights)
        means = np.bincount(cell, self.weights * self.means) / weights
        squares = self.variances + (self.means - means[cell]) ** 2
        variances = np.bincount(cell, self.weights * squares) / weights
        return TMixture(weights, means, variances, self.df)

    def quantile(self, chance: float) -> float:
        """The value with this chance below it."""
        scales = np.sqrt(self.variances * (1 - 2 / self.df))
        own = self.means + scales * special.stdtrit(self.df, chance)

        def excess(x: float) -> float:
            below = special.stdtr(self.df, (x - self.means) / scales)
            return self.weights @ below / self.weights.sum() - chance

        margin = scales.min()
        return optimize.brentq(
            excess, own.min() - margin, own.max() + margin, xtol=1e-9 * margin
        )


def quantiles(
    weights: Array, means: Array, scales: Array, df: float, chance: float
) -> Array:
    """One for each row of `means` and `scales`, which have a column a component."""
    own = means + scales * special.stdtrit(df, chance)
    if len(weights) == 1:
        return own[:, 0]
    scales = np.maximum(scales, LEAST_SCALE)  # a mean can be known, as at the origin
    unit = scales.min(axis=1)

    def excess(u: Array, row: Array) -> Array:
        z = ((unit[row] * np.sinh(u))[:, None] - means[row]) / scales[row]
        below = special.ndtr(z) if np.isinf(df) else special.stdtr(df, z)
        return below @ weights - chance

    # On this scale a very wide component costs the search few steps.
    low, high = np.arcsinh([own.min(axis=1) / unit - 1, own.max(axis=1) / unit + 1])
    rows, tolerances = np.arange(len(unit)), {"xatol": 1e-7}
    found = elementwise.find_root(
        excess, (low, high), args=(rows,), tolerances=tolerances
    )
    return unit * np.sinh(found.x)
