"""The model for bad rows of unknown share, size and kind.

A row is bad with chance alpha. Bad rows either scatter, with SD kappa sigma, or are
all shifted by kappa sigma in one direction. Very rarely a row is wild instead, so
that a typing error leaves kappa free to describe the others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.sigma import Sigma
from boxdiag.estimation.estimates import Scale
from boxdiag.estimation.members import Members, RowErrors, member_count
from boxdiag.estimation.monte_carlo import midpoints, resample
from boxdiag.estimation.rows.guards import Guards, alone_rows
from boxdiag.estimation.rows.points import Chances, Point
from boxdiag.estimation.rows.share import Share

LARGEST = 1e60  # response, over a typical one, so that products of squares stay finite
LEAST_KAPPA = 3.5  # above which its density is in proportion to 1 / kappa^2
SHIFT_CHANCE = 0.25  # that bad rows are shifted, up or down
DIRECTIONS = {0: "scattered", 1: "shifted up", -1: "shifted down"}
_ROWS_TO_SHIFT = 4  # a coefficient; with fewer, some shifted set fits any data
_CODE_GAP = 5  # median absolute deviations from any other value, for a repeated code
_MOSTLY_TIED = 0.75  # of the good rows, beyond which sigma needs a floor
_ANY_WILD = 0.01  # the chance that a data set has a wild row
# A wild row is normal with a gamma precision, which makes it t on 0.1 df.
WILD_SHAPE, WILD_RATE = 0.05, 12.5
WILD_CONSTANT = WILD_RATE**WILD_SHAPE * special.poch(WILD_SHAPE, 0.5)


@dataclass(frozen=True, eq=False)
class Model:
    """A regression with such bad rows; or, given `kappa`, with Box's scattered ones.

    The share is learnt, unless `alpha` holds it.

    Coefficients are coordinates in the base fit's basis, measured from the prior
    mean. The response is used as it came, since least squares' residuals lose the
    other rows' digits to a wild one.
    """

    base: Conjugate
    kappa: float | None
    alpha: float | None = None

    @property
    def share(self) -> Share:
        return Share(self.alpha)

    @property
    def scale(self) -> Scale:
        return Scale(self.base, self.base.origin, self.unit)

    @property
    def wild_chance(self) -> float:
        """For each row."""
        return 0.0 if self.kappa else _ANY_WILD / self.base.nobs

    @property
    def can_shift(self) -> bool:
        return not self.kappa and self.base.nobs >= _ROWS_TO_SHIFT * self.base.rank

    def log_kappa_prior(self, kappa: Array, sign: Array) -> Array:
        """The density of log kappa, times the chance of the sign."""
        if self.kappa:
            return np.zeros(kappa.shape)
        logs = np.log(LEAST_KAPPA / kappa)
        if self.can_shift:
            logs += np.log(np.where(sign, SHIFT_CHANCE / 2, 1 - SHIFT_CHANCE))
        return np.where(kappa >= LEAST_KAPPA, logs, -np.inf)

    @cached_property
    def codes(self) -> Array:
        """The rows that repeat a lone value, such as 999, and so are not shifted.

        A shifted row follows the regressors, and these would pull the slopes to zero.
        """
        response = self.base.regression.response
        values, which, counts = np.unique(
            response, return_inverse=True, return_counts=True
        )
        steps = np.diff(values, prepend=-np.inf, append=np.inf)
        spread = np.median(np.abs(response - np.median(response)))
        is_lone = np.minimum(steps[1:], steps[:-1]) > _CODE_GAP * spread
        return np.flatnonzero((is_lone & (counts > 1))[which])

    @cached_property
    def unit(self) -> float:
        """A size for the response that a wild value does not affect."""
        sizes = np.abs(self.base.from_origin(self.base.regression.response))
        return float(np.median(sizes[sizes > 0])) if sizes.any() else self.base.radius

    @cached_property
    def y(self) -> Array:
        y = self.base.from_origin(self.base.regression.response)
        return y.clip(-LARGEST * self.unit, LARGEST * self.unit) / self.unit

    @cached_property
    def sigma(self) -> Sigma:
        own = self.base.sigma
        guess = (self.base.prior.sigma / self.unit) ** 2 if own.prior_df else 0.0
        return Sigma(guess, own.prior_df, own.data_df)

    @cached_property
    def guards(self) -> Guards:
        return Guards.of(self.base)

    @cached_property
    def alone(self) -> Array:
        """The rows that cannot be bad."""
        return np.empty(0, dtype=int) if self.kappa else alone_rows(self.base)

    @cached_property
    def _ties(self) -> tuple[Array, float]:
        """The rows with the commonest response, and the rounding error's variance."""
        fit = self.base.regression
        values, counts = np.unique(fit.response, return_counts=True)
        if self.kappa or self.sigma.prior_df or len(values) == 1:
            return np.empty(0, dtype=int), 0.0
        step = np.diff(values).min() * fit.root_weights.min() / self.unit
        rows = np.flatnonzero(fit.response == values[counts.argmax()])
        return rows, min(step, LARGEST) ** 2 / 12

    def least_ssr(self, bad: Array) -> Array:
        """Where the good rows nearly all tie, sigma is no less than rounding error."""
        rows, variance = self._ties
        is_tied = (~bad[:, rows]).sum(axis=1) > _MOSTLY_TIED * (~bad).sum(axis=1)
        return np.where(is_tied, variance * self.sigma.data_df, 0) + 1 / LARGEST

    def allow(self, bad: Array) -> Array:
        return np.ones(len(bad), dtype=bool) if self.kappa else self.guards.allow(bad)

    def residuals(self, beta: Array) -> Array:
        return self.y - beta @ self.base.basis.T

    @property
    def is_tied(self) -> bool:
        """Whether so many rows tie that the floor on sigma might matter."""
        return len(self._ties[0]) > len(self.y) / 3

    @property
    def log_null(self) -> float:
        """The log marginal likelihood with no bad rows."""
        fit = self.base
        units = fit.sigma.data_df * np.log(fit.radius / self.unit)
        return float(fit.sigma.log_density(fit.ssr) - units)

    def log_densities(self, z: Array, point: Point) -> tuple[Array, Array, Array]:
        """Of good, ordinary bad and wild rows times their chances, over the peak."""
        odds, spread = (point.alpha / (1 - point.alpha))[:, None], point.spread[:, None]
        good = -0.5 * z**2
        ordinary = (z - (point.sign * point.kappa)[:, None]) * (0.5**0.5 / spread)
        wild = np.full_like(z, -np.inf)
        if chance := self.wild_chance:
            wild = np.log((1 + odds) * chance / (1 - chance) * WILD_CONSTANT)
            wild = wild - (WILD_SHAPE + 0.5) * np.log(WILD_RATE - good)
        return good, np.log(odds / spread) - ordinary**2, wild

    def chances(self, point: Point) -> Chances:
        z = self.residuals(point.beta) / point.sigma[:, None]
        good, ordinary, wild = self.log_densities(z, point)
        ordinary[np.ix_(point.sign != 0, self.codes)] = -np.inf
        top = np.maximum(np.maximum(good, ordinary), wild)
        for logs in (good, ordinary, wild):
            logs -= top
            np.exp(np.maximum(logs, -100, out=logs), out=logs)  # underflow is slow
        ordinary += wild
        good += ordinary
        good[:, self.alone] = np.inf
        return Chances(ordinary / good, wild / good, z)

    def members(
        self,
        weights: Array,
        points: Point,
        shifts: Array,
        roots: Array,
        rng: np.random.Generator,
    ) -> Members:
        """Resample weighted points, each with the coefficients' normal posterior."""
        loadings, count = self.base.loadings, member_count(self.base)
        variances = np.sum((loadings @ roots) ** 2, axis=2)
        chosen, weights = resample(weights, shifts @ loadings.T, variances, count, rng)
        point, zero = points[chosen], np.zeros(count)
        wild = zero + self.wild_chance
        precision = stats.gamma.ppf(midpoints(weights), WILD_SHAPE) / WILD_RATE
        errors = RowErrors(
            np.column_stack([1 - point.alpha - wild, point.alpha, wild]),
            np.column_stack([zero, point.sign * point.kappa, zero]),
            np.column_stack([zero + 1, point.spread, precision**-0.5]),
        )
        return Members(
            weights, point.sigma, shifts[chosen], roots[chosen], point.values, errors
        )
