"""Bands for curves through the residuals, simulated from the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, batches, group_dummies
from boxdiag.core.linalg.regression import Regression

_LEVEL = 0.05  # the chance that a curve leaves its band anywhere
_NUMBERS, _DRAWS = 2e6, (39, 399)  # draws times rows; and the fewest and most draws
_BINS, _SAMPLED = 60, 20_000  # of a smooth; and the rows that place their edges
_TAILS, _FEWEST_IN_TAIL = 2.0 ** -np.arange(7, 12), 8  # shares of the rows; and rows
_FEW_VALUES = 8  # up to which each has its own mean
_WIDTH, _LEAST_WIDTH = 0.4, 0.04  # the kernel's SD in ranks: times n^(-1/5); at least
_FIXED = 1e-4  # a curve's SD, in the residuals', below which the design fixes it


class Band(NamedTuple):
    """A curve, and limits that it keeps within throughout, 95% of the time."""

    curve: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, curves: Array) -> "Band":
        """From the observed curve, first, and those that were drawn.

        Each draw is measured against the other draws, as the observed one is.
        """
        drawn = curves[1:].astype(float)
        count, centre = len(drawn), drawn.mean(axis=0)
        squares = (drawn - centre) ** 2
        total = squares.sum(axis=0)
        others = (total - squares * count / (count - 1)).clip(0) / (count - 2)
        scores = squares * (count / (count - 1)) ** 2 / (others + _FIXED**2)
        most = np.sort(scores.max(axis=1))[-int(_LEVEL * (count + 1))]
        width = np.sqrt(max(most, 1) * (total / (count - 1) + _FIXED**2))
        return cls(curves[0], centre - width, centre + width)

    @property
    def is_outside(self) -> Array:
        return (self.curve < self.lower) | (self.curve > self.upper)


@dataclass(frozen=True, eq=False)
class Replicates:
    """Studentised residuals, of the rows that do not decide their own fit.

    Attributes
    ----------
    values : (rows, 1 + draws) array
        The observed ones first.
    """

    rows: Array
    values: Array

    @classmethod
    def of(
        cls,
        regression: Regression,
        blocks: Sequence[Array] | None,
        rng: np.random.Generator,
    ) -> Self:
        """Normal errors; or, given `blocks`, the residuals with random signs.

        The rows of each of the first blocks share a sign. With none, each has its own.
        """
        fit, rows = regression, np.flatnonzero(regression.leverage < 1)
        room = np.where(fit.leverage < 1, 1 - fit.leverage, np.inf)
        count = int(np.clip(_NUMBERS / fit.nobs, *_DRAWS))
        count -= (count + 1) % round(1 / _LEVEL)  # which makes the level exact
        values = np.empty((1 + count, len(rows)), dtype=np.float32)
        scales = np.sqrt(fit.df_resid / room[rows])
        values[0] = fit.direction[rows] * scales
        for batch in batches(count, fit.nobs):
            shape = batch.stop - batch.start, fit.nobs
            if blocks is None:
                errors = rng.standard_normal(shape)
            else:
                signs = rng.choice([-1.0, 1.0], shape)
                errors = signs[:, blocks[0]] if blocks else signs
                errors *= fit.direction / np.sqrt(room)
            resid = fit.residuals_of(errors)
            lengths = np.linalg.norm(resid, axis=1, keepdims=True).clip(_FIXED)
            values[1:][batch] = resid.take(rows, axis=1) * (scales / lengths)
        return cls(rows, np.ascontiguousarray(values.T))

    def means(self, codes: Array, values: Array) -> Array:
        """In each group, with a row for each set of residuals."""
        shares = (1 / np.bincount(codes)[codes]).astype(np.float32)
        return (group_dummies(codes, shares) @ values).T

    def smooth(self, x: Array, values: Array) -> tuple[Array, Band]:
        """A line fitted locally, over a window of ranks; and the places where it is."""
        some = x[:: 1 + len(x) // _SAMPLED]
        tails = _TAILS[_TAILS * len(some) >= _FEWEST_IN_TAIL]
        shares = np.r_[tails, np.arange(1, _BINS) / _BINS, 1 - tails]
        edges = np.unique(np.quantile(some, shares, method="lower"))
        codes = edges.searchsorted(x - 1e-9 * np.ptp(some))
        codes = np.cumsum(np.bincount(codes) > 0)[codes] - 1
        counts = np.bincount(codes)
        centres, means = np.bincount(codes, x) / counts, self.means(codes, values)
        if len(centres) <= _FEW_VALUES:
            return centres, Band.of(means)
        sizes = np.sqrt(counts)  # so that thin tails have a say in their own line
        ranks = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
        width = max(_WIDTH * len(x) ** -0.2, _LEAST_WIDTH)
        weights = sizes * np.exp(-(((ranks[:, None] - ranks) / width) ** 2) / 2)
        weights /= weights.sum(axis=1, keepdims=True)
        places = (centres - centres[0]) / np.ptp(centres)
        apart = places - (weights @ places)[:, None]
        slopes = weights * apart / (np.vecdot(weights, apart**2)[:, None] + 1e-12)
        return centres, Band.of(means @ (weights + np.diag(apart)[:, None] * slopes).T)


def row_limits(regression: Regression, leverage: Array) -> Array:
    """On studentised residuals, which every row keeps within 95% of the time.

    Half of that risk is shared equally, and half in proportion to the leverage.
    """
    chances = _LEVEL / 2 * (1 / regression.nobs + leverage / regression.rank)
    nu = regression.df_resid
    return np.sqrt(nu * special.betainccinv(0.5, (nu - 1) / 2, chances))
