"""The Box-Cox family of powers of the response."""

from collections.abc import Callable

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.quadrature import Parameter, posterior_of, sharp_posterior_of
from boxdiag.core.regression import Regression
from boxdiag.core.validation import LARGEST, NotApplicable, number

_MANY_ROWS = 20_000
_MAX_EXPONENT = 300  # of e, in y^lambda; its square must not overflow


class Powers:
    """Powers of the shifted response over its geometric mean: there is no Jacobian."""

    def __init__(self, regression: Regression, shift: object) -> None:
        self.shift = number("shift", shift, -LARGEST, LARGEST, "Give a finite number.")
        self.response = response = regression.response + self.shift
        if np.isin(response, [response.min(), response.max()]).all():
            raise NotApplicable(
                "The response takes only two values, so every power gives the same "
                "fit. Consider a model for binary data."
            )
        if count := np.count_nonzero(response <= 0):
            raise NotApplicable(
                f"A power needs a positive response, and {count} of {len(response)} "
                "values are zero or negative. Give score_test or robust_posterior a "
                f"shift= above {0.0 - regression.response.min():g}."
            )
        if not regression.has_constant:
            raise NotApplicable(
                "A power of the response needs a constant term. Add an intercept."
            )
        logs, self._counted = np.log(response), regression.leverage < 1
        centre, others = logs.mean(), logs[self._counted]
        if len(others):
            # A row that decides its own fit should have no say in the power. If it is
            # far out it would have much, and could make the posterior improper.
            low, high = others.min(), others.max()
            if np.ptp(logs) > 2 * (high - low) or not low < centre < high:
                centre = others.mean()
        self.geometric_mean = float(np.exp(centre))
        self._logs, self._regression = logs - centre, regression

    def at(self, power: float, skip: Array | None = None) -> Array:
        """(y^power - 1) / power, and zero in the rows to `skip`."""
        logs = self._logs if skip is None else np.where(skip, 0, self._logs)
        exponents = np.minimum(power * logs, _MAX_EXPONENT)
        return np.expm1(exponents) / power if power else logs

    def posterior(
        self, log_density: Callable[[float], float] | None = None, step: float = 0.2
    ) -> Parameter:
        """Under a flat prior on the power; by default, on the coefficients too."""
        density = log_density or self._log_density
        # Measured in this unit, the power is near 1 whatever the response's range.
        logs = self._logs[self._counted] if self._counted.any() else self._logs
        unit, reach = 1 / np.abs(logs).max(), np.arcsinh(_MAX_EXPONENT)
        scan = np.sinh(np.linspace(-reach, reach, 33))
        if self._regression.df_resid > _MANY_ROWS:
            scaled = sharp_posterior_of(
                lambda x: density(unit * x), _MAX_EXPONENT, step
            )
        else:
            scaled = posterior_of(lambda x: density(unit * x), scan, step)
        return scaled.mapped(lambda x: unit * x)

    def _log_density(self, power: float) -> float:
        """In proportion to S(lambda)^(-nu / 2)."""
        fit = self._regression
        # Rows that decide their own fit leave no residual but rounding error.
        z = self.at(power, ~self._counted) * (fit.root_weights / fit.root_weights.max())
        total, along = z @ z, z @ fit.basis
        if (ssr := total - along @ along) < 1e-3 * total:  # it has lost too many digits
            ssr = np.sum((z - fit.basis @ along) ** 2) + 1e-30 * total
        return -fit.df_resid / 2 * np.log(ssr)
