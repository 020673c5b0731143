"""Which earlier row each row follows in a series, when some rows may be outliers."""

from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.structure.time_order import Neighbours

_NEGLIGIBLE = 1e-12  # a link's probability


class Links(NamedTuple):
    """Pairs of rows, each with the time between them and its probability.

    A row that starts afresh is paired with itself, at an infinite lag.
    """

    later: Array
    earlier: Array
    lags: Array
    weights: Array

    @classmethod
    def independent(cls, kept: Array) -> Self:
        """For rows that each count with this probability."""
        rows = np.arange(len(kept))
        return cls(rows, rows, np.full(len(kept), np.inf), kept)

    @classmethod
    def in_series(cls, neighbours: Neighbours, kept: Array) -> Self:
        """A row follows the last one that counts, across one outlier at most."""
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
        """The weighted innovations of each column, if errors are AR(1)."""
        rho = correlation(np.array(phi), self.lags)[:, None]
        scales = np.sqrt(self.weights[:, None] / (1 - rho**2).clip(TINY))
        return (values[self.later] - rho * values[self.earlier]) * scales


def correlation(phi: Array, lags: Array) -> Array:
    """Phi^lag; a negative phi takes its sign from the nearest whole lag."""
    is_odd = np.round(np.nan_to_num(lags, posinf=0)) % 2 == 1
    return np.abs(phi) ** lags * np.where(is_odd, np.sign(phi), 1)
