"""The rows' times: counted in steps, and spelt in a formula."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.neighbours import read_times
from boxdiag.wording import label, quoted

_DAY = pd.Timedelta(days=1)
# By a step's length in whole days: the steps in a cycle, and pandas' name for each.
_CALENDAR = {
    range(1, 2): (7, "dayofweek"),
    range(28, 32): (12, "month"),
    range(89, 93): (4, "quarter"),
}
_USUAL_SEASON = 12  # steps, which covers all those
_LONG_SEASONS = {_DAY / 24: 24, 7 * _DAY: 52}  # by the step


@dataclass(frozen=True, eq=False)
class Clock:
    """Times that sort rightly, beside the values that the user has for them.

    Attributes
    ----------
    ranks : (n,) integer array
        Each row's position in `times`, which are distinct and in order.
    variable : str
        How a formula spells them; empty if it cannot compare them.
    """

    ranks: Array
    times: pd.Index
    given: pd.Series
    name: str
    variable: str

    @classmethod
    def of(cls, given: pd.Series, name: str, variable: str = "") -> Self:
        parsed = read_times(given)[0]
        is_iso_text = parsed.dtype.kind == "M" and isinstance(given.iloc[0], str)
        is_usable = is_iso_text or parsed.dtype == given.dtype != np.dtype(object)
        ranks, times = pd.factorize(parsed, sort=True)
        if times.inferred_type == "date":
            times = pd.to_datetime(times)
        return cls(ranks, times, given, name, variable if is_usable else "")

    @cached_property
    def steps(self) -> Array:
        """Each row's, from the first time. A gap counts as many as fit in it."""
        gaps, usual = self._gaps
        counts = np.round(np.asarray(gaps / usual, dtype=float)).clip(
            1, len(self.ranks)
        )
        return np.r_[0, np.cumsum(counts.astype(int))][self.ranks]

    @property
    def season(self) -> int:
        """The most steps that a cycle is likely to have."""
        return _LONG_SEASONS.get(self._gaps[1], _USUAL_SEASON)

    def at(self, row: int) -> str:
        time = self.given.iloc[row]
        return f"{time:.10g}" if isinstance(time, float) else label(time)

    def dummy_from(self, row: int) -> str:
        """For the rows from this one's time on, in a formula's terms; or empty."""
        if not self.variable:
            return ""
        rank, kind = self.ranks[row], self.given.dtype.kind
        if kind == "f":  # which rounding could put on either side
            middle = (self.times[rank - 1] + self.times[rank]) / 2
            return f"I({self.variable} > {middle:.12g})"
        time = self.at(row)
        return f"I({self.variable} >= {time if kind in 'iu' else quoted(time)})"

    def factor(self, period: int) -> str:
        """For the places in a cycle of so many steps, likewise."""
        step, dtype = self._gaps[1], self.given.dtype
        if self.variable and dtype.kind in "iuf":
            steps = (
                self.variable
                if step == 1
                else f"np.round({self.variable} / {step:.10g})"
            )
            return f"C({steps} % {period})"
        if self.variable and (dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)):
            for days, (count, name) in _CALENDAR.items():
                if step.days in days and count == period:
                    return f"C({self.variable}.dt.{name})"
        return ""

    @cached_property
    def _gaps(self) -> tuple[pd.Series, Any]:
        """From each time to the next, and the median one."""
        times = self.times
        if isinstance(times, pd.PeriodIndex):
            times = times.to_timestamp()
        if times.dtype.kind not in "iufmM":
            times = pd.RangeIndex(len(times))
        gaps = pd.Series(times).diff()[1:]
        return gaps, gaps.median()
