"""The F test for adding a level for each group, without forming the dummies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import TINY, Array, group_dummies, group_sums
from boxdiag.core.linalg.regression import Regression

# Of a combination of dummies' sum of squares, if the design leaves less.
_IN_DESIGN = 1e-9


@dataclass(frozen=True, eq=False)
class Groups:
    """With D the dummies at unit length and ``A = D'Q``, ``D'MD`` is ``I - AA'``.

    Attributes
    ----------
    dummies : (groups, n) sparse array
    axes : (groups, k) array
        Their outer products sum to the inverse of ``D'MD``, less I.
    df : int
        How many dimensions the dummies add.
    """

    dummies: sparse.csc_array
    axes: Array
    df: int

    @classmethod
    def of(
        cls, regression: Regression, codes: Array, basis: Array | None = None
    ) -> Self:
        """`codes` run from zero, and skip none. A `basis` replaces the design's."""
        roots = regression.root_weights / regression.root_weights.max()
        lengths = np.sqrt(np.bincount(codes, roots**2))
        dummies = group_dummies(codes, roots / lengths[codes])
        fitted = dummies @ (regression.basis if basis is None else basis)
        values, axes = np.linalg.eigh(fitted.T @ fitted)
        is_new = values < 1 - _IN_DESIGN
        axes = fitted @ axes[:, is_new] / np.sqrt(1 - values[is_new])
        return cls(dummies, axes, len(lengths) - int(np.sum(~is_new)))

    def shares(self, directions: Array) -> Array:
        """Of the residuals' sum of squares, that the groups' levels take."""
        sums = self.dummies @ directions.T
        return np.sum(sums**2, axis=0) + np.sum((self.axes.T @ sums) ** 2, axis=0)

    def shares_beside(self, bases: Array, directions: Array) -> Array:
        """The same, where each direction's design has some more orthonormal rows."""
        sums = group_sums(self.dummies, np.concatenate([bases, directions[:, None]], 1))
        sums = np.concatenate([sums, sums @ self.axes], axis=-1)
        gram = sums @ sums.mT
        left, along = np.eye(bases.shape[1]) - gram[:, :-1, :-1], gram[:, :-1, -1:]
        return gram[:, -1, -1] + (along.mT @ np.linalg.solve(left, along))[:, 0, 0]

    def as_if_even(self, share: float, regression: Regression) -> float:
        """A share, less what the rows' own variances add to its mean and its SD."""
        squares = np.c_[
            regression.direction**2, (1 - regression.leverage) / regression.df_resid
        ]
        loadings = self.dummies**2
        means = loadings @ squares
        variances = np.sum(means**2 - loadings**2 @ squares**2, axis=0).clip(TINY)
        mean = self.df / regression.df_resid
        excess = share - mean * means[:, 0].sum() / means[:, 1].sum()
        return max(mean + excess / np.sqrt(max(variances[0] / variances[1], 1)), 0)
