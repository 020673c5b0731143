"""A mixture of t distributions with common degrees of freedom."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from boxdiag.core.arrays import Array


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
