"""AR(1) whitening of a series in which some rows may be outliers."""

from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.structure.time_order import TimeOrder

_NEGLIGIBLE = 1e-12  # a link's probability


class LagPairs(NamedTuple):
    """Pairs of rows, each with the time between them and its probability.

    The first row of a series is paired with itself, at an infinite lag.
    """

    later: Array
    earlier: Array
    lags: Array
    weights: Array

    @classmethod
    def independent(cls, kept: Array) -> Self:
        """Make independent rows, each weighted by its probability `kept`."""
        rows = np.arange(len(kept))
        return cls(rows, rows, np.full(len(kept), np.inf), kept)

    @classmethod
    def in_series(cls, neighbours: TimeOrder, kept: Array) -> Self:
        """Pair each row with the last non-outlier, skipping one outlier at most."""
        previous, lags = neighbours.previous
        before, rows = previous[previous], np.arange(len(kept))
        skips = kept * (1 - kept[previous])
        links = [
            (rows, previous, lags, kept - skips),
            (rows, before, lags + lags[previous], skips * kept[before]),
            cls.independent(skips * (1 - kept[before])),
        ]
        parts = [np.concatenate(part) for part in zip(*links, strict=True)]
        return cls(*(part[parts[-1] > _NEGLIGIBLE] for part in parts))

    def whiten(self, values: Array, phi: float) -> Array:
        """Return the weighted AR(1) innovations of each column."""
        rho = correlation(np.array(phi), self.lags)[:, None]
        scales = np.sqrt(self.weights[:, None] / (1 - rho**2).clip(TINY))
        return (values[self.later] - rho * values[self.earlier]) * scales


def correlation(phi: Array, lags: Array) -> Array:
    """Return phi^lag. A negative phi takes its sign from the nearest whole lag."""
    is_odd = np.round(np.nan_to_num(lags, posinf=0)) % 2 == 1
    return np.abs(phi) ** lags * np.where(is_odd, np.sign(phi), 1)
