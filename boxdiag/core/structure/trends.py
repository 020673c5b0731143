"""Finds the regressors that count time, or that trend with the response."""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.columns import standard_coordinates, values_at, varying_terms
from boxdiag.core.linalg.design import design_at
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term

_STEP_TOLERANCE = 1 / 8  # the share by which a counter's steps may differ, as months do
_LEAST_STEP = 1e-9  # in a column's own size, below which a step is rounding error
_COUNTER_SHARE, _TREND_SHARE = 0.9, 0.8  # of the steps that must be alike, or one way
_COUNTER_STEPS, _TREND_STEPS = 7, 5  # the fewest that can show each
_SAMPLED = 2000  # steps
_DECIMALS = 11  # of a step in the fitted values


def time_counter(regression: Regression, earlier: Array, later: Array) -> Term | None:
    """Find a regressor that rises by equal steps from the earlier rows to the later."""
    terms = [term for term in varying_terms(regression) if term.is_numeric]
    if not terms or len(earlier) < _COUNTER_STEPS:
        return None
    coordinates = standard_coordinates(regression, [term.columns[0] for term in terms])
    steps = values_at(regression, coordinates, later[:_SAMPLED]).T
    steps -= values_at(regression, coordinates, earlier[:_SAMPLED]).T
    is_counter = _share_near(np.median(steps, axis=0), steps) >= _COUNTER_SHARE
    return terms[is_counter.argmax()] if is_counter.any() else None


def has_trend(regression: Regression, pairs: Array, rises: Array) -> bool:
    """Whether a regressor counts the rows, or goes one way as the response rises."""
    some = np.s_[:: 1 + len(rises) // _SAMPLED]
    steps, at_rises = column_steps(regression, pairs[:, some]), rises[some]
    usual = np.median(steps, axis=0)
    # A stable sort keeps a counter's steps among ties, but not between them.
    between = column_steps(regression, pairs[:, rises][:, :_SAMPLED])
    shares = np.minimum(_share_near(usual, steps), _share_near(usual, between))
    if np.any(shares >= _TREND_SHARE):
        return True

    moves = np.count_nonzero(steps, axis=0)
    one_way = np.max([np.sum(way * steps[at_rises] > 0, axis=0) for way in (1, -1)], 0)
    moves[-1] = len(steps)  # a fit that moves only between levels shows no trend
    return bool(np.any((one_way >= _TREND_SHARE * moves) & (one_way >= _TREND_STEPS)))


def column_steps(regression: Regression, pairs: Array) -> Array:
    """The change over each pair of rows in each column, and last in the fit."""
    earlier, later = pairs
    columns = design_at(regression, later) - design_at(regression, earlier)
    fitted = (regression.fitted[later] - regression.fitted[earlier]) / regression.radius
    return np.column_stack([columns, fitted.round(_DECIMALS)])


def _share_near(usual: Array, steps: Array) -> Array:
    """The share of each column's steps that are about its usual one."""
    tolerance = _STEP_TOLERANCE * np.abs(usual) - _LEAST_STEP
    return np.mean(np.abs(steps - usual) < tolerance, axis=0)
