"""Detection of values so far beyond a variable's others that no tail explains them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.structure.leverage_points import bulk_limits
from boxdiag.core.structure.variance_scores import distinct

# Remote values lie beyond a gap, and all but this share are so many times the others'
# range away. That spares doses that rise by factors of ten.
_NEAR_SHARE, GAP = 0.25, 15
# A variable's tail is this share of its values, or at least so many. It explains any
# gap that it would leave with this probability.
_TAIL_SHARE, _FEWEST_TAIL, _TAIL_PROBABILITY = 0.1, 5, 1e-3
# A few values may be nearer, like 99 among years of schooling. These are their largest
# share, and their least distance in the others' ranges and in the others' widest steps.
_FEW, _LEAST_RANGES, _LEAST_STEPS = 0.1, 3, 20
_OFF_SCALE_PROBABILITY = 0.025  # with which a tail must leave their gap, to explain it
_CODE_RATIO = 0.25  # the next value's distance from the median, over a code's
ROUNDING, _TIED = 1e-6, 1e-12  # of a variable's range


class Remote(NamedTuple):
    """Marks some remote values, and says what suggests that they are mistakes."""

    rows: Array
    is_repeated: bool
    is_off_scale: bool


def find_remote(values: Array) -> list[Remote]:
    """Find the values that are far beyond the others, and any few that are nearer."""
    if not (is_beyond := _beyond_gap(values, 1)).any():
        return []
    found, is_far = [], _far(values, is_beyond)
    if is_far.any():
        is_repeated = _are_repeated(values, is_far)
        found.append(Remote(is_far, is_repeated, _are_off_scale(values, is_far)))
    rest, rows = values[~is_far], np.zeros_like(is_far)
    is_near = _beyond_gap(rest, _LEAST_RANGES)
    is_near &= distances_outside(rest, is_near) > _LEAST_RANGES
    if _are_off_scale(rest, is_near):
        rows[~is_far] = is_near
        found.append(Remote(rows, _are_repeated(rest, is_near), True))
    return found


def _far(values: Array, is_beyond: Array) -> Array:
    """Mark the values beyond the first gap, or else a wide one, if most are far."""
    for rows in is_beyond, _beyond_gap(values, GAP):
        distances = distances_outside(values, rows)
        if rows.any() and np.mean(distances[rows] < GAP) <= _NEAR_SHARE:
            is_far = distances > GAP / 2
            return is_far & (
                _are_repeated(values, is_far)
                or not _is_long_tail(values, is_far, _TAIL_PROBABILITY)
            )
    return np.zeros_like(is_beyond)


def _are_off_scale(values: Array, is_remote: Array) -> bool:
    """Whether the remote values are few, and follow a step unlike any between the rest.

    That spares doses, whose steps grow.
    """
    if not 0 < is_remote.mean() <= _FEW:
        return False
    others = np.sort(values[~is_remote])
    steps = np.diff(others) / max(np.ptp(others), TINY)
    if np.count_nonzero(steps > ROUNDING) + 1 < _FEWEST_TAIL:
        return False
    gap = distances_outside(values, is_remote)[is_remote].min()
    is_tail = _is_long_tail(values, is_remote, _OFF_SCALE_PROBABILITY)
    return bool(gap > _LEAST_STEPS * steps.max() and not is_tail)


def remote_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark the remote values of each numeric column, which may have gaps."""
    marks = pd.DataFrame(False, frame.index, frame.columns)
    for name, column in frame.select_dtypes("number").items():
        known = column[np.isfinite(column)]
        for remote in find_remote(known.to_numpy(float)):
            marks.loc[known.index[remote.rows], name] = True
    return marks


def distances_outside(values: Array, rows: Array) -> Array:
    """How far each value is outside the unmarked rows' range, over that range."""
    low, high = values[~rows].min(axis=0), values[~rows].max(axis=0)
    widths = np.maximum(high - low, ROUNDING * np.abs(high))
    return np.maximum(values - high, low - values) / np.where(widths, widths, 1)


def _are_repeated(values: Array, is_remote: Array) -> bool:
    """Whether the remote values repeat more than the others, as codes do."""
    remote, other = (
        np.median(distinct(np.sort(values[x]))[1]) for x in (is_remote, ~is_remote)
    )
    return bool(remote >= 2 * other)


def _beyond_gap(values: Array, ratio: float) -> Array:
    """Judge each side without the other, which may have codes of its own."""
    ordered = _thinned(np.sort(values))
    lower, upper = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    low = bulk_limits(ordered.clip(max=upper), ratio)[0]
    high = bulk_limits(ordered.clip(min=lower), ratio)[1]
    return (values < low) | (values > high)


def _thinned(ordered: Array) -> Array:
    """Thin the median's copies to the others' number, so that zeros hide no gap."""
    is_median = np.abs(ordered - ordered[len(ordered) // 2]) <= _TIED * np.ptp(ordered)
    most = max(np.count_nonzero(~is_median), _FEWEST_TAIL)
    return ordered[~is_median | (np.cumsum(is_median) <= most)]


def _is_long_tail(values: Array, is_remote: Array, probability: float) -> bool:
    """Whether a Pareto tail, by Hill's estimator, could reach the remote values."""
    sizes = np.abs(values - np.median(values))
    count = max(int(_TAIL_SHARE * len(values)), _FEWEST_TAIL)
    top = _without_last_code(np.sort(sizes[~is_remote]))[-count:]
    logs = np.log(top.clip(ROUNDING * top[-1]))
    log_gap = np.log(np.median(sizes[is_remote])) - logs[-1]
    return bool(log_gap < -np.log(probability) * np.mean(logs[1:] - logs[0]))


def _without_last_code(sizes: Array) -> Array:
    """Drop a nearer code, such as 99 beside 999999, that would pass for a tail."""
    below = sizes[sizes < (1 - ROUNDING) * sizes[-1]]
    is_apart = ROUNDING < below.max(initial=0) / sizes[-1] < _CODE_RATIO
    return below if is_apart and len(sizes) - len(below) > 1 else sizes
