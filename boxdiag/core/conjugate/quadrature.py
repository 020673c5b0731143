"""The posterior of one parameter, by quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import integrate, interpolate, optimize, special

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.validation import interval_tails

_NEGLIGIBLE = 30  # fall in the log density at which a tail is cut off
_FINE, _COARSE = 2001, 200  # points for interpolating, and for finding the mass


@dataclass(frozen=True, eq=False)
class Parameter:
    """One parameter's posterior, with its `mean`, `sd` and `conf_int()`.

    Attributes
    ----------
    nodes, weights : arrays
        The values at which it was evaluated, and a rule for averaging over them.
    grid, masses : arrays
        The same, interpolated finely.
    peak : float
        The mode, on the scale on which it was integrated.
    """

    nodes: Array
    weights: Array
    grid: Array
    masses: Array
    peak: float

    @classmethod
    def through(cls, nodes: Array, logs: Array) -> "Parameter":
        """Interpolate a log density that is known at evenly spaced nodes."""
        grid, logs = np.linspace(nodes[0], nodes[-1], _FINE), logs - logs.max()
        masses = special.softmax(interpolate.CubicSpline(nodes, logs)(grid))
        return cls(nodes, special.softmax(logs), grid, masses, grid[masses.argmax()])

    @property
    def mean(self) -> float:
        return float(self.masses @ self.grid)

    @property
    def sd(self) -> float:
        return float(np.sqrt(self.masses @ (self.grid - self.mean) ** 2))

    def quantile(self, probability: float) -> float:
        return float(self.quantiles(np.array(probability)))

    def quantiles(self, probabilities: Array) -> Array:
        cdf = integrate.cumulative_trapezoid(self.masses, initial=0)
        return np.interp(probabilities, cdf / cdf[-1], self.grid)

    def conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return the equal-tailed 1 - `alpha` interval."""
        lower, upper = map(self.quantile, interval_tails(alpha))
        return lower, upper

    def density(self, values: Array) -> Array:
        """Return the posterior density at these values."""
        densities = self.masses / np.maximum(np.gradient(self.grid), TINY)
        return np.interp(values, self.grid, densities, left=0, right=0)

    def mapped(self, increasing: Callable[[Array], Array]) -> "Parameter":
        """Return the posterior of an increasing function of this parameter."""
        nodes, grid = increasing(self.nodes), increasing(self.grid)
        peak = float(increasing(np.array(self.peak)))
        return replace(self, nodes=nodes, grid=grid, peak=peak)

    def __repr__(self) -> str:
        return f"<mean {self.mean:.4g}, SD {self.sd:.4g}>"


def narrow_posterior_of(
    log_density: Callable[[float], float], bound: float, step: float
) -> Parameter:
    """Integrate one narrow, costly peak, by a polynomial fit to its log density."""
    optimum = optimize.minimize_scalar(
        lambda x: -log_density(np.sinh(x)),
        bounds=np.arcsinh([-bound, bound]),
        options={"xatol": 1e-4},
    )
    mode, delta = np.sinh(optimum.x), 0.02 * np.cosh(optimum.x)
    fall = -optimum.fun - (log_density(mode - delta) + log_density(mode + delta)) / 2
    sd = delta / np.sqrt(2 * max(fall, 1e-4))
    nodes = np.array([-8, -5, -2, 2, 5, 8])
    logs = [log_density(mode + sd * x) + optimum.fun for x in nodes]
    curve = np.polynomial.Polynomial.fit(nodes, logs, 5)
    standard = posterior_of(curve, np.linspace(-8, 8, 17), step)
    return standard.mapped(lambda x: mode + sd * x)


def posterior_of(
    log_density: Callable[[float], float], scan: Array, step: float
) -> Parameter:
    """Integrate over the range of `scan`, in steps of this share of an SD or so."""
    coarse = np.array([log_density(x) for x in scan])
    best = np.clip(np.argmax(coarse), 1, len(scan) - 2)
    optimum = optimize.minimize_scalar(
        lambda x: -log_density(x),
        bounds=(scan[best - 1], scan[best + 1]),
        method="bounded",
        options={"xatol": 1e-10},
    )
    mode, peak = optimum.x, -optimum.fun
    width = np.copysign(1.0, -mode)  # inwards, to stay in range
    while abs(width) > 1e-9 and peak - log_density(mode + width) > 1:
        width /= 2
    width = abs(width)

    # Steps that grow with distance from the mode follow light and heavy tails alike.
    others = np.r_[mode, scan[coarse > peak - _NEGLIGIBLE]]
    log_at = {0.0: 0.0}
    for sign in (-1, 1):
        x, farthest = 0.0, np.max(sign * (others - mode))
        while log_at[x] > -_NEGLIGIBLE or width * np.sinh(abs(x)) < farthest:
            x += sign * step
            if not scan[0] <= (value := mode + width * np.sinh(x)) <= scan[-1]:
                break
            log_at[x] = log_density(value) - peak
    knots, logs = np.transpose(sorted(log_at.items()))
    stretched = Parameter.through(knots, logs + np.log(np.cosh(knots)))
    return replace(stretched.mapped(lambda x: mode + width * np.sinh(x)), peak=mode)


def uniform_quadrature(
    log_density: Callable[[Array], Array], low: float, high: float, step: float
) -> tuple[Array, Array]:
    """Return nodes at most `step` apart that cover the mass, and log densities.

    No peak may have an SD below `step`. Unlike `posterior_of`, this resolves a second
    mode as finely as the first.
    """
    while True:
        nodes, spacing = np.linspace(low, high, _COARSE, retstep=True)
        logs = log_density(nodes)
        # A peak between two nodes can be this much higher than they are.
        has_mass = logs >= logs.max() - _NEGLIGIBLE - (spacing / step) ** 2
        first, last = nodes[has_mass][[0, -1]]
        has_shrunk = last - first < (high - low) / 2
        low, high = max(first - spacing, low), min(last + spacing, high)
        if not has_shrunk:
            break
    nodes = np.linspace(low, high, 3 + int((high - low) / step))
    logs = np.concatenate([log_density(nodes[x]) for x in batches(len(nodes), _FINE)])
    first, last = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE)[[0, -1]]
    kept = slice(max(first - 1, 0), last + 2)
    return nodes[kept], logs[kept]
