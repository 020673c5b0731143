"""Screening for serial correlation in row order, when no time order is given."""

from contextlib import suppress

import numpy as np
import pandas as pd

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.settings import SETTINGS
from boxdiag.core.structure.row_order import is_nearly_sorted, time_order
from boxdiag.core.structure.time_order import TimeOrder, find_time_order
from boxdiag.core.validation import NotApplicable

# Standard errors from zero at which a correlation is modelled. A smaller one would have
# a low posterior probability, and would change little.
_MIN_Z = 2.5
_WINSOR_LIMIT = 3  # median absolute residuals, at which residuals are winsorised


def correlated_row_order(
    regression: Regression,
    resid: Array,
    kept: Array,
    groups: pd.Series | None,
    min_correlation: float,
) -> TimeOrder | None:
    """Return the row order if the lag-one correlation exceeds `min_correlation`.

    Each row has the weight `kept`. Otherwise, or if the rows are sorted by the
    response, return None.
    """
    groups = panel_units(regression) if groups is None else groups
    earlier, later = find_time_order(regression.used, None, groups).pairs
    codes = np.zeros(len(resid), dtype=int)
    if groups is not None:
        codes = pd.factorize(groups[regression.used])[0]
    bound = _WINSOR_LIMIT * np.median(np.abs(resid)) + TINY
    z = resid.clip(-bound, bound) / bound
    z -= (np.bincount(codes, kept * z) / (np.bincount(codes, kept) + TINY))[codes]
    weights = kept[earlier] * kept[later]
    limit = max(min_correlation, _MIN_Z / np.sqrt(max(weights.sum(), 1)))
    if weights @ (z[earlier] * z[later]) > limit * weights @ z[later] ** 2:
        with suppress(NotApplicable):
            neighbours = time_order(regression, None, groups)
            return None if is_nearly_sorted(regression, neighbours) else neighbours
    return None


def panel_units(regression: Regression) -> pd.Series | None:
    """Return the levels of a large factor, which stand for a panel's units."""
    if not (factors := regression.large_factors):
        return None
    largest = factors.factors[0]
    if largest.size < SETTINGS.absorbed_levels:
        return None
    return regression.to_input_rows(largest.codes).rename(largest.name)
