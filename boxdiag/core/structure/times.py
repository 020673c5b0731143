"""Parsing of a column of times, and counting of the steps between them."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from boxdiag.core.arrays import Array
from boxdiag.core.structure.dtypes import numpy_column

DATES = {"datetime64", "datetime", "date", "period", "timedelta64", "timedelta"}
_TIMES = {"integer", "floating", "string", *DATES}  # kinds of label that may be times
SEASONS = 4, 7, 12, 24, 52  # the usual seasonal periods
_SHORTEST_DAY = pd.Timedelta(hours=23)
_WORKING_DAYS = 5
_NEAR = 0.15  # of a step, by which those of a regular calendar may differ


def dates_in(labels: pd.Index) -> pd.Index | None:
    """Return the first level of the index that holds dates or periods, if any."""
    levels = map(labels.get_level_values, range(labels.nlevels))
    return next((level for level in levels if level.inferred_type in DATES), None)


def read_times(times: pd.Series) -> tuple[pd.Series, str]:
    """Return sortable times, and "steps" if they can be counted or else "order"."""
    times = numpy_column(times)
    if isinstance(times.dtype, pd.CategoricalDtype):
        if times.cat.ordered and pd.api.types.is_string_dtype(times.cat.categories):
            return times, "order"
        times = times.astype(object)
    times = times.infer_objects()
    if times.dtype.kind in "OU" and any(isinstance(time, str) for time in times):
        times = _parse(times)
    elif times.dtype == object and infer_dtype(times) in ("date", "datetime"):
        with suppress(pd.errors.OutOfBoundsDatetime):  # which still sort as objects
            times = _as_dates(times)
    # One missing value turns a column of integers into floats.
    is_counted = isinstance(times.dtype, pd.PeriodDtype) or (
        pd.api.types.is_any_real_numeric_dtype(times)
        and (times.dropna().astype(float) % 1 == 0).all()
    )
    return times, "steps" if is_counted else "order"


def _parse(text: pd.Series) -> pd.Series:
    with suppress(TypeError, ValueError):
        return pd.to_numeric(text)
    with suppress(TypeError, ValueError):
        return _as_dates(text)
    raise ValueError(
        f"order_by holds text such as {text.dropna().iloc[0]!r}, whose order in time "
        "is unknown. Convert it with pandas.to_datetime, or to an ordered Categorical."
    )


def _as_dates(times: pd.Series) -> pd.Series:
    """Parse dates in the first one's time zone, since offsets vary by season."""
    dates = pd.to_datetime(times, format="ISO8601", utc=True)
    return dates.dt.tz_convert(pd.Timestamp(times[dates.notna()].iloc[0]).tz)


def is_calendar(dates: pd.Series) -> bool:
    """Return whether steps are days or longer, and so ignore daylight saving.

    Shorter steps are elapsed time.
    """
    step = dates.drop_duplicates().sort_values().diff().median()
    return bool(step >= _SHORTEST_DAY)


def modal_step(gaps: Array) -> int:
    """Return the modal positive gap, which is the unit of an integer time."""
    values, counts = np.unique(gaps[gaps > 0], return_counts=True)
    return int(values[counts.argmax()])


def _usual_step(gaps: Array) -> float:
    """Return the mean of the gaps near the median, since months differ in length."""
    median = np.quantile(gaps, 0.5, method="lower")
    return float(gaps[np.abs(gaps - median) <= _NEAR * abs(median)].mean())


def regular_steps(times: pd.Series, earlier: Array, later: Array) -> Array | None:
    """Count the steps between these pairs of times, if they lie on a regular grid."""
    times = read_times(times.reset_index(drop=True))[0]
    if times.dtype == object:
        return None
    numbers = _as_numbers(times, len(times))
    gaps = np.abs(numbers[later] - numbers[earlier])
    steps = gaps / _usual_step(gaps)
    is_regular = np.all(np.abs(steps - steps.round().clip(1)) <= _NEAR)
    return steps.round() if is_regular else None


def count_steps(times: pd.Index, max_gap: int) -> tuple[Array, Any]:
    """Count median steps from the first of these sorted times, and give that step.

    A gap counts as the number of steps that fit in it, up to `max_gap`.
    """
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if times.dtype.kind not in "iufmM":
        times = pd.RangeIndex(len(times))
    gaps = pd.Series(times).diff()[1:]
    counts = np.round(np.asarray(gaps / gaps.median(), dtype=float)).clip(1, max_gap)
    return np.r_[0, np.cumsum(counts.astype(int))], gaps.median()


def steps_ahead(
    old: pd.Series,
    new: pd.Series,
    last: Array,
    pairs: tuple[Array, Array],
    step: int | None,
    are_labels: bool,
) -> Array:
    """Count the steps from the `last` old time to each new one; zero if unknown.

    The unit is `step`, or else the median gap between the `pairs` of old times. If the
    values `are_labels` of an index, they may not be times at all.
    """
    kinds, unknown = {infer_dtype(x) for x in (old, new)}, np.zeros(len(last))
    if are_labels and (len(kinds) > 1 or not kinds <= _TIMES):
        return unknown
    if isinstance(old.dtype, pd.CategoricalDtype) and old.cat.ordered:
        new = new.astype(old.dtype)
    try:
        old, new = read_times(old)[0], read_times(new)[0]
    except ValueError:
        if are_labels:
            return unknown
        raise
    times = _as_numbers(_joined(old, new), len(old))
    gaps = times[pairs[1]] - times[pairs[0]]
    steps = np.nan_to_num(times[len(old) :] - times[last])
    if step:
        return steps / step
    # A new frame is numbered from zero, so numbers are times only if they all go on.
    is_renumbered = not kinds & DATES and (steps <= 0).any()
    if are_labels and ((gaps <= 0).any() or is_renumbered):
        return unknown
    return np.where(steps > 0, np.round(steps / _usual_step(gaps)).clip(1), 0)


def _joined(old: pd.Series, new: pd.Series) -> pd.Series:
    """Concatenate both sets of times, in the time zone of the old ones."""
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


def _as_numbers(times: pd.Series, n_fitted: int) -> Array:
    """Convert times to floats, in working days if all the fitted dates are such."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        numbers = times.cat.codes
    elif pd.api.types.is_any_real_numeric_dtype(times):
        numbers = times
    elif times.dtype.kind != "M" or not is_calendar(times[:n_fitted]):
        numbers = times.astype("int64")
    else:
        dates = times.dt.tz_localize(None).ffill()
        old = dates[:n_fitted]
        numbers = dates.astype("int64")
        is_working_day = old.dt.day_of_week < _WORKING_DAYS
        if (old == old.dt.normalize()).all() and is_working_day.all():
            days = dates.to_numpy().astype("datetime64[D]")
            numbers = pd.Series(np.busday_count(days[0], days))
    return numbers.astype(float).where(times.notna()).to_numpy()
