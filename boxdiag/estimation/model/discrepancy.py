"""What every discrepancy is: a prior, and a map from data to data.

Each parameter is a function of a standard normal variable, so one prior and one kind of
proposal serve them all. Arrays have a row for each of several states of the model, and
a column for each row of the data.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.pilot import Rows


class Data(NamedTuple):
    """The data as the discrepancies so far have left them.

    Attributes
    ----------
    resid : array
        The weighted response less its mean.
    log_sd : array
        Of each row's error, and so minus the log Jacobian of standardising it.
    phi, between : (states,) arrays
        The serial correlation, and the SD of the groups' levels; zero if absent.
    """

    resid: Array
    log_sd: Array
    phi: Array
    between: Array


class Derivatives(NamedTuple):
    """Of the residuals and the log SDs, with a row for each variable."""

    resid: Array | float = 0.0
    log_sd: Array | float = 0.0
    resid_twice: Array | float = 0.0


class Switch(NamedTuple):
    """A part of a discrepancy that is on or off, with so many parameters.

    It cannot be on beside the fault that is its `rival`.
    """

    fault: str
    where: str = ""
    width: int = 1
    rival: str = ""


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """One way in which the model can be wrong.

    In each method `x` holds its standard normal variables, and `on` its switches.

    Attributes
    ----------
    chance : float
        The prior chance that some switch is on.
    """

    chance: float
    per_row: ClassVar[tuple[str, ...]] = ()  # fields whose last axis is the rows
    # Whether some value of its parameters makes it vanish, as phi = 0 does.
    is_nested: ClassVar[bool] = True
    links_rows: ClassVar[bool] = False  # so that their densities are not their own

    @property
    def switches(self) -> list[Switch]:
        raise NotImplementedError

    @property
    def null(self) -> float:
        """The value that `x` has while its switch is off."""
        return 0.0

    def log_prior(self, on: Array) -> Array:
        """Of m switches, each is on with chance 1 / (m + 1), given that one is."""
        m, count = on.shape[1], on.sum(axis=1)
        logs = -count * math.log(m) - math.log((1 + 1 / m) ** m - 1)
        return np.where(count, logs + math.log(self.chance), self._log_absent)

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        return data

    def derivatives(self, x: Array, which: Array) -> Derivatives:
        """Of the map of one that is nested and links no rows, in these variables."""
        raise NotImplementedError

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        """How large each of its faults is, in the terms that a table reports."""
        raise NotImplementedError

    def at(self, rows: Rows) -> Self:
        """The same discrepancy at new rows, for prediction."""
        return self

    def take(self, rows: Array | slice) -> Self:
        """The same discrepancy in some of the rows."""
        own = {name: getattr(self, name)[..., rows] for name in self.per_row}
        return replace(self, **own)

    @property
    def _log_absent(self) -> float:
        return math.log1p(-self.chance) if self.chance < 1 else -math.inf

    def _one_of(self, on: Array, shares: Array) -> Array:
        """The log prior of switches that exclude each other, and have these shares."""
        count, logs = on.sum(axis=1), on @ np.log(self.chance * shares)
        return np.where(count == 1, logs, np.where(count, -np.inf, self._log_absent))


def combine(x: Array, columns: Array) -> Array:
    """``x @ columns``, without reading the columns whose multiples are all zero."""
    used = x.any(axis=0)
    return x[:, used] @ columns[used].astype(float, copy=False)
