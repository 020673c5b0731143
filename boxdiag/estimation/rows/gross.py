"""Rows that a wide gap parts from the rest, and that are bad under any law."""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.search import best_fit_among

_GAP = 2.5  # the ratio of an error to the next smaller, at which a tail ends
_BULK = 0.75  # the quantile of the errors' sizes, from which a tail runs


def end_of_tail(errors: Array, start: float) -> float:
    """The largest error that can be reached from `start` with no such gap."""
    tail = np.r_[start, np.sort(errors[errors > start]), np.inf]
    return float(tail[np.argmax(tail[1:] > _GAP * tail[:-1])])


def gross_errors(model: Model, among: Array) -> Array:
    """Mark those beyond the end of a robust fit's tails."""
    sizes = np.abs(model.residuals(best_fit_among(model, among)[0][0]))
    start = np.quantile(sizes[among], _BULK)
    return sizes > end_of_tail(sizes[among], start)
