"""A close relative of the response by which the frame is sorted, such as a total."""

import re

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import SortKey
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.frames import names_in, numeric_columns

_SAMPLED, _FEWEST_MOVES = 2000, 20  # rows, and steps among them that are not ties
_ONE_WAY = 0.95  # of the steps
_CLOSE = 0.7  # the least rank correlation with the response
_TIME = re.compile(r"(?i)time|date|year|quarter|month|week|day|hour|period|^(t|yr)$")


def find(
    columns: Columns, used: Array, response: Array, terms: pd.Index
) -> SortKey | None:
    """Look among the columns that are neither regressors nor named as times."""
    if columns.frame is None:
        return None
    regressors = names_in(terms)
    start = max(len(columns.frame) - _SAMPLED, 0) // 2
    sample = numeric_columns(columns.frame.iloc[start : start + _SAMPLED])
    steps = np.diff(sample.to_numpy(float, na_value=np.nan), axis=0)
    rises, falls = np.sum(steps > 0, axis=0), np.sum(steps < 0, axis=0)
    most = np.maximum(rises, falls)
    is_one_way = (most >= _FEWEST_MOVES) & (most >= _ONE_WAY * (rises + falls))
    for name in sample.columns[is_one_way]:
        if name in regressors or _TIME.search(str(name)):
            continue
        values = pd.Series(columns.get("", name)).to_numpy(float, na_value=np.nan)[used]
        some = np.s_[:: 1 + len(values) // _SAMPLED]
        if _is_relative(values[some], response[some]) and not _counts(values):
            return SortKey(str(name), values)
    return None


def _is_relative(values: Array, response: Array) -> bool:
    if not (np.ptp(values) > 0 and np.ptp(response) > 0):  # as with a missing value
        return False
    return bool(abs(stats.spearmanr(values, response).statistic) >= _CLOSE)


def _counts(values: Array) -> bool:
    """Whether most moves are alike, as those of a row number or a clock are."""
    moves = np.diff(values)
    moves = moves[moves != 0]
    return bool(np.isclose(moves, np.median(moves), 0.1, 0).mean() > _ONE_WAY)
