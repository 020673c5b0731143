"""Warnings about dates, text and Decimals that a formula misreads."""

import re
from functools import reduce
from typing import Any

import pandas as pd

from boxdiag.core.structure.dtypes import holds_decimals
from boxdiag.core.structure.times import is_calendar
from boxdiag.models.reading.formulas import spelt
from boxdiag.wording import Note, caution, listing

# By pandas' name for what a column holds: our name, and code that makes it a number.
_DATES = "dates", "pandas.DatetimeIndex({}).to_julian_date()"
_ZONED_DAYS = "dates", _DATES[1].format("{}.dt.tz_localize(None)")
_INSTANTS = "times", _DATES[1].format("pandas.to_datetime({}, utc=True)")
_DURATIONS = "durations", "pandas.to_timedelta({}).dt.total_seconds()"
_TIMES = {
    "date": _DATES,
    "datetime": _DATES,
    "datetime64": _DATES,
    "timedelta": _DURATIONS,
    "timedelta64": _DURATIONS,
    "period": ("periods", "pandas.PeriodIndex({0}).astype('int64').where({0}.notna())"),
}
_DATE_AS_TEXT = r"\d{4}-\d\d|\d{1,4}/\d\d?/\d{2}"
_ZONE_AS_TEXT = r":\d\d.*(?:[+-]\d\d|Z)"


def as_factors(frame: pd.DataFrame, names: pd.Index, nobs: int) -> Note:
    """Name the dates and numbers as text that took a coefficient for most rows.

    Fewer levels than that are likely to be meant, as a panel's time effects are, and
    so is anything inside ``C()``. Any Decimals, or text that took a slope, are named.
    """
    factors = [name for name in map(str, names) if "[" in name]
    text, times, certain, count = [], [], [], 0
    for name, column in frame.items():
        level = re.compile(rf"(^|:){_name_pattern(name)}\[")
        if not (levels := sum(bool(level.search(factor)) for factor in factors)):
            if _is_factor_as_slope(name, column.dtype, names):
                certain.append(_refit_caution(name, "text or categories", "one slope"))
            continue
        if holds_decimals(column):
            certain.append(_refit_caution(name, "Decimals", "a factor"))
            continue
        if _is_numbers_as_text(column):
            text.append(name)
        elif kind := _kind_of_time(column):
            outcome = "became a factor with a coefficient for each value"
            times.append(_time_advice(name, kind, outcome))
        else:
            continue
        count += levels
    numbers = Note(
        "Numbers stored as text become a factor with a coefficient for each value.",
        f"Use pandas.to_numeric on {listing(text)}.",
    )
    likely = [numbers] * bool(text) + times if count > nobs / 2 else []
    return reduce(Note.then, certain + likely, Note(""))


def _is_factor_as_slope(name: object, dtype: Any, names: pd.Index) -> bool:
    """Return whether formulaic took numeric-looking text or categories as a number."""
    return (dtype.type is str or dtype.name.startswith("dictionary")) and any(
        re.search(rf"(^|:){_name_pattern(name)}($|:)", str(x)) for x in names
    )


def _refit_caution(name: object, holds: str, became: str) -> Note:
    return caution(
        f"The column {name} holds {holds}, which statsmodels read as {became}.",
        "Refit with boxdiag.ols or boxdiag.wls.",
    )


def unreadable(frame: pd.DataFrame, formula: str) -> str:
    """Name the columns of times that stand alone as terms of a formula that failed."""
    sentences = []
    for name, column in frame.items():
        term = rf"([~+*:/]|\bC\()\s*{_name_pattern(name)}\s*($|[-+*:/,)])"
        is_term = re.search(term, formula)
        is_text = pd.api.types.is_string_dtype(column.dtype)
        if is_term and not is_text and (kind := _kind_of_time(column)):
            factor = f"C({spelt(name)}.astype(str))"
            why = f"a formula cannot read. For an effect of each value, write {factor}"
            sentences.append(_time_advice(name, kind, why))
    return " ".join(map(str, sentences))


def _name_pattern(name: object) -> str:
    """Return a pattern for a column's name in a formula, bare or quoted."""
    bare = re.escape(str(name))
    return rf"({bare}|`{bare}`|Q\(.{bare}.\))"


def _is_numbers_as_text(column: pd.Series) -> bool:
    is_text = pd.api.types.is_string_dtype(column.dtype)
    return is_text and pd.to_numeric(column, errors="coerce").notna().mean() > 0.5


def _kind_of_time(column: pd.Series) -> tuple[str, str] | None:
    holds, known = pd.api.types.infer_dtype(column), column.dropna()
    if holds == "string" and known.str.match(_DATE_AS_TEXT).all():
        return _INSTANTS if known.str.contains(_ZONE_AS_TEXT).any() else _DATES
    if holds.startswith("datetime") and len(known) and known.iloc[0].tzinfo:
        is_daily = column.dtype.kind == "M" and is_calendar(known)
        return _ZONED_DAYS if is_daily else _INSTANTS
    return _TIMES.get(holds)


def _time_advice(name: object, kind: tuple[str, str], outcome: str) -> Note:
    noun, code = kind
    return Note(
        f"The column {name} holds {noun}, which {outcome}.",
        f"For a trend, replace it by the number {code.format(f'data[{name!r}]')}.",
    )
