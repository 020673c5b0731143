"""Whether a robust posterior can be fitted, so that no check recommends one in vain."""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.ties import largest_tie

MIN_ROBUST_DF = 3  # below which every robust posterior refuses

_SUBSAMPLE, _ROWS_PER_COLUMN = 500, 4  # the subsample that is searched for an exact fit
_MAX_STEPS = 10
_ROUNDING = 1e-12  # of a residual, relative to the response


def can_fit_robust(regression: Regression) -> bool:
    """Return whether outliers are identifiable: not if most rows tie or fit exactly."""
    if regression.defect or regression.df_resid < MIN_ROBUST_DF:
        return False
    step = 1 + regression.nobs // (_SUBSAMPLE + _ROWS_PER_COLUMN * regression.full_rank)
    rows = np.arange(0, regression.nobs, step)
    response = regression.response[rows]
    if 2 * largest_tie(response) >= len(response):
        return False
    starts = np.abs(regression.direction[rows]), regression.leverage[rows]
    return not any(_has_exact_fit(regression, rows, x) for x in starts)


def robust_clause(regression: Regression) -> str:
    """Return the clause that recommends the default posterior, if it can be fitted."""
    clause = ", and estimate with robust_posterior()"
    return clause if can_fit_robust(regression) else ""


def _has_exact_fit(fit: Regression, rows: Array, distance: Array) -> bool:
    """Return whether concentration steps reach an exact fit to half of the rows."""
    half, previous = (len(rows) + fit.full_rank + 1) // 2, np.inf
    y = fit.response * fit.root_weights
    for _ in range(_MAX_STEPS):
        closest = np.argsort(distance)[:half]
        distance = np.abs(fit.refit_residuals(y, rows, closest))
        worst = distance[closest].max()
        if worst <= _ROUNDING * np.abs(y[rows[closest]]).max():
            return True
        if worst > previous / 2:
            break
        previous = worst
    return False
