"""The user's new rows, placed among an error model's groups and series."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.dtypes import numpy_column
from boxdiag.core.structure.time_order import TimeOrder
from boxdiag.core.structure.times import steps_ahead
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.pilot import Rows
from boxdiag.estimation.model.request import Request

# Takes a name to that column of the new rows, if they have it; and None to their index.
Lookup = Callable[[object], pd.Series | None]


class NewData(NamedTuple):
    """Rows to predict at.

    Attributes
    ----------
    last, lags : arrays
        The last fitted row of each one's series, and the time since; infinite if the
        row is no forecast.
    """

    rows: Rows
    last: Array
    lags: Array


def fitted_data(
    model: ErrorModel, weights: Array | None = None, is_missing: Array | None = None
) -> NewData:
    """The fitted rows, each in its own group, and none of them a forecast.

    `is_missing` marks where to put rows of NaN among them.
    """
    rows = model.pilot.rows
    if is_missing is not None:
        rows = rows.take((np.cumsum(~is_missing) - 1).clip(0))
        rows = replace(rows, basis=np.where(is_missing[:, None], np.nan, rows.basis))
    if weights is not None:
        ratios = np.sqrt(weights) / rows.root_weights
        dummies = (
            None if rows.dummies is None else sparse.csc_array(rows.dummies * ratios)
        )
        basis = rows.basis * ratios[:, None]
        rows = replace(
            rows, basis=basis, root_weights=np.sqrt(weights), dummies=dummies
        )
    count = len(rows.basis)
    return NewData(rows, np.full(count, -1), np.full(count, np.inf))


def new_data(
    model: ErrorModel,
    request: Request,
    design: Array,
    weights: Array,
    dummies: sparse.csc_array | None,
    lookup: Lookup,
    steps: Array | None,
) -> NewData:
    """Locate new rows. `steps` may say how far ahead each is, in place of its time."""
    base, others, count = model.pilot.base, {}, len(design)
    for name in model.pilot.rows.others:
        column = lookup(name)
        if column is None and model.variance and name in request.variance:
            raise ValueError(
                f"The variance depends on {name!r}, so the new rows need that column. "
                "To predict, give variance= as a column's name."
            )
        others[name] = np.broadcast_to(np.nan if column is None else column, count)
    root_weights = np.sqrt(weights)
    design = design * root_weights[:, None]
    if dummies is not None:
        design = base.regression.within_rows(design, dummies)

    codes, groups = np.zeros(model.nobs, dtype=int), np.zeros(count, dtype=int)
    if request.groups is not None:
        codes, labels = pd.factorize(request.groups[base.regression.used])
        column = None if request.groups.name is None else lookup(request.groups.name)
        groups = np.full(count, -1)
        if column is not None:
            groups = pd.Index(labels).get_indexer(column)
    last, lags = np.full(count, -1), np.full(count, np.inf)
    if correlation := model.correlation:
        ends = np.empty(codes.max() + 1, dtype=int)
        ends[codes[correlation.order]] = correlation.order
        last = ends[groups]
        if not request.is_serial:  # so the rows' order was only assumed
            steps = np.zeros(count)
        elif steps is None:
            order = correlation.time_order
            steps = _steps(base.regression, order, request.order_by, lookup, last)
        elif (groups < 0).any():
            raise ValueError(
                "To forecast in a panel, each new row must name one of the fitted "
                "groups."
            )
        lags = np.where((steps > 0) & (groups >= 0), steps, np.inf)
    rows = Rows(design @ base.to_params, root_weights, base.raw_design, others, dummies)
    return NewData(rows, last, lags)


def _steps(
    regression: Regression,
    order: TimeOrder,
    order_by: pd.Series | None,
    lookup: Lookup,
    last: Array,
) -> Array:
    """Count the steps from each series' last row to each new row; zero if unknown."""
    if order_by is None:
        old = numpy_column(pd.Series(regression.labels.get_level_values(-1)))
        new = lookup(None)
    else:
        old = order_by[regression.used]
        new = None if order_by.name is None else lookup(order_by.name)
    if new is None:
        return np.zeros(len(last))
    step = order.step if order.clock == "steps" else None
    return steps_ahead(old, new, last, order.pairs, step, are_labels=order_by is None)
