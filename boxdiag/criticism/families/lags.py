"""Correlation beyond lag one, up to a season."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.groups import Groups
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import effects, evidence
from boxdiag.criticism.evidence import Explanation
from boxdiag.criticism.families.base import Family, Member
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import Canvas
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import percent

_USUAL_SEASON = 12  # which covers quarters, weekdays and months
_LONG_SEASONS = {pd.Timedelta(hours=1): 24, pd.Timedelta(weeks=1): 52}  # by the step
_FEWEST_PAIRS, _LEAST_SHARE = 6, 1 / 3  # at a lag; and their share of the rows
_SAMPLED = 5000  # pairs, from which a correlation's bias is found
_MOST_CORRELATION = 0.99


class Lags(Family):
    """Each member is the residuals' correlation at one lag, less its mean."""

    fault = "lags"
    title = "Correlation Beyond Lag One"
    assumption = "independent errors"
    measure = "correlation"
    is_exact = False

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        fit, series = self.regression, layout.series
        season = _season(layout)
        # Each row has a place on a line of equal steps, with zeros in the gaps.
        self._places = np.empty(fit.nobs, dtype=int)
        self._places[series.order] = series.places(season + 1)
        rows = self._spread(np.arange(1, fit.nobs + 1))
        is_there = rows > 0
        counts = {
            k: np.count_nonzero(is_there[k:] & is_there[:-k])
            for k in range(2, season + 1)
        }
        least = max(_FEWEST_PAIRS, _LEAST_SHARE * fit.nobs)
        self._lags = [k for k, count in counts.items() if count >= least]
        if not self._lags:
            raise NotApplicable("The series are too short for a lag beyond one.")
        self._counts = np.array([counts[k] for k in self._lags])
        self._means = np.array([self._mean(rows, k) for k in self._lags]) * self._counts
        z = self._z(fit.direction)
        squares = self._spread(fit.direction**2)
        sizes = [
            squares[k:] @ is_there[:-k] + squares[:-k] @ is_there[k:]
            for k in self._lags
        ]
        rho = 2 * z * np.sqrt(self._counts) / fit.nobs / np.maximum(sizes, TINY)
        rho = rho.clip(-_MOST_CORRELATION, _MOST_CORRELATION)
        gains = -self._counts / 2 * np.log1p(-(rho**2))
        self.members = [
            Member(f"lag {k}", "pairs", r, 1, p, r**2, evidence.of_gain(gain))
            for k, r, p, gain in zip(self._lags, rho, _two_sided(z), gains, strict=True)
        ]

    @staticmethod
    def is_wanted(layout: Layout) -> bool:
        return layout.clock is not None

    def least_pvalues(self, directions: Array) -> Array:
        return _two_sided(np.abs(self._z(directions)).max(axis=-1))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return _two_sided(
            np.abs(rng.standard_normal((count, len(self._lags)))).max(axis=1)
        )

    def explain(self) -> list[Explanation]:
        """A fixed season shows at its multiples too, so each period is tried."""
        found, fit = super().explain(), self.regression
        periods = [
            k
            for k, x in zip(self._lags, self.members, strict=True)
            if x.statistic > 0 and x.pvalue < LEVEL
        ]
        for period in periods:
            groups = Groups.of(fit, pd.factorize(self._phases % period)[0])
            if 0 < groups.df < fit.df_resid:
                share = float(groups.shares(fit.direction))
                weight = evidence.of_share(share, groups.df, fit.df_resid) - np.log(
                    len(self._lags)
                )
                found.append(
                    Explanation(
                        self.fault,
                        f"lag {period}",
                        weight,
                        partial(self._describe_season, period, share),
                    )
                )
        return found

    def describe(self, i: int) -> str:
        lag, rho, fit = self._lags[i], self.members[i].statistic, self.regression
        return (
            f"a correlation of {rho:.2f} at lag {lag}. "
            f"{effects.serial_errors(fit, self.layout.series, rho, lag)} Add "
            "the response "
            f"{lag} steps earlier as a regressor, or keep the estimates with "
            f'fit(cov_type="HAC", cov_kwds={{"maxlags": {2 * lag}}}) on rows '
            "in time order"
        )

    def plot(self, i: int, canvas: Canvas) -> None:
        edges = np.ravel(np.add.outer(self._lags, [-0.5, 0.5]))
        limits = np.repeat(1.96 / np.sqrt(self._counts), 2)
        canvas.zero()
        canvas.band(edges, -limits, limits, "95% if independent")
        canvas.stems(self._lags, [member.statistic for member in self.members])
        canvas.finish("Do the residuals repeat at some lag?", "lag", "correlation")

    @property
    def _phases(self) -> Array:
        """The steps since the first time, which a panel's units have in common."""
        assert self.layout.clock
        times = self.layout.clock.times
        if self.layout.series.clock == "steps":
            times = times.astype("int64").to_numpy()
            return (times - times.min()) // self.layout.series.step
        return pd.factorize(times, sort=True)[0]

    def _describe_season(self, period: int, share: float) -> str:
        clock = self.layout.clock
        assert clock
        repair = f"Add a factor for the {period} places in the cycle"
        if clock.variable and clock.times.dtype.kind in "iuf":
            step = np.median(np.diff(np.unique(clock.times)))
            steps = (
                clock.variable
                if step == 1
                else f"np.round({clock.variable} / {step:.10g})"
            )
            repair = f"Add C({steps} % {period}) to the formula"
        return (
            f"a season that repeats every {period} steps. It takes {percent(share)} of "
            f"the residual variance. {repair}"
        )

    def _spread(self, values: Array) -> Array:
        line = np.zeros((*values.shape[:-1], self._places.max() + 1), values.dtype)
        line[..., self._places] = values
        return line

    def _mean(self, rows: Array, lag: int) -> float:
        """Of the product of a pair of unit residuals."""
        step, basis = 1 + len(rows) // _SAMPLED, self.regression.basis
        pairs = np.array([rows[lag::step], rows[:-lag:step]])
        earlier, later = pairs[:, pairs.all(axis=0)] - 1
        return (
            -np.vdot(basis[earlier], basis[later])
            / max(len(later), 1)
            / self.regression.df_resid
        )

    def _z(self, directions: Array) -> Array:
        line = self._spread(directions)
        sums = np.stack(
            [np.vecdot(line[..., k:], line[..., :-k]) for k in self._lags], -1
        )
        return (sums - self._means) * self.regression.nobs / np.sqrt(self._counts)


def _season(layout: Layout) -> int:
    assert layout.clock
    times = layout.clock.times.iloc[:_SAMPLED].drop_duplicates().sort_values()
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.to_timestamp()
    step = times.diff().median() if times.dtype.kind in "mM" else None
    return _LONG_SEASONS.get(step, _USUAL_SEASON)


def _two_sided(z: Array) -> Array:
    return np.maximum(2 * special.ndtr(-np.abs(z)), TINY)
