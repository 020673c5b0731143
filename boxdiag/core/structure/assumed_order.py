"""Screening for serial correlation in row order, when no time order is given."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.dummies import level_codes, with_dummies_joined
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.settings import SETTINGS
from boxdiag.core.structure.row_order import (
    is_nearly_sorted,
    sorting_regressor,
    time_order,
)
from boxdiag.core.structure.tied_runs import is_sorted_into_runs
from boxdiag.core.structure.time_order import TimeOrder, find_time_order
from boxdiag.core.structure.trends import column_steps
from boxdiag.core.validation import NotApplicable

# Standard errors from zero at which a correlation is modelled. A smaller one would have
# a low posterior probability, and would change little.
_MIN_Z = 2.5
_WINSOR_LIMIT = 3  # median absolute residuals, at which residuals are winsorised
# A stacked panel has at least so many units. The jumps between them are compared with
# the steps at these distances: by an F test at this level, and by their medians' ratio.
_FEWEST_UNITS, _BESIDE, _JUMP_ALPHA, _JUMP = 5, (-2, -1, 1, 2), 0.001, 2
# Rows that are sorted by a regressor are a series only if a spline in it leaves this
# share of the correlation, or this much.
_SHARE_LEFT, _CORRELATION_LEFT = 0.5, 0.2
_KNOTS, _ROWS_A_KNOT = 12, 10  # of that spline, at most
_ROUNDING = 1e-8


class RowOrder(NamedTuple):
    """The rows as a series or a panel, if they are one; or whether they are sorted."""

    neighbours: TimeOrder | None = None
    is_sorted: bool = False


def correlated_row_order(
    regression: Regression,
    resid: Array,
    kept: Array,
    groups: pd.Series | None,
    min_correlation: float,
) -> RowOrder:
    """Explain a lag-one correlation that exceeds `min_correlation`, if there is one.

    Each row has the weight `kept`.
    """
    groups = panel_units(regression) if groups is None else groups
    neighbours = find_time_order(regression.used, None, groups)
    earlier, later = neighbours.pairs
    codes = np.zeros(len(resid), dtype=int)
    if groups is not None:
        codes = pd.factorize(groups[regression.used])[0]
    z = _winsorised(resid)
    z -= (np.bincount(codes, kept * z) / (np.bincount(codes, kept) + TINY))[codes]
    weights = kept[earlier] * kept[later]
    limit = max(min_correlation, _MIN_Z / np.sqrt(max(weights.sum(), 1)))

    def correlation(z: Array) -> float:
        weighted = weights * z[later]
        return float(weighted @ z[earlier] / (weighted @ z[later] + TINY))

    if (rho := correlation(z)) <= limit:
        return RowOrder()
    key = sorting_regressor(regression, earlier, later) if groups is None else None
    if key is not None:
        # The formula's misfit in that regressor would make neighbours alike.
        knots = min(_KNOTS, len(key) // _ROWS_A_KNOT + 2)
        z = _winsorised(_spline_residuals(resid, key, kept, knots))
        # Each knot lowers the correlation of independent errors by about 1/n.
        left = correlation(z - np.average(z, weights=kept)) + knots / len(key)
        if left <= min(_SHARE_LEFT * rho, _CORRELATION_LEFT):
            return RowOrder(is_sorted=True)
    is_in_runs = groups is None and is_sorted_into_runs(regression)
    if is_in_runs or _is_sorted_by_response(regression, kept, groups):
        return RowOrder(is_sorted=True)
    return RowOrder(neighbours)


def _is_sorted_by_response(
    regression: Regression, kept: Array, groups: pd.Series | None
) -> bool:
    try:
        time_order(regression, None, groups)
        # A few gross errors would hide that the other rows are sorted.
        if len(outliers := np.flatnonzero(kept < 0.5)):
            regression = regression.without(outliers)
        if regression.is_exact:
            return False
        return is_nearly_sorted(regression, time_order(regression, None, groups))
    except NotApplicable:
        return True


def _winsorised(resid: Array) -> Array:
    bound = _WINSOR_LIMIT * np.median(np.abs(resid)) + TINY
    return resid.clip(-bound, bound) / bound


def _spline_residuals(values: Array, key: Array, weights: Array, count: int) -> Array:
    """Take off a linear spline with `count` knots, in the ranks of `key`."""
    ranks = stats.rankdata(key)
    knots = np.linspace(ranks.min(), ranks.max(), count)
    basis = np.column_stack([np.interp(ranks, knots, x) for x in np.eye(count)])
    gram, sums = basis.T * weights @ basis, (weights * values) @ basis
    return values - basis @ np.linalg.lstsq(gram, sums)[0]


def panel_units(regression: Regression) -> pd.Series | None:
    """Return the levels of a factor that is large or stacked, as a panel's units."""
    factors = regression.large_factors
    if factors and (largest := factors.factors[0]).size >= SETTINGS.absorbed_levels:
        return regression.to_input_rows(largest.codes).rename(largest.name)
    for name, codes, effects in _factor_effects(regression):
        if _is_stacked(regression, codes, effects):
            return regression.to_input_rows(codes).rename(name)
    return None


def _factor_effects(regression: Regression) -> Iterator[tuple[str, Array, Array]]:
    """Yield each factor's name and codes, and its levels' effects."""
    roots, params = regression.root_weights, regression.params
    if absorbed := regression.absorbed:
        effects = regression.effects_at(params) / absorbed.lengths
        for factor, place in zip(absorbed.factors, absorbed.places, strict=True):
            yield factor.name, factor.codes, effects[place]
    if regression.rank >= _FEWEST_UNITS:
        for term in with_dummies_joined(regression, regression.terms, roots):
            if term.coding is not None and len(term.coding) >= _FEWEST_UNITS:
                codes = level_codes(regression, term, roots)
                yield term.name, codes, term.coding @ params[term.columns]


def _is_stacked(regression: Regression, codes: Array, effects: Array) -> bool:
    """Whether each level is one run of rows, which does not continue the one before.

    In a single series, such as months within years, the steps between levels vary as
    their neighbours do. In a panel, those of the errors or of a regressor vary more.
    """
    (ends,) = np.nonzero(np.diff(codes))
    if not _FEWEST_UNITS <= len(ends) + 1 == np.count_nonzero(np.bincount(codes)):
        return False
    errors = regression.response - regression.fitted + effects[codes]

    def deviations(rows: Array) -> Array:
        """From their median, since each year's end may have the same step."""
        steps = column_steps(regression, np.array([rows, rows + 1]))
        steps[:, -1] = (errors[rows + 1] - errors[rows]) / regression.radius
        return np.abs(steps - np.median(steps, axis=0))

    beside = (np.clip(ends + step, 0, len(codes) - 2) for step in _BESIDE)
    usual = np.vstack([*map(deviations, beside)])
    jumps = deviations(ends)
    critical = special.fdtri(len(jumps) - 1, len(usual) - len(_BESIDE), 1 - _JUMP_ALPHA)
    is_significant = np.mean(jumps**2, axis=0) > critical * np.mean(usual**2, axis=0)
    is_typical = np.median(jumps, axis=0) > _JUMP * np.median(usual, axis=0) + _ROUNDING
    return bool(np.any(is_significant & is_typical))
