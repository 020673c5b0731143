"""Whether a robust posterior would answer, so that no check advises one in vain."""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.ties import largest_tie

FEWEST_ROBUST_DF = 3  # below which every robust posterior refuses

_SAMPLED, _ROWS_A_COLUMN = 500, 4  # in which to look for ties and planes
_MOST_STEPS = 10
_ROUNDING = 1e-12  # of a residual, relative to the response


def can_discount(regression: Regression) -> bool:
    """Whether bad rows can be told from good, which they cannot if most fit exactly."""
    if regression.defect or regression.df_resid < FEWEST_ROBUST_DF:
        return False
    step = 1 + regression.nobs // (_SAMPLED + _ROWS_A_COLUMN * regression.rank)
    rows = np.arange(0, regression.nobs, step)
    response = regression.response[rows]
    if 2 * largest_tie(response) >= len(response):
        return False
    starts = np.abs(regression.direction[rows]), regression.leverage[rows]
    return not any(_closes_on_a_plane(regression, rows, x) for x in starts)


def _closes_on_a_plane(fit: Regression, rows: Array, distance: Array) -> bool:
    """Refit to the nearer half of the rows, for as long as that halves their misfit."""
    half, before = (len(rows) + fit.rank + 1) // 2, np.inf
    y, basis = fit.response * fit.root_weights, fit.basis[rows]
    for _ in range(_MOST_STEPS):
        near = np.argsort(distance)[:half]
        distance = np.abs(y[rows] - basis @ fit.refitted(rows[near], y))
        if (misfit := distance[near].max()) <= _ROUNDING * np.abs(y[rows[near]]).max():
            return True
        if misfit > before / 2:
            break
        before = misfit
    return False
