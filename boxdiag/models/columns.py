"""The user's columns, lined up with the rows of a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Columns:
    """The data behind a fit, for options such as ``order_by``.

    Attributes
    ----------
    frame : pandas.DataFrame
    fitted : boolean array
        One entry for each row that the user gave: False if statsmodels dropped it.
    labels : pandas.Index
        Of the rows that it kept.
    """

    frame: pd.DataFrame
    fitted: Array
    labels: pd.Index

    @classmethod
    def of(cls, data: Any, fitted: Array, labels: pd.Index) -> "Columns":
        """Hold the data as they are now, whatever the user later sorts or drops."""
        if isinstance(data, pd.DataFrame):
            return cls(data.copy(deep=False), fitted, labels)
        return cls(pd.DataFrame(index=labels), fitted, labels)

    def get(self, option: str, key: Any) -> pd.Series | None:
        """One value for each row that the user gave, from a name or an array."""
        if key is None:
            return None
        if not pd.api.types.is_list_like(key):
            key = self._named(option, key)
        if np.ndim(key) != 1:
            raise ValueError(f"{option} must be one column. Give a name or an array.")
        values = pd.Series(key)
        if isinstance(key, pd.Series) and not self._lines_up(values):
            values = self._by_label(option, values)
        values = values.reset_index(drop=True)
        if len(values) == len(self.fitted):
            return values
        if len(values) == len(self.labels):
            values.index = np.flatnonzero(self.fitted)
            return values.reindex(range(len(self.fitted)))
        raise ValueError(
            f"{option} has {len(values)} values, and the data have {len(self.fitted)} "
            "rows. Give a column's name, or one value for each row."
        )

    def _named(self, option: str, name: Any) -> pd.Series:
        if name in self.frame.columns:
            return self.frame[name]
        if name in self.frame.index.names:
            return self.frame.index.to_frame()[name]
        raise ValueError(
            f"{option}={name!r} names no column or index level of the data as they "
            "were fitted. Check the spelling, or pass the values themselves."
        )

    def _lines_up(self, values: pd.Series) -> bool:
        index = values.index
        kept = index[self.fitted] if len(index) == len(self.fitted) else index
        return kept.equals(self.labels)

    def _by_label(self, option: str, values: pd.Series) -> pd.Series:
        rows = self.frame.index if self._lines_up(self.frame) else self.labels
        if not (values.index.is_unique and self.labels.isin(values.index).all()):
            raise ValueError(
                f"The index of {option} does not match the fit's row labels. To go by "
                "position, pass an array."
            )
        return values.reindex(rows)

    def numbers_as_text(self) -> list[str]:
        """The names of the text columns that mostly hold numbers."""
        return [
            str(name)
            for name, column in self.frame.items()
            if pd.api.types.is_string_dtype(column.dtype)
            and pd.to_numeric(column, errors="coerce").notna().mean() > 0.5
        ]


def with_numpy_types(data: Any) -> Any:
    """Turn nullable and Arrow columns, which patsy cannot read, into NumPy's."""

    def convert(column: pd.Series) -> pd.Series:
        if getattr(column.dtype, "na_value", None) is not pd.NA:
            return column
        return column.astype(object).where(column.notna(), np.nan).infer_objects()

    if isinstance(data, pd.Series):
        return convert(data)
    if isinstance(data, pd.DataFrame):
        data = data.copy(deep=False)
        for i, dtype in enumerate(data.dtypes):
            if not isinstance(dtype, np.dtype):
                data.isetitem(i, convert(data.iloc[:, i]))
    return data
