"""Conversion of nullable, Arrow and Decimal columns to NumPy's types."""

from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd


def numpy_column(column: pd.Series, booleans: Any = float) -> pd.Series:
    """Convert a nullable, Arrow or Decimal column, with NaN for a missing value.

    NumPy's booleans cannot be missing, so those with gaps get the type `booleans`.
    """
    dtype = column.dtype
    if holds_decimals(column):
        return _objects(column).astype(float)
    if getattr(dtype, "na_value", None) is not pd.NA:
        return column
    if dtype.kind == "f":  # keeping its precision
        return column.astype(dtype.numpy_dtype)
    if dtype.kind == "b" and column.hasnans:
        return column.astype("boolean").astype(booleans)
    if not isinstance(dtype, pd.ArrowDtype):
        return _objects(column).infer_objects()
    values = column.array.__arrow_array__().to_pandas(date_as_object=False)
    return sorted_levels(values).set_axis(column.index).rename(column.name)


def sorted_levels(column: pd.Series) -> pd.Series:
    """Forget the order of unordered categories, which in Arrow is that of the rows."""
    is_unordered = column.dtype == "category" and not column.cat.ordered
    return column.astype(object) if is_unordered else column


def holds_decimals(column: pd.Series) -> bool:
    """Return whether a column has Decimals, perhaps among other numbers."""
    kind = pd.api.types.infer_dtype(column)
    if not kind.startswith("mixed"):
        return kind == "decimal"
    types = set(map(type, column.dropna()))
    return Decimal in types and all(issubclass(x, Number) for x in types)


def _objects(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), np.nan)
