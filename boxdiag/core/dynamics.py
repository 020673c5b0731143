"""A regression on its own past, in which other errors would give another design."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy import signal

from boxdiag.core.arrays import Array
from boxdiag.core.design import column_sizes
from boxdiag.core.neighbours import Neighbours
from boxdiag.core.regression import Regression
from boxdiag.core.validation import NotApplicable
from boxdiag.wording import listing

_FEW_LEVELS = 5  # as one short series on a few trending regressors has

# Multiplying the model by 1 - phi L turns correlated errors into these terms.
MORE_LAGS = "Refit with the next lag of the response, and lags of the other regressors."


class Lag(NamedTuple):
    """``column[t] = gain * response[t - steps] + carry * column[t - 1] + the rest``.

    The carry is 1 where the response is a difference and the column is its level. The
    gain is for the column over its size, and the response over the residuals' length.
    """

    column: int
    steps: int
    gain: float
    carry: float


@dataclass(frozen=True, eq=False)
class Dynamics:
    """The lagged responses in a fit.

    Attributes
    ----------
    regression : Regression
    lags : list of Lag
    neighbours : Neighbours
        Running forwards in time, and broken where the lags show a new series to start.
    """

    regression: Regression
    lags: list[Lag]
    neighbours: Neighbours

    @property
    def columns(self) -> list[int]:
        return [lag.column for lag in self.lags]

    @property
    def description(self) -> str:
        names = listing(self.regression.names[self.columns])
        return f"The regressors include the response's own past ({names})."

    @cached_property
    def levels(self) -> float:
        """How many levels and trends are fitted: the hat matrix's sum over pairs."""
        basis = self.regression.basis
        earlier, later = self.neighbours.pairs
        whole = sum(column[earlier] @ column[later] for column in basis.T)
        own = self.own_basis
        return float(whole - np.vdot(own[earlier], own[later]))

    def require_levels(self, most: float) -> None:
        """Refuse a fit with more `levels` than its rows can bear."""
        if self.levels > max(most, _FEW_LEVELS):
            raise NotApplicable(
                f"{self.description} Beside so many levels or trends, such as a short "
                "panel's unit effects, that biases the coefficients and the residuals' "
                "correlation (Nickell, 1981). Such a model needs instruments, as in "
                "Arellano and Bond (1991)."
            )

    @cached_property
    def own_basis(self) -> Array:
        """An orthonormal basis of what the lags add to the other columns."""
        regression = self.regression
        return regression.basis @ np.linalg.qr(regression.to_params[self.columns].T)[0]

    def columns_given(self, errors: Array, bias: Array) -> Array:
        """The lagged columns as they would be with other errors, one set a row.

        Both are whitened, and the errors are in units of the residuals' length. Each
        series keeps its starting values. The model is the fitted one, less the `bias`
        of each lag's slope. With L the lag operator, a change in the errors reaches
        the response through the filter::

            1 / (1 - sum(slope gain L^steps / (1 - carry L)))

        """
        regression = self.regression
        sizes = column_sizes(regression)
        slopes = regression.params * sizes / regression.radius
        slopes[self.columns] -= bias
        fitted = regression.basis @ (regression.coordinates / sizes)[:, self.columns]
        resid = regression.direction + self.own_basis @ (fitted @ bias @ self.own_basis)

        past, divisor = Polynomial([0]), Polynomial([1])
        for lag in self.lags:
            effect = slopes[lag.column] * lag.gain
            decay = Polynomial([1, -lag.carry])
            past = past * decay + effect * Polynomial.basis(lag.steps) * divisor
            divisor *= decay

        shocks = (errors - resid) / regression.root_weights
        changes = np.empty((len(self.lags), *errors.shape))
        for runs in self.neighbours.runs():
            moved = signal.lfilter(divisor.coef, (divisor - past).coef, shocks[:, runs])
            for change, lag in zip(changes, self.lags, strict=True):
                delay = np.r_[np.zeros(lag.steps), lag.gain]
                change[:, runs] = signal.lfilter(delay, [1, -lag.carry], moved)
        return fitted.T[:, None] + changes * regression.root_weights
