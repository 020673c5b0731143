"""The Box-Cox transformation of the response (Box and Cox, 1964)."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.box_cox import MAX_EXPONENT, BoxCoxFamily
from boxdiag.estimation.model.discrepancy import (
    Data,
    Derivatives,
    Discrepancy,
    Indicator,
)
from boxdiag.estimation.model.pilot import Pilot

_MEAN = 0.25  # of lambda's prior, between the logarithm and the square root
_SD, _WIDE_SD = 0.75, 10.0  # if it may be absent, and if it was named
_ALMOST_ZERO = float(np.finfo(float).eps)  # a power that gives the logarithm
_CEILING = 3  # times the largest response
_STEP = 1e-5  # of x, for its derivatives


@dataclass(frozen=True, eq=False)
class BoxCox(Discrepancy):
    """The response is g + g ((y / g)^lambda - 1) / lambda, for its geometric mean g.

    Dividing by g leaves no Jacobian, and keeps y's value and slope at g for every
    lambda. So the coefficients mean the same at each.
    """

    powers: BoxCoxFamily
    logs: Array  # of y / g
    slopes: Array  # of the weighted response, in the pilot's unit
    as_fitted: Array
    per_row: ClassVar = ("logs", "slopes", "as_fitted")

    @classmethod
    def of(cls, pilot: Pilot, prob: float, shift: float = 0.0) -> Self:
        regression = pilot.base.regression
        powers = BoxCoxFamily(regression, shift)
        slopes = regression.root_weights * (powers.slope / pilot.unit)
        return cls(prob, powers, powers.logs, slopes, powers.at(powers.null))

    @property
    def indicators(self) -> list[Indicator]:
        return [Indicator("boxcox")]

    @property
    def null(self) -> float:
        return (self.powers.null - _MEAN) / self._sd

    def standard(self, values: Array) -> Array:
        """Map lambda to its standard normal variable."""
        return (values - _MEAN) / self._sd

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        some = np.flatnonzero(on[:, 0])
        # States that differ only in other parameters share the work.
        powers, which = np.unique(self._power(x[some]), return_inverse=True)
        data.resid[some] += self._changes(powers)[which]
        return data

    def derivatives(self, x: Array, which: Array) -> Derivatives:
        low, middle, high = self._changes(self._power(x + np.c_[[-_STEP, 0, _STEP]]))
        twice = (high + low - 2 * middle) / _STEP**2
        return Derivatives(resid=(high - low) / (2 * _STEP), resid_twice=twice)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {"boxcox": self.values(x, on)}

    def values(self, x: Array, on: Array) -> Array:
        """The value of lambda in each state."""
        return np.where(on[:, 0], self._power(x), self.powers.null)

    def inverse(self, power: Array, values: Array) -> Array:
        """The responses that have these transformed values, at a column of powers."""
        powers, power = self.powers, np.where(power == 0, _ALMOST_ZERO, power)
        reduced = (values - powers.centre) / powers.slope
        logs = np.log1p(np.maximum(power * reduced, _ALMOST_ZERO - 1)) / power
        back = np.expm1(np.minimum(logs, MAX_EXPONENT)) if powers.null else logs
        responses = powers.centre + powers.slope * back
        return np.where(power == powers.null, values, responses)

    def ceiling(self, power: Array, medians: Array) -> Array:
        """A limit on the responses, whose mean a negative power makes infinite."""
        powers, typical = self.powers, np.median(medians, axis=0)
        observed = powers.centre + powers.slope * self.as_fitted.max()
        largest = np.maximum(observed, typical)
        if powers.null:
            limit = _CEILING * (largest + powers.shift) - powers.shift
        else:
            limit = largest + powers.slope * np.log(_CEILING)
        return np.where(power < 0, limit, np.inf)

    def _changes(self, powers: Array) -> Array:
        """The change in the response, from the fitted power to each of these."""
        powers = np.where(powers == 0, _ALMOST_ZERO, powers)[:, None]
        changes = np.expm1(np.minimum(powers * self.logs, MAX_EXPONENT)) / powers
        return (changes - self.as_fitted) * self.slopes

    def _power(self, x: Array) -> Array:
        return _MEAN + self._sd * x[:, 0]

    @property
    def _sd(self) -> float:
        return _SD if self.prob < 1 else _WIDE_SD
