"""A posterior as a few hundred normal ones, to draw and predict from."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.mixture import quantiles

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


class RowErrors(NamedTuple):
    """A new row's error over sigma, as a normal mixture for each member.

    There is a column for each kind of row, and good rows come first.
    """

    chances: Array
    means: Array
    sds: Array

    @classmethod
    def centred(cls, count: int, chances: list[float], sds: list[float]) -> Self:
        """With means of zero, and the same for all `count` members."""
        return cls(*(np.tile(x, (count, 1)) for x in (chances, [0.0] * len(sds), sds)))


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
        The discrepancies' parameters, in their natural units. Bad rows have "share",
        "kappa" and "direction", which is 0 if they scatter and 1 or -1 if they are
        shifted. Serial correlation has "phi", and the power has "lambda".
    errors : RowErrors
    """

    weights: Array
    sigmas: Array
    shifts: Array
    roots: Array
    values: dict[str, Array]
    errors: RowErrors

    @classmethod
    def equal(cls, sigmas: Array, means: Array, roots: Array) -> Self:
        """Equally likely ones, for a model that keeps its other unknowns elsewhere."""
        count, shifts = len(sigmas), means - means.mean(axis=0)
        errors = RowErrors.centred(count, [1], [1])
        return cls(np.full(count, 1 / count), sigmas, shifts, roots, {}, errors)

    @classmethod
    def normal(cls, sigmas: Array, root: Array) -> Self:
        """The same, with one law of the coefficients for them all."""
        means = np.zeros((len(sigmas), len(root)))
        return cls.equal(sigmas, means, root[None].repeat(len(sigmas), axis=0))

    @property
    def error_variance(self) -> float:
        """The mean variance of a new row's error, given its kind."""
        ratios = np.vecdot(self.errors.chances, self.errors.sds**2)
        return self.weights @ (self.sigmas**2 * ratios)

    def for_good_rows(self) -> Self:
        """The same, if a new row is known to be good."""
        chances, means, sds = (part[:, :1] for part in self.errors)
        return replace(self, errors=RowErrors(np.ones_like(chances), means, sds))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Choose members, and draw a shift from each."""
        member = rng.choice(len(self.weights), size, p=self.weights)
        noise = rng.standard_normal((size, self.shifts.shape[1]))
        for batch in batches(size, self.roots[0].size):
            noise[batch] = np.vecdot(self.roots[member[batch]], noise[batch, None])
        return member, noise + self.shifts[member]

    def quantiles(
        self, rows: Array, chance: float, root_weights: Array | None = None
    ) -> Array:
        """Of the shift in the mean at these rows; given weights, in new responses."""
        ends = np.empty(len(rows))
        for batch in batches(len(ends), self.shifts.size, progress="Predicting"):
            x, weights = rows[batch], self.weights
            means, sds = x @ self.shifts.T, norms(x @ self.roots).T
            if root_weights is not None:
                shares, offsets, spreads = self.errors
                sigmas = (self.sigmas / root_weights[batch, None])[..., None]
                means = (means[..., None] + sigmas * offsets).reshape(len(x), -1)
                sds = np.hypot(sds[..., None], sigmas * spreads).reshape(len(x), -1)
                weights = (weights[:, None] * shares).ravel()
            ends[batch] = quantiles(weights, means, sds, np.inf, chance)
        return ends
