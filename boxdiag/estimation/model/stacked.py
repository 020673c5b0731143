"""Dataclasses whose fields are arrays with the same first axis."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array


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
