"""Transformations of a numeric column, in which the log error SD may be linear."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array

_QUANTILES = special.ndtr(np.linspace(-3, 3, 61))  # between which scores are linear
_ROUNDING = 1e-11  # of the largest value, within which two values tie
_QUARTILE = float(special.ndtri(0.75))
_MAX_EXCESS = 0.5  # by which a standardised value may exceed its normal score
_OFFSETS = np.geomspace(1e-4, 1, 9)  # of a power's origin from the data, in ranges
_POWER_PROBABILITY = 0.3  # a priori, against a log SD that is linear in the values
_POWER_SCALE = 2.0  # of the logs, so that a power of one is a typical effect
_LOG_OFFSET = 0.02  # of the median absolute residual, added to keep logs finite


class VarianceScores(NamedTuple):
    """A column's distinct quantiles, with their normal scores."""

    knots: Array
    normal: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        values = np.sort(values)
        tie = _ROUNDING * np.abs(values).max()
        positions = np.r_[0, _QUANTILES, 1] * (len(values) - 1)
        knots = values[np.r_[np.floor(positions), np.ceil(positions)].astype(int)]
        knots = distinct(np.sort(knots))[0]
        ranks = values.searchsorted(knots - tie)
        ranks += values.searchsorted(knots + tie, "right")
        return cls(knots, special.ndtri(ranks / (2 * len(values))))

    def linear(self) -> Array:
        """Return the standardised knots, clipped near their normal scores."""
        return self._standardised(self.knots)[0]

    def power(self, values: Array, resid: Array) -> Array:
        """Return scores for an SD that is a power of the distance from an origin.

        The origin is not taken to be zero, or adding a constant to the response would
        change the model. Origins on both sides are averaged, each with the likelihood
        of a straight line through the logs of the absolute residuals.
        """
        knots = self.knots
        if len(knots) < 3:
            return self.linear()
        offsets = _OFFSETS * np.ptp(knots)
        logs = [
            sign * np.log(sign * (knots - edge) + offset)
            for offset in offsets
            for sign, edge in [(1, knots[0]), (-1, knots[-1])]
        ]
        columns = [self.linear()]
        for scores, sd in map(self._standardised, logs):
            columns.append(scores * max(_POWER_SCALE * sd, 1))

        sizes = log_abs_resid(resid)
        nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, values)
        counts = np.bincount(nearest, minlength=len(knots))
        sums = np.bincount(nearest, sizes - sizes.mean(), len(knots))
        centred = columns - (columns @ counts / len(values))[:, None]
        # The SD must grow away from the origin, or a few end rows could dominate it.
        signs = np.r_[1 if centred[0] @ sums > 0 else -1, [1, -1] * len(offsets)]
        explained = (signs * (centred @ sums)).clip(0) ** 2 / (centred**2 @ counts)
        unexplained = 1 - explained / (len(values) * sizes.var() + TINY)
        log_weights = -len(values) / 2 * np.log(unexplained.clip(TINY))
        log_weights[0] += np.log(len(logs) * (1 / _POWER_PROBABILITY - 1))
        return special.softmax(log_weights) @ columns

    def _standardised(self, values: Array) -> tuple[Array, float]:
        """Standardise increasing `values` by their quartiles; also return the SD."""
        ends = np.clip([-_QUARTILE, _QUARTILE], self.normal[0], self.normal[-1])
        low, centre, high = np.interp([ends[0], 0, ends[1]], self.normal, values)
        sd = (high - low) / np.ptp(ends)
        bound = np.abs(self.normal) + _MAX_EXCESS
        return np.clip((values - centre) / sd, -bound, bound), float(sd)


def log_abs_resid(resid: Array) -> Array:
    """Return log absolute residuals, whose slope on a column is the log SD's."""
    sizes = np.abs(resid)
    return np.log(sizes + _LOG_OFFSET * np.median(sizes) + TINY)


def distinct(ordered: Array) -> tuple[Array, Array]:
    """Return the sorted values that differ by more than rounding, and their counts."""
    tie = _ROUNDING * np.abs(ordered).max()
    firsts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > tie)
    return ordered[firsts], np.diff(firsts, append=len(ordered))
