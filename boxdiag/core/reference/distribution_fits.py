"""Quick fits of laws other than the normal, to values whose mean is 0 and SD 1.

Each has a row for each of a few shapes or starts, and a column for each value.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array

_BINS = 1000  # of arcsinh(value), in which many values are pooled
_STEPS = 40  # of each EM algorithm
_DFS = np.geomspace(1.2, 150, 16)  # of Student's t
_POWERS = np.array([2.3, 3, 5, 10])  # in the log density of light tails
_EDGES = np.geomspace(0.05, 100, 16)  # of a lognormal, beyond the last value
_KAPPA, _SHIFT = 5, 4  # a bad value's least SD or shift, in the good ones' SDs
_STARTS, _MOST_BAD = [0.01, 0.05, 0.2], 0.35  # shares of bad values


class Sample(NamedTuple):
    """Values in order, and the share of the sample at each. Gains are per row.

    No law may have less than the `least_variance`, or else tied values would decide.
    """

    values: Array
    shares: Array
    least_variance: float

    @classmethod
    def of(cls, z: Array, least_variance: float) -> "Sample":
        if len(z) <= _BINS:
            return cls(np.sort(z), np.full(len(z), 1 / len(z)), least_variance)
        bent = np.arcsinh(z / max(np.median(np.abs(z)), np.sqrt(least_variance)))
        bins = ((bent - bent.min()) / np.ptp(bent) * _BINS).astype(int)
        counts, sums = np.bincount(bins), np.bincount(bins, z)
        counts, sums = counts[counts > 0], sums[counts > 0]
        return cls(sums / counts, counts / len(z), least_variance)

    def student(self) -> tuple[float, float, float]:
        """The gain in log likelihood, the df, and the ratio of standard errors."""
        z, df = self.values, _DFS[:, None]
        centre, variance = np.zeros_like(df), np.ones_like(df)
        for _ in range(_STEPS):
            weights = self.shares / (df + (z - centre) ** 2 / variance)
            centre, variance = self._moments(weights)
        logs = -(df + 1) / 2 * np.log1p((z - centre) ** 2 / variance / df)
        gains = self._gains(
            logs - special.betaln(0.5, df / 2) - np.log(df * variance) / 2
        )
        ratios, best = np.sqrt(variance * (df + 3) / (df + 1)), gains.argmax()
        return gains[best], _DFS[best], min(ratios[best, 0], 1)

    def light_tails(self) -> float:
        """The gain from an exponential power law."""
        power = _POWERS[:, None]
        sizes = np.abs(self.values) ** power
        scales = power * (sizes @ self.shares)[:, None]
        constant = np.log(2 * scales ** (1 / power)) + special.gammaln(1 + 1 / power)
        return self._gains(-sizes / scales - constant).max()

    def lognormal(self) -> float:
        """The gain from a shifted lognormal, that leans either way."""
        z, edges = self.values, _EDGES[:, None]
        logs = np.log(np.vstack([z - z[0] + edges, z[-1] - z + edges]))
        centred = logs - (logs @ self.shares)[:, None]
        variances = (centred**2 @ self.shares)[:, None]
        return self._gains(_normal(centred, variances) - logs).max()

    def mixture(self, way: int) -> tuple[float, Array]:
        """The gain, and each value's chance of being bad.

        Bad values scatter if `way` is 0, and otherwise share a shift of that sign.
        """
        z, shares = self.values, self.shares
        middle = z[np.cumsum(shares).searchsorted(0.5)]
        order = np.argsort(-way * z if way else -np.abs(z - middle))
        beyond = (np.cumsum(shares[order]) - shares[order])[order.argsort()]
        chances = 1.0 * np.greater.outer(_STARTS, beyond)
        for _ in range(_STEPS):
            bad = chances * shares + TINY
            share = bad.sum(axis=1, keepdims=True).clip(shares.min() / 2, _MOST_BAD)
            centre, variance = self._moments((1 - chances) * shares)
            own, wide = self._moments(bad)
            mean = centre + way * np.maximum(
                way * (own - centre), _SHIFT * variance**0.5
            )
            wide = np.maximum(
                wide + (own - mean) ** 2, variance * (1 if way else _KAPPA**2)
            )
            if_bad = np.log(share) + _normal(z - mean, wide)
            logs = np.logaddexp(
                if_bad, np.log1p(-share) + _normal(z - centre, variance)
            )
            chances = np.exp(if_bad - logs)
        gains = self._gains(logs)
        return gains.max(), chances[gains.argmax()]

    def _moments(self, weights: Array) -> tuple[Array, Array]:
        weights = weights / weights.sum(axis=1, keepdims=True)
        mean = (weights @ self.values)[:, None]
        variance = np.vecdot(weights, (self.values - mean) ** 2)[:, None]
        return mean, variance.clip(self.least_variance)

    def _gains(self, logs: Array) -> Array:
        plain = _normal(self.values, self.values**2 @ self.shares)
        return np.nan_to_num((logs - plain) @ self.shares, nan=-np.inf)


def _normal(errors: Array, variance: Array) -> Array:
    return -(errors**2 / variance + np.log(2 * np.pi * variance)) / 2
