"""What persists from one row to the next, as in a series but not in a sorted table.

Most real cross-sections are sorted by something, such as a trial's arm and then a
baseline score. That makes neighbouring residuals alike, though the errors are
independent. But sorting mostly shifts whole blocks of rows, or puts equal responses
together. In a series, the regressors or the errors drift from each row to the next.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.linalg.columns import design_at
from boxdiag.core.linalg.regression import Regression

# The persistence that shows drift, in a regressor and in the residuals.
_OF_REGRESSOR, _OF_RESIDUALS = 0.55, 0.4
# Distant rows are this share of the table apart, or at least so many rows.
_DISTANT_SHARE, _LEAST_DISTANCE = 0.1, 4
_FEWEST_CHANGES = 10  # in a regressor that belongs to clusters, and is no key of a sort
_MOST_STEPS = 20_000


class Persistence(NamedTuple):
    """Whether each thing is much closer in adjacent rows than in distant ones.

    Attributes
    ----------
    of_moving : bool
        Any regressor that changes in most rows, as a series does.
    of_clustered : bool
        Any regressor that changes many times, as one that describes clusters does.
    of_residuals : bool
    """

    of_moving: bool
    of_clustered: bool
    of_residuals: bool

    @classmethod
    def of(cls, regression: Regression, resid: Array) -> Self:
        n = regression.nobs
        distance = max(int(_DISTANT_SHARE * n), _LEAST_DISTANCE)
        starts = np.arange(0, n, 1 + n // _MOST_STEPS)
        # Three distances, so that no season returns to its start at all of them.
        rows = starts + np.r_[0, 1, distance + np.arange(3)][:, None]
        is_inside, rows = rows[1:] < n, rows.clip(max=n - 1)

        def measure(values: Array) -> Array:
            """One minus the ranks' variogram at lag 1, over that far apart."""
            ranks = stats.rankdata(values, axis=0).reshape(*rows.shape, -1)
            squares = (ranks[1:] - ranks[0]) ** 2
            near, far = squares[0, is_inside[0]], squares[1:][is_inside[1:]]
            return np.asarray(1 - near.mean(axis=0) / (far.mean(axis=0) + TINY))

        most = 0.0  # changes, in any persistent regressor
        for batch in batches(len(regression.params), rows.size):
            values = design_at(regression, rows.ravel(), batch)
            here, following = np.split(values, len(rows))[:2]
            changes = n * np.mean(here != following, axis=0)
            most = changes[measure(values) > _OF_REGRESSOR].max(initial=most)
        of_residuals = measure(resid[rows.ravel()]).item() > _OF_RESIDUALS
        return cls(bool(most >= n / 2), bool(most >= _FEWEST_CHANGES), of_residuals)
