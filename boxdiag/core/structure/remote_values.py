"""Detection of values so far beyond a variable's others that no tail explains them."""

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.structure.leverage_points import bulk_limits
from boxdiag.core.structure.variance_scores import distinct

# Remote values lie beyond a gap, and all but this share are so many times the others'
# range away. That spares doses that rise by factors of ten.
_NEAR_SHARE, GAP = 0.25, 15
# A variable's tail is this share of its values, or at least so many. It explains any
# gap that it would leave with this probability.
_TAIL_SHARE, _FEWEST_TAIL, _TAIL_PROBABILITY = 0.1, 5, 1e-3
# A few values may be nearer, like 99 among years of schooling. These are the least gap,
# in ranges; their largest share; and the probability at which a tail explains them.
_LEAST_GAP, _FEW, _NEXT_PROBABILITY = 3, 0.1, 0.025
_CODE_RATIO = 0.25  # the next value's distance from the median, over a code's
ROUNDING, _TIED = 1e-6, 1e-12  # of a variable's range


def find_remote(values: Array) -> Array:
    """Mark the values that are far beyond the others, or else a few that are nearer."""
    ordered = _thinned(np.sort(values))
    if not (is_beyond := _beyond_gap(values, ordered, 1)).any():
        return is_beyond
    for is_far in is_beyond, _beyond_gap(values, ordered, GAP):
        distances = distances_outside(values, is_far)
        if is_far.any() and np.mean(distances[is_far] < GAP) <= _NEAR_SHARE:
            is_far = distances > GAP / 2
            if _are_repeated(values, is_far) or not _is_long_tail(values, is_far):
                return is_far
            break
    is_near = _beyond_gap(values, ordered, _LEAST_GAP)
    is_near &= distances_outside(values, is_near) > _LEAST_GAP
    return is_near & (0 < is_near.mean() <= _FEW and stand_apart(values, is_near))


def stand_apart(values: Array, is_remote: Array) -> bool:
    """Whether the remote values repeat as codes do, or are few and off the scale."""
    if _are_repeated(values, is_remote):
        return True
    return bool(is_remote.mean() <= _FEW and not _could_be_next(values, is_remote))


def remote_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark the remote values of each numeric column, which may have gaps."""
    marks = pd.DataFrame(False, frame.index, frame.columns)
    for name, column in frame.select_dtypes("number").items():
        known = column[np.isfinite(column)]
        marks.loc[known.index, name] = find_remote(known.to_numpy(float))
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


def _beyond_gap(values: Array, ordered: Array, ratio: float) -> Array:
    """Judge each side without the other, which may have codes of its own."""
    lower, upper = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    low = bulk_limits(ordered.clip(max=upper), ratio)[0]
    high = bulk_limits(ordered.clip(min=lower), ratio)[1]
    return (values < low) | (values > high)


def _thinned(ordered: Array) -> Array:
    """Thin the median's copies to the others' number, so that zeros hide no gap."""
    is_median = np.abs(ordered - ordered[len(ordered) // 2]) <= _TIED * np.ptp(ordered)
    most = max(np.count_nonzero(~is_median), _FEWEST_TAIL)
    return ordered[~is_median | (np.cumsum(is_median) <= most)]


def _is_long_tail(values: Array, is_far: Array) -> bool:
    """Whether a Pareto tail, by Hill's estimator, could reach the far values."""
    sizes = np.abs(values - np.median(values))
    others = _without_last_code(np.sort(sizes[~is_far]))
    gap, excesses = _log_gap(np.median(sizes[is_far]), others, len(values))
    return bool(gap < -np.log(_TAIL_PROBABILITY) * excesses.mean())


def _could_be_next(values: Array, is_remote: Array) -> bool:
    """Whether the tail of the distinct values could reach these, as doses' would.

    This is the predictive probability, so a few distinct values allow a wide gap.
    """
    sizes = np.abs(values - np.median(values))
    sizes /= max(sizes[~is_remote].max(), ROUNDING * sizes.max())
    others = np.unique(np.round(sizes[~is_remote] / ROUNDING)) * ROUNDING
    if len(others) < _FEWEST_TAIL:
        return True
    gap, excesses = _log_gap(np.median(sizes[is_remote]), others, len(others))
    return bool((1 + gap / excesses.sum()) ** -len(excesses) > _NEXT_PROBABILITY)


def _log_gap(size: float, others: Array, count: int) -> tuple[float, Array]:
    """In logs: the gap beyond the sorted others, and their tail over its threshold."""
    top = others[-max(int(_TAIL_SHARE * count), _FEWEST_TAIL) :]
    logs = np.log(top.clip(ROUNDING * top[-1]))
    return np.log(size) - logs[-1], logs[1:] - logs[0]


def _without_last_code(sizes: Array) -> Array:
    """Drop a nearer code, such as 99 beside 999999, that would pass for a tail."""
    below = sizes[sizes < (1 - ROUNDING) * sizes[-1]]
    is_apart = ROUNDING < below.max(initial=0) / sizes[-1] < _CODE_RATIO
    return below if is_apart and len(sizes) - len(below) > 1 else sizes
