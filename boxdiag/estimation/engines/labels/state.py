"""The state of many Markov chains, as arrays whose first axis runs over the chains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array


@dataclass(frozen=True, eq=False)
class ByChain:
    """Arrays that are indexed, mixed and joined together."""

    def __getitem__(self, chains: Array | slice) -> Self:
        return type(self)(*(values[chains] for values in vars(self).values()))

    def updated(self, chains: Array, values: Self) -> Self:
        """A copy in which these chains have those values."""
        copy = type(self)(*(own.copy() for own in vars(self).values()))
        for own, new in zip(vars(copy).values(), vars(values).values(), strict=True):
            own[chains] = new
        return copy

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


@dataclass(frozen=True, eq=False)
class Point(ByChain):
    """All the unknowns but the rows' labels. `sign` is 0 where bad rows scatter."""

    beta: Array
    sigma: Array
    alpha: Array
    kappa: Array
    sign: Array

    @property
    def size(self) -> Array:
        """Kappa, or for a shift kappa sigma: given that, sigma is conjugate."""
        return np.where(self.sign, self.kappa * self.sigma, self.kappa)

    @property
    def spread(self) -> Array:
        """A bad row's SD, over sigma."""
        return np.where(self.sign, 1, self.kappa)


@dataclass(frozen=True, eq=False)
class Labels(ByChain):
    """Which rows are bad; and the precision of each wild one, or else zero."""

    bad: Array
    wild: Array

    @property
    def tame(self) -> Array:
        """The bad rows that kappa describes."""
        return self.bad & (self.wild == 0)


@dataclass(frozen=True, eq=False)
class Chances(ByChain):
    """Each row's chance of being bad and of being wild, and its residual over sigma."""

    bad: Array
    wild: Array
    z: Array


@dataclass(frozen=True, eq=False)
class Given(ByChain):
    """The posterior given the labels, the sign and the size.

    Attributes
    ----------
    mean, root
        The coefficients' covariance is sigma^2 root root'.
    log_weight
        The log posterior of those three, with all else integrated out.
    size_sd
        About how far log size could move with the same labels.
    """

    mean: Array
    root: Array
    log_weight: Array
    size_sd: Array
