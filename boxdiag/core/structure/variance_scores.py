"""Scores of a numeric column, in which the log of the errors' SD may be linear."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array

_QUANTILES = special.ndtr(np.linspace(-3, 3, 61))  # between which scores are linear
_ROUNDING = 1e-11  # of the largest value, within which two values tie
_QUARTILE = float(special.ndtri(0.75))
_SLACK = 0.5  # by which a standardised value may exceed its normal score
_OFFSETS = np.geomspace(1e-4, 1, 9)  # of a power's origin from the data, in ranges
_POWER_PROBABILITY = 0.3  # a priori, against a log SD that is linear in the values
_POWER_SCALE = 2.0  # of the logs, so that a power of one is a typical effect
_LEAST_SIZE = 0.02  # of the median absolute residual, to keep its log finite


class Scores(NamedTuple):
    """A column's distinct quantiles, with their normal scores."""

    knots: Array
    normal: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        values = np.sort(values)
        tie = _ROUNDING * np.abs(values).max()
        places = np.r_[0, _QUANTILES, 1] * (len(values) - 1)
        knots = values[np.r_[np.floor(places), np.ceil(places)].astype(int)]
        knots = distinct(np.sort(knots))[0]
        ranks = values.searchsorted(knots - tie)
        ranks += values.searchsorted(knots + tie, "right")
        return cls(knots, special.ndtri(ranks / (2 * len(values))))

    def linear(self) -> Array:
        """The standardised knots, held near their normal scores if they are far out."""
        return self._standardised(self.knots)[0]

    def power(self, values: Array, resid: Array) -> Array:
        """Scores for an SD that is a power of the distance from some origin.

        The origin is not taken to be zero, or adding a constant to the response would
        change the model. Origins on both sides are averaged, each with the likelihood
        of a straight line through the logs of the absolute residuals.
        """
        knots = self.knots
        if len(knots) < 3:
            return self.linear()
        offsets = _OFFSETS * np.ptp(knots)
        logs = [
            way * np.log(way * (knots - edge) + offset)
            for offset in offsets
            for way, edge in [(1, knots[0]), (-1, knots[-1])]
        ]
        columns = [self.linear()]
        for scores, sd in map(self._standardised, logs):
            columns.append(scores * max(_POWER_SCALE * sd, 1))

        sizes = log_sizes(resid)
        nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, values)
        counts = np.bincount(nearest, minlength=len(knots))
        sums = np.bincount(nearest, sizes - sizes.mean(), len(knots))
        centred = columns - (columns @ counts / len(values))[:, None]
        # The SD must grow away from the origin, or a few end rows could have their own.
        ways = np.r_[1 if centred[0] @ sums > 0 else -1, [1, -1] * len(offsets)]
        explained = (ways * (centred @ sums)).clip(0) ** 2 / (centred**2 @ counts)
        unexplained = 1 - explained / (len(values) * sizes.var() + TINY)
        log_weights = -len(values) / 2 * np.log(unexplained.clip(TINY))
        log_weights[0] += np.log(len(logs) * (1 / _POWER_PROBABILITY - 1))
        return special.softmax(log_weights) @ columns

    def _standardised(self, heights: Array) -> tuple[Array, float]:
        """Rising heights at the knots, by their median and quartiles; and their SD."""
        ends = np.clip([-_QUARTILE, _QUARTILE], self.normal[0], self.normal[-1])
        low, centre, high = np.interp([ends[0], 0, ends[1]], self.normal, heights)
        sd = (high - low) / np.ptp(ends)
        most = np.abs(self.normal) + _SLACK
        return np.clip((heights - centre) / sd, -most, most), float(sd)


def log_sizes(resid: Array) -> Array:
    """Of the residuals, whose regression on a column gives that of the log SD."""
    sizes = np.abs(resid)
    return np.log(sizes + _LEAST_SIZE * np.median(sizes) + TINY)


def distinct(ordered: Array) -> tuple[Array, Array]:
    """The sorted values that differ by more than rounding, and the count of each."""
    tie = _ROUNDING * np.abs(ordered).max()
    firsts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > tie)
    return ordered[firsts], np.diff(firsts, append=len(ordered))
