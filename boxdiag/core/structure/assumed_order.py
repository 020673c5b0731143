"""Whether neighbouring rows are alike, when the user has given no order in time."""

from contextlib import suppress

import numpy as np
import pandas as pd

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.row_order import is_nearly_sorted, time_order
from boxdiag.core.structure.time_order import Neighbours, find_neighbours
from boxdiag.core.validation import NotApplicable

# Correlation is weighed only if it is so many standard errors from zero. A smaller one
# would have a low posterior probability, and would change little.
_LEAST_Z = 2.5
_HELD = 3  # median absolute residuals, beyond which one counts no more


def alike_neighbours(
    regression: Regression,
    resid: Array,
    kept: Array,
    groups: pd.Series | None,
    least: float,
) -> Neighbours | None:
    """The rows in their own order, if neighbours' residuals correlate by so much.

    Each row counts with the weight `kept`. None too if they are sorted by the response.
    """
    groups = units_of(regression) if groups is None else groups
    earlier, later = find_neighbours(regression.used, None, groups).pairs
    codes = np.zeros(len(resid), dtype=int)
    if groups is not None:
        codes = pd.factorize(groups[regression.used])[0]
    most = _HELD * np.median(np.abs(resid)) + TINY
    z = resid.clip(-most, most) / most
    z -= (np.bincount(codes, kept * z) / (np.bincount(codes, kept) + TINY))[codes]
    weights = kept[earlier] * kept[later]
    limit = max(least, _LEAST_Z / np.sqrt(max(weights.sum(), 1)))
    if weights @ (z[earlier] * z[later]) > limit * weights @ z[later] ** 2:
        with suppress(NotApplicable):
            neighbours = time_order(regression, None, groups)
            return None if is_nearly_sorted(regression, neighbours) else neighbours
    return None


def units_of(regression: Regression) -> pd.Series | None:
    """The levels of a large factor, which stand for a panel's units."""
    if not (factor := regression.factor):
        return None
    name = max(regression.terms, key=lambda term: len(term.levels)).name
    return regression.as_given(factor.codes - (factor.loadings == 0)).rename(name)
