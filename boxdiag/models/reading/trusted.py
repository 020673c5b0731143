"""The rows that cannot be outliers, read from labels or a mask."""

from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.models.reading.columns import Columns
from boxdiag.models.reading.formulas import from_polars
from boxdiag.wording import listing

_NO_LABELS = bool, np.bool_, dict, slice


def trusted_rows(
    trusted: Any, regression: Regression, columns: Columns
) -> Array | None:
    """Mark the trusted rows among the fitted ones."""
    if trusted is None:
        return None
    if isinstance(trusted, str) and trusted == "all":
        return np.ones(regression.nobs, dtype=bool)
    labels, trusted = regression.labels, from_polars(trusted)
    if isinstance(trusted, _NO_LABELS) or getattr(trusted, "ndim", 1) > 1:
        raise ValueError('trusted must be row labels, a mask of the rows, or "all".')
    is_one = isinstance(trusted, tuple) and labels.nlevels > 1 and trusted in labels
    if is_one or not pd.api.types.is_list_like(trusted):
        trusted = [trusted]
    if not isinstance(trusted, pd.Series):
        trusted = list(trusted)
    # As labels, a long run of zeros and ones would name two rows over and over.
    is_dummy = len(trusted) >= max(regression.nobs, 3) and set(trusted) <= {0, 1}
    if is_dummy or (len(trusted) and pd.api.types.infer_dtype(trusted) == "boolean"):
        mask = columns.get("trusted", trusted)
        assert mask is not None
        return mask.astype("boolean").fillna(False).to_numpy(bool)[regression.used]

    # A row that the fit dropped has a label too, and trusting it changes nothing.
    given = labels if columns.frame is None else columns.frame.index
    if len(given) != len(regression.used):
        n = len(regression.used)
        given = pd.RangeIndex(n) if columns.labels is None else labels
    distinct, wanted = given.append(labels).unique(), pd.Index(list(trusted))
    positions = distinct.get_indexer(wanted)
    if len(unknown := wanted[positions < 0]):
        raise ValueError(
            f"trusted has labels that match no row: {listing([*map(repr, unknown)])}. "
            "Give labels as they stand in the data's index, a mask of the rows, or "
            '"all".'
        )
    return labels.isin(distinct[positions])
