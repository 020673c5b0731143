"""The way back from a transformed response, and Duan's (1983) smearing estimate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import interpolate, special

from boxdiag.core.arrays import Array

_MAX_EXPONENT = 300
# Under a negative power the mean is infinite, so no response counts as more than this
# many times the largest. Under a positive one, none is below this share of the least.
_CEILING, _FLOOR = 3, 1e-3
_NODES = 1024  # bins of the residuals
_KNOTS, _MARGIN = 128, 8  # of the spline through the smeared means; and beyond each end
_FUNCTIONS: dict[str, Callable[[Array, float], Array]] = {
    "add": np.add,
    "multiply": np.multiply,
    "power": np.power,
    "cube": lambda x, _: x**3,
    "exp": lambda x, _: np.exp(np.minimum(x, _MAX_EXPONENT)),
    "log": lambda x, _: np.log(x),
    "sinh": lambda x, _: np.sinh(x.clip(-_MAX_EXPONENT, _MAX_EXPONENT)),
    "expit": lambda x, _: special.expit(x),
}


class Step(NamedTuple):
    """One function of `_FUNCTIONS`, with its constant and its least argument."""

    function: str
    constant: float = 0.0
    least: float = -np.inf

    def __call__(self, values: Array) -> Array:
        return _FUNCTIONS[self.function](np.maximum(values, self.least), self.constant)


@dataclass(frozen=True)
class Inverse:
    """The steps that take a fitted response back to the variable called `name`."""

    name: str
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, name: str, steps: list[Step], values: Array) -> Self:
        """Keep each step within its domain, on the scale of these fitted values."""
        bounded = []
        for step in steps:
            if step.function == "power":
                ratio = _CEILING if step.constant < 0 else _FLOOR
                least = max(values.min(), 0) * ratio ** (1 / step.constant)
                step = step._replace(least=least)
            elif step.function == "log":
                step = step._replace(least=values.min() * _FLOOR)
            bounded.append(step)
            values = step(values)
        return cls(name, tuple(bounded))

    def __call__(self, values: Array) -> Array:
        for step in self.steps:
            values = step(values)
        return values


@dataclass(frozen=True, eq=False)
class Smearing:
    """The mean of ``inverse(location + e)``, over the residuals e.

    Attributes
    ----------
    errors, probs : arrays
        The means of narrow bins of the residuals, and the share in each.
    count : float
        The number of residuals.
    """

    inverse: Inverse
    errors: Array
    probs: Array
    count: float

    @classmethod
    def of(cls, inverse: Inverse, resid: Array, weights: Array) -> Self:
        resid, weights = resid[weights > 0], weights[weights > 0]
        bins = ((resid - resid.min()) / (np.ptp(resid) or 1) * _NODES).astype(int)
        totals, sums = np.bincount(bins, weights), np.bincount(bins, weights * resid)
        totals, sums = totals[totals > 0], sums[totals > 0]
        return cls(inverse, sums / totals, totals / totals.sum(), totals.sum())

    @property
    def deviations(self) -> Array:
        return self.errors - self.probs @ self.errors

    @property
    def sd(self) -> float:
        return float(np.sqrt(self.probs @ self.deviations**2))

    def responses(self, locations: Array) -> interpolate.BSpline:
        """A spline over these locations, of the response that each error would give.

        Its knots are multiples of a power of two. So two sets of locations that differ
        only slightly get the same spline, and their difference is smooth.
        """
        low, high = np.nanmin(locations), np.nanmax(locations)
        step = 2 ** np.ceil(np.log2(max(high - low, self.sd) / _KNOTS))
        knots = step * np.arange(low // step - _MARGIN, high // step + _MARGIN)
        values = self.inverse(knots[:, None] + self.errors)
        return interpolate.make_interp_spline(knots, values)

    def mean(self, responses: interpolate.BSpline) -> interpolate.BSpline:
        """Average such a spline over the errors."""
        return interpolate.BSpline(responses.t, responses.c @ self.probs, responses.k)

    def sampling_error(self, responses: Array) -> tuple[Array, Array]:
        """Split the error in the mean of each row, which has a value for each error.

        Returns
        -------
        slopes : array
            On the errors' mean, whose uncertainty is part of the coefficients'.
        roots : array
            A root of the covariance of what is left.
        """
        centred = responses - (responses @ self.probs)[:, None]
        slopes = centred @ (self.probs * self.deviations) / self.sd**2
        rest = centred - np.outer(slopes, self.deviations)
        return slopes, rest * np.sqrt(self.probs / self.count)
