"""Serial correlation (Box's 4.12)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import Array, batches
from boxdiag.core.covariance.links import correlation
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.dynamics import MORE_LAGS
from boxdiag.core.structure.lagged_response import find_dynamics
from boxdiag.core.structure.row_order import time_order
from boxdiag.core.structure.time_order import Neighbours
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.discrepancy import Data, Discrepancy, Switch
from boxdiag.estimation.model.pilot import Pilot

# Over the rows: how near phi may come to 1, where a series' level would be lost.
_MARGIN = 0.1
# With a lagged response, each of these over the root of the rows biases its coefficient
# by about half a posterior SD: levels beyond a line's two, and series beyond the first.
_MOST_LEVELS, _MOST_SERIES = 0.2, 0.5


class Step(NamedTuple):
    """Each row's link to an earlier one: ``error = rho * earlier + sd * new``."""

    earlier: Array
    rho: Array
    sd: Array

    def innovations(self, errors: Array) -> Array:
        if self.earlier.ndim == 1:
            earlier = errors.take(self.earlier, axis=-1)
        else:  # the links differ from state to state
            flat = self.earlier + errors.shape[-1] * np.arange(len(self.rho))[:, None]
            earlier = errors.reshape(*errors.shape[:-2], -1).take(flat, axis=-1)
        return (errors - self.rho * earlier) / self.sd


@dataclass(frozen=True, eq=False)
class Serial(Discrepancy):
    """Errors k steps apart in a series have correlation phi^k, and phi is uniform.

    Attributes
    ----------
    previous, lags : (n,) arrays
        The row before each, and the time since. A series' first row has itself, and an
        infinite time.
    places : (n,) array
        Each row's position, by series and then by time.
    smoothness : (rank,) array
        The lag-one correlations of the design's principal directions.
    """

    neighbours: Neighbours
    previous: Array
    lags: Array
    places: Array
    smoothness: Array
    limit: float
    links_rows: ClassVar = True
    per_row: ClassVar = ("places",)

    @classmethod
    def of(
        cls,
        pilot: Pilot,
        chance: float,
        order_by: pd.Series | None,
        groups: pd.Series | None,
    ) -> Self:
        neighbours = series_of(pilot.base.regression, order_by, groups)
        (previous, lags), limit = neighbours.previous, largest_phi(neighbours)
        places = np.argsort(neighbours.order)
        serial = cls(chance, neighbours, previous, lags, places, np.empty(0), limit)
        return serial.in_basis(pilot.base.basis)

    def in_basis(self, basis: Array) -> Self:
        """For the design that has this basis."""
        later = np.flatnonzero(self.lags < np.inf)
        products = sum(
            basis[self.previous[later[x]]].T @ basis[later[x]]
            for x in batches(len(later), basis.shape[1])
        ) + np.zeros((basis.shape[1],) * 2)
        return replace(self, smoothness=np.linalg.eigvalsh(products + products.T) / 2)

    @property
    def switches(self) -> list[Switch]:
        return [Switch("ar1")]

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        return data._replace(phi=self._phi(x))

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {"ar1": self._phi(x)}

    def log_volume(self, x: Array) -> Array:
        """About what phi adds to -log|X'WX| / 2, for the errors' precision W."""
        phi = self._phi(x)[:, None]
        precision = (1 + phi**2 - 2 * phi * self.smoothness) / (1 - phi**2)
        return -np.log(precision).sum(axis=1) / 2

    def standard(self, phi: Array) -> Array:
        """The `x` of this phi."""
        most = np.nextafter(1, 0)
        return np.sqrt(2) * special.erfinv(np.clip(phi / self.limit, -most, most))

    def take(self, rows: Array | slice) -> Self:
        place = np.full(len(self.lags), -1)
        place[rows] = own = np.arange(len(place[rows]))
        previous = place[self.previous[rows]]
        lags = np.where(previous < 0, np.inf, self.lags[rows])
        previous = np.where(previous < 0, own, previous)
        return replace(super().take(rows), previous=previous, lags=lags)

    def step(self, phi: Array, back: int = 1) -> Step:
        """The links to the rows that are so many places `back`: one or two."""
        earlier, lags, which = self._links[back - 1]
        rho = correlation(phi[:, None], lags)
        sd = np.sqrt(1 - rho**2)
        return Step(earlier, rho.take(which, axis=1), sd.take(which, axis=1))

    def links(self, phi: Array, is_bad: Array) -> Step:
        """Each good row's link to the last good one, across one bad row at most."""
        if not is_bad.any():
            return self.step(phi)
        near, far = (self.step(phi, back) for back in (1, 2))
        skips = is_bad.take(near.earlier, axis=1)
        rho = np.where(skips, far.rho, near.rho)
        rho[is_bad | (skips & is_bad.take(far.earlier, axis=1))] = 0
        return Step(
            np.where(skips, far.earlier, near.earlier), rho, np.sqrt(1 - rho**2)
        )

    @cached_property
    def following(self) -> Array:
        """The row after each; a series' last row has itself."""
        following = np.arange(len(self.lags))
        later = np.flatnonzero(self.previous != following)
        following[self.previous[later]] = later
        return following

    @cached_property
    def _links(self) -> list[tuple[Array, Array, Array]]:
        previous, lags = self.previous, self.lags
        pairs = (previous, lags), (previous[previous], lags + lags[previous])
        return [(rows, *np.unique(x, return_inverse=True)) for rows, x in pairs]

    def _phi(self, x: Array) -> Array:
        return self.limit * special.erf(x[:, 0] / np.sqrt(2))


def largest_phi(neighbours: Neighbours) -> float:
    """The limit on its size."""
    return 1 - _MARGIN / len(neighbours.order)


def series_of(
    regression: Regression, order_by: pd.Series | None, groups: pd.Series | None
) -> Neighbours:
    """The rows in time order, unless a lagged response would bias the estimates."""
    neighbours = time_order(regression, order_by, groups)
    if dynamics := find_dynamics(regression, neighbours):
        root = np.sqrt(regression.nobs)
        dynamics.require_levels(2 + _MOST_LEVELS * root)
        breaks = np.count_nonzero(~dynamics.neighbours.linked)
        if breaks > _MOST_SERIES * root:
            raise NotApplicable(
                f"{dynamics.description} In the first row of each of {breaks + 1:,} "
                "series, it holds an error that was not seen, which would bias these "
                "estimates.",
                MORE_LAGS,
            )
    return neighbours
