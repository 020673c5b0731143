"""A posterior as a few hundred normal ones, to draw and predict from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.t_mixture import quantiles

_FEWEST, _MOST = 100, 1000  # members
_MEMBER_ROWS = 1e7  # members times rows: with many rows they are alike, and few serve
KEPT_NUMBERS = 4 * 10**6  # in a stack of covariance matrices, which is 32 MB


def member_count(fit: Conjugate) -> int:
    """How many members a posterior of this fit should have."""
    count = min(_MEMBER_ROWS / fit.nobs, KEPT_NUMBERS / fit.rank**2)
    return int(np.clip(count, _FEWEST, _MOST))


def summed_covariance(roots: Array, weights: Array) -> Array:
    """The weighted sum of ``root @ root.T``."""
    return np.tensordot(roots * weights[:, None, None], roots, ([0, 2], [0, 2]))


@dataclass(frozen=True, eq=False)
class Members:
    """Weighted draws of the parameters, each with the coefficients' normal posterior.

    Sigmas, shifts and roots are in the basis and unit of the estimates' `Scale`.

    Attributes
    ----------
    weights, sigmas : (k,) arrays
    shifts : (k, rank) array
        From the posterior mean.
    roots : (k, rank, rank) array
        Each covariance is ``root @ root.T``.
    values : dict of (k,) arrays
        The discrepancies' parameters, in their natural units. Box's model has "share",
        "kappa" and "direction". Serial correlation has "phi", and a power "lambda".
    """

    weights: Array
    sigmas: Array
    shifts: Array
    roots: Array
    values: dict[str, Array]

    @classmethod
    def equal(cls, sigmas: Array, shifts: Array, roots: Array) -> Self:
        """Equally likely ones, for a model that keeps its other unknowns elsewhere."""
        count = len(sigmas)
        return cls(np.full(count, 1 / count), sigmas, shifts, roots, {})

    @classmethod
    def normal(cls, sigmas: Array, root: Array) -> Self:
        """The same, with one law of the coefficients for them all."""
        shifts = np.zeros((len(sigmas), len(root)))
        return cls.equal(sigmas, shifts, root[None].repeat(len(sigmas), axis=0))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Choose members, and draw a shift from each."""
        member = rng.choice(len(self.weights), size, p=self.weights)
        noise = rng.standard_normal((size, self.shifts.shape[1]))
        for batch in batches(size, self.roots[0].size):
            noise[batch] = np.vecdot(self.roots[member[batch]], noise[batch, None])
        return member, noise + self.shifts[member]

    def quantiles(
        self,
        rows: Array,
        chance: float,
        noise: Array | None,
        share: float,
        kappa: float,
    ) -> Array:
        """Of the shift in the mean at these rows, or of new responses there.

        A response's SD is `noise` sigmas; with probability `share`, kappa times that.
        """
        ends, ratios, weights = np.empty(len(rows)), np.array([1, kappa]), self.weights
        if noise is not None:
            weights = np.outer(weights, [1 - share, share]).ravel()
        for batch in batches(len(ends), self.shifts.size, progress="Predicting"):
            x = rows[batch]
            means, sds = x @ self.shifts.T, norms(x @ self.roots).T
            if noise is not None:
                errors = (self.sigmas * noise[batch, None])[..., None] * ratios
                sds = np.hypot(sds[..., None], errors).reshape(len(x), -1)
                means = means.repeat(2, axis=1)
            ends[batch] = quantiles(weights, means, sds, np.inf, chance)
        return ends
