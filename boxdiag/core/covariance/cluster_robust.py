"""Cluster-robust covariances that hold with few clusters.

The design's columns are orthonormal here, so that the sum of the rows' influences is
the coefficients' error.
"""

from functools import cached_property

import numpy as np
from scipy import linalg, signal

from boxdiag.core.arrays import TINY, Array, group_dummies

_FULL_LEVERAGE = 1 - 1e-9
_LARGEST = 50  # clusters, whose correlations count in the degrees of freedom
_FEW = 4  # clusters, up to which an axis takes the pooled covariance in full
_LEAST_DF = 0.5  # between the clusters, below which the design fits their means


def inflation(leverage: Array) -> Array:
    """The pseudo-inverse of one less each leverage."""
    return 1 / np.where(leverage < _FULL_LEVERAGE, 1 - leverage, np.inf)


class Clusters:
    """Each cluster's block of the hat matrix, by its eigenvalues and their axes.

    `codes` run from zero and skip none. `order` has the rows in time order.
    """

    def __init__(self, basis: Array, codes: Array, order: Array) -> None:
        self._basis, self._codes, sizes = basis, codes, np.bincount(codes)
        self.count, starts = len(sizes), np.cumsum(sizes) - sizes
        order = order[np.argsort(codes[order], kind="stable")]
        self._stacks = [
            order[starts[sizes == size, None] + np.arange(size)]
            for size in np.unique(sizes)
        ]
        parts = []
        for rows in self._stacks:
            _, singular, axes = np.linalg.svd(basis[rows], full_matrices=False)
            owners = codes[rows[:, 0]].repeat(singular.shape[1])
            parts.append((singular.ravel() ** 2, axes.reshape(len(owners), -1), owners))
        self._leverage, self._axes, self._owners = map(
            np.concatenate, zip(*parts, strict=True)
        )

    def covariance(self, influence: Array, power: float) -> Array:
        """CR2 for a `power` of 1/2, and the jackknife's CR3 for 1.

        Each cluster's residuals are multiplied by ``(I - H)^-power``. Along an axis of
        leverage one they are zero, and show nothing.
        """
        sums = group_dummies(self._codes, np.ones(len(influence))) @ influence
        along = np.vecdot(self._axes, sums[self._owners])
        changes = (self._inflation**power - 1) * along
        sums += group_dummies(self._owners, changes) @ self._axes
        return sums.T @ sums

    def satterthwaite(self, contrasts: Array) -> Array:
        """Bell and McCaffrey's degrees of freedom for CR2, for one contrast a row."""
        return np.array([self._df(self._axes @ contrast) for contrast in contrasts])

    def unseen(self, contrasts: Array) -> Array:
        """The share of each contrast's variance that rests on single clusters."""
        alone = self._axes[self._inflation == 0]
        return np.sum((contrasts @ alone.T) ** 2, axis=1) / np.sum(contrasts**2, axis=1)

    def between_df(self, loadings: Array) -> float:
        """What the design leaves of the clusters' means; or else all but one."""
        left = self._unfitted(loadings).sum()
        return max(left, 1) if left > _LEAST_DF else self.count - 1

    def pooled(
        self, errors: Array, weights: Array, sds: Array, loadings: Array, by_lag: bool
    ) -> Array:
        """The covariance if all clusters' standardised `errors` have the same one.

        That has a random intercept, and within clusters a variogram: `by_lag`, or else
        flat. Other clusters then speak for one whose own residuals show nothing.
        """
        squares, pairs = self._variogram(errors, weights)
        unfitted, totals = self._unfitted(loadings), np.bincount(self._codes, weights)
        df = totals.sum() - self.count
        fitted = self._basis.shape[1] - np.sum(1 - unfitted)
        squares *= max(df, 1) / max(df - fitted, 1)
        within = squares.sum() / max(pairs.sum(), TINY)
        variogram = np.full(len(pairs), within)
        if by_lag:
            np.divide(squares, pairs, out=variogram, where=pairs > 1 / 2)
        between = 0.0
        if unfitted.sum() > _LEAST_DF:
            totals = totals.clip(1)
            means = np.bincount(self._codes, weights * errors) / totals
            between = np.sum(means**2 - within * unfitted / totals) / unfitted.sum()
        autocovariances = within + max(between, 0) - np.r_[0, variogram]
        columns = self._basis * (np.sqrt(weights) * sds)[:, None]
        parts = [_stationary(columns[rows], autocovariances) for rows in self._stacks]
        return self._few @ np.sum(parts, axis=0) @ self._few

    @cached_property
    def _few(self) -> Array:
        """Shrinks the axes that rest on many clusters, where CR2 needs no help."""
        shares, axes = np.linalg.eigh((self._axes.T * self._leverage**2) @ self._axes)
        return axes * np.sqrt(np.clip(_FEW * shares, 0, 1)) @ axes.T

    @cached_property
    def _inflation(self) -> Array:
        return inflation(self._leverage)

    def _df(self, along: Array) -> float:
        """From the covariance of the clusters' scores, if errors are independent."""
        shares = self._leverage * along**2 * (self._inflation > 0)
        variances = np.bincount(self._owners, shares)
        largest = np.sort(np.argsort(variances)[-_LARGEST:])
        some = np.isin(self._owners, largest)
        entries = (self._leverage * np.sqrt(self._inflation) * along)[some]
        places = largest.searchsorted(self._owners[some])
        fitted = group_dummies(places, entries) @ self._axes[some]
        covariances = np.triu(fitted @ fitted.T, 1)
        squares = variances @ variances + 2 * np.sum(covariances**2)
        return max(variances.sum() ** 2 / (squares + TINY), 1)

    def _unfitted(self, loadings: Array) -> Array:
        """The share of each cluster's weighted dummy that the design leaves."""
        fitted = group_dummies(self._codes, loadings) @ self._basis
        lengths = np.bincount(self._codes, loadings**2)
        return (lengths - np.vecdot(fitted, fitted)).clip(0) / lengths.clip(TINY)

    def _variogram(self, errors: Array, weights: Array) -> Array:
        """At each lag from one, the pairs' half squared gaps; and their count."""
        sums = np.zeros((2, self._stacks[-1].shape[1] - 1))
        for rows in self._stacks:
            w, e, lags = weights[rows], errors[rows], rows.shape[1] - 1
            squares = _lagged(w * e**2, w) + _lagged(w, w * e**2)
            sums[0, :lags] += squares / 2 - _lagged(w * e, w * e)
            sums[1, :lags] += _lagged(w, w)
        return sums


def _stationary(series: Array, autocovariances: Array) -> Array:
    """The sum of X'CX over a stack of series X, where C has these autocovariances."""
    count, length, width = series.shape
    columns = series.transpose(1, 0, 2).reshape(length, -1)
    products = linalg.matmul_toeplitz(autocovariances[:length], columns)
    return columns.reshape(length * count, width).T @ products.reshape(-1, width)


def _lagged(a: Array, b: Array) -> Array:
    """At each lag from one, the products of a and an earlier b, summed over series."""
    return signal.fftconvolve(a, b[:, ::-1], axes=1)[:, a.shape[1] :].sum(axis=0)
