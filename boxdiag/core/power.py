"""The posterior of the Box-Cox power, proportional to S(lambda)^(-nu / 2)."""

from dataclasses import dataclass

import numpy as np
from scipy import integrate, interpolate, optimize, special

from boxdiag.core.arrays import Array
from boxdiag.core.regression import Regression

_MAX_EXPONENT = 300  # of e, in y^lambda; its square must not overflow
_NEGLIGIBLE = 30  # fall in the log density at which a tail is cut off


@dataclass(frozen=True, eq=False)
class PowerPosterior:
    """The posterior on a fine grid of powers."""

    mode: float
    sd: float
    grid: Array
    cdf: Array

    def quantile(self, chance: float) -> float:
        return float(np.interp(chance, self.cdf, self.grid))


def power_posterior(regression: Regression, response: Array) -> PowerPosterior:
    """Find the posterior by quadrature, under a flat prior on the power."""
    logs = np.log(response)
    logs -= logs.mean()  # a geometric mean of 1 removes the Jacobian
    counted = regression.leverage < 1
    if not logs[counted].min() < 0 < logs[counted].max():
        # Rows that decide their own fit have dragged that mean beyond all the others,
        # which would make the posterior improper. So leave them out of it.
        logs -= logs[counted].mean()
    logs[~counted] = 0  # they leave no residual but rounding error
    # Measured in this unit, the power is near 1 whatever the response's range.
    unit = 1 / np.abs(logs).max()
    logs *= unit
    root_weights = regression.root_weights / regression.root_weights.max()

    def log_density(power: float) -> float:
        z = logs * special.exprel(power * logs) * root_weights
        resid = regression.residuals_of(z)
        return -regression.df_resid / 2 * np.log(resid @ resid + 1e-30 * (z @ z))

    reach = np.arcsinh(_MAX_EXPONENT)
    scan = np.sinh(np.linspace(-reach, reach, 33))
    best = np.clip(np.argmax([log_density(x) for x in scan]), 1, len(scan) - 2)
    top = optimize.minimize_scalar(
        lambda x: -log_density(x),
        bounds=(scan[best - 1], scan[best + 1]),
        method="bounded",
        options={"xatol": 1e-10},
    )
    mode, peak = top.x, -top.fun

    width = 1.0
    while width > 1e-9 and peak - log_density(mode + width) > 1:
        width /= 2
    # Steps that grow with distance from the mode follow light and heavy tails alike.
    heights = {0.0: 0.0}
    for step in (-0.2, 0.2):
        x = 0.0
        while heights[x] > -_NEGLIGIBLE and width * np.sinh(abs(x)) < _MAX_EXPONENT:
            x += step
            power = np.clip(mode + width * np.sinh(x), -_MAX_EXPONENT, _MAX_EXPONENT)
            heights[x] = log_density(power) - peak
    knots, values = zip(*sorted(heights.items()), strict=True)
    fine = np.linspace(knots[0], knots[-1], 2001)
    density = np.exp(interpolate.CubicSpline(knots, values)(fine)) * np.cosh(fine)
    grid = unit * (mode + width * np.sinh(fine))
    cdf = integrate.cumulative_trapezoid(density, initial=0)
    sd = np.sqrt(np.cov(grid, aweights=density, ddof=0))
    return PowerPosterior(float(unit * mode), float(sd), grid, cdf / cdf[-1])
