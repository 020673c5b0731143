"""The prior on the outliers' share, size and kind.

A row is an outlier with probability alpha. The prior on alpha is
Beta(1, 9), truncated at one half. Outliers are either scattered, with SD kappa sigma,
or all shifted by kappa sigma in one direction. Very rarely a row is a gross error
instead, so that one mistyped value leaves kappa free to describe the others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.sigma import Sigma
from boxdiag.estimation.model.robust_effects import robust_effects

LARGEST = 1e60  # response, over a typical one, so that products of squares stay finite
LEAST_KAPPA = 3.5  # above which its density is in proportion to 1 / kappa^2
SHIFT_PROB = 0.25  # that outliers are shifted, up or down
DIRECTIONS = {0: "scattered", 1: "shifted up", -1: "shifted down"}
_BETA_B = 9  # so that about a tenth of the rows are expected to be outliers
MEAN_SHARE = 1 / (1 + _BETA_B)
_MOST_SHARE = 0.5  # or the outliers would be the model
_TRUNCATED_MASS = (1 - _MOST_SHARE) ** _BETA_B  # the beta's mass above that
_ROWS_TO_SHIFT = 4  # a coefficient; with fewer, some shifted set fits any data
ANY_GROSS = 0.01  # the probability that a data set has a gross error
# A gross error is normal with a gamma precision, which makes it t on 0.1 df.
GROSS_SHAPE, GROSS_RATE = 0.05, 12.5
GROSS_CONSTANT = GROSS_RATE**GROSS_SHAPE * special.poch(GROSS_SHAPE, 0.5)


@dataclass(frozen=True, eq=False)
class OutlierSettings:
    """A regression with these outliers; or, given `kappa`, with Box's scattered ones.

    The share is learnt, unless `alpha` holds it.

    Coefficients are coordinates in the base fit's basis, measured from the prior
    mean. The response is used as it came, since least squares' residuals lose the
    other rows' digits to a gross error.
    """

    base: Conjugate
    kappa: float | None
    alpha: float | None = None

    @property
    def gross_prob(self) -> float:
        """The prior probability that any one row is a gross error."""
        return 0.0 if self.kappa else ANY_GROSS / self.base.nobs

    @property
    def can_shift(self) -> bool:
        return not self.kappa and self.base.nobs >= _ROWS_TO_SHIFT * (
            self.base.rank + self.base.regression.absorbed_rank
        )

    @cached_property
    def effects(self) -> Array:
        """A robust fit of the dummies of any large factors."""
        regression = self.base.regression
        assert regression.large_factors
        response = self.base.from_origin(regression.response)
        return robust_effects(
            regression.large_factors, regression.within_basis, response
        )

    @cached_property
    def unit(self) -> float:
        """A typical size of the response, which a gross error does not affect."""
        sizes = np.abs(self._response)
        return float(np.median(sizes[sizes > 0])) if sizes.any() else self.base.radius

    @cached_property
    def y(self) -> Array:
        """The response, less any absorbed effects."""
        return (
            self._response.clip(-LARGEST * self.unit, LARGEST * self.unit) / self.unit
        )

    @property
    def _response(self) -> Array:
        response = self.base.from_origin(self.base.regression.response)
        absorbed = self.base.regression.absorbed
        return response - absorbed.expand(self.effects) if absorbed else response

    @cached_property
    def sigma(self) -> Sigma:
        prior_df, data_df = self.base.sigma.prior_df, self.base.sigma.data_df
        guess = (self.base.prior.sigma / self.unit) ** 2 if prior_df else 0.0
        return Sigma(guess, prior_df, data_df)

    def residuals(self, beta: Array) -> Array:
        return self.y - beta @ self.base.basis.T


def share_at(x: Array) -> Array:
    """Map a standard normal variable to the share at the same prior quantile."""
    return -np.expm1(np.log1p(-special.ndtr(x) * (1 - _TRUNCATED_MASS)) / _BETA_B)


def log_set_prior(sizes: Array, nobs: int) -> Array:
    """The log prior probability that a given set of each size is the outliers."""
    a, b, below = _share_posterior(sizes, nobs)
    return special.betaln(a, b) + np.log(below * _BETA_B / (1 - _TRUNCATED_MASS))


def draw_share_scores(sizes: Array, nobs: int, rng: np.random.Generator) -> Array:
    """Draw the share given each number of outliers, as a column of normal scores."""
    a, b, below = _share_posterior(sizes, nobs)
    return score_of(special.betaincinv(a, b, below * rng.random(len(below))))[:, None]


def _share_posterior(sizes: Array, nobs: int) -> tuple[Array, Array, Array]:
    """The share's beta parameters, and that distribution's mass below the limit."""
    a, b = 1 + sizes, _BETA_B + nobs - sizes
    return a, b, special.betainc(a, b, _MOST_SHARE).clip(TINY)


def score_of(share: Array | float) -> Array:
    """Map a share to its standard normal variable, inverting `share_at`."""
    return special.ndtri(-np.expm1(_BETA_B * np.log1p(-share)) / (1 - _TRUNCATED_MASS))
