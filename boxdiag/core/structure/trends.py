"""Detection of regressors that count time, or that trend with the response."""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.columns import (
    design_at,
    standard_coordinates,
    values_at,
    varying_terms,
)
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term

_STEP_TOLERANCE = 1 / 8  # the share by which a counter's steps may differ, as months do
_MIN_STEP = 1e-9  # relative to a column's size; a smaller step is rounding error
_COUNTER_SHARE, _TREND_SHARE = 0.9, 0.8  # of the steps that must be alike, or one way
_COUNTER_STEPS, _TREND_STEPS = 7, 5  # the fewest that can show each
_MAX_STEPS = 2000  # steps
_DECIMALS = 11  # of a step in the fitted values


def time_counter(regression: Regression, earlier: Array, later: Array) -> Term | None:
    """Find a regressor that rises by equal steps from the earlier rows to the later."""
    terms = [term for term in varying_terms(regression) if term.is_numeric]
    if not terms or len(earlier) < _COUNTER_STEPS:
        return None
    coordinates = standard_coordinates(regression, [term.columns[0] for term in terms])
    steps = values_at(regression, coordinates, later[:_MAX_STEPS]).T
    steps -= values_at(regression, coordinates, earlier[:_MAX_STEPS]).T
    is_counter = _share_near(np.median(steps, axis=0), steps) >= _COUNTER_SHARE
    return terms[is_counter.argmax()] if is_counter.any() else None


def has_trend(regression: Regression, pairs: Array, rises: Array) -> bool:
    """Return whether a regressor counts the rows, or is monotone in the response."""
    thinned = np.s_[:: 1 + len(rises) // _MAX_STEPS]
    steps, at_rises = column_steps(regression, pairs[:, thinned]), rises[thinned]
    usual = np.median(steps, axis=0)
    # A stable sort keeps a counter's steps among ties, but not between them.
    between = column_steps(regression, pairs[:, rises][:, :_MAX_STEPS])
    shares = np.minimum(_share_near(usual, steps), _share_near(usual, between))
    if np.any(shares >= _TREND_SHARE):
        return True

    moves = np.count_nonzero(steps, axis=0)
    ups, downs = (np.sum(sign * steps[at_rises] > 0, axis=0) for sign in (1, -1))
    monotone = np.maximum(ups, downs)
    moves[-1] = len(steps)  # a fit that moves only between levels shows no trend
    return bool(np.any((monotone >= _TREND_SHARE * moves) & (monotone >= _TREND_STEPS)))


def column_steps(regression: Regression, pairs: Array) -> Array:
    """Return each pair's difference in each column and, last, in the fitted value."""
    earlier, later = pairs
    columns = design_at(regression, later) - design_at(regression, earlier)
    fitted = (regression.fitted[later] - regression.fitted[earlier]) / regression.radius
    return np.column_stack([columns, fitted.round(_DECIMALS)])


def _share_near(usual: Array, steps: Array) -> Array:
    """Return the share of each column's steps that are close to its `usual` one."""
    tolerance = _STEP_TOLERANCE * np.abs(usual) - _MIN_STEP
    return np.mean(np.abs(steps - usual) < tolerance, axis=0)
