"""Cluster-robust covariances (CR2, CR3 and pooled) that hold with few clusters.

The design's columns are orthonormal here, so that the sum of the rows' influences is
the coefficients' error.
"""

from functools import cached_property

import numpy as np
from scipy import linalg, signal

from boxdiag.core.arrays import TINY, Array, group_dummies, stack_by_length
from boxdiag.core.linalg.absorption import Absorption

_FULL_LEVERAGE = 1 - 1e-9
_MOST_WORK = 2 * 10**8  # rows times the square of the levels that span clusters
_MAX_CORRELATED = 50  # clusters whose correlations count in the degrees of freedom
_FEW_CLUSTERS = 4  # effective clusters, up to which an axis is fully pooled
_MIN_BETWEEN_DF = 0.5  # between clusters, below which the design fits their means


def leverage_inflation(leverage: Array) -> Array:
    """Return 1 / (1 - leverage), or zero where the leverage is one."""
    return 1 / np.where(leverage < _FULL_LEVERAGE, 1 - leverage, np.inf)


class ClusterSandwich:
    """The eigendecomposition of each cluster's block of the hat matrix.

    `codes` run from zero and skip none. `order` has the rows in time order. Of any
    `absorbed` effects, only those that span clusters change the residuals' covariance
    (Pustejovsky and Tipton, 2018).
    """

    def __init__(
        self,
        basis: Array,
        codes: Array,
        order: Array,
        absorbed: Absorption | None = None,
    ) -> None:
        self._width = self._rank = basis.shape[1]
        self._has_means, self._correction = False, np.ones(1)
        if absorbed:
            self._rank += absorbed.rank
            self._has_means = any(x.is_within(codes) for x in absorbed.factors)
            across, self._correction = _across_clusters(absorbed, codes)
            basis = np.hstack([basis, across])
        self._basis, self._codes, sizes = basis, codes, np.bincount(codes)
        self.count = len(sizes)
        order = order[np.argsort(codes[order], kind="stable")]
        self._stacks = stack_by_length(order, sizes)
        parts = []
        for rows in self._stacks:
            _, singular, axes = np.linalg.svd(basis[rows], full_matrices=False)
            labels = codes[rows[:, 0]].repeat(singular.shape[1])
            parts.append((singular.ravel() ** 2, axes.reshape(len(labels), -1), labels))
        stacked = map(np.concatenate, zip(*parts, strict=True))
        self._leverage, self._axes, self._axis_clusters = stacked

    def covariance(
        self, influence: Array, power: float, resid: Array | None = None
    ) -> Array:
        """Return CR2 for a `power` of 1/2, and the jackknife's CR3 for 1.

        Each cluster's residuals are multiplied by ``(I - H)^-power``. Along an axis of
        leverage one they are zero, and contribute nothing. Absorbed effects need
        `resid`.
        """
        scales = np.broadcast_to(self._correction**power, len(influence))
        sums = self._padded(group_dummies(self._codes, scales.copy()) @ influence)
        if resid is not None:
            sums[:, self._width :] = (
                group_dummies(self._codes, resid) @ self._basis[:, self._width :]
            )
        along = np.vecdot(self._axes, sums[self._axis_clusters])
        changes = (self._inflation**power - 1) * along
        sums += group_dummies(self._axis_clusters, changes) @ self._axes
        return (sums.T @ sums)[: self._width, : self._width]

    def satterthwaite(self, contrasts: Array) -> Array:
        """Return Bell and McCaffrey's degrees of freedom for CR2, by contrast."""
        return np.array(
            [self._df(self._axes @ contrast) for contrast in self._padded(contrasts)]
        )

    def unseen(self, contrasts: Array) -> Array:
        """Return the share of each contrast's variance on axes of leverage one."""
        loadings = self._padded(contrasts) @ self._axes[self._inflation == 0].T
        return np.sum(loadings**2, axis=1) / np.sum(contrasts**2, axis=1)

    def between_df(self, loadings: Array) -> float:
        """Return the between-cluster residual df; if none, the clusters less one."""
        df = self._unfitted(loadings).sum()
        return max(df, 1) if df > _MIN_BETWEEN_DF else self.count - 1

    def pooled(
        self, errors: Array, weights: Array, sds: Array, loadings: Array, by_lag: bool
    ) -> Array:
        """Return the covariance if all clusters' standardised `errors` share one.

        The shared covariance has a random intercept and a within-cluster variogram,
        which is flat unless `by_lag`. It covers a cluster whose residuals are
        uninformative.
        """
        squares, pairs = self._variogram(errors, weights)
        unfitted, totals = self._unfitted(loadings), np.bincount(self._codes, weights)
        df = totals.sum() - self.count
        fitted = self._rank - np.sum(1 - unfitted)
        squares *= max(df, 1) / max(df - fitted, 1)
        within = squares.sum() / max(pairs.sum(), TINY)
        variogram = np.full(len(pairs), within)
        if by_lag:
            np.divide(squares, pairs, out=variogram, where=pairs > 1 / 2)
        between = 0.0
        if unfitted.sum() > _MIN_BETWEEN_DF:
            totals = totals.clip(1)
            means = np.bincount(self._codes, weights * errors) / totals
            between = np.sum(means**2 - within * unfitted / totals) / unfitted.sum()
        autocovariances = within + max(between, 0) - np.r_[0, variogram]
        columns = self._basis[:, : self._width] * (np.sqrt(weights) * sds)[:, None]
        parts = [_toeplitz_form(columns[x], autocovariances) for x in self._stacks]
        return self._shrinkage @ np.sum(parts, axis=0) @ self._shrinkage

    @cached_property
    def _shrinkage(self) -> Array:
        """The matrix that shrinks axes with many clusters, where CR2 is reliable."""
        axes = self._axes[:, : self._width]
        shares, axes = np.linalg.eigh((axes.T * self._leverage**2) @ axes)
        return axes * np.sqrt(np.clip(_FEW_CLUSTERS * shares, 0, 1)) @ axes.T

    @cached_property
    def _inflation(self) -> Array:
        return leverage_inflation(self._leverage)

    def _padded(self, rows: Array) -> Array:
        return np.pad(rows, ((0, 0), (0, self._basis.shape[1] - self._width)))

    def _df(self, coordinates: Array) -> float:
        """Return Satterthwaite's df for one contrast, under independent errors."""
        shares = self._leverage * coordinates**2 * (self._inflation > 0)
        variances = np.bincount(self._axis_clusters, shares)
        largest = np.sort(np.argsort(variances)[-_MAX_CORRELATED:])
        is_large = np.isin(self._axis_clusters, largest)
        entries = (self._leverage * np.sqrt(self._inflation) * coordinates)[is_large]
        positions = largest.searchsorted(self._axis_clusters[is_large])
        fitted = group_dummies(positions, entries) @ self._axes[is_large]
        covariances = np.triu(fitted @ fitted.T, 1)
        squares = variances @ variances + 2 * np.sum(covariances**2)
        return max(variances.sum() ** 2 / (squares + TINY), 1)

    def _unfitted(self, loadings: Array) -> Array:
        """Return 1 - R^2 for each cluster's weighted dummy on the design."""
        if self._has_means:
            return np.zeros(self.count)
        fitted = group_dummies(self._codes, loadings) @ self._basis
        lengths = np.bincount(self._codes, loadings**2)
        return (lengths - np.vecdot(fitted, fitted)).clip(0) / lengths.clip(TINY)

    def _variogram(self, errors: Array, weights: Array) -> Array:
        """Return the sums of half squared differences, and the pair counts, by lag."""
        sums = np.zeros((2, self._stacks[-1].shape[1] - 1))
        for rows in self._stacks:
            w, e, lags = weights[rows], errors[rows], rows.shape[1] - 1
            squares = _lagged_products(w * e**2, w) + _lagged_products(w, w * e**2)
            sums[0, :lags] += squares / 2 - _lagged_products(w * e, w * e)
            sums[1, :lags] += _lagged_products(w, w)
        return sums


def _across_clusters(absorbed: Absorption, codes: Array) -> tuple[Array, Array]:
    """Return a basis of the effects that span clusters, and a correction in its place.

    If that basis is too large, each residual's variance is corrected by a factor, which
    is right for a balanced panel.
    """
    inside = [x for x in absorbed.factors if x.is_within(codes)]
    across = [x for x in absorbed.factors if not x.is_within(codes)]
    nested = Absorption.of(inside, absorbed.root_weights) if inside else None
    levels, none = sum(x.size for x in across), np.empty((len(codes), 0))
    if not across:
        return none, np.ones(1)
    if len(codes) * levels**2 > _MOST_WORK:
        leverage = absorbed.leverage - (nested.leverage if nested else 0)
        return none, leverage_inflation(leverage.clip(1 / (codes.max() + 1)))
    roots = absorbed.root_weights / absorbed.root_weights.max()
    dummies = np.vstack([x.dummies(roots).toarray() for x in across])
    dummies = nested.residuals_of(dummies) if nested else dummies
    squares, axes = np.linalg.eigh(dummies @ dummies.T)
    is_new = squares > 1 - _FULL_LEVERAGE
    return dummies.T @ (axes[:, is_new] / np.sqrt(squares[is_new])), np.ones(1)


def _toeplitz_form(series: Array, autocovariances: Array) -> Array:
    """Sum X'CX over a stack of series X, where C has these autocovariances."""
    count, length, width = series.shape
    columns = series.transpose(1, 0, 2).reshape(length, -1)
    products = linalg.matmul_toeplitz(autocovariances[:length], columns)
    return columns.reshape(length * count, width).T @ products.reshape(-1, width)


def _lagged_products(a: Array, b: Array) -> Array:
    """Sum the products of `a` and lagged `b` over series, at each lag from one."""
    return signal.fftconvolve(a, b[:, ::-1], axes=1)[:, a.shape[1] :].sum(axis=0)
