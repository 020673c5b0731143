"""The sandwich covariance of any estimator, from each row's influence on it.

It is held in coordinates in which the estimator's model-based covariance is the
identity. The default's least squares and a model's posterior mean both use it.
"""

from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array, group_dummies
from boxdiag.core.covariance.cluster_robust import leverage_inflation
from boxdiag.core.covariance.cov_types import Dependence, t_ratio


class Sandwich(NamedTuple):
    """The influences, which sum to the estimator's error.

    Attributes
    ----------
    basis, influence : (n, rank) arrays
        The squares of the first sum to each row's leverage.
    added : (rank, rank) array
        What no row shows, such as a prior's share of the covariance.
    absorbed : (n,) array or float
        What fixed effects add to each row's leverage.
    """

    basis: Array
    influence: Array
    added: Array
    absorbed: Array | float = 0.0

    def hc(self, power: int) -> Array:
        """HC2 for a `power` of 1, and HC3 for 2."""
        return self._outer(self._inflated(power))

    def of_type(self, dependence: Dependence) -> Array:
        """The covariance of the fit's own ``cov_type``; HC3, for any HC type."""
        if not dependence.covariance:
            return self.hc(2)
        return dependence.covariance(self.basis, self.influence) + self.added

    def with_t_intervals(self, dependence: Dependence) -> Array:
        """Widen the fit's covariance so that normal intervals match its t intervals."""
        ratio = t_ratio(dependence.df) if dependence.covariance else 1
        return self._replace(influence=self.influence * ratio).of_type(dependence)

    def shrunk(self, groups: Array | None) -> Array:
        """Shrink the sandwich to the identity, except where it is significantly larger.

        An eigenvalue's excess d over 1, with standard error s, counts as
        ``d (1 - (z s / d)^2)``. The largest of p is about z = 1 + sqrt(p / 2) of those.
        """
        if groups is None:
            units = self._inflated(2)
        else:
            units = group_dummies(groups, np.ones(len(groups))) @ self.influence
        values, axes = np.linalg.eigh(self._outer(units))
        errors = np.sqrt(len(units)) * np.std((units @ axes) ** 2, axis=0)
        noise = (1 + np.sqrt(len(values) / 2)) * errors
        is_significant = values - 1 > noise
        excess, axes = values[is_significant] - 1, axes[:, is_significant]
        excess -= noise[is_significant] ** 2 / excess
        return np.eye(len(values)) + (axes * excess) @ axes.T

    def _inflated(self, power: int) -> Array:
        leverage = np.vecdot(self.basis, self.basis) + self.absorbed
        factors = leverage_inflation(leverage) ** (power / 2)
        return self.influence * factors[:, None]

    def _outer(self, units: Array) -> Array:
        return units.T @ units + self.added
