"""The recursive parametric bootstrap of a regression on its own past."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.core.linalg.design import column_sizes
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.structure.dynamics import Dynamics

_MOST_NUMBERS = 5 * 10**6  # that are drawn unasked
_FEWEST_DRAWS = 100
_PILOT = 4  # draws for each one that measures the slopes' bias


@dataclass(frozen=True, eq=False)
class Regrown:
    """A batch of series that follow the fitted model, each fitted afresh.

    Attributes
    ----------
    errors : (draws, n) array
    changes : (draws, lags, n) array
        In the lagged columns, as from `Dynamics.changes_given`.
    """

    dynamics: Dynamics
    errors: Array
    changes: Array

    @cached_property
    def lags(self) -> Array:
        """What the fixed columns leave of the lagged ones."""
        columns = self.dynamics.observed + self.changes
        flat = columns.reshape(-1, columns.shape[-1])
        return self._beyond_fixed(flat).reshape(columns.shape)

    @cached_property
    def bases(self) -> Array:
        """Orthonormal rows that span `lags`."""
        return np.linalg.qr(self.lags.mT)[0].mT

    @cached_property
    def directions(self) -> Array:
        """The residuals, at unit length."""
        resid = self.residuals_of(self.errors)
        return resid / np.sqrt(np.vecdot(resid, resid))[:, None]

    @property
    def slope_errors(self) -> Array:
        """The lags' estimated slopes, less those that grew the series."""
        lags = self.lags
        return np.linalg.solve(lags @ lags.mT, lags @ self.errors[:, :, None])[:, :, 0]

    def residuals_of(self, vectors: Array) -> Array:
        """What each series' design leaves of its own vector."""
        along = np.vecdot(self.bases, vectors[:, None])
        return self._beyond_fixed(vectors) - np.einsum("ij,ijk->ik", along, self.bases)

    def values_at(self, coordinates: Array, rows: Array | slice) -> Array:
        """As `columns.values_at`, for each series."""
        fit, columns = self.dynamics.regression, self.dynamics.columns
        loadings = coordinates @ fit.to_params[columns].T * column_sizes(fit)[columns]
        values = np.einsum("ij,kjl->kil", loadings, self.changes[..., rows])
        return (values + coordinates @ fit.basis[rows].T) / fit.root_weights[rows]

    def _beyond_fixed(self, vectors: Array) -> Array:
        own = self.dynamics.own_basis
        return self.dynamics.regression.residuals_of(vectors) + vectors @ own @ own.T


def regrow(
    dynamics: Dynamics, simulation: Simulation, width: int = 1, correction: float = 1
) -> Iterator[Regrown]:
    """Batches of series, for a statistic that works on `width` numbers a row.

    Least squares understates how long a series remembers, and a statistic's
    distribution depends on that. So a first round measures the bias in the lags'
    slopes, and this share of it, the `correction`, is taken off.
    """
    n, count = dynamics.regression.nobs, simulation.draws
    if simulation.is_forced:
        simulation.require_feasible(n)
    else:
        count = min(count, _MOST_NUMBERS // (n * width))
    count = max(count, _FEWEST_DRAWS)

    def series(bias: Array, count: int) -> Iterator[Regrown]:
        for batch in batches(count, n * len(bias), progress="Simulating"):
            errors = np.empty((batch.stop - batch.start, n))
            noise = simulation.rng.standard_normal(errors.shape)
            errors[:, dynamics.neighbours.order] = noise
            errors /= np.sqrt(dynamics.regression.df_resid)
            yield Regrown(dynamics, errors, dynamics.changes_given(errors, bias))

    pilot = series(np.zeros(len(dynamics.lags)), count // _PILOT)
    bias = np.vstack([x.slope_errors for x in pilot]).mean(axis=0)
    return series(dynamics.stable(correction * bias), count)
