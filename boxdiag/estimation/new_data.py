"""The user's new rows, placed among a composed model's groups and series."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.dtypes import numpy_column
from boxdiag.core.neighbours import is_calendar, read_times
from boxdiag.core.row_order import DATES
from boxdiag.estimation.compose import Request
from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.discrepancies.variance import Variance
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.pilot import Rows

# Takes a name to that column of the new rows, if they have it; and None to their index.
Lookup = Callable[[object], pd.Series | None]

_TIMES = {"integer", "floating", "string", *DATES}  # kinds of label that may be times
_WORKING_DAYS = 5


class NewData(NamedTuple):
    """Rows to predict at.

    Attributes
    ----------
    groups : integer array
        Each row's place among the fitted groups, or -1 if it has none.
    last, lags : arrays
        The last fitted row of each one's series, and the time since; infinite if the
        row is no forecast.
    """

    rows: Rows
    groups: Array
    last: Array
    lags: Array


def fitted_data(model: ErrorModel, weights: Array | None = None) -> NewData:
    """The fitted rows, each in its own group, and none of them a forecast."""
    rows = model.pilot.rows
    cluster = model.find(Cluster)
    nowhere = np.full(model.nobs, -1)
    if weights is not None:
        basis = rows.basis * (np.sqrt(weights) / rows.root_weights)[:, None]
        rows = Rows(basis, np.sqrt(weights), rows.coordinates, rows.others)
    groups = cluster.groups if cluster else nowhere
    return NewData(rows, groups, nowhere, np.full(model.nobs, np.inf))


def new_data(
    model: ErrorModel,
    request: Request,
    design: Array,
    weights: Array,
    lookup: Lookup,
    steps: Array | None,
) -> NewData:
    """`steps` says how far ahead each row lies, in place of its time."""
    base, others, count = model.pilot.base, {}, len(design)
    for name in request.variance if model.find(Variance) else ():
        if (column := lookup(name)) is None:
            raise ValueError(
                f"The variance depends on {name!r}, so the new rows need that column. "
                "To predict, give variance= as a column's name."
            )
        others[name] = column.to_numpy()
    root_weights = np.sqrt(weights)
    basis = design @ base.to_params * root_weights[:, None]
    rows = Rows(basis, root_weights, base.coordinates, others)

    codes, groups = np.zeros(model.nobs, dtype=int), np.zeros(count, dtype=int)
    if request.groups is not None:
        codes, labels = pd.factorize(request.groups[base.regression.used])
        own = None if request.groups.name is None else lookup(request.groups.name)
        groups = (
            np.full(count, -1) if own is None else pd.Index(labels).get_indexer(own)
        )
    last, lags = np.full(count, -1), np.full(count, np.inf)
    if serial := model.find(Serial):
        ends = np.empty(codes.max() + 1, dtype=int)
        ends[codes[serial.neighbours.order]] = serial.neighbours.order
        last = ends[groups]
        if "ar1" not in request.chances:  # so the rows' order was only assumed
            steps = np.zeros(count)
        elif steps is None:
            steps = _steps(model, serial, request.order_by, lookup, last)
        elif (groups < 0).any():
            raise ValueError("A forecast in a panel needs each new row's fitted group.")
        lags = np.where((steps > 0) & (groups >= 0), steps, np.inf)
    return NewData(
        rows, groups if model.find(Cluster) else np.full(count, -1), last, lags
    )


def _steps(
    model: ErrorModel,
    serial: Serial,
    order_by: pd.Series | None,
    lookup: Lookup,
    last: Array,
) -> Array:
    """From each series' last row to each new one; zero where that is not known."""
    regression, unknown = model.pilot.base.regression, np.zeros(len(last))
    if order_by is None:
        old = numpy_column(pd.Series(regression.labels.get_level_values(-1)))
        new = lookup(None)
    else:
        old = order_by[regression.used]
        new = None if order_by.name is None else lookup(order_by.name)
    if new is None:
        return unknown
    kinds = {pd.api.types.infer_dtype(x) for x in (old, new)}
    if order_by is None and (len(kinds) > 1 or not kinds <= _TIMES):
        return unknown
    if isinstance(old.dtype, pd.CategoricalDtype) and old.cat.ordered:
        new = new.astype(old.dtype)
    try:
        old, new = read_times(old)[0], read_times(new)[0]
    except ValueError:
        if order_by is None:  # the labels are names
            return unknown
        raise
    times = _as_numbers(_joined(old, new), len(old))
    earlier, later = serial.neighbours.pairs
    gaps = times[later] - times[earlier]
    steps = np.nan_to_num(times[len(old) :] - times[last])
    if serial.neighbours.clock == "steps":
        return steps / serial.neighbours.step
    # A new frame is numbered from zero, so numbers are times only if they all go on.
    is_renumbered = not kinds & DATES and (steps <= 0).any()
    if order_by is None and ((gaps <= 0).any() or is_renumbered):
        return unknown
    return np.where(steps > 0, np.round(steps / np.median(gaps)).clip(1), 0)


def _joined(old: pd.Series, new: pd.Series) -> pd.Series:
    """Both sets of times, in the zone of the old ones."""
    if new.isna().all():
        return old.reset_index(drop=True).reindex(range(len(old) + len(new)))
    if old.dtype.kind == new.dtype.kind == "M":
        zone = old.dt.tz
        if new.dt.tz and not zone:
            raise ValueError(
                "The new rows' times have a zone, and the fitted ones have none. "
                "Remove it with .dt.tz_localize(None)."
            )
        new = new.dt.tz_convert(zone) if new.dt.tz else new.dt.tz_localize(zone)
    times = pd.concat([old, new], ignore_index=True)
    if times.dtype == object:
        raise ValueError(
            f"The new rows' times are {new.dtype}, and the fitted ones are "
            f"{old.dtype}. Give the same kind, or say how far ahead with steps=."
        )
    return times


def _as_numbers(times: pd.Series, fitted: int) -> Array:
    """Dates count working days, if the first so many of them are such days."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        numbers = times.cat.codes
    elif pd.api.types.is_any_real_numeric_dtype(times):
        numbers = times
    elif times.dtype.kind != "M" or not is_calendar(times[:fitted]):
        numbers = times.astype("int64")
    else:
        dates = times.dt.tz_localize(None).ffill()
        old = dates[:fitted]
        numbers = dates.astype("int64")
        if (old == old.dt.normalize()).all() and (
            old.dt.day_of_week < _WORKING_DAYS
        ).all():
            days = dates.to_numpy().astype("datetime64[D]")
            numbers = pd.Series(np.busday_count(days[0], days))
    return numbers.astype(float).where(times.notna()).to_numpy()
