"""Correlation beyond lag one, up to a season."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.group_test import Groups
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.families.base import Family, Member
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import Canvas
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note, percent

_FEWEST_PAIRS, _LEAST_SHARE = 6, 1 / 3  # at a lag; and their share of the rows
_SAMPLED = 5000  # pairs, from which a correlation's bias is found
_MOST_CORRELATION = 0.99
_SHORT_LAGS, _SEASONS = (2, 3), (4, 7, 12, 24, 52)
_OTHER_WEIGHT = 0.2  # of a lag that is neither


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
        assert layout.clock
        self._clock, season = layout.clock, layout.clock.season
        # Each row has a place on a line of equal steps, with zeros in the gaps.
        gaps = np.diff(self._clock.steps[series.order])
        gaps *= 1 if np.sign(gaps).sum() >= 0 else -1
        gaps[(gaps <= 0) | (gaps > season) | (series.lags == 0)] = season + 1
        self._places = np.empty(fit.nobs, dtype=int)
        self._places[series.order] = np.r_[0, np.cumsum(gaps)]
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
        is_usual = np.isin(self._lags, [*_SHORT_LAGS, *_SEASONS])
        self.weights = np.where(is_usual, 1, _OTHER_WEIGHT)
        self._counts = np.array([counts[k] for k in self._lags])
        self._means = np.array([self._mean(rows, k) for k in self._lags]) * self._counts
        room = self._spread(1 - fit.leverage)
        variances = np.array([room[k:] @ room[:-k] for k in self._lags])
        self._sds = np.sqrt(variances.clip(1)) / fit.df_resid
        z = self._z(fit.direction)
        squares = self._spread(fit.direction**2)
        sizes = [
            squares[k:] @ is_there[:-k] + squares[:-k] @ is_there[k:]
            for k in self._lags
        ]
        rho = 2 * z * self._sds / np.maximum(sizes, TINY)
        rho = rho.clip(-_MOST_CORRELATION, _MOST_CORRELATION)
        gains = -self._counts / 2 * np.log1p(-(rho**2))
        if layout.is_uneven:
            widenings = np.array(
                [layout.widening(*_pairs(rows, k)) for k in self._lags]
            )
            z, gains = z / widenings, gains / widenings**2
        self.members = [
            Member(f"lag {k}", "pairs", r, 1, p, r**2, bayes_factor.of_gain(gain))
            for k, r, p, gain in zip(self._lags, rho, _two_sided(z), gains, strict=True)
        ]

    @staticmethod
    def is_wanted(layout: Layout) -> bool:
        return layout.clock is not None

    def least_pvalues(self, directions: Array) -> Array:
        return self._least(self._z(directions))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._least(rng.standard_normal((count, len(self._lags))))

    def explain(self) -> list[Explanation]:
        """A fixed season shows at its multiples too, so each period is tried."""
        found, fit = super().explain(), self.regression
        for period, member in zip(self._lags, self.members, strict=True):
            if member.statistic < 0 or member.pvalue > LEVEL:
                continue
            groups = Groups.of(fit, pd.factorize(self._clock.steps % period)[0])
            if 0 < groups.df < fit.df_resid:
                share = float(groups.shares(fit.direction))
                weight = bayes_factor.of_share(share, groups.df, fit.df_resid)
                weight -= np.log(len(self._lags))
                describe = partial(self._describe_season, period, share)
                found.append(Explanation(self.fault, member.where, weight, describe))
        return found

    def describe(self, i: int) -> Note:
        lag, rho, layout = self._lags[i], self.members[i].statistic, self.layout
        effect = effects.serial_errors(self.regression, layout.series, rho, lag)
        repair = f"Add the response {lag} steps earlier as a regressor"
        if rho > 0 and lag in _SEASONS:
            repair += f" or, if that is a season, {self._factor(lag)}"
        if layout.is_plain:
            repair += (
                ". Or keep the estimates, with the rows in time order and "
                f'fit(cov_type="HAC", cov_kwds={{"maxlags": {2 * lag}}})'
            )
        return effect.note(f"a correlation of {rho:.2f} at lag {lag}.", f"{repair}.")

    def plot(self, i: int, canvas: Canvas) -> None:
        edges = np.ravel(np.add.outer(self._lags, [-0.5, 0.5]))
        limits = np.repeat(1.96 / np.sqrt(self._counts), 2)
        canvas.zero()
        canvas.band(edges, -limits, limits, "95% if independent")
        canvas.stems(self._lags, [member.statistic for member in self.members])
        canvas.finish("Do the residuals repeat at some lag?", "lag", "correlation")

    def _least(self, z: Array) -> Array:
        most = {x: np.abs(z[..., self.weights == x]).max(-1) for x in set(self.weights)}
        return np.min(
            [_two_sided(own) / weight for weight, own in most.items()], axis=0
        )

    def _describe_season(self, period: int, share: float) -> Note:
        return Note(
            f"a season that repeats every {period} steps. That is {percent(share)} of "
            "the residual variance.",
            f"Add {self._factor(period)}.",
        )

    def _factor(self, period: int) -> str:
        if factor := self._clock.factor(period):
            return f"{factor} to the formula"
        return f"a factor for the {period} places in the cycle"

    def _spread(self, values: Array) -> Array:
        line = np.zeros((*values.shape[:-1], self._places.max() + 1), values.dtype)
        line[..., self._places] = values
        return line

    def _mean(self, rows: Array, lag: int) -> float:
        """Of the product of a pair of unit residuals."""
        step, basis = 1 + len(rows) // _SAMPLED, self.regression.basis
        earlier, later = _pairs(rows, lag, step)
        hat = np.vdot(basis[earlier], basis[later]) / max(len(later), 1)
        return -hat / self.regression.df_resid

    def _z(self, directions: Array) -> Array:
        line = self._spread(directions)
        sums = np.stack(
            [np.vecdot(line[..., k:], line[..., :-k]) for k in self._lags], -1
        )
        return (sums - self._means) / self._sds


def _pairs(rows: Array, lag: int, step: int = 1) -> Array:
    """From a line that has each row's number from one, and zero in the gaps."""
    pairs = np.array([rows[:-lag:step], rows[lag::step]])
    return pairs[:, pairs.all(axis=0)] - 1


def _two_sided(z: Array) -> Array:
    return np.maximum(2 * special.ndtr(-np.abs(z)), TINY)
