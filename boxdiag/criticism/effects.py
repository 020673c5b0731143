"""What a fault does to the estimates and their standard errors, as a sentence."""

from collections.abc import Sequence

import numpy as np

from boxdiag.core.arrays import Array, group_dummies, norms
from boxdiag.core.neighbours import Neighbours
from boxdiag.core.regression import Regression
from boxdiag.tables.terms import MOST_LEVELS
from boxdiag.wording import rough

_BANDWIDTH = 1.1447  # Andrews' (1991) constant for Bartlett's kernel
_MOST_CORRELATION = 0.97


def moves(regression: Regression, shift: Array, apart: Sequence[int] = ()) -> str:
    """For a `shift` in the basis, in units of the residuals' length.

    The columns `apart` change their meaning, so their moves say nothing.
    """
    shown = np.setdiff1d(_slopes(regression), apart)
    if not len(shown):
        return ""
    sizes = np.abs(_directions(regression, shown) @ shift) * regression.df_resid**0.5
    name = regression.names[shown[sizes.argmax()]]
    return f"moves the coefficient of {name} by {rough(sizes.max())} standard errors"


def unequal_errors(regression: Regression) -> str:
    """HC3 beside the classical standard errors."""
    room = np.where(regression.leverage < 1, 1 - regression.leverage, np.inf)
    influence = regression.basis * (regression.direction / room)[:, None]
    return _widening(regression, influence.T @ influence, "HC3")


def clustered_errors(regression: Regression, codes: Array) -> str:
    """Clustered standard errors beside the classical."""
    sums = group_dummies(codes, regression.direction) @ regression.basis
    return _widening(regression, sums.T @ sums * (1 + 1 / (len(sums) - 1)), "clustered")


def serial_errors(
    regression: Regression, neighbours: Neighbours, rho: float, lag: int
) -> str:
    """Newey and West's beside the classical, for a correlation `rho` at this `lag`."""
    rho, order = min(abs(rho), _MOST_CORRELATION), neighbours.order
    width = _BANDWIDTH * (len(order) / lag * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    longest = np.diff(np.flatnonzero(np.r_[True, neighbours.lags == 0, True])).max()
    width = int(np.clip(lag * (width + 1), 2, max(min(len(order) / 4, longest), 2)))
    # Bartlett's weights are the overlaps of moving sums.
    places = neighbours.places(width) + width
    totals = np.zeros((places[-1] + width, regression.rank))
    totals[places] = (regression.basis * regression.direction[:, None])[order]
    np.cumsum(totals, axis=0, out=totals)
    sums = totals[width:] - totals[:-width]
    return _widening(regression, sums.T @ sums / width, "Newey-West")


def _widening(regression: Regression, meat: Array, kind: str) -> str:
    shown = _slopes(regression)
    directions = _directions(regression, shown)
    ratios = np.sqrt(np.vecdot(directions @ meat, directions) * regression.df_resid)
    most = np.maximum(ratios, 1 / ratios.clip(0.01)).argmax()
    return (
        f"The {kind} standard error of {regression.names[shown[most]]} is "
        f"{rough(ratios[most])} times the classical one."
    )


def _slopes(regression: Regression) -> Array:
    """Or the constant, if that is all."""
    is_own = ~regression.redundant
    is_slope = is_own & regression.varies
    for term in regression.terms:  # a panel's dummies are seldom of interest
        is_slope[term.columns] &= len(term.columns) <= MOST_LEVELS
    return np.flatnonzero(is_slope if is_slope.any() else is_own)


def _directions(regression: Regression, columns: Array) -> Array:
    rows = regression.to_params[columns]
    return rows / norms(rows)[:, None]
