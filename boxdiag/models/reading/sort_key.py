"""Detection of a correlate of the response, such as a total, that sorts the rows."""

import re

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import SortKey
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.frames import as_floats, names_in, numeric_columns

_SAMPLE_SIZE, _MIN_MOVES = 2000, 20  # rows, and steps among them that are not ties
_MONOTONE = 0.95  # share of the steps
_MIN_CORRELATION = 0.7  # the least rank correlation with the response
_TIME = re.compile(r"(?i)time|date|year|quarter|month|week|day|hour|period|^(t|yr)$")


def find(
    columns: Columns, used: Array, response: Array, terms: pd.Index
) -> SortKey | None:
    """Look among the columns that are neither regressors nor named as times."""
    if columns.frame is None:
        return None
    regressors = names_in(terms)
    start = max(len(columns.frame) - _SAMPLE_SIZE, 0) // 2
    sample = numeric_columns(columns.frame.iloc[start : start + _SAMPLE_SIZE])
    steps = np.diff(as_floats(sample), axis=0)
    rises, falls = np.sum(steps > 0, axis=0), np.sum(steps < 0, axis=0)
    moves = np.maximum(rises, falls)
    is_monotone = (moves >= _MIN_MOVES) & (moves >= _MONOTONE * (rises + falls))
    for name in sample.columns[is_monotone]:
        if name in regressors or _TIME.search(str(name)):
            continue
        values = as_floats(pd.Series(columns.get("", name)))[used]
        thin = np.s_[:: 1 + len(values) // _SAMPLE_SIZE]
        if _is_correlated(values[thin], response[thin]) and not _is_counter(values):
            return SortKey(str(name), values)
    return None


def _is_correlated(values: Array, response: Array) -> bool:
    if not (np.ptp(values) > 0 and np.ptp(response) > 0):  # as with a missing value
        return False
    return bool(abs(stats.spearmanr(values, response).statistic) >= _MIN_CORRELATION)


def _is_counter(values: Array) -> bool:
    """Return whether most steps are equal, as for a row number or a clock."""
    moves = np.diff(values)
    moves = moves[moves != 0]
    return bool(np.isclose(moves, np.median(moves), 0.1, 0).mean() > _MONOTONE)
