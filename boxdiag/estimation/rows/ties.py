"""Responses that no continuous law describes: ratings, counts, zeros and ones."""

from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array

_FEWEST_VALUES = 12  # of a response that is to have a continuous law
_ROWS_A_VALUE = 3  # on average, before so few values count as a scale
# The rows with one response that make it tied; their share; and that at a floor.
_FEWEST_TIES, _MOST_TIED, _AT_A_LIMIT = 5, 1 / 3, 0.03
_MOST_CODES = 0.2  # of the rows, at each end
# A gap that ends a scale, over the scale's width: after a common value, and a rare one.
_GAP, _OPEN_GAP = 2, 5
# A repeated value is no floor if it lies so many of the other rows' median absolute
# deviations beyond this quantile of them.
_LONE, _EDGE = 3, 0.02


class Ties(NamedTuple):
    """How a response ties.

    Attributes
    ----------
    has_limit : bool
        Whether many rows share a floor or a ceiling.
    codes : (n,) boolean array
        The rows that are far off the scale of the rest, such as 99 among ratings.
    """

    has_limit: bool
    codes: Array

    @property
    def reason(self) -> str:
        where = (
            " at a floor or a ceiling" if self.has_limit else ", as on a short scale,"
        )
        return f"So many responses tie{where} that no continuous law describes them."


def find_ties(response: Array) -> Ties | None:
    """None if the response, less any codes, can pass for continuous."""
    codes = _above_scale(response) | _above_scale(-response)
    rest = response[~codes]
    counts, n = np.unique(rest, return_counts=True)[1], len(rest)
    is_short = len(counts) <= min(_FEWEST_VALUES, n / _ROWS_A_VALUE)
    has_limit = _has_floor(rest) or _has_floor(-rest)
    if is_short or has_limit or counts.max() >= max(_FEWEST_TIES, _MOST_TIED * n):
        return Ties(has_limit, codes)
    return None


def _is_common(counts: Array | int, n: int) -> Array:
    return np.asarray(counts) >= max(_FEWEST_TIES, _AT_A_LIMIT * n)


def _has_floor(response: Array) -> bool:
    others, n = response[response > (least := response.min())], len(response)
    if not _is_common(n - len(others), n):
        return False
    if n - len(others) > _MOST_CODES * n:
        return True
    spread = np.median(np.abs(others - np.median(others)))
    return bool(not spread or np.quantile(others, _EDGE) - least <= _LONE * spread)


def _above_scale(response: Array) -> Array:
    """Mark the rows beyond the first gap that is far wider than the scale below it."""
    values, counts = np.unique(response, return_counts=True)
    below, gaps = np.cumsum(counts)[:-1], np.diff(values)
    start = np.quantile(response, _MOST_CODES, method="lower")
    widths = np.maximum(values[:-1] - start, np.r_[0, gaps[:-1]])
    ends = (
        gaps
        >= widths * np.where(_is_common(counts, len(response)), _GAP, _OPEN_GAP)[:-1]
    )
    ends &= below >= (1 - _MOST_CODES) * len(response)
    # Zeros and a few other values do not yet show how wide the scale is.
    others = below - np.maximum.accumulate(counts)[:-1]
    ends &= others >= np.maximum(
        _ROWS_A_VALUE * np.arange(len(gaps), 0, -1), _FEWEST_TIES
    )
    return response > np.min(values[:-1][ends], initial=np.inf)
