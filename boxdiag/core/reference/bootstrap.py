"""The recursive parametric bootstrap of a regression on lagged responses."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxdiag.core.arrays import Array, batches, unit_rows
from boxdiag.core.linalg.columns import column_sizes, values_at
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.structure.dynamics import Dynamics

_MAX_NUMBERS = 5 * 10**6  # that are drawn by default
_MIN_DRAWS = 100
_PILOT_RATIO = 4  # draws for each pilot draw, which estimates the slopes' bias


@dataclass(frozen=True, eq=False)
class BootstrapSeries:
    """A batch of series simulated from the fitted model, each of them refitted.

    Attributes
    ----------
    errors : (draws, n) array
    changes : (draws, lags, n) array
        The changes in the lagged columns, from `Dynamics.changes_given`.
    """

    dynamics: Dynamics
    errors: Array
    changes: Array

    @cached_property
    def lags(self) -> Array:
        """The lagged columns' residuals on the fixed columns."""
        columns = self.dynamics.observed + self.changes
        flat = columns.reshape(-1, columns.shape[-1])
        return self._residuals_on_fixed(flat).reshape(columns.shape)

    @cached_property
    def bases(self) -> Array:
        """Orthonormal rows that span `lags`."""
        return np.linalg.qr(self.lags.mT)[0].mT

    @cached_property
    def directions(self) -> Array:
        """The residuals, at unit length."""
        return unit_rows(self.residuals_of(self.errors))

    @property
    def slope_errors(self) -> Array:
        """The lags' estimated slopes, less those that generated the series."""
        lags = self.lags
        return np.linalg.solve(lags @ lags.mT, lags @ self.errors[:, :, None])[:, :, 0]

    def residuals_of(self, vectors: Array) -> Array:
        """Project each series' vector on that series' residual space."""
        along = np.vecdot(self.bases, vectors[:, None])
        on_lags = np.einsum("ij,ijk->ik", along, self.bases)
        return self._residuals_on_fixed(vectors) - on_lags

    def values_at(self, coordinates: Array, rows: Array | slice) -> Array:
        """Return `columns.values_at` for each series."""
        fit, columns = self.dynamics.regression, self.dynamics.columns
        loadings = coordinates[:, : fit.rank] @ fit.to_params[columns].T
        loadings *= column_sizes(fit)[columns]
        values = np.einsum("ij,kjl->kil", loadings, self.changes[..., rows])
        return values / fit.root_weights[rows] + values_at(fit, coordinates, rows)

    def _residuals_on_fixed(self, vectors: Array) -> Array:
        lags = self.dynamics.lag_basis
        return self.dynamics.regression.residuals_of(vectors) + vectors @ lags @ lags.T


def recursive_bootstrap(
    dynamics: Dynamics, simulation: Simulation, width: int = 1, correction: float = 1
) -> Iterator[BootstrapSeries]:
    """Simulate batches of series, for a statistic that needs `width` numbers a row.

    Least squares understates a series' persistence, on which a statistic's distribution
    depends. So a pilot run estimates the bias in the lags' slopes, and the share
    `correction` of it is removed.
    """
    n, count = dynamics.regression.nobs, simulation.draws
    if simulation.is_forced:
        simulation.require_feasible(n)
    else:
        count = min(count, _MAX_NUMBERS // (n * width))
    count = max(count, _MIN_DRAWS)

    def series(bias: Array, count: int) -> Iterator[BootstrapSeries]:
        for batch in batches(count, n * len(bias), progress="Simulating"):
            errors = np.empty((batch.stop - batch.start, n))
            noise = simulation.rng.standard_normal(errors.shape)
            errors[:, dynamics.neighbours.order] = noise
            errors /= np.sqrt(dynamics.regression.df_resid)
            yield BootstrapSeries(
                dynamics, errors, dynamics.changes_given(errors, bias)
            )

    pilot = series(np.zeros(len(dynamics.lags)), count // _PILOT_RATIO)
    bias = np.vstack([x.slope_errors for x in pilot]).mean(axis=0)
    return series(dynamics.stable(correction * bias), count)
