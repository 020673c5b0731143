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
_CODE_RATIO = 0.25  # the next value's distance from the median, over a code's
ROUNDING, _TIED = 1e-6, 1e-12  # of a variable's range


def find_remote(values: Array) -> Array:
    """Mark the values beyond the first gap, or else a wide one, if most are far."""
    ordered = _thinned(np.sort(values))
    lower, upper = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    for ratio in 1, GAP:
        # Each side is judged without the other, which may have codes of its own.
        low = bulk_limits(ordered.clip(max=upper), ratio)[0]
        high = bulk_limits(ordered.clip(min=lower), ratio)[1]
        if not (is_beyond := (values < low) | (values > high)).any():
            break
        distances = distances_outside(values, is_beyond)
        if np.mean(distances[is_beyond] < GAP) <= _NEAR_SHARE:
            is_remote = distances > GAP / 2
            return is_remote & (
                are_repeated(values, is_remote) or not _is_long_tail(values, is_remote)
            )
    return np.zeros(len(values), dtype=bool)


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


def are_repeated(values: Array, is_remote: Array) -> bool:
    """Whether the remote values repeat more than the others, as codes do."""
    remote, other = (
        np.median(distinct(np.sort(values[x]))[1]) for x in (is_remote, ~is_remote)
    )
    return bool(remote >= 2 * other)


def _thinned(ordered: Array) -> Array:
    """Thin the median's copies to the others' number, so that zeros hide no gap."""
    is_median = np.abs(ordered - ordered[len(ordered) // 2]) <= _TIED * np.ptp(ordered)
    most = max(np.count_nonzero(~is_median), _FEWEST_TAIL)
    return ordered[~is_median | (np.cumsum(is_median) <= most)]


def _is_long_tail(values: Array, is_remote: Array) -> bool:
    """Whether a Pareto tail, by Hill's estimator, could reach the remote values."""
    sizes = np.abs(values - np.median(values))
    count = max(int(_TAIL_SHARE * len(values)), _FEWEST_TAIL)
    top = _without_last_code(np.sort(sizes[~is_remote]))[-count:]
    logs = np.log(top.clip(ROUNDING * top[-1]))
    log_gap = np.log(np.median(sizes[is_remote])) - logs[-1]
    return bool(log_gap < -np.log(_TAIL_PROBABILITY) * np.mean(logs[1:] - logs[0]))


def _without_last_code(sizes: Array) -> Array:
    """Drop a nearer code, such as 99 beside 999999, that would pass for a tail."""
    below = sizes[sizes < (1 - ROUNDING) * sizes[-1]]
    is_apart = ROUNDING < below.max(initial=0) / sizes[-1] < _CODE_RATIO
    return below if is_apart and len(sizes) - len(below) > 1 else sizes
