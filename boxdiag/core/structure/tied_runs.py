"""Detection of a table that is sorted so that its equal responses lie together.

A trial may be sorted by arm and then by severity, or a survey may have its zeros last.
Neighbouring residuals are then alike, though the errors are independent. A series or a
panel can have runs of equal responses too, but then some regressor drifts with them.
"""

import numpy as np
from scipy import stats

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.linalg.columns import design_at
from boxdiag.core.linalg.regression import Regression

# Runs suggest a sort if one has this share of the rows; or if they number under this
# share of the rows, and take only so many values.
_LONGEST_RUN, _MOST_RUNS, _FEW_VALUES = 1 / 3, 0.6, 12
_PERSISTENT = 0.55  # for an autoregression, about its lag-one correlation
# Distant rows are this share of the table apart, or at least so many rows.
_DISTANT_SHARE, _LEAST_DISTANCE = 0.1, 4
_FEWEST_CHANGES = 10  # in a regressor that belongs to clusters, and is no key of a sort
_MOST_STEPS = 20_000


def is_sorted_into_runs(regression: Regression) -> bool:
    """Return whether the response has runs of ties, and no regressor drifts."""
    y, n = regression.response, regression.nobs
    runs = np.diff(np.flatnonzero(np.r_[True, np.diff(y) != 0, True]))
    if runs.max() > _LONGEST_RUN * n:  # within which other keys may sort the rows
        return _most_changes(regression) < n / 2
    is_coarse = len(runs) < _MOST_RUNS * n and len(np.unique(y)) <= _FEW_VALUES
    # Shorter runs are usual in a series too, so a regressor must be a key of the sort.
    return is_coarse and 0 < _most_changes(regression) < _FEWEST_CHANGES


def _most_changes(regression: Regression) -> float:
    """Estimate the most changes in any regressor that persists from row to row."""
    n, most = regression.nobs, 0.0
    distance = max(int(_DISTANT_SHARE * n), _LEAST_DISTANCE)
    starts = np.arange(0, n, 1 + n // _MOST_STEPS)
    # Three distances, so that no season returns to its start at all of them.
    rows = starts + np.r_[0, 1, distance + np.arange(3)][:, None]
    for batch in batches(len(regression.params), rows.size):
        values = design_at(regression, rows.clip(max=n - 1).ravel(), batch)
        ranks = stats.rankdata(values, axis=0).reshape(*rows.shape, -1)
        changes = n * np.mean(ranks[0] != ranks[1], axis=0)
        most = changes[_persistence(ranks, rows < n) > _PERSISTENT].max(initial=most)
    return float(most)


def _persistence(ranks: Array, is_inside: Array) -> Array:
    """Return one minus the variogram of adjacent rows, over that of distant ones."""
    squares = (ranks - ranks[0]) ** 2
    near, far = squares[1, is_inside[1]], squares[2:][is_inside[2:]]
    return np.asarray(1 - near.mean(axis=0) / (far.mean(axis=0) + TINY))
