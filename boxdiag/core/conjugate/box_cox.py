"""The Box-Cox family of powers of the response."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.quadrature import (
    Parameter,
    narrow_posterior_of,
    posterior_of,
)
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import LARGEST, NotApplicable, number
from boxdiag.wording import Note

_MANY_ROWS = 20_000
MAX_EXPONENT = 300  # of e, in y^lambda; its square must not overflow


class BoxCoxFamily:
    """The Box-Cox family of a variable over its geometric mean g, so with no Jacobian.

    The variable is the response plus `shift`. But if the response is a logarithm, and
    there is no shift, it is what the logarithm was taken of.

    Attributes
    ----------
    logarithm : Logarithm or None
        The response's, if the powers are of its argument.
    null : float
        The power that was fitted: 0 for a logarithm, and otherwise 1.
    logs : (n,) array
        The natural logarithms of the variable over g.
    log_g : float
    centre, slope : float
        The response is ``centre + slope * at(null)``.
    """

    def __init__(self, regression: Regression, shift: object) -> None:
        self.shift = number("shift", shift, -LARGEST, LARGEST, "Give a finite number.")
        self.logarithm = None if self.shift else regression.logarithm
        response = regression.response + self.shift
        if np.isin(response, [response.min(), response.max()]).all():
            raise NotApplicable(
                "The response takes only two values, so every Box-Cox transformation "
                "gives the same fit.",
                "Consider a model for binary data.",
            )
        if not regression.fits_constant:
            raise NotApplicable(
                "A Box-Cox transformation needs a constant term.", "Add an intercept."
            )
        if not self.logarithm and (count := np.count_nonzero(response <= 0)):
            raise NotApplicable(
                f"A Box-Cox transformation needs a positive response, and {count} of "
                f"{len(response)} values are zero or negative.",
                "To try one in score_test or robust_posterior, pass a shift= "
                f"above {0.0 - regression.response.min():g}.",
            )
        logs = response * self.logarithm.unit if self.logarithm else np.log(response)
        self._has_residual = regression.leverage < 1
        centre, others = logs.mean(), logs[self._has_residual]
        if len(others):
            # A row of leverage one should not affect the power. If it is extreme it
            # would dominate g, and could make the posterior improper.
            low, high = others.min(), others.max()
            if np.ptp(logs) > 2 * (high - low) or not low < centre < high:
                centre = others.mean()
        self.logs, self.log_g, self._regression = logs - centre, centre, regression
        if self.logarithm:
            self.null, self.slope = 0.0, 1 / self.logarithm.unit
            self.centre = centre * self.slope
        else:
            self.null, self.slope = 1.0, float(np.exp(centre))
            self.centre = self.slope - self.shift

    @property
    def variable(self) -> str:
        """The transformed variable's name, or "" if it is plainly the response."""
        name = self._regression.response_name
        if self.logarithm:
            return self.logarithm.factor
        if "(" not in name or name.startswith("Q("):
            return ""
        return f"({name} + {self.shift:g})" if self.shift else name

    def notes(self) -> list[Note | str]:
        """Say which variable is transformed, unless it is plainly the response."""
        name = self._regression.response_name
        if self.logarithm:
            return [
                f"The response, {name}, is already a logarithm. So lambda applies to "
                f"{self.logarithm.of}, and the fit has lambda = 0."
            ]
        if self._regression.logarithm:
            return [
                Note(
                    f"The response, {name}, is already a logarithm, and with a shift "
                    f"lambda applies to that logarithm plus {self.shift:g}.",
                    f"Leave shift out to transform {self._regression.logarithm.of}.",
                )
            ]
        if self.variable:
            return [
                f"Lambda applies to the response as it was fitted: {self.variable}."
            ]
        if self.shift:
            return [f"Lambda applies to the response plus {self.shift:g}."]
        return []

    def at(self, power: float) -> Array:
        """Return (y^power - 1) / power."""
        return _box_cox(self.logs, power)

    def posterior(
        self, log_density: Callable[[float], float] | None = None, step: float = 0.2
    ) -> Parameter:
        """Return the power's posterior under a flat prior; see `log_density`."""
        density = log_density or self.log_density
        # Measured in this unit, the power is near 1 whatever the response's range.
        logs = self.logs[self._has_residual] if self._has_residual.any() else self.logs
        unit, reach = 1 / np.abs(logs).max(), np.arcsinh(MAX_EXPONENT)
        scan = np.sinh(np.linspace(-reach, reach, 33))

        def log_scaled(x: float) -> float:
            return density(unit * x)

        if self._regression.df_resid > _MANY_ROWS:
            scaled = narrow_posterior_of(log_scaled, MAX_EXPONENT, step)
        else:
            scaled = posterior_of(log_scaled, scan, step)
        return scaled.mapped(lambda x: unit * x)

    @cached_property
    def _residual_logs(self) -> Array:
        return np.where(self._has_residual, self.logs, 0)

    @cached_property
    def _roots(self) -> Array:
        return self._regression.root_weights / self._regression.root_weights.max()

    def log_density(self, power: float) -> float:
        """Return the log of S(lambda)^(-nu / 2), for a flat prior on coefficients."""
        fit = self._regression
        # Rows of leverage one would add only rounding error.
        z = _box_cox(self._residual_logs, power)
        z *= self._roots
        total, projection = z @ z, fit.coordinates_of(z)
        ssr = total - projection @ projection
        if ssr < 1e-3 * total:  # the subtraction has lost too many digits
            ssr = np.sum(fit.residuals_of(z) ** 2) + 1e-30 * total
        return -fit.df_resid / 2 * np.log(ssr)


def _box_cox(logs: Array, power: float) -> Array:
    if not power:
        return logs.copy()
    values = power * logs
    np.expm1(np.minimum(values, MAX_EXPONENT, out=values), out=values)
    values /= power
    return values
