"""Many values of the learnt model's unknowns, as arrays with a row for each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.quadrature import Parameter


@dataclass(frozen=True, eq=False)
class Stacked:
    """Arrays that are indexed, mixed and joined together."""

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(*(values[which] for values in vars(self).values()))

    def updated(self, which: Array, values: Self) -> Self:
        """A copy with these values in the rows that `which` picks."""
        copy = type(self)(*(own.copy() for own in vars(self).values()))
        for own, new in zip(vars(copy).values(), vars(values).values(), strict=True):
            own[which] = new
        return copy

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


@dataclass(frozen=True, eq=False)
class Point(Stacked):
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

    @property
    def values(self) -> dict[str, Array]:
        return {"share": self.alpha, "kappa": self.kappa, "direction": self.sign}

    def parameters(self, weights: Array) -> dict[str, Parameter]:
        """The marginals of `values`, if the points are draws with these weights."""
        return {name: Parameter.of_draws(x, weights) for name, x in self.values.items()}


@dataclass(frozen=True, eq=False)
class Chances(Stacked):
    """Each row's chance of being bad and of being wild, and its residual over sigma."""

    bad: Array
    wild: Array
    z: Array
