"""Detection of ties in a response: rounding, censoring, heaping and repeated codes.

Only the gaps between the values and their counts are read, so neither the response's
origin nor its unit matters.
"""

from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array

# A value is tied if it has this count and this share of the rows. In a tiny sample, a
# quarter of the rows are enough.
_MIN_TIES, _TIED_SHARE, _TINY_SHARE = 5, 0.02, 0.25
# A coarse scale has at most this many values, with this many rows for each; or it has
# one value that holds this share of the rows.
_SCALE_VALUES, _ROWS_PER_VALUE, _LARGE_SHARE = 12, 3, 1 / 3
# A gap ends the scale if its ratio to the previous step exceeds the first number, and
# the second times the share of rows beyond it. It must also be this share of the
# scale's width, as measured from a quantile at the other end.
_GAP_STEPS, _GAP_STEPS_PER_SHARE = 3.01, 35
_GAP_WIDTHS, _FAR_QUANTILE = 0.79, 0.1
# A gap beside a rare value may only be steps of the grid that no row happened to take.
# So a value's interval spans one typical step for each such share of the rows.
_SHARE_PER_STEP = 0.05
# A heap holds this share of the rows, and this multiple of its neighbours' count.
_HEAP_SHARE, _HEAP_RATIO = 0.1, 3
_HEAP_REACH = 0.75  # of the rows on one side, over which a heap may at most be spread
# Rows pile up at a limit if they are this multiple of the next value's count. A large
# share needs no such contrast.
_PILE_RATIO = 2
_CODE_GAP = 5  # median absolute deviations from any other value, for a repeated code


class Ties(NamedTuple):
    """Interval limits for each row's latent response; equal unless the row is tied.

    Attributes
    ----------
    lower, upper : (n,) arrays
        One is infinite at a floor or a ceiling.
    is_off_scale : (n,) boolean array
        The rows beyond a gap that is no step of the scale, such as 99 among ratings.
    is_coarse : bool
        Whether the response has few values, or one that a large share of rows hold.
    """

    lower: Array
    upper: Array
    is_off_scale: Array
    is_coarse: bool

    @property
    def is_censored(self) -> Array:
        """Mark the rows at a floor or a ceiling."""
        return np.isinf(self.upper - self.lower)

    @property
    def is_discrete(self) -> bool:
        """Whether no continuous distribution could describe the recorded values."""
        return self.is_coarse or bool(self.is_censored.any())


def find_ties(response: Array) -> Ties | None:
    """Return the intervals that tied responses stand for, or None if none is tied."""
    n = len(response)
    values, counts = np.unique(response, return_counts=True)
    min_count = max(min(_MIN_TIES, _TINY_SHARE * n), _TIED_SHARE * n, 3)
    if len(values) == 1 or counts.max() < min_count:
        return None
    stop = _count_on_scale(values, counts, min_count)
    start = len(values) - _count_on_scale(-values[::-1], counts[::-1], min_count)
    tied = start + np.flatnonzero(counts[start:stop] >= min_count)
    if not len(tied) or stop - start < 2:
        return None

    lower, upper = values.astype(float), values.astype(float)
    gaps = np.diff(values[start:stop])
    step = np.median(gaps[np.r_[tied - start - 1, tied - start].clip(0, len(gaps) - 1)])
    for i in tied:
        sides = np.arange(i - 1, start - 1, -1), np.arange(i + 1, stop)
        # An extreme value is open at its far end, so it needs no widening as a heap.
        is_heap = all(map(len, sides)) and counts[i] >= _HEAP_SHARE * n
        is_heap = is_heap and counts[i] > _HEAP_RATIO * (counts[i - 1] + counts[i + 1])
        heap = counts[i] * is_heap
        max_width = step * max(counts[i] / n / _SHARE_PER_STEP, 1)
        down, up = (
            _half_width(np.abs(values[side] - values[i]), counts[side], heap, max_width)
            for side in sides
        )
        lower[i], upper[i] = values[i] - down, values[i] + up
    is_short = stop - start <= min(_SCALE_VALUES, n / _ROWS_PER_VALUE)
    is_coarse = bool(is_short or counts[tied].max() >= _LARGE_SHARE * n)
    which = values.searchsorted(response)
    is_off_scale = (which < start) | (which >= stop)
    return Ties(lower[which], upper[which], is_off_scale, is_coarse)


def find_censoring(response: Array) -> Array:
    """Return -1 for each row at a floor, 1 at a ceiling, and otherwise 0."""
    sides = 1.0 * _is_pile(response) - _is_pile(-response)
    ties = find_ties(response) if np.count_nonzero(sides) > 2 else None
    return sides * ties.is_censored if ties else 0 * response


def find_codes(response: Array, gap: float = _CODE_GAP) -> Array:
    """Mark the rows that repeat a value, such as 999, with this gap on both sides."""
    values, counts = np.unique(response, return_counts=True)
    steps = np.diff(values, prepend=-np.inf, append=np.inf)
    # If most rows share one value, only the steps between the others show the scale.
    spread = np.median(np.abs(response - np.median(response)))
    spread = spread or np.sort(steps)[len(values) // 4]
    is_isolated = np.minimum(steps[1:], steps[:-1]) > gap * spread
    return np.isin(response, values[is_isolated & (counts > 1)])


def largest_tie(response: Array) -> int:
    """Count the rows that hold the commonest value."""
    return int(np.unique(response, return_counts=True)[1].max())


def rounding_variance(response: Array, unit: Array | float) -> Array | float:
    """Return the variance, in `unit`, of rounding to the smallest gap in values."""
    return (np.diff(np.unique(response)).min(initial=np.inf) / unit) ** 2 / 12


def _is_pile(y: Array) -> Array:
    """Mark the rows at the largest value, if they stand out from the next."""
    is_top = y == y.max()
    next_count = np.sum(y == y[~is_top].max())
    stands_out = is_top.sum() > _PILE_RATIO * next_count
    return is_top & (stands_out or is_top.mean() >= _LARGE_SHARE)


def _half_width(distances: Array, counts: Array, heap: int, max_width: float) -> float:
    """Return half the gap to the next value on one side; or more, to spread a heap.

    Left as a spike, 40 hours a week would make outliers of all the other answers.
    """
    if not len(distances):
        return np.inf
    passed = np.cumsum(counts)
    position = passed.searchsorted(min(heap / 2, _HEAP_REACH * passed[-1]))
    return (distances[position] if position else min(distances[0], max_width)) / 2


def _count_on_scale(values: Array, counts: Array, min_count: float) -> int:
    """Count the sorted values that come before a gap that ends the scale."""
    gaps, below = np.diff(values), np.cumsum(counts) / counts.sum()
    steps = np.r_[np.inf, gaps[:-1]]
    # Zeros and a few untied values do not yet show how wide the scale is.
    heaps = np.maximum.accumulate(counts) * (counts < min_count) / counts.sum()
    beyond = ((1 - below) / (1 - heaps))[:-1]
    widths = values[:-1] - values[below.searchsorted(_FAR_QUANTILE)]
    is_wide = gaps > steps * np.maximum(_GAP_STEPS, _GAP_STEPS_PER_SHARE * beyond)
    ends = is_wide & (gaps > _GAP_WIDTHS * widths) & (beyond < _LARGE_SHARE)
    return int(ends.argmax()) + 1 if ends.any() else len(values)
