"""Tests of whether row order can stand for time, when the user has named none.

Sorting by the response correlates neighbouring residuals, since each is part of its
response. The symptom is a response that rises even where the fitted values do not. A
trending series can do that too. But it rises by steady steps, or its regressors trend
or follow a random walk, whereas those of a sorted table are noisy.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.core.linalg.columns import design_at, varying_terms
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.time_order import TimeOrder, find_time_order
from boxdiag.core.structure.times import DATES
from boxdiag.core.structure.trends import column_steps, has_trend, time_counter
from boxdiag.core.validation import NotApplicable

_MIN_Z = 3.5  # SDs by which the falls are fewer than the fit predicts
_MAX_FALLS = 0.45  # share of the predicted falls, as in sorted blocks of five rows
_SCREENING_FALLS = 0.9  # the same, as in sorted blocks of two or three
_MAX_STRAY_FALLS = 0.05  # share of the moves that may be falls that start no new block
_MIN_STEPS = 5  # needed to judge how a regressor moves
_RANDOM_WALK = -0.2  # successive steps correlate 0 in a random walk, and -1/2 in noise
_STEADY = 0.4  # successive steps' difference over their sum; 1/2 in a sorted sample
_SERIES_Z = 3.0  # SDs from what sorting gives, in either of those two
_RISES_PER_FALL = 3  # the minimum, as in sorted blocks of four
_NO_MOVE, _EQUAL = 1e-9, 1e-6  # rounding, in steps of the fit
_SAMPLE_SIZE = 2000  # steps of the regressors
_SMOOTH = 1.4  # the variance of two steps over one's: 1 in noise, 2 in a random walk
_NEARLY_SORTED = 0.6  # the rank correlation of the response with the rows' order


def time_order(
    regression: Regression, order_by: pd.Series | None, groups: pd.Series | None
) -> TimeOrder:
    """Return the time order, or refuse if row order cannot stand for it."""
    neighbours = find_time_order(regression.used, order_by, groups)
    neighbours.require_pairs()
    if order_by is not None:
        return neighbours
    if _has_dates_in_order(regression.labels, neighbours):
        return replace(neighbours, clock="index")
    if key := _sorted_by(regression, neighbours):
        raise NotApplicable(
            f"The rows are sorted by {key}, which makes adjacent residuals similar "
            "even if the errors are independent.",
            "If the rows have an order in time, give it as order_by=.",
        )
    return neighbours


def is_nearly_sorted(regression: Regression, neighbours: TimeOrder) -> bool:
    """Return whether the response follows row order while all regressors are noisy.

    That happens in a table that is sorted by a total, or that has its zeros last.
    """
    if neighbours.clock != "rows" or neighbours.n_groups > 1:
        return False
    n = len(order := neighbours.order)
    starts = np.arange(0, n - 2, 1 + n // _SAMPLE_SIZE)
    steps = (column_steps(regression, order[[starts, starts + lag]]) for lag in (1, 2))
    near, far = (np.mean(x[:, :-1] ** 2, axis=0) for x in steps)
    if not near.any() or np.any((far >= _SMOOTH * near) & (near > 0)):
        return False
    correlation = stats.spearmanr(regression.response[order], np.arange(n)).statistic
    return bool(abs(correlation) > _NEARLY_SORTED)


def sorting_regressor(
    regression: Regression, earlier: Array, later: Array
) -> Array | None:
    """Return the values of a regressor that sorts the rows, unless it moves like time.

    Time and trends rise by steady steps, and a sorted sample by ties and uneven ones.
    """
    if time_counter(regression, earlier, later):
        return None
    columns = [x.columns[0] for x in varying_terms(regression) if x.is_numeric]
    every = np.arange(regression.nobs)
    for values in design_at(regression, every, np.array(columns, dtype=int)).T:
        steps = values[later] - values[earlier]
        falls, rises = sorted(map(np.count_nonzero, (steps < 0, steps > 0)))
        if rises > 1 and falls <= _MAX_STRAY_FALLS * rises:
            return None if _is_steady(np.abs([steps[:-1], steps[1:]])) else values
    return None


def _sorted_by(regression: Regression, neighbours: TimeOrder) -> str:
    """Name what the rows are sorted by; "" if nothing, or if they are a series."""
    if _is_sorted(regression, neighbours):
        name, values = "the response", regression.response / regression.radius
    elif key := regression.sort_key:
        name, values = (
            f"{key.name}, which is closely related to the response",
            key.values,
        )
    else:
        return ""
    return "" if _is_series(regression, neighbours, values) else name


def _has_dates_in_order(labels: pd.Index, neighbours: TimeOrder) -> bool:
    """Return whether the index has dates that are monotone within outer levels."""
    earlier, later = neighbours.pairs
    levels = [labels.get_level_values(i) for i in range(labels.nlevels)]
    within = np.ones(len(earlier), dtype=bool)
    for level in levels:
        if level.inferred_type in DATES:
            steps = np.diff(pd.factorize(level, sort=True)[0][[earlier, later]], axis=0)
            steps = steps[0, within]
            return bool(len(steps) and ((steps > 0).all() or (steps < 0).all()))
        if len(levels) > 1:
            codes = pd.factorize(level)[0]
            within &= codes[earlier] == codes[later]
    return False


def _is_sorted(regression: Regression, neighbours: TimeOrder) -> bool:
    """Return whether the response is monotone in blocks or a factor's levels."""
    y = regression.response[neighbours.order] / regression.radius
    counts = np.unique(y, return_counts=True)[1]
    untied = 1 - counts @ (counts - 1.0) / (len(y) * (len(y) - 1.0))
    fitted = regression.fitted[neighbours.order] / regression.radius
    variances = regression.root_weights[neighbours.order] ** -2 / regression.df_resid
    expected = np.diff(fitted) / np.sqrt(variances[:-1] + variances[1:])

    linked = neighbours.linked
    for sign in (1, -1):
        p_fall = untied * special.ndtr(-sign * expected)
        if _is_rising(sign * y, linked, p_fall):
            return True
        # Reading the whole design is slow, so it waits for some sign of sorting.
        n_falls = np.count_nonzero(sign * np.diff(y)[linked] < 0)
        if n_falls < _SCREENING_FALLS * p_fall[linked].sum():
            within = linked & _within_levels(regression, neighbours)
            if _is_rising(sign * y, within, p_fall):
                return True
    return False


def _is_rising(y: Array, counted: Array, p_fall: Array) -> bool:
    """Return whether `y` falls far less than predicted, and only between blocks."""
    steps, p_fall = np.diff(y) * counted, p_fall * counted
    falls, rises = steps < 0, steps > 0
    n_falls, n_rises = np.count_nonzero(falls), np.count_nonzero(rises)
    # A fall makes the next one less likely: the two correlate by a third.
    sds = np.sqrt(p_fall * (1 - p_fall))
    sd = np.sqrt(sds @ sds - 2 / 3 * sds[1:] @ sds[:-1])
    max_falls = min(_MAX_FALLS * p_fall.sum(), p_fall.sum() - _MIN_Z * sd)
    if n_falls >= max_falls or n_falls > n_rises / _RISES_PER_FALL + 1:
        return False
    # A new block starts below the last few rows of the old one, and then goes up.
    at = np.flatnonzero(falls)
    starts = (y[at + 1] < y[(at - 2).clip(0)]) & ~np.r_[falls, False][at + 1]
    n_stray = np.count_nonzero(~starts)
    return bool(n_stray <= max(_MAX_STRAY_FALLS * (n_falls + n_rises) - 1, 0))


def _within_levels(regression: Regression, neighbours: TimeOrder) -> Array:
    """Mark the steps that change none of the columns that seldom change."""
    order, width = neighbours.order, len(regression.params)
    changes = np.empty((len(order) - 1, width), dtype=bool)
    for batch in batches(len(changes), width):
        rows = order[batch.start : batch.stop + 1]
        changes[batch] = np.diff(design_at(regression, rows), axis=0) != 0
    return np.count_nonzero(changes[:, changes.mean(axis=0) < 0.5], axis=1) == 0


def _is_series(regression: Regression, neighbours: TimeOrder, values: Array) -> bool:
    """Return whether anything besides monotone `values` suggests a time series."""
    pairs = np.array(neighbours.pairs)
    steps = np.diff(values[pairs], axis=0)[0]
    steps *= 1 if np.sign(steps).sum() >= 0 else -1
    pairs, steps = pairs[:, steps >= 0], steps[steps >= 0]  # a fall starts a new block
    if has_trend(regression, pairs, steps > 0):
        return True

    follows = pairs[1, :-1] == pairs[0, 1:]
    fitted = np.diff(regression.fitted[pairs] / regression.radius, axis=0)[0]
    steps, fitted = (np.array([x[:-1], x[1:]])[:, follows] for x in (steps, fitted))
    # Rows that tie in the response may have been sorted by something else.
    is_moving = np.all((steps > 0) & (np.abs(fitted) > _NO_MOVE), axis=0)
    return _is_steady(steps) or _is_random_walk(fitted[:, is_moving][:, :_SAMPLE_SIZE])


def _is_steady(steps: Array) -> bool:
    """Return whether successive steps are more alike than a sample's spacings.

    Those are independent exponentials, whose difference over their sum is uniform.
    Equal steps are left out, since ties and ranks have them.
    """
    differences, sums = np.abs(steps[1] - steps[0]), steps.sum(axis=0)
    is_unequal = differences > _EQUAL * sums
    if (count := np.count_nonzero(is_unequal)) < _MIN_STEPS:
        return False
    ratios = differences[is_unequal] / sums[is_unequal]
    return bool(ratios.mean() < min(_STEADY, 0.5 - _SERIES_Z / np.sqrt(12 * count)))


def _is_random_walk(steps: Array) -> bool:
    """Return whether successive steps are less anticorrelated than in white noise."""
    if (count := steps.shape[1]) < _MIN_STEPS:
        return False
    ranks = stats.rankdata(steps, axis=1) - (count + 1) / 2
    correlation = 12 * ranks[0] @ ranks[1] / (count**3 - count)
    return bool(correlation > max(_RANDOM_WALK, -0.5 + _SERIES_Z / np.sqrt(2 * count)))
