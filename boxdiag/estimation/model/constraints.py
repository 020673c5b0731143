"""Constraints on which sets of rows may be outliers, when kappa is unbounded.

Without these limits the posterior has no variance, or collapses on a few rows that
happen to fit exactly.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.grams import weighted_gram

_FULL_LEVERAGE = 1 - 1e-11  # about where `allow` sees rank lost
_WHOLE = 1 - 1e-9  # the leverage of one coefficient, less rounding error
_RIDGES = 1e-11, 1e-12  # so small that only a zero eigenvalue feels their difference
_LOST = 1e-14  # of a direction's information, that is only rounding error
_LEAST_LOADING = 1e-6  # of a row on a direction, that is more than rounding error
_LARGEST_GROUP = 10  # in a larger one, a majority of outliers is too rare to sample


@dataclass(frozen=True, eq=False)
class OutlierConstraints:
    """The valid rows keep full rank, half of each group and half the residual df.

    Attributes
    ----------
    most : int
        The largest number of outliers.
    groups : list of integer arrays
        Small disjoint sets that decide a coefficient between them, such as a rare
        factor level's rows; each in the order of its residuals.
    members : sparse array
        A column for each group, with a one for each of its rows.
    """

    fit: Conjugate
    most: int
    groups: list[Array]
    membership: sparse.csc_array

    @classmethod
    def of(cls, fit: Conjugate, most: int) -> "OutlierConstraints":
        groups = [
            rows[np.argsort(fit.resid[rows])]
            for rows in _small_groups(fit)
            if len(rows) < 2 * most + 1
        ]
        ends = np.cumsum([0, *map(len, groups)])
        rows = np.concatenate([np.empty(0, dtype=int), *groups])
        membership = sparse.csc_array(
            (np.ones(len(rows)), rows, ends), (fit.nobs, len(groups))
        )
        return cls(fit, most, groups, membership)

    def allow(self, is_outlier: Array) -> Array:
        """Mark the allowed sets of outliers, which are given one to a row."""
        allowed = np.count_nonzero(is_outlier, axis=1) <= self.most
        if self.groups:
            allowed &= np.all((2 * is_outlier - 1) @ self.membership <= 0, axis=1)
        # Rank can be lost only with the leverage of one whole coefficient.
        risky = np.flatnonzero(allowed & (is_outlier @ self.fit.leverage > _WHOLE))
        gram = weighted_gram(self.fit.basis, ~is_outlier[risky])
        roots = (np.linalg.cholesky(gram + x * np.eye(self.fit.rank)) for x in _RIDGES)
        wide, narrow = (np.diagonal(root, axis1=1, axis2=2) for root in roots)
        allowed[risky] = np.prod(wide / narrow, axis=1) < 2
        return allowed

    def steps_to_medians(self, is_outlier: Array, resid: Array) -> Array:
        """Coefficient changes that fit the median of each group of mostly outliers."""
        steps = np.zeros((len(resid), self.fit.rank))
        for rows in self.groups:
            loadings, direction = self.determined_by(rows)
            moves = np.abs(loadings) > _LEAST_LOADING
            exact_fits = np.sort(resid[:, rows[moves]] / loadings[moves])
            is_over = is_outlier[:, rows].sum(axis=1) > len(rows) / 2
            steps += np.outer(exact_fits[:, moves.sum() // 2] * is_over, direction)
        return steps

    def determined_by(self, rows: Array) -> tuple[Array, Array]:
        """A group's loadings on the direction that it determines, and that vector."""
        basis = self.fit.basis[rows]
        loadings = np.linalg.eigh(basis @ basis.T)[1][:, -1]
        return loadings, loadings @ basis

    def cut_down(self, is_outlier: Array, sizes: Array) -> Array:
        """Make each set of outliers allowed, by dropping those of the least `sizes`."""
        is_outlier, basis = is_outlier.copy(), self.fit.basis
        for rows in self.groups:
            ranks = (-sizes[:, rows]).argsort().argsort()
            is_outlier[:, rows] &= ranks < len(rows) // 2
        while len(refused := np.flatnonzero(~self.allow(is_outlier))):
            for i in refused:
                # Drop half of those that the other rows' weakest direction rests on.
                (gram,) = weighted_gram(basis, ~is_outlier[[i]])
                weakest = np.linalg.eigh(gram)[1][:, 0]
                among = is_outlier[i] & (np.abs(basis @ weakest) > _LEAST_LOADING)
                among = among if among.any() else is_outlier[i].copy()
                is_outlier[i, among] = sizes[i, among] > np.median(sizes[i, among])
        return is_outlier

    def prob_allowed(self, shares: Array) -> Array:
        """The prior probability of an allowed set, taking the limits as independent."""
        probs = special.bdtr(self.most, self.fit.nobs, shares)
        for size, count in Counter(map(len, self.groups)).items():
            probs *= special.bdtr(size // 2, size, shares) ** count
        return probs


def most_outliers(fit: Conjugate) -> int:
    """The largest number of rows that may be outliers at once."""
    df = round(min(fit.data_df, fit.sigma.data_df))  # a vague prior adds none
    return min(df // 2, (fit.nobs - 1) // 2)


def unit_leverage_rows(fit: Conjugate) -> Array:
    """The rows of leverage one, which determine their fitted values."""
    return np.flatnonzero(fit.leverage > _FULL_LEVERAGE)


def indispensable_rows(fit: Conjugate, is_outlier: Array) -> Array:
    """Mark the outliers without which some coefficient would be undetermined."""
    if fit.leverage @ is_outlier <= _WHOLE or len(fit.prior_basis):
        return np.zeros_like(is_outlier)
    values, axes = np.linalg.eigh(weighted_gram(fit.basis, ~is_outlier[None])[0])
    loadings = fit.basis @ axes[:, values < _LOST]
    return is_outlier & np.any(np.abs(loadings) > _LEAST_LOADING, axis=1)


def _small_groups(fit: Conjugate) -> list[Array]:
    """Find the small sets of rows that determine a coefficient, by the hat matrix."""
    # Any data_df + 1 rows decide a coefficient, which makes them no group.
    largest, found = min(_LARGEST_GROUP, fit.data_df, fit.nobs - 1), set()
    leverage = (
        np.vecdot(fit.basis, fit.basis) if fit.regression.absorbed else fit.leverage
    )
    influential = (leverage <= _FULL_LEVERAGE) & (leverage > 0.99 / _LARGEST_GROUP)
    for i in np.flatnonzero(influential):
        hat_row = np.abs(fit.basis @ fit.basis[i]).round(9)
        nearest = np.argpartition(-hat_row, largest)[: largest + 1]
        if np.linalg.eigvalsh(fit.basis[nearest] @ fit.basis[nearest].T)[-1] <= _WHOLE:
            continue  # and then no subset of them decides one either
        descending = np.sort(hat_row[nearest])[::-1]
        for size in range(2, largest + 1):
            rows = nearest[hat_row[nearest] > descending[size:][:1]]
            values, vectors = np.linalg.eigh(fit.basis[rows] @ fit.basis[rows].T)
            if len(rows) and values[-1] > _WHOLE:
                found.add(tuple(np.sort(rows[np.abs(vectors[:, -1]) > _LEAST_LOADING])))
                break
    groups: list[Array] = []
    for group in sorted(found, key=lambda rows: (len(rows), fit.resid[[*rows]].sum())):
        if len(group) > 1 and not any(np.isin(group, rows).any() for rows in groups):
            groups.append(np.array(group))
    return groups
