"""Which columns of the design are earlier values of the response.

They are found from the numbers alone. A column that holds the response k rows later,
in any units, explains what the fit leaves of that response almost exactly. Under the
classical model no column explains any of it, so an F test keeps chance out.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.design import design_at
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.dynamics import Dynamics, Lag
from boxdiag.core.structure.time_order import Neighbours

_LONGEST = 12  # lag that is looked for; longer ones hardly touch a test of lag one
_SAMPLED = 600  # consecutive rows in which to look
_MOST_TRIED = 40  # of the columns and lags whose rises and falls match the response's
_MATCH_Z, _MATCH_SHARE = 2.8, 0.25  # the least match that is tried
_NEAR_MATCH = 0.65  # a share that is tried whatever its z, for a very short series
_CHANCE = 1e-8  # of mistaking one column at one lag
_LOOSE = 0.2  # the share that a coarsely rounded lag may leave unexplained
_CLOSE = 0.01  # the same on weaker grounds: a delayed cause can pass for a lag
_EXACT, _EXACT_RANKS = 1e-5, 3e-3  # less is no more convincing, as ties match by chance
# Of standardised columns: a rank cut-off, and an SD and a variance that are nothing.
_RCOND, _ROUNDING, _NO_VARIANCE = 1e-9, 1e-6, 1e-16
_ROWS_A_COLUMN = 5  # that are needed to try all the columns together
_REWEIGHTINGS = 12  # of the fit that ignores false pairs
_FAR = 10  # median residuals from a fit, beyond which a pair of rows is not really one
_FEWEST_VALUES = 8  # with fewer, leaving out pairs would make any two columns match


class _Match(NamedTuple):
    """How well a column follows the response of some rows before."""

    unexplained: float
    is_linear: bool
    earlier: Array  # the places in time whose response it does follow
    is_unbroken: bool


def find_dynamics(regression: Regression, neighbours: Neighbours) -> Dynamics | None:
    """Look for lagged responses, with time running either way."""
    start = max(regression.nobs - _SAMPLED, 0) // 2
    sample = neighbours.part(start, start + _SAMPLED)
    forwards = _find_lags(regression, sample, _LOOSE)
    if not (found := forwards or _find_lags(regression, sample.reversed(), _CLOSE)):
        return None
    if not forwards:
        neighbours = neighbours.reversed()
    lag, match = min(found, key=lambda pair: pair[0].steps)
    if match.unexplained <= _CLOSE and not match.is_unbroken:
        neighbours = _split(regression, neighbours, lag)
    return Dynamics(regression, [lag for lag, _ in found], neighbours)


def _find_lags(
    regression: Regression, sample: Neighbours, most_unexplained: float
) -> list[tuple[Lag, _Match]]:
    design = design_at(regression, sample.order) * ~regression.redundant
    response = regression.response[sample.order] / regression.radius
    found: dict[int, tuple[Lag, _Match]] = {}
    for j, steps in _candidates(response, design, sample):
        if j in found and found[j][1].unexplained <= _EXACT:
            continue
        match = _match(regression, sample, design[:, j], steps)
        best = found[j][1].unexplained if j in found else most_unexplained
        if match.unexplained < best:
            found[j] = _lag(response, design, j, steps, match), match
    return [found[j] for j in sorted(found)] or _shared_lag(response, design, sample)


def _shared_lag(
    response: Array, design: Array, sample: Neighbours
) -> list[tuple[Lag, _Match]]:
    """Columns that hold lag one only between them, as with a slope for each regime."""
    earlier = sample.followed(1)
    if len(earlier) < _ROWS_A_COLUMN * design.shape[1]:
        return []
    now = np.column_stack([_standard(design[earlier]), np.ones(len(earlier))])
    both = _standard(np.column_stack([response[earlier], design[earlier + 1]]))
    both -= now @ np.linalg.lstsq(now, both, rcond=_RCOND)[0]
    resid, new = both[:, 0], both[:, 1:] * (both[:, 1:].std(axis=0) > _ROUNDING)
    parts = new * np.linalg.lstsq(new, resid, rcond=_RCOND)[0]
    share = _unexplained(np.column_stack([parts.sum(axis=1), resid]), now.shape[1] * 2)
    if share > _CLOSE:
        return []
    match = _Match(share, False, earlier, True)
    columns = np.flatnonzero(parts.std(axis=0) > np.sqrt(share) * resid.std())
    return [(_lag(response, design, j, 1, match), match) for j in columns.tolist()]


def _lag(response: Array, design: Array, j: int, steps: int, match: _Match) -> Lag:
    """A curved relation gets no carry, which would only stand in for the curve."""
    column, later = design[:, j], match.earlier + steps
    terms = np.array([response[match.earlier], column[later - 1] * match.is_linear]).T
    slopes = np.linalg.lstsq(_standard(terms), column[later] - column[later].mean())[0]
    spreads = terms.std(axis=0)
    return Lag(j, steps, slopes[0] / spreads[0], slopes[1] / (spreads[1] or 1))


def _candidates(
    response: Array, design: Array, sample: Neighbours
) -> list[tuple[int, int]]:
    """The columns and lags that are worth a closer look, with the likeliest first.

    A lag's steps go with the response's steps; a level's, with the response itself.
    """
    moves = _above_median(np.diff(design, axis=0, prepend=design[:1]))
    own = _above_median(np.array([np.diff(response, prepend=response[0]), response]).T)
    lagged = np.zeros((_LONGEST, 2, len(response)))
    for steps in range(1, _LONGEST + 1):
        earlier = sample.followed(steps)
        lagged[steps - 1][:, earlier + steps] = own[earlier].T
    agreement = np.abs(lagged @ moves)
    z = agreement / np.sqrt(np.maximum(lagged**2 @ moves**2, 1))
    share = agreement / np.maximum(np.sum(lagged**2, axis=2, keepdims=True), 1)
    is_tried = (z >= _MATCH_Z) | (agreement >= _NEAR_MATCH * len(response))
    share = np.where(is_tried, share, 0).max(axis=1)
    best = np.argsort(-share, axis=None, kind="stable")[:_MOST_TRIED]
    best = best[share.flat[best] >= _MATCH_SHARE]
    lags, columns = np.unravel_index(best, share.shape)
    return list(zip(columns.tolist(), (lags + 1).tolist(), strict=True))


def _above_median(columns: Array) -> Array:
    return np.sign(columns - np.median(columns, axis=0))


def _match(
    regression: Regression, neighbours: Neighbours, column: Array, steps: int
) -> _Match:
    """Set the column against the response, as they are and then on other scales.

    The response must add to its own fitted value, to the last residual, and to the
    column's last value.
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
    holds = _inliers(_standard(values))
    share = _unexplained(_standard(values[holds]), int(np.sum(~holds)))
    match = _Match(share, True, earlier[holds], bool(holds.all()))
    if share <= _EXACT:
        return match

    share = _unexplained(_standard(stats.rankdata(values, axis=0)), 0, _EXACT_RANKS)
    if column.min() > 0:
        values[:, [0, -1]] = np.log(values[:, [0, -1]])
        share = min(share, _unexplained(_standard(values), 0))
    return _Match(share, False, earlier, True) if share < match.unexplained else match


def _standard(columns: Array) -> Array:
    spreads = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(spreads > 0, spreads, 1)


def _inliers(values: Array) -> Array:
    """The rows near a fit of the first column that ignores the rest of the rows.

    The rest are pairs that are not really one, such as those across a panel's units.
    """
    y, X = values[:, 0], np.column_stack([values[:, 1:], np.ones(len(values))])
    weights = np.ones(len(y))
    for _ in range(_REWEIGHTINGS):
        weighted = X.T * weights
        size = np.abs(y - X @ np.linalg.lstsq(weighted @ X, weighted @ y)[0])
        typical = max(np.median(size), _ROUNDING / 10)
        weights = 1 / (1 + (size / typical) ** 2) ** 2
    near = size <= _FAR * typical
    return near | (len(np.unique(y[near])) < _FEWEST_VALUES)


def _unexplained(values: Array, n_chosen: int, least: float = _EXACT) -> float:
    """1 less the first two columns' squared partial correlation, or 1 if by chance.

    Each of `n_chosen` choices made to suit the data costs a degree of freedom.
    """
    both, given = values[:, :2], values[:, 2:]
    coefficients, _, rank, _ = np.linalg.lstsq(given, both, rcond=_RCOND)
    resid = both - given @ coefficients
    squares = np.sum(resid**2, axis=0)
    if squares.min() < _NO_VARIANCE * len(values):
        return 1.0
    share = max(1 - (resid[:, 0] @ resid[:, 1]) ** 2 / squares.prod(), least)
    # Residuals with heavy tails count for fewer: any spike matches one wild row.
    count = min(len(values), 3 * squares[1] ** 2 / np.sum(resid[:, 1] ** 4))
    df = min(count, len(values) - n_chosen) - rank - 1
    return share if df > 0 and special.betainc(df / 2, 0.5, share) < _CHANCE else 1.0


def _split(regression: Regression, neighbours: Neighbours, lag: Lag) -> Neighbours:
    """Break the links that the lag never crosses, as between a panel's units."""
    column = design_at(regression, neighbours.order, np.array([lag.column]))[:, 0]
    match = _match(regression, neighbours, column, lag.steps)
    crossed = np.zeros_like(neighbours.linked)
    crossed[match.earlier[:, None] + np.arange(lag.steps)] = True
    return replace(neighbours, linked=crossed)
