"""A posterior that is a multivariate t at each value of one scale, along fixed axes.

A conjugate posterior has one component. One that is averaged over sigma, or over
ridge's gamma, has a component for each node of the quadrature.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.conjugate.t_mixture import LEAST_SCALE, quantiles


@dataclass(frozen=True, eq=False)
class ScaleMixture:
    """The coefficients are ``origin + axes @ z``, where z is a mixture of t's.

    Attributes
    ----------
    origin : (p,) array
    axes : (p, m) array
    weights : (components,) array
    shifts, scales : (components, m) arrays
        The centre and the scale of z along each axis.
    df : float
    sigmas : (components,) array
        The scale of a new row's error, in the data's units.
    unbounded : (p,) boolean array
        The coefficients whose variance is infinite.
    """

    origin: Array
    axes: Array
    weights: Array
    shifts: Array
    scales: Array
    df: float
    sigmas: Array
    unbounded: Array

    @property
    def mean(self) -> Array:
        return self.origin + self.axes @ (self.weights @ self.shifts)

    @property
    def marginals(self) -> "Marginals":
        """Of each coefficient."""
        return self._marginals(self.mean, self.axes, 0.0, self.unbounded)

    def at(self, rows: Array, weights: Array | None = None) -> "Marginals":
        """Of the mean at these rows of the design; given weights, of new responses."""
        centre, loadings = rows @ self.mean, rows @ self.axes
        if weights is None:
            unbounded = (rows[:, self.unbounded] != 0).any(axis=1)
            return self._marginals(centre, loadings, 0.0, unbounded)
        unbounded = np.full(len(rows), self.unbounded.any())
        return self._marginals(centre, loadings, weights**-0.5, unbounded)

    def correlation(self) -> Array:
        apart = (self.shifts - self.weights @ self.shifts).T * np.sqrt(self.weights)
        within = np.sqrt(self.weights @ self.scales**2 * t_variance(self.df))
        root = np.hstack([self.axes * within, self.axes @ apart])
        root /= np.maximum(norms(root), np.finfo(float).tiny)[:, None]
        return root @ root.T

    def cov(self) -> Array:
        """NaN for a column that was left out, or where infinite SDs leave it so."""
        sd = self.marginals.sd
        with np.errstate(invalid="ignore"):
            return self.correlation() * np.outer(sd, sd)

    def _marginals(
        self, centre: Array, loadings: Array, noise: Array | float, unbounded: Array
    ) -> "Marginals":
        """Each has an error of `noise` sigmas added."""
        # Squares of the data's own units could overflow.
        sigma = self.sigmas[self.weights.argmax()]
        unit = np.hypot(norms(loadings), noise * sigma)
        unit[unit == 0] = 1
        loadings = loadings / unit[:, None]
        variances = loadings**2 @ self.scales.T**2
        variances += np.outer(noise / unit, self.sigmas) ** 2
        shifts = loadings @ (self.shifts - self.weights @ self.shifts).T
        return Marginals(
            centre, unit, self.weights, shifts, np.sqrt(variances), self.df, unbounded
        )


@dataclass(frozen=True, eq=False)
class Marginals:
    """Quantities that are each ``mean + unit * t``, for a mixture t of one row."""

    mean: Array
    unit: Array
    weights: Array
    shifts: Array
    scales: Array
    df: float
    unbounded: Array

    @property
    def spread(self) -> Array:
        """The SD, or a finite stand-in for one that is `unbounded`."""
        squares = self.shifts**2 + self.scales**2 * t_variance(self.df)
        return self.unit * np.sqrt(squares @ self.weights)

    @property
    def sd(self) -> Array:
        sd = np.where(self.unbounded, np.inf, self.spread)
        return np.where(np.isnan(self.mean), np.nan, sd)

    def quantile(self, chance: float) -> Array:
        ends = np.empty(len(self.mean))
        for rows in batches(len(ends), len(self.weights)):
            components = self.weights, self.shifts[rows], self.scales[rows]
            ends[rows] = quantiles(*components, self.df, chance)
        return self.mean + self.unit * ends

    def tail_area(self, values: Array) -> Array:
        """Twice the chance below each value, or above it if that is less."""
        gaps = ((values - self.mean) / self.unit)[:, None] - self.shifts
        z = gaps / np.maximum(self.scales, LEAST_SCALE)
        below, above = (special.stdtr(self.df, x) @ self.weights for x in (z, -z))
        return np.minimum(2 * np.minimum(below, above), 1)

    def density(self, row: int, values: Array) -> Array:
        z = (values[:, None] - self.mean[row]) / self.unit[row]
        scales = np.maximum(self.scales[row], LEAST_SCALE)
        heights = stats.t.pdf(z, self.df, self.shifts[row], scales)
        return heights @ self.weights / self.unit[row]


def t_variance(df: float) -> float:
    """A t's variance over its squared scale; 1 where that is infinite."""
    return 1 / (1 - 2 / df) if df > 2 else 1.0
