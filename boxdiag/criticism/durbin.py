"""Durbin's (1970) test for serial correlation beside a lagged response.

The lag takes up most of any correlation, so the residuals' own is no guide. Durbin's m
is the t of the previous residual as a further regressor. In a short series, or with
many levels fitted, its mean is not zero; so its mean and SD are found from series that
are grown again from the fitted model.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.reference.bootstrap import regrow
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.structure.dynamics import Dynamics

# The mean of m is about the number of levels fitted over the root of the rows.
_NEGLIGIBLE_BIAS, _MOST_BIAS = 0.06, 0.5


@dataclass(frozen=True)
class Durbin:
    """The observed m, and its reference: ``mean + scale * t(df)``."""

    m: float
    mean: float
    scale: float
    df: int
    kind: str

    @classmethod
    def of(cls, dynamics: Dynamics, simulation: Simulation) -> "Durbin":
        regression = dynamics.regression
        regression.require_df(4, "The serial check of a lagged response")
        dynamics.require_levels(_MOST_BIAS * np.sqrt(regression.nobs))
        bias = abs(dynamics.levels) / np.sqrt(regression.nobs)
        df = regression.df_resid - 1
        m = float(_m(dynamics, regression.direction[None], regression.residuals_of)[0])
        if bias < _NEGLIGIBLE_BIAS and not simulation.is_needed(regression):
            return cls(m, 0.0, 1.0, df, "large-sample")

        batches = regrow(dynamics, simulation)
        draws = np.hstack([_m(dynamics, x.directions, x.residuals_of) for x in batches])
        df = min(df, len(draws) - 1)
        scale = draws.std(ddof=1) / stats.t.std(df) * np.sqrt(1 + 1 / len(draws))
        return cls(m, float(draws.mean()), float(scale), df, "bootstrap")

    def pvalues(self, m: Array | float, alternative: str) -> Array:
        """Two-sided is the chance of an m as far from zero, as in Breusch-Godfrey."""
        reference = stats.t(self.df, self.mean, self.scale)
        if alternative == "two-sided":
            return reference.cdf(-np.abs(m)) + reference.sf(np.abs(m))
        return reference.sf(m) if alternative == "greater" else reference.cdf(m)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.mean + self.scale * rng.standard_t(self.df, count)


def _m(
    dynamics: Dynamics, resid: Array, residuals_of: Callable[[Array], Array]
) -> Array:
    """For each row of residuals. The first of a series has zero before it."""
    earlier, later = dynamics.neighbours.pairs
    previous = np.zeros_like(resid)
    previous[:, later] = resid[:, earlier]
    previous = residuals_of(previous)
    squares = np.vecdot(previous, previous) * np.vecdot(resid, resid)
    r = np.vecdot(previous, resid) / np.sqrt(np.maximum(squares, 1e-30))
    return r * np.sqrt((dynamics.regression.df_resid - 1) / np.maximum(1 - r**2, 1e-16))
