"""Whether correlated neighbours suggest time or clusters, rather than a sorted table.

Most real cross-sections are sorted by something, such as a trial's arm and then a
baseline score. That makes neighbouring residuals alike, though the errors are
independent. But sorting mostly shifts whole blocks of rows, or puts equal responses
together. In a series, the regressors or the errors drift from each row to the next.
"""

import numpy as np
from scipy import stats

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.linalg.columns import design_at
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.time_order import TimeOrder

# The persistence that shows drift, in a regressor and in the residuals.
_OF_REGRESSOR, _OF_RESIDUALS = 0.55, 0.4
# Distant rows are this share of the table apart, or at least so many rows.
_DISTANT_SHARE, _LEAST_DISTANCE = 0.1, 4
_MOST_TIES = 0.4  # the share of responses that repeat the last, unless it sorts them
_FEWEST_CHANGES = 10  # in a regressor that belongs to clusters, and is no key of a sort
_MOST_STEPS = 20_000


def is_series_or_panel(regression: Regression, resid: Array, order: TimeOrder) -> bool:
    """Return whether the rows have units, or persistent regressors or residuals."""
    if order.n_groups > 1:
        return True
    n = regression.nobs
    distance = max(int(_DISTANT_SHARE * n), _LEAST_DISTANCE)
    starts = np.arange(0, n, 1 + n // _MOST_STEPS)
    # Three distances, so that no season returns to its start at all of them.
    rows = starts + np.r_[0, 1, distance + np.arange(3)][:, None]
    is_inside, rows = rows[1:] < n, rows.clip(max=n - 1)

    def persistence(values: Array) -> Array:
        """One minus the ranks' variogram between neighbours, over that far apart."""
        ranks = stats.rankdata(values, axis=0).reshape(*rows.shape, -1)
        squares = (ranks[1:] - ranks[0]) ** 2
        near, far = squares[0, is_inside[0]], squares[1:][is_inside[1:]]
        return np.asarray(1 - near.mean(axis=0) / (far.mean(axis=0) + TINY))

    is_in_runs = np.mean(np.diff(regression.response) == 0) > _MOST_TIES
    if not is_in_runs and persistence(resid[rows.ravel()]).item() > _OF_RESIDUALS:
        return True
    fewest = n / 2 if is_in_runs else min(_FEWEST_CHANGES, n / 2)
    for batch in batches(len(regression.params), rows.size):
        values = design_at(regression, rows.ravel(), batch)
        here, following = np.split(values, len(rows))[:2]
        is_moving = n * np.mean(here != following, axis=0) >= fewest
        if np.any(is_moving & (persistence(values) > _OF_REGRESSOR)):
            return True
    return False
