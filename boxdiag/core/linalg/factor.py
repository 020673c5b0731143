"""Absorption of a factor with many levels, by block elimination of its dummies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse

from boxdiag.core.arrays import Array, group_dummies, group_sums
from boxdiag.core.linalg.solve import Solution
from boxdiag.core.linalg.terms import Term
from boxdiag.core.settings import SETTINGS

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Factor:
    """An orthonormal basis of the design: dummies and the demeaned columns.

    The first level has no dummy, so that `within` is never empty.

    Attributes
    ----------
    codes, loadings : (n,) arrays
        Each row's dummy, and its entry there; which is zero in the first level.
    within : (n, k) array
    rotation : (rank, rank) array
        Maps coordinates in `within` and then the dummies to those in the usual basis.
    """

    codes: Array
    loadings: Array
    within: Array
    rotation: Array

    @classmethod
    def of(cls, fit: Solution, terms: Sequence[Term], roots: Array) -> Self | None:
        """Absorb the factor with the most levels, if many and each has a mean."""
        term = max(terms, key=lambda x: len(x.levels), default=None)
        if not term or term.coding is None:
            return None
        if len(term.levels) < SETTINGS.absorbed_levels:
            return None
        codes = np.unique(level_codes(fit, term, roots), return_inverse=True)[1]
        loadings = roots / roots.max()
        loadings *= (codes > 0) / np.sqrt(np.bincount(codes, loadings**2))[codes]
        codes = (codes - 1).clip(0)
        fitted = (group_dummies(codes, loadings) @ fit.basis).T
        if not len(fitted.T) or np.vecdot(fitted.T, fitted.T).min() < 1 - _ROUNDING:
            return None
        if not len((rest := linalg.qr(fitted)[0][:, fitted.shape[1] :]).T):
            return None
        return cls(codes, loadings, fit.basis @ rest, np.hstack([rest, fitted]))

    def take(self, rows: Array) -> Self:
        """Restrict the basis to these rows, where it is no longer orthonormal."""
        arrays = self.codes[rows], self.loadings[rows], self.within[rows]
        return type(self)(*arrays, self.rotation)

    def residuals_of(self, vectors: Array) -> Array:
        """Project vectors, one per row, on the residual space."""
        fitted = self._sums(vectors).take(self.codes, axis=-1) * self.loadings
        fitted += vectors @ self.within @ self.within.T
        return vectors - fitted

    def solve(self, weights: Array, rhs: Array, ridge: float) -> Array:
        """Solve ``(Q'WQ + ridge) x = rhs`` for each row of `weights` and `rhs`."""
        x, k = self.within, self.within.shape[1]
        rhs_within, rhs_levels = np.split(rhs @ self.rotation, [k], axis=1)
        weighted = x.T * weights[:, None]
        sizes, cross = self._sums(weights * self.loadings) + ridge, self._sums(weighted)
        slopes = cross / sizes[:, None]
        gram = weighted @ x - slopes @ cross.mT + ridge * np.eye(k)
        reduced = rhs_within[..., None] - slopes @ rhs_levels[..., None]
        within = np.linalg.solve(gram, reduced)
        levels = rhs_levels / sizes - (within.mT @ slopes)[:, 0]
        return np.hstack([within[..., 0], levels]) @ self.rotation.T

    def _sums(self, values: Array) -> Array:
        return group_sums(self._dummies, values)

    @cached_property
    def _dummies(self) -> sparse.csc_array:
        count = len(self.rotation) - self.within.shape[1]
        return group_dummies(self.codes, self.loadings, count)


def level_codes(fit: Solution, term: Term, roots: Array) -> Array:
    """Return each row's position among the levels of a one-factor term."""
    assert term.coding is not None
    # A random sum of the columns tells every level from every other.
    mix = np.random.default_rng(0).standard_normal(len(term.columns))
    values = fit.basis @ (fit.coordinates[:, term.columns] @ mix) / roots
    order = np.argsort(keys := term.coding @ mix)
    return order[np.searchsorted((keys[order][1:] + keys[order][:-1]) / 2, values)]
