"""Mixtures of t distributions with common degrees of freedom."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from boxdiag.core.arrays import Array

MIN_SCALE = 1e-150  # whose square is still a float
_LOG_VARIANCE_STEP, _MEAN_STEP = 0.1, 0.2  # the sides of a cell; the second in SDs


@dataclass(frozen=True, eq=False)
class TMixture:
    """A mixture in each row, with a column for each component."""

    weights: Array
    means: Array
    variances: Array
    df: float

    @classmethod
    def merged(cls, weights: Array, means: Array, variances: Array, df: float) -> Self:
        """Pool components that nearly coincide, keeping their first two moments.

        Quantiles move by under 0.001 SD, and cost no more for a million components.
        """
        rows = [_pool(weights, *row) for row in zip(means, variances, strict=True)]
        padded = np.zeros((3, len(rows), max(row.shape[1] for row in rows)))
        for i, row in enumerate(rows):
            padded[1:, i] = row[1:, :1]  # spare columns are copies with no weight
            padded[:, i, : row.shape[1]] = row
        return cls(padded[0], padded[1], padded[2], df)

    def quantile(self, probability: float) -> Array:
        """Return this quantile of each row's mixture."""
        scales = np.sqrt(self.variances * (1 - 2 / self.df))
        return quantiles(self.weights, self.means, scales, self.df, probability)


def _pool(weights: Array, means: Array, variances: Array) -> Array:
    """Return the weights, means and variances of the cells, in three rows."""
    spread = np.round(np.log(variances) / _LOG_VARIANCE_STEP)
    centre = np.round(means / np.exp(_LOG_VARIANCE_STEP / 2 * spread) / _MEAN_STEP)
    cell = np.unique(spread + 1e4 * centre, return_inverse=True)[1]
    totals = np.bincount(cell, weights)
    centres = np.bincount(cell, weights * means) / totals
    squares = np.bincount(cell, weights * (variances + (means - centres[cell]) ** 2))
    return np.array([totals / totals.sum(), centres, squares / totals])


def quantiles(
    weights: Array, means: Array, scales: Array, df: float, probability: float
) -> Array:
    """Return a quantile of each row's mixture, whose components are in columns.

    The rows may share their `weights`, or have a row of them each.
    """
    each = means + scales * special.stdtrit(df, probability)
    if means.shape[1] == 1:
        return each[:, 0]
    scales = np.maximum(scales, MIN_SCALE)  # a mean can be known, as at the origin
    unit = scales.min(axis=1)

    def excess(u: Array, row: Array) -> Array:
        z = ((unit[row] * np.sinh(u))[:, None] - means[row]) / scales[row]
        below = special.ndtr(z) if np.isinf(df) else special.stdtr(df, z)
        row_weights = weights if weights.ndim == 1 else weights[row]
        return np.vecdot(below, row_weights) - probability

    # On this scale a very wide component costs the search few steps.
    low, high = np.arcsinh([each.min(axis=1) / unit - 1, each.max(axis=1) / unit + 1])
    rows, tol = np.arange(len(unit)), {"xatol": 1e-7}
    root = elementwise.find_root(excess, (low, high), args=(rows,), tolerances=tol)
    return unit * np.sinh(root.x)
