"""The precision in which a fit's data were stored, and so how far they were rounded."""

import re
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array

_EXACT_SINGLE = 2**24  # up to which single precision holds every whole number


def stored_types(model: Any, frame: pd.DataFrame | None) -> list[Any]:
    """Of the columns and, last, the response, before statsmodels made them float64."""
    types = [*[model.exog.dtype] * model.exog.shape[1], model.endog.dtype]
    if isinstance(model.data.orig_exog, pd.DataFrame):
        types[:-1] = model.data.orig_exog.dtypes
    if frame is not None and hasattr(model, "formula"):
        terms = [*model.exog_names, model.endog_names]
        for name, dtype in frame.dtypes.items():
            if _is_short(dtype):
                used = re.compile(rf"(?<![\w.]){re.escape(str(name))}(?!\w)")
                for j, term in enumerate(terms):
                    types[j] = dtype if used.search(term) else types[j]
    # Whole numbers, such as years, are exact in single precision too.
    for j, column in enumerate([*model.exog.T, model.endog]):
        if _is_short(types[j]) and _is_whole(column):
            types[j] = np.dtype(int)
    return types


def _is_short(dtype: Any) -> bool:
    return dtype.kind == "f" and dtype.itemsize < np.dtype(float).itemsize


def _is_whole(column: Array) -> bool:
    is_small = np.abs(column).max() < _EXACT_SINGLE
    return bool(is_small and np.all(column == column.round()))
