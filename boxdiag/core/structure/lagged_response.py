"""Detection of lagged responses among the columns of the design.

They are found from the numbers alone. A column that holds the response k rows later, in
any units, explains the residual of that response almost exactly. Under the classical
model no column explains any of it, so an F test controls false positives.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.columns import design_at
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.dynamics import Dynamics, Lag
from boxdiag.core.structure.time_order import TimeOrder

_MAX_LAG = 12  # that is searched; longer ones hardly affect a test of lag one
_SAMPLE_SIZE = 600  # consecutive rows that are searched
_MAX_CANDIDATES = 40  # pairs of a column and a lag, ranked by their sign agreement
_MATCH_Z, _MATCH_SHARE = 2.8, 0.25  # the least sign agreement that is tried
_NEAR_MATCH = 0.65  # a share that is tried whatever its z, for a very short series
_ALPHA = 1e-8  # the false-positive rate for one column at one lag
_LOOSE = 0.2  # 1 - partial R^2 that is allowed, for a coarsely rounded lag
_CLOSE = 0.01  # the same on weaker evidence: a delayed cause can pass for a lag
_EXACT, _EXACT_RANKS = 1e-5, 3e-3  # floors, since ties can match exactly
# Of standardised columns: a rank cut-off, and a negligible SD and variance.
_RCOND, _ROUNDING, _NO_VARIANCE = 1e-9, 1e-6, 1e-16
_ROWS_PER_COLUMN = 5  # that are needed to try all the columns together
_REWEIGHTINGS = 12  # iterations of the robust fit that ignores false pairs
_OUTLIER_CUTOFF = 10  # median absolute residuals, beyond which a pair of rows is false
_MIN_VALUES = 8  # with fewer, leaving out pairs would make any two columns match


class _Match(NamedTuple):
    """How well a column matches a lag of the response."""

    unexplained: float
    is_linear: bool
    earlier: Array  # the positions in time at which it matches
    is_unbroken: bool


def find_dynamics(regression: Regression, neighbours: TimeOrder) -> Dynamics | None:
    """Look for lagged responses, with time running either way."""
    start = max(regression.nobs - _SAMPLE_SIZE, 0) // 2
    sample = neighbours.part(start, start + _SAMPLE_SIZE)
    forwards = _find_lags(regression, sample, _LOOSE)
    if not (found := forwards or _find_lags(regression, sample.reversed(), _CLOSE)):
        return None
    if not forwards:
        neighbours = neighbours.reversed()
    lag, match = min(found, key=lambda pair: pair[0].steps)
    if match.unexplained <= _CLOSE and not match.is_unbroken:
        neighbours = _split_series(regression, neighbours, lag)
    return Dynamics(regression, [lag for lag, _ in found], neighbours)


def _find_lags(
    regression: Regression, sample: TimeOrder, max_unexplained: float
) -> list[tuple[Lag, _Match]]:
    design = design_at(regression, sample.order) * ~regression.redundant
    response = regression.response[sample.order] / regression.radius
    found: dict[int, tuple[Lag, _Match]] = {}
    for j, steps in _candidates(response, design, sample):
        if j in found and found[j][1].unexplained <= _EXACT:
            continue
        match = _match(regression, sample, design[:, j], steps)
        best = found[j][1].unexplained if j in found else max_unexplained
        if match.unexplained < best:
            found[j] = _fit_lag(response, design, j, steps, match), match
    return [found[j] for j in sorted(found)] or _shared_lag(response, design, sample)


def _shared_lag(
    response: Array, design: Array, sample: TimeOrder
) -> list[tuple[Lag, _Match]]:
    """Find columns that jointly hold lag one, as with a slope for each regime."""
    earlier = sample.followed(1)
    if len(earlier) < _ROWS_PER_COLUMN * design.shape[1]:
        return []
    now = np.column_stack([_standardised(design[earlier]), np.ones(len(earlier))])
    both = _standardised(np.column_stack([response[earlier], design[earlier + 1]]))
    both -= now @ np.linalg.lstsq(now, both, rcond=_RCOND)[0]
    resid, new = both[:, 0], both[:, 1:] * (both[:, 1:].std(axis=0) > _ROUNDING)
    parts = new * np.linalg.lstsq(new, resid, rcond=_RCOND)[0]
    share = _unexplained(np.column_stack([parts.sum(axis=1), resid]), now.shape[1] * 2)
    if share > _CLOSE:
        return []
    match = _Match(share, False, earlier, True)
    columns = np.flatnonzero(parts.std(axis=0) > np.sqrt(share) * resid.std())
    return [(_fit_lag(response, design, j, 1, match), match) for j in columns.tolist()]


def _fit_lag(response: Array, design: Array, j: int, steps: int, match: _Match) -> Lag:
    """Estimate a lag's gain and carry. A nonlinear relation gets no carry."""
    column, later = design[:, j], match.earlier + steps
    terms = np.array([response[match.earlier], column[later - 1] * match.is_linear]).T
    centred = column[later] - column[later].mean()
    slopes = np.linalg.lstsq(_standardised(terms), centred)[0]
    spreads = terms.std(axis=0)
    return Lag(j, steps, slopes[0] / spreads[0], slopes[1] / (spreads[1] or 1))


def _candidates(
    response: Array, design: Array, sample: TimeOrder
) -> list[tuple[int, int]]:
    """Screen pairs of a column and a lag by sign agreement, best first.

    A lag's differences follow the response's differences. If the response is a
    difference, those of its lagged level follow the response itself.
    """
    design_signs = _above_median(np.diff(design, axis=0, prepend=design[:1]))
    differences = np.diff(response, prepend=response[0])
    response_signs = _above_median(np.array([differences, response]).T)
    lagged = np.zeros((_MAX_LAG, 2, len(response)))
    for steps in range(1, _MAX_LAG + 1):
        earlier = sample.followed(steps)
        lagged[steps - 1][:, earlier + steps] = response_signs[earlier].T
    agreement = np.abs(lagged @ design_signs)
    z = agreement / np.sqrt(np.maximum(lagged**2 @ design_signs**2, 1))
    share = agreement / np.maximum(np.sum(lagged**2, axis=2, keepdims=True), 1)
    is_tried = (z >= _MATCH_Z) | (agreement >= _NEAR_MATCH * len(response))
    share = np.where(is_tried, share, 0).max(axis=1)
    best = np.argsort(-share, axis=None, kind="stable")[:_MAX_CANDIDATES]
    best = best[share.flat[best] >= _MATCH_SHARE]
    lags, columns = np.unravel_index(best, share.shape)
    return list(zip(columns.tolist(), (lags + 1).tolist(), strict=True))


def _above_median(columns: Array) -> Array:
    return np.sign(columns - np.median(columns, axis=0))


def _match(
    regression: Regression, neighbours: TimeOrder, column: Array, steps: int
) -> _Match:
    """Compare a column with the lagged response: linearly, in ranks and in logs.

    The correlation is partial, given the fitted value, the previous residual and the
    column's previous value.
    """
    earlier = neighbours.followed(steps)
    rows, before = neighbours.order[earlier], neighbours.order[(earlier - 1).clip(0)]
    values = np.column_stack(
        [
            column[earlier + steps],
            regression.response[rows] / regression.radius,
            regression.fitted[rows] / regression.radius,
            regression.direction[before] / regression.root_weights[before],
            column[earlier + steps - 1],
        ]
    )
    is_inlier = _inliers(_standardised(values))
    share = _unexplained(_standardised(values[is_inlier]), int(np.sum(~is_inlier)))
    match = _Match(share, True, earlier[is_inlier], bool(is_inlier.all()))
    if share <= _EXACT:
        return match

    share = _unexplained(_standardised(stats.rankdata(values, axis=0)), 0, _EXACT_RANKS)
    if column.min() > 0:
        values[:, [0, -1]] = np.log(values[:, [0, -1]])
        share = min(share, _unexplained(_standardised(values), 0))
    return _Match(share, False, earlier, True) if share < match.unexplained else match


def _standardised(columns: Array) -> Array:
    spreads = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(spreads > 0, spreads, 1)


def _inliers(values: Array) -> Array:
    """Mark the rows near a robust regression of the first column on the others.

    The rest are false pairs, such as those across a panel's units.
    """
    y, X = values[:, 0], np.column_stack([values[:, 1:], np.ones(len(values))])
    weights = np.ones(len(y))
    for _ in range(_REWEIGHTINGS):
        weighted = X.T * weights
        size = np.abs(y - X @ np.linalg.lstsq(weighted @ X, weighted @ y)[0])
        typical = max(np.median(size), _ROUNDING / 10)
        weights = 1 / (1 + (size / typical) ** 2) ** 2
    near = size <= _OUTLIER_CUTOFF * typical
    return near | (len(np.unique(y[near])) < _MIN_VALUES)


def _unexplained(values: Array, n_chosen: int, floor: float = _EXACT) -> float:
    """Return 1 - partial R^2 of the first two columns, or 1 if not significant.

    Each of `n_chosen` data-dependent choices costs a degree of freedom.
    """
    both, given = values[:, :2], values[:, 2:]
    coefficients, _, rank, _ = np.linalg.lstsq(given, both, rcond=_RCOND)
    resid = both - given @ coefficients
    squares = np.sum(resid**2, axis=0)
    if squares.min() < _NO_VARIANCE * len(values):
        return 1.0
    share = max(1 - (resid[:, 0] @ resid[:, 1]) ** 2 / squares.prod(), floor)
    # Heavy tails lower the effective sample size: any spike matches one outlier.
    count = min(len(values), 3 * squares[1] ** 2 / np.sum(resid[:, 1] ** 4))
    df = min(count, len(values) - n_chosen) - rank - 1
    return share if df > 0 and special.betainc(df / 2, 0.5, share) < _ALPHA else 1.0


def _split_series(regression: Regression, neighbours: TimeOrder, lag: Lag) -> TimeOrder:
    """Break the links that the lag never crosses, as between a panel's units."""
    column = design_at(regression, neighbours.order, np.array([lag.column]))[:, 0]
    match = _match(regression, neighbours, column, lag.steps)
    crossed = np.zeros_like(neighbours.linked)
    crossed[match.earlier[:, None] + np.arange(lag.steps)] = True
    return replace(neighbours, linked=crossed)
