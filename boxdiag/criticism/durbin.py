"""Durbin's (1970) test for serial correlation beside a lagged response.

The lag takes up most of any correlation, so the residuals' own is no guide. Durbin's m
is the t of the previous residual as a further regressor. In a short series, or with
many levels fitted, its mean is not zero; so its mean and SD are found from series that
are grown again from the fitted model.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import stats

from boxdiag.core.arrays import Array, batches
from boxdiag.core.dynamics import Dynamics
from boxdiag.core.sphere import Simulation

# The mean of m is about the number of levels fitted over the root of the rows.
_NEGLIGIBLE_BIAS, _MOST_BIAS = 0.06, 0.5
_MOST_NUMBERS = 5 * 10**6  # that are drawn unasked
_FEWEST_DRAWS = 100
_PILOT = 4  # draws for each one that measures the slopes' bias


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

        count = simulation.draws
        if simulation.is_forced:
            simulation.require_feasible(regression.nobs)
        else:
            count = min(count, _MOST_NUMBERS // regression.nobs)
        draws = _regrown(dynamics, max(count, _FEWEST_DRAWS), simulation.rng)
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


def _regrown(dynamics: Dynamics, count: int, rng: np.random.Generator) -> Array:
    """Values of m from series that follow the model, each fitted afresh.

    Least squares understates how long a series remembers, and m's mean depends on
    that. So a first round of series measures the bias in the slopes of the lags.
    """
    n_lags = len(dynamics.lags)
    slopes = [
        np.linalg.solve(lags @ lags.mT, lags @ errors[:, :, None])[:, :, 0]
        for errors, lags in _series(dynamics, np.zeros(n_lags), count // _PILOT, rng)
    ]
    values = []
    for errors, lags in _series(dynamics, np.vstack(slopes).mean(axis=0), count, rng):
        residuals_of = partial(_refitted, dynamics, np.linalg.qr(lags.mT)[0])
        values.append(_m(dynamics, residuals_of(errors), residuals_of))
    return np.concatenate(values)


def _series(
    dynamics: Dynamics, bias: Array, count: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Batches of errors, with what their lagged columns add to the fixed ones."""
    regression = dynamics.regression
    width = regression.nobs * len(dynamics.lags)
    for batch in batches(count, width, progress="Simulating"):
        errors = np.empty((batch.stop - batch.start, regression.nobs))
        errors[:, dynamics.neighbours.order] = rng.standard_normal(errors.shape)
        errors /= np.sqrt(regression.df_resid)
        lags = [
            _beyond_fixed(dynamics, x) for x in dynamics.columns_given(errors, bias)
        ]
        yield errors, np.stack(lags, axis=1)


def _beyond_fixed(dynamics: Dynamics, vectors: Array) -> Array:
    """What the columns other than the lags leave of each vector."""
    own = dynamics.own_basis
    return dynamics.regression.residuals_of(vectors) + vectors @ own @ own.T


def _refitted(dynamics: Dynamics, bases: Array, vectors: Array) -> Array:
    """What those columns, and the basis of its own series' lags, leave of each."""
    along = bases @ (bases.mT @ vectors[:, :, None])
    return _beyond_fixed(dynamics, vectors) - along[:, :, 0]
