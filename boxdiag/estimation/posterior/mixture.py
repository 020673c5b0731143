"""The coefficients' posterior as a mixture of a few hundred normal distributions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.core.conjugate.normal import Conjugate

_FEWEST, _MOST = 100, 1000  # components
_WORK = 1e7  # components times rows: with many rows they are alike, and few serve
KEPT_NUMBERS = 4 * 10**6  # in a stack of covariance matrices, which is 32 MB


def component_count(fit: Conjugate) -> int:
    """How many components a posterior of this fit should have."""
    count = min(_WORK / fit.nobs, KEPT_NUMBERS / fit.rank**2)
    return int(np.clip(count, _FEWEST, _MOST))


def summed_covariance(roots: Array, weights: Array) -> Array:
    """The weighted sum of ``root @ root.T``."""
    return np.tensordot(roots * weights[:, None, None], roots, ([0, 2], [0, 2]))


def normal_noise(roots: Array, chosen: Array, rng: np.random.Generator) -> Array:
    """Draw about zero, with each of the chosen roots of a covariance."""
    noise = rng.standard_normal((len(chosen), roots.shape[1]))
    for batch in batches(len(chosen), roots[0].size):
        noise[batch] = np.vecdot(roots[chosen[batch]], noise[batch, None])
    return noise


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Each component is the posterior given one draw of the other parameters.

    All are in the basis and the unit of the estimates' `Scale`.

    Attributes
    ----------
    weights, sigmas : (k,) arrays
    shifts : (k, rank) array
        From the posterior mean.
    roots : (k, rank, rank) array
        Each covariance is ``root @ root.T``.
    """

    weights: Array
    sigmas: Array
    shifts: Array
    roots: Array

    @classmethod
    def equal(cls, sigmas: Array, shifts: Array, roots: Array) -> Self:
        """Give the components equal weights."""
        return cls(np.full(len(sigmas), 1 / len(sigmas)), sigmas, shifts, roots)

    @classmethod
    def normal(cls, sigmas: Array, root: Array) -> Self:
        """Give the coefficients one normal distribution, whatever sigma is."""
        shifts = np.zeros((len(sigmas), len(root)))
        return cls.equal(sigmas, shifts, root[None].repeat(len(sigmas), axis=0))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the coefficients' shifts, and sigma."""
        chosen = rng.choice(len(self.weights), size, p=self.weights)
        shifts = normal_noise(self.roots, chosen, rng) + self.shifts[chosen]
        return shifts, self.sigmas[chosen]
