"""Which sets of rows may be bad, when bad rows can be any distance away.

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
_LARGEST_GROUP = 10  # in a larger one, a bad majority is too rare ever to be sampled


@dataclass(frozen=True, eq=False)
class Guards:
    """Good rows keep full rank, and half of every group and of the residual df.

    Attributes
    ----------
    most : int
        The largest number of bad rows.
    groups : list of integer arrays
        Small disjoint sets that decide a coefficient between them, such as a rare
        factor level's rows; each in the order of its residuals.
    members : sparse array
        A column for each group, with a one for each of its rows.
    """

    fit: Conjugate
    most: int
    groups: list[Array]
    members: sparse.csc_array

    @classmethod
    def of(cls, fit: Conjugate, most: int) -> "Guards":
        groups = [
            rows[np.argsort(fit.resid[rows])]
            for rows in _small_groups(fit)
            if len(rows) < 2 * most + 1
        ]
        ends = np.cumsum([0, *map(len, groups)])
        rows = np.concatenate([np.empty(0, dtype=int), *groups])
        members = sparse.csc_array(
            (np.ones(len(rows)), rows, ends), (fit.nobs, len(groups))
        )
        return cls(fit, most, groups, members)

    def allow(self, bad: Array) -> Array:
        """Whether each set, one a row, is allowed."""
        allowed = np.count_nonzero(bad, axis=1) <= self.most
        if self.groups:
            allowed &= np.all((2 * bad - 1) @ self.members <= 0, axis=1)
        # Rank can be lost only with the leverage of one whole coefficient.
        risky = np.flatnonzero(allowed & (bad @ self.fit.leverage > _WHOLE))
        gram = weighted_gram(self.fit.basis, ~bad[risky])
        roots = (np.linalg.cholesky(gram + x * np.eye(self.fit.rank)) for x in _RIDGES)
        wide, narrow = (np.diagonal(root, axis1=1, axis2=2) for root in roots)
        allowed[risky] = np.prod(wide / narrow, axis=1) < 2
        return allowed

    def prior_chance(self, shares: Array) -> Array:
        """Of an allowed set at each share, if the limits were independent."""
        chances = special.bdtr(self.most, self.fit.nobs, shares)
        for size, count in Counter(map(len, self.groups)).items():
            chances *= special.bdtr(size // 2, size, shares) ** count
        return chances


def most_bad(fit: Conjugate) -> int:
    """How many rows may be bad at once."""
    df = round(min(fit.data_df, fit.sigma.data_df))  # a vague prior adds none
    return min(df // 2, (fit.nobs - 1) // 2)


def alone_rows(fit: Conjugate) -> Array:
    """The rows that decide their own fit."""
    return np.flatnonzero(fit.leverage > _FULL_LEVERAGE)


def _small_groups(fit: Conjugate) -> list[Array]:
    """Find them among the rows that each influential row's fit is most tied to."""
    # Any data_df + 1 rows decide a coefficient, which makes them no group.
    largest, found = min(_LARGEST_GROUP, fit.data_df, fit.nobs - 1), set()
    leverage = fit.leverage
    influential = (leverage <= _FULL_LEVERAGE) & (leverage > 0.99 / _LARGEST_GROUP)
    for i in np.flatnonzero(influential):
        ties = np.abs(fit.basis @ fit.basis[i]).round(9)
        nearest = np.argpartition(-ties, largest)[: largest + 1]
        for size in range(2, largest + 1):
            rows = nearest[ties[nearest] > np.sort(ties[nearest])[::-1][size:][:1]]
            values, vectors = np.linalg.eigh(fit.basis[rows] @ fit.basis[rows].T)
            if len(rows) and values[-1] > _WHOLE:
                found.add(tuple(np.sort(rows[np.abs(vectors[:, -1]) > 1e-6])))
                break
    groups: list[Array] = []
    for group in sorted(found, key=lambda rows: (len(rows), fit.resid[[*rows]].sum())):
        if len(group) > 1 and not any(np.isin(group, rows).any() for rows in groups):
            groups.append(np.array(group))
    return groups
