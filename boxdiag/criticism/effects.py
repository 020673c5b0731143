"""What a fault does to the estimates and their standard errors, as a sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array, group_dummies, norms
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.time_order import Neighbours
from boxdiag.tables.terms import MOST_LEVELS
from boxdiag.wording import Note, joined, percent, rough

_BANDWIDTH = 1.1447  # Andrews' (1991) constant for Bartlett's kernel
_MOST_CORRELATION = 0.97
# The least changes that count as noticeable: in an estimate, in standard errors; in a
# standard error, as a share of it; and in the residual variance, by a better mean.
_LEAST_MOVE, _LEAST_WIDENING, _LEAST_SHARE = 0.1, 0.05, 0.01


class Effect(NamedTuple):
    """What a fault does, in words; and whether anyone would notice."""

    words: str
    is_noticeable: bool

    def note(self, fault: str, repair: str) -> Note:
        """No repair is advised for a fault that changes nothing."""
        if self.is_noticeable:
            return Note(joined(fault, self.words), repair)
        verdict = "So it does not matter for the estimates or their standard errors."
        return Note(joined(fault, self.words, verdict))

    def with_gain(self, share: float) -> "Effect":
        """If modelling the fault takes this share off the estimates' variances."""
        gain = 1 - np.sqrt(1 - share)
        if self.is_noticeable or gain < _LEAST_WIDENING:
            return self
        words = f"Allowing for it could take about {gain:.0%} off the standard errors."
        return Effect(joined(self.words, words), True)


def of_share(words: str, share: float, beside: float = 1.0) -> Effect:
    """For a change in the mean that takes this share of the residual variance.

    It is also set `beside` the share that the effects which it modifies take.
    """
    return Effect(words, share >= _LEAST_SHARE * min(beside, 1))


def of_repair(
    regression: Regression,
    share: float,
    shift: Array,
    repair: str,
    parents: Sequence[int] | None = None,
) -> Effect:
    """For a `repair` that takes a `share` of the variance, and moves the estimates.

    The `shift` is in the basis, in units of the residuals' length. If the repair adds
    columns, their `parents` and the constant change their meaning, and do not move.
    """
    takes = f"That is {percent(share)} of the residual variance"
    examined, beside = np.flatnonzero(~regression.redundant), 1.0
    if parents is not None:
        slopes = examined[regression.varies[examined]]
        is_parent = np.isin(slopes, parents)
        examined, own = slopes[~is_parent], slopes[is_parent]
        sizes = regression.params[own] / regression.radius
        beside = np.min((sizes / norms(regression.to_params[own])) ** 2, initial=1)
    moves = np.abs(_directions(regression, examined) @ shift) * regression.df_resid**0.5
    if (j := _most(regression, examined, moves, _LEAST_MOVE)) is not None:
        name, size = regression.names[examined[j]], rough(moves[j])
        words = f"moves the coefficient of {name} by {size} standard errors"
        return Effect(f"{takes}, and {repair} {words}.", True)
    effect = of_share(f"{takes}.", share, beside)
    if not (effect.is_noticeable and len(examined)):
        return effect
    others = "estimates" if parents is None else "other terms' estimates"
    return Effect(
        f"{takes}. It does not matter for the {others}, which hardly move.", True
    )


def unequal_errors(regression: Regression) -> Effect:
    """HC3 beside the classical standard errors."""
    room = np.where(regression.leverage < 1, 1 - regression.leverage, np.inf)
    influence = regression.basis * (regression.direction / room)[:, None]
    return _widening(regression, influence.T @ influence, "HC3")


def clustered_errors(regression: Regression, codes: Array) -> Effect:
    """Clustered standard errors beside the classical."""
    sums = group_dummies(codes, regression.direction) @ regression.basis
    return _widening(regression, sums.T @ sums * (1 + 1 / (len(sums) - 1)), "clustered")


def serial_errors(
    regression: Regression, neighbours: Neighbours, rho: float, lag: int
) -> Effect:
    """Newey and West's beside the classical, for a correlation `rho` at this `lag`."""
    rho, order = min(abs(rho), _MOST_CORRELATION), neighbours.order
    width = _BANDWIDTH * (len(order) / lag * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    longest = np.diff(np.flatnonzero(np.r_[True, neighbours.lags == 0, True])).max()
    width = int(np.clip(lag * (width + 1), 2, max(min(len(order) / 4, longest), 2)))
    # Bartlett's weights are the overlaps of moving sums.
    places = neighbours.places(width, between=width) + width
    totals = np.zeros((places[-1] + width, regression.rank))
    totals[places] = (regression.basis * regression.direction[:, None])[order]
    np.cumsum(totals, axis=0, out=totals)
    sums = totals[width:] - totals[:-width]
    effect = _widening(regression, sums.T @ sums / width, "Newey-West")
    return effect.with_gain(2 * rho**2 / (1 + rho**2))  # by GLS, for a noisy regressor


def _widening(regression: Regression, meat: Array, kind: str) -> Effect:
    examined = np.flatnonzero(~regression.redundant)
    directions = _directions(regression, examined)
    ratios = np.sqrt(np.vecdot(directions @ meat, directions) * regression.df_resid)
    changes = np.maximum(ratios, 1 / ratios.clip(0.01)) - 1
    if (j := _most(regression, examined, changes, _LEAST_WIDENING)) is None:
        within = f"within {_LEAST_WIDENING:.0%} of the classical ones"
        return Effect(f"The {kind} standard errors are {within}.", False)
    return Effect(
        f"The {kind} standard error of {regression.names[examined[j]]} is "
        f"{rough(ratios[j])} times the classical one.",
        True,
    )


def _most(
    regression: Regression, columns: Array, sizes: Array, least: float
) -> int | None:
    """Which is the largest, if any reaches `least`; among the slopes, if one does."""
    is_slope = regression.varies.copy()
    for term in regression.terms:  # a panel's dummies are seldom of interest
        is_slope[term.columns] &= len(term.columns) <= MOST_LEVELS
    for own in sizes * is_slope[columns], sizes:
        if own.max(initial=0) >= least:
            return int(own.argmax())
    return None


def _directions(regression: Regression, columns: Array) -> Array:
    rows = regression.to_params[columns]
    return rows / norms(rows)[:, None]
