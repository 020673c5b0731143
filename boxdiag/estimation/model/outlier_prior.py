"""The model for bad rows of unknown share, size and kind.

A row is bad with chance alpha. Bad rows either scatter, with SD kappa sigma, or are
all shifted by kappa sigma in one direction. Very rarely a row is wild instead, so
that a typing error leaves kappa free to describe the others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.sigma import Sigma
from boxdiag.estimation.model.constraints import alone_rows

LARGEST = 1e60  # response, over a typical one, so that products of squares stay finite
LEAST_KAPPA = 3.5  # above which its density is in proportion to 1 / kappa^2
SHIFT_CHANCE = 0.25  # that bad rows are shifted, up or down
DIRECTIONS = {0: "scattered", 1: "shifted up", -1: "shifted down"}
_ROWS_TO_SHIFT = 4  # a coefficient; with fewer, some shifted set fits any data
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
    def wild_chance(self) -> float:
        """For each row."""
        return 0.0 if self.kappa else _ANY_WILD / self.base.nobs

    @property
    def can_shift(self) -> bool:
        return not self.kappa and self.base.nobs >= _ROWS_TO_SHIFT * self.base.rank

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
    def alone(self) -> Array:
        """The rows that cannot be bad."""
        return np.empty(0, dtype=int) if self.kappa else alone_rows(self.base)

    def residuals(self, beta: Array) -> Array:
        return self.y - beta @ self.base.basis.T
