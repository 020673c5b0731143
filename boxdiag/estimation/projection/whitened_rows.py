"""The rows of the default's weighted fit, and what each adds to a sandwich."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boxdiag.core.arrays import (
    TINY,
    Array,
    batches,
    group_dummies,
)
from boxdiag.core.covariance.links import LagPairs
from boxdiag.core.covariance.long_run import SeriesRows
from boxdiag.core.linalg.absorption import Absorption
from boxdiag.estimation.projection.structure import Structure
from boxdiag.estimation.sandwich import Sandwich

_LEAST_UNFITTED = 1e-6  # one minus a row's leverage
_FEWEST_OTHERS = 10  # effective rows, beside one that is said to decide a contrast


@dataclass(frozen=True, eq=False)
class WhitenedRows:
    """Weighted rows, in coordinates in which the classical covariance is the identity.

    Attributes
    ----------
    basis : (n, rank) array
    resid : (n,) array
        Weighted, and over `sigma`.
    links : LagPairs
        From which rows of the data each comes.
    root : (rank, rank) array
        Takes those coordinates to the fit's.
    is_known : bool
        Whether `sigma` was given, and not estimated.
    absorbed : Absorption or None
        Any fixed effects with these weights, unless the rows are whitened.
    effects_leverage : (n,) array or float
    """

    basis: Array
    resid: Array
    links: LagPairs
    root: Array
    sigma: float
    is_known: bool
    absorbed: Absorption | None
    effects_leverage: Array | float

    @property
    def weights(self) -> Array:
        """The probability that each row counts."""
        return self.links.weights

    @cached_property
    def leverage(self) -> Array:
        return np.vecdot(self.basis, self.basis) + self.effects_leverage

    @cached_property
    def prior(self) -> Array:
        """The prior's share of the covariance, which is no part of the scores."""
        return np.eye(len(self.root)) - self.basis.T @ self.basis

    @property
    def df(self) -> float:
        return max(self.weights.sum() - self.leverage.sum(), 1)

    @property
    def influence(self) -> Array:
        return self.basis * self.resid[:, None]

    @cached_property
    def errors(self) -> Array:
        """The residuals, without the probabilities' weights; zero for an outlier."""
        return self.resid / np.sqrt(np.where(self.weights, self.weights, np.inf))

    @cached_property
    def added(self) -> Array:
        """The covariance added by uncertainty over the outliers, and by the prior."""
        return self.covariance((1 - self.weights) * self.errors**2) + self.prior

    @cached_property
    def floor(self) -> Array:
        """The covariance from one typical residual in each cell, so none is zero."""
        return self.covariance(self.leverage) + self.prior

    def covariance(self, variances: Array) -> Array:
        """The covariance for independent rows with these variances."""
        return (self.basis.T * variances) @ self.basis

    def hc(self, power: int) -> Array:
        """HC2 for a `power` of 1, and HC3 for 2."""
        influence = self.basis * self.errors[:, None]
        return Sandwich(self.basis, influence, self.prior, self.effects_leverage).hc(
            power
        )

    def in_time_order(self, structure: Structure) -> SeriesRows:
        """Arrange the rows along the series, from which to fit the errors' spectrum."""
        series = structure.series
        assert series
        root_weights = np.sqrt(self.weights)
        merged = group_dummies(self.links.later, root_weights, len(series.order))
        totals = (merged @ root_weights)[series.order]
        rows = (merged @ np.column_stack([self.basis, self.resid]))[series.order]
        # Outliers take the nearest valid row's regressors. A gap in the intercept
        # would let it fit single rows, at no cost under a random walk.
        valid = np.flatnonzero(totals >= totals.max() / 2)
        places = valid.searchsorted(np.arange(len(totals)))
        nearest = valid[places.clip(max=len(valid) - 1)]
        basis = rows[nearest, :-1] / totals[nearest, None]
        resid = rows[:, -1] / np.sqrt(totals.clip(TINY))
        # If a lagged response's coefficient were refitted, its persistence could pass
        # to the errors, and their spectrum would be that of another regression.
        held = structure.lagged @ self.root
        if absorbed := self.absorbed:
            filled = series.order[nearest]
            roots = absorbed.root_weights[filled] / np.sqrt(totals[nearest])
            absorbed = absorbed.take(filled, roots)
        times = np.r_[0, np.cumsum(series.lags)][nearest]
        roots = structure.root_weights[series.order[nearest]]
        roots = roots / roots.max()
        trend = roots * (times - np.average(times, weights=roots**2))
        return SeriesRows(basis, resid, self.prior, self.df, held, absorbed, trend)

    def label_sensitivity(self, contrasts: Array) -> Array:
        """How far each contrast moves with the uncertain rows, together and singly."""
        pulls = 4 * (1 - self.weights) * self.resid
        together = contrasts @ (pulls @ self.basis)
        return np.sqrt(together**2 + variances_of(contrasts, self.covariance(pulls**2)))

    def effective_rows(self, contrasts: Array) -> Array:
        """The number of equal rows that would give each contrast's variance as well."""
        counts = np.empty(len(contrasts))
        for batch in batches(len(contrasts), len(self.basis)):
            counts[batch] = _effective_count(contrasts[batch] @ self.basis.T)
        return counts.clip(1)

    def deciding_rows(self, contrasts: Array) -> tuple[Array, Array]:
        """Each contrast's most influential row, and how far that row pulls it.

        The pull is zero if few rows inform the contrast, as one of them must then lead.
        """
        deleted = self.resid / np.maximum(1 - self.leverage, _LEAST_UNFITTED)
        leaders, pulls = np.empty(len(contrasts), dtype=int), np.empty(len(contrasts))
        for j, contrast in enumerate(contrasts):
            shares = self.basis @ contrast
            leaders[j] = i = np.abs(shares * deleted).argmax()
            has_others = _effective_count(np.delete(shares, i)) > _FEWEST_OTHERS
            pulls[j] = shares[i] * deleted[i] * has_others
        return leaders, pulls


def variances_of(contrasts: Array, cov: Array) -> Array:
    """Each contrast's variance, which rounding error cannot make negative."""
    return np.vecdot(contrasts @ cov, contrasts).clip(0)


def _effective_count(shares: Array) -> Array:
    squares = shares**2
    return squares.sum(axis=-1) ** 2 / (np.vecdot(squares, squares) + TINY)
