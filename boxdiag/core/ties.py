"""Responses that no continuous law describes: ratings, counts, zeros and ones."""

import re
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array

_FEWEST_VALUES = 12  # of a response that is to have a continuous law
_ROWS_A_VALUE = 3  # on average, before so few values count as a scale
# The rows with one response that make it tied; their share; and that at a floor.
_FEWEST_TIES, _MOST_TIED, _AT_A_LIMIT = 5, 1 / 3, 0.03
# The largest shares of the rows, at each end, that can be far off and can be codes.
_MOST_OFF, _MOST_CODES = 0.2, 0.4
# A gap that ends a scale, over the scale's width: before any value, and before a code.
# After a common value, the second is over the last step instead.
_GAP, _CODE_GAP = 10, 2
_CODE = r"-\d+|8+|9+|77+|9+[5-8]"  # the usual ways to write that an answer is missing
_MOST_NEGATIVE = 3  # distinct codes
# A repeated value is no floor if it lies so many of the other rows' median absolute
# deviations beyond this quantile of them.
_LONE, _EDGE = 3, 0.02


class Ties(NamedTuple):
    """How a response ties.

    Attributes
    ----------
    has_limit : bool
        Whether many rows share a floor or a ceiling.
    is_fine : bool
        Whether the other rows take many values, as a top-coded price does.
    codes : (n,) boolean array
        The rows that are far off the scale of the rest, such as 99 among ratings.
    """

    has_limit: bool
    is_fine: bool
    codes: Array

    @property
    def reason(self) -> str:
        where = (
            " at a floor or a ceiling" if self.has_limit else ", as on a short scale,"
        )
        return f"So many responses tie{where} that no continuous law describes them."


def find_ties(response: Array) -> Ties | None:
    """None if the response, less any codes, can pass for continuous."""
    codes = _off_the_scale(response)
    rest = response[~codes]
    counts, n = np.unique(rest, return_counts=True)[1], len(rest)
    is_short = len(counts) <= min(_FEWEST_VALUES, n / _ROWS_A_VALUE)
    has_limit = _has_floor(rest) or _has_floor(-rest)
    is_coarse = is_short or counts.max() >= max(_FEWEST_TIES, _MOST_TIED * n)
    return Ties(has_limit, not is_coarse, codes) if is_coarse or has_limit else None


def _is_common(counts: Array | int, n: int) -> Array:
    return np.asarray(counts) >= max(_FEWEST_TIES, _AT_A_LIMIT * n)


def _has_floor(response: Array) -> bool:
    others, n = response[response > (least := response.min())], len(response)
    if not _is_common(n - len(others), n):
        return False
    if n - len(others) > _MOST_OFF * n:
        return True
    spread = np.median(np.abs(others - np.median(others)))
    return bool(not spread or np.quantile(others, _EDGE) - least <= _LONE * spread)


def _off_the_scale(response: Array) -> Array:
    values, counts = np.unique(response, return_counts=True)
    is_code = values % 1 == 0
    is_code[_FEWEST_VALUES:-_FEWEST_VALUES] = False  # only the ends can be
    is_code[is_code] = [bool(re.fullmatch(_CODE, f"{x:.0f}")) for x in values[is_code]]
    # High codes come last. Negative ones come first, and are few.
    is_low = np.sum(values < 0) <= _MOST_NEGATIVE
    is_code &= np.where(values < 0, is_low, values > np.median(response))
    top = _last_on_scale(values, counts, is_code)
    bottom = -_last_on_scale(-values[::-1], counts[::-1], is_code[::-1])
    return (response > top) | (response < bottom)


def _last_on_scale(values: Array, counts: Array, is_code: Array) -> float:
    """The value before the first gap that is far too wide for the scale below it."""
    n, below, gaps = counts.sum(), np.cumsum(counts)[:-1], np.diff(values)
    widths, steps = values[:-1] - values[np.argmin(is_code)], np.r_[np.inf, gaps[:-1]]
    is_far = (gaps >= _GAP * widths) & (below >= (1 - _MOST_OFF) * n)
    is_apart = gaps >= _CODE_GAP * np.where(_is_common(counts[:-1], n), steps, widths)
    is_coded = np.logical_and.accumulate(is_code[::-1])[::-1][1:]
    ends = is_far | (is_coded & is_apart & (below >= (1 - _MOST_CODES) * n))
    # Zeros and a few other values do not yet show how wide the scale is.
    others = below - np.maximum.accumulate(counts)[:-1]
    beyond = np.arange(len(gaps), 0, -1)
    ends &= (widths > 0) & (others >= np.maximum(_ROWS_A_VALUE * beyond, _FEWEST_TIES))
    return float(np.min(values[:-1][ends], initial=np.inf))
