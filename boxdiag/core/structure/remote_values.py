"""Detection of values so far beyond a variable's others that no tail explains them."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.structure.leverage_points import bulk_limits
from boxdiag.core.structure.variance_scores import distinct

# Remote values lie beyond a gap, and all but this share are so many times the others'
# range away. That spares doses that rise by factors of ten.
_NEAR_SHARE, GAP = 0.25, 15
FARTHEST_VALID = 1500  # ranges, which is beyond the cube of a tenfold dose
# A variable's tail is this share of its values, or at least so many. It explains any
# gap that it would leave with this probability.
_TAIL_SHARE, _FEWEST_TAIL, _TAIL_PROBABILITY = 0.1, 5, 1e-3
# A few values may be nearer, like 99 among years of schooling. These are their largest
# share, and their least distance in the others' ranges and in the others' widest steps.
_FEW, _LEAST_RANGES, _LEAST_STEPS = 0.1, 3, 20
# So many repeated values may be codes in any share of the rows, like 9 beside 0 and 1.
# Their least distance, in ranges and in steps, spares doses that rise fivefold.
_MOST_CODES, _CODE_RANGES, _CODE_STEPS = 3, 1.5, 5
# In a balanced design, this share of the levels are within this factor in size.
_BALANCED_SHARE, _BALANCED_RATIO = 0.75, 2
_ARM_SHARE = 0.25  # of the rows, above which repeated values may be an arm or a wave
_OFF_SCALE_PROBABILITY = 0.025  # with which a tail must leave their gap, to explain it
_CODE_RATIO = 0.25  # the next value's distance from the median, over a code's
ROUNDING, _TIED = 1e-6, 1e-12  # of a variable's range


class Remote(NamedTuple):
    """Marks some remote values, and says what suggests that they are mistakes.

    If they `may_be_arm`, they are so many or so near that they may be valid.
    """

    rows: Array
    is_repeated: bool
    is_off_scale: bool
    may_be_arm: bool = False


def find_remote(values: Array) -> list[Remote]:
    """Find the values far beyond the others, then nearer, then repeated ones."""
    found, ordered = [], np.sort(values)
    searches = [_far, _near] if _beyond_gap(ordered, 1).any() else []
    for find in *searches, _repeated:
        if group := find(ordered):
            found.append(group._replace(rows=np.isin(values, ordered[group.rows])))
            ordered = ordered[~group.rows]
    return found


def _far(ordered: Array) -> Remote | None:
    """Find the values beyond the first gap, or else a wide one, if most are far."""
    for ratio in 1, GAP:
        if not (rows := _beyond_gap(ordered, ratio)).any():
            break
        distances = distances_outside(ordered, rows)
        if np.mean(distances[rows] < GAP) <= _NEAR_SHARE:
            rows = distances > GAP / 2
            is_repeated = _are_repeated(ordered, rows)
            if is_repeated or not _is_long_tail(ordered, rows, _TAIL_PROBABILITY):
                is_off_scale = rows.mean() <= _FEW and _are_off_scale(ordered, rows)
                return Remote(rows, is_repeated, bool(is_off_scale))
            break
    return None


def _near(ordered: Array) -> Remote | None:
    """Find a few values that are off the others' scale."""
    rows = _beyond_gap(ordered, _LEAST_RANGES)
    rows &= distances_outside(ordered, rows) > _LEAST_RANGES
    if 0 < rows.mean() <= _FEW and _are_off_scale(ordered, rows):
        return Remote(rows, _are_repeated(ordered, rows), is_off_scale=True)
    return None


def _repeated(ordered: Array) -> Remote | None:
    """Find repeated values beyond a gap, by counting each distinct value once."""
    levels, counts = distinct(ordered)
    is_code = _outermost_beyond_gap(levels)
    if not np.any(counts[is_code] > 1):
        return None
    rows = is_code.repeat(counts)
    distance = distances_outside(levels, is_code)[is_code].min()
    if counts.min() == counts.max() and distance < GAP:  # a designed experiment
        return None
    is_off_scale = distance > _LEAST_RANGES and _are_off_scale(ordered, rows)
    if rows.mean() > 0.5 and distance < GAP and not is_off_scale:
        return None  # a few close values are no scale for the majority
    ratios = counts[~is_code] / counts[is_code].mean()
    is_alike = np.maximum(ratios, 1 / ratios) <= _BALANCED_RATIO
    is_balanced = is_alike.mean() >= _BALANCED_SHARE
    is_zero = np.abs(levels[is_code]).min() < ROUNDING * np.ptp(levels[~is_code])
    is_arm = is_balanced or is_zero or rows.mean() > _ARM_SHARE
    return Remote(rows, True, bool(is_off_scale and not is_arm), may_be_arm=True)


def _outermost_beyond_gap(levels: Array) -> Array:
    """Mark as many of the outermost distinct values as a gap parts from the rest."""
    places, steps = np.arange(len(levels)), np.diff(levels)
    is_beyond = np.zeros(len(levels), dtype=bool)
    for below, above in sorted(product(range(_MOST_CODES + 1), repeat=2), key=sum):
        last = len(levels) - 1 - above
        if not 0 < below + above <= _MOST_CODES or last <= below:
            continue
        gap = steps[[below - 1] * (below > 0) + [last] * (above > 0)].min()
        width = levels[last] - levels[below]
        is_wide = gap > _CODE_RANGES * width and width > ROUNDING * abs(levels[last])
        if is_wide and gap > (_CODE_STEPS + ROUNDING) * steps[below:last].max():
            is_beyond = (places < below) | (places > last)
    return is_beyond


def _are_off_scale(ordered: Array, is_remote: Array) -> bool:
    """Whether the remote values follow a step unlike any between the rest.

    That spares doses, whose steps grow.
    """
    others = ordered[~is_remote]
    steps = np.diff(others) / max(np.ptp(others), TINY)
    if np.count_nonzero(steps > ROUNDING) + 1 < _FEWEST_TAIL:
        return False
    gap = distances_outside(ordered, is_remote)[is_remote].min()
    is_tail = _is_long_tail(ordered, is_remote, _OFF_SCALE_PROBABILITY)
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


def _are_repeated(ordered: Array, is_remote: Array) -> bool:
    """Whether the remote values repeat more than the others, as codes do."""
    remote, other = (
        np.median(distinct(ordered[x])[1]) for x in (is_remote, ~is_remote)
    )
    return bool(remote >= 2 * other)


def _beyond_gap(ordered: Array, ratio: float) -> Array:
    """Judge each side without the other, which may have codes of its own."""
    thinned = _thinned(ordered)
    lower, upper = thinned[len(thinned) // 4], thinned[-1 - len(thinned) // 4]
    low = bulk_limits(thinned.clip(max=upper), ratio)[0]
    high = bulk_limits(thinned.clip(min=lower), ratio)[1]
    return (ordered < low) | (ordered > high)


def _thinned(ordered: Array) -> Array:
    """Thin the median's copies to the others' number, so that zeros hide no gap."""
    is_median = np.abs(ordered - ordered[len(ordered) // 2]) <= _TIED * np.ptp(ordered)
    most = max(np.count_nonzero(~is_median), _FEWEST_TAIL)
    return ordered[~is_median | (np.cumsum(is_median) <= most)]


def _is_long_tail(values: Array, is_remote: Array, probability: float) -> bool:
    """Whether a Pareto tail, by Hill's estimator, could reach the remote values."""
    sizes = np.abs(values - np.median(values[~is_remote]))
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
