"""The F test for adding an intercept for each group, without forming the dummies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import TINY, Array, group_dummies, group_sums
from boxdiag.core.linalg.added_variables import COLLINEAR_TOL
from boxdiag.core.linalg.regression import Regression


@dataclass(frozen=True, eq=False)
class GroupTest:
    """The groups' unit-length dummies D. With ``A = D'Q``, ``D'MD`` is ``I - AA'``.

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
        """Set up the test for consecutive `codes`. A `basis` replaces the design's."""
        roots = regression.root_weights / regression.root_weights.max()
        lengths = np.sqrt(np.bincount(codes, roots**2))
        dummies = group_dummies(codes, roots / lengths[codes])
        fitted = dummies @ (regression.basis if basis is None else basis)
        eigenvalues, axes = np.linalg.eigh(fitted.T @ fitted)
        is_new = eigenvalues < 1 - COLLINEAR_TOL
        axes = fitted @ axes[:, is_new] / np.sqrt(1 - eigenvalues[is_new])
        return cls(dummies, axes, len(lengths) - int(np.sum(~is_new)))

    def shares(self, directions: Array) -> Array:
        """Return the groups' partial R^2 for each unit residual vector."""
        sums = self.dummies @ directions.T
        return np.sum(sums**2, axis=0) + np.sum((self.axes.T @ sums) ** 2, axis=0)

    def shares_given(self, bases: Array, directions: Array) -> Array:
        """Return `shares` when each draw's design also has the orthonormal `bases`."""
        sums = group_sums(self.dummies, np.concatenate([bases, directions[:, None]], 1))
        sums = np.concatenate([sums, sums @ self.axes], axis=-1)
        gram = sums @ sums.mT
        rest, cross = np.eye(bases.shape[1]) - gram[:, :-1, :-1], gram[:, :-1, -1:]
        return gram[:, -1, -1] + (cross.mT @ np.linalg.solve(rest, cross))[:, 0, 0]

    def robust_share(self, share: float, regression: Regression) -> float:
        """Correct a partial R^2 for heteroscedasticity in its mean and its SD."""
        expected = (1 - regression.leverage) / regression.df_resid
        squares = np.c_[regression.direction**2, expected]
        loadings = self.dummies**2
        means = loadings @ squares
        variances = np.sum(means**2 - loadings**2 @ squares**2, axis=0).clip(TINY)
        mean = self.df / regression.df_resid
        excess = share - mean * means[:, 0].sum() / means[:, 1].sum()
        return max(mean + excess / np.sqrt(max(variances[0] / variances[1], 1)), 0)
