"""A factor of many levels, whose dummies are eliminated by their block structure."""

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
    """Another orthonormal basis of the design: dummies, and what they leave of it.

    The first level has no dummy, so that something is always left.

    Attributes
    ----------
    codes, loadings : (n,) arrays
        Each row's dummy, and its entry there; which is zero in the first level.
    within : (n, k) array
    rotation : (rank, rank) array
        Takes coordinates in `within` and then the dummies to those in the usual basis.
    """

    codes: Array
    loadings: Array
    within: Array
    rotation: Array

    @classmethod
    def of(cls, fit: Solution, terms: Sequence[Term], roots: Array) -> Self | None:
        """The factor with the most levels, if they are many and each has a mean."""
        term = max(terms, key=lambda x: len(x.levels), default=None)
        if (
            not term
            or len(term.levels) < SETTINGS.absorbed_levels
            or term.coding is None
        ):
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
        """In only these rows, where the columns are no longer orthonormal."""
        own = self.codes[rows], self.loadings[rows], self.within[rows]
        return type(self)(*own, self.rotation)

    def residuals_of(self, vectors: Array) -> Array:
        """Project vectors, one a row, off the design."""
        fitted = self._sums(vectors).take(self.codes, axis=-1) * self.loadings
        fitted += vectors @ self.within @ self.within.T
        return vectors - fitted

    def solve(self, weights: Array, pulls: Array, ridge: float) -> Array:
        """``(Q'WQ + ridge)^-1 pull``, for each row of both, in the usual basis."""
        x, k = self.within, self.within.shape[1]
        own, of_levels = np.split(pulls @ self.rotation, [k], axis=1)
        weighted = x.T * weights[:, None]
        sizes, cross = self._sums(weights * self.loadings) + ridge, self._sums(weighted)
        slopes = cross / sizes[:, None]
        gram = weighted @ x - slopes @ cross.mT + ridge * np.eye(k)
        own = np.linalg.solve(gram, own[..., None] - slopes @ of_levels[..., None])
        levels = of_levels / sizes - (own.mT @ slopes)[:, 0]
        return np.hstack([own[..., 0], levels]) @ self.rotation.T

    def _sums(self, values: Array) -> Array:
        return group_sums(self._dummies, values)

    @cached_property
    def _dummies(self) -> sparse.csc_array:
        count = len(self.rotation) - self.within.shape[1]
        return group_dummies(self.codes, self.loadings, count)


def level_codes(fit: Solution, term: Term, roots: Array) -> Array:
    """Each row's position among the levels of a term that is one factor."""
    assert term.coding is not None
    # A random sum of the columns tells every level from every other.
    mix = np.random.default_rng(0).standard_normal(len(term.columns))
    values = fit.basis @ (fit.coordinates[:, term.columns] @ mix) / roots
    order = np.argsort(own := term.coding @ mix)
    return order[np.searchsorted((own[order][1:] + own[order][:-1]) / 2, values)]
