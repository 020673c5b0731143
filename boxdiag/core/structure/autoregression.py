"""Multiplicative autoregressions, such as ``(1 - phi L)(1 - Phi L^12) e = noise``.

Each factor, or stage, is stated by its partial autocorrelations, so it is stationary.
They are first estimated by Burg's method, with robust correlations.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.structure.times import SEASONS

MOST_DEGREE = 200
_MOST_ORDER, _MOST_SEASONAL_ORDER = 5, 2  # that are learnt
_OTHER_SEASONS, _OTHER_ODDS = (5, 6, 8, 9, 10, 11, 13, 48), 0.1
_FEWEST_PAIRS, _LEAST_CYCLES = 8, 2.5  # that are needed to learn a lag
_GENEROUS_PENALTY = 1.6  # of a coefficient; Hannan and Quinn's, for 150 rows
_WINSOR_LIMIT = 3.5  # median absolute values
_MOST_PARTIAL = 0.995
_LEAST_INNOVATION = 1e-8  # share of the variance, below which the answer is NaN
_REFITS = 3
_HORIZON = 5000  # steps, beyond which a correlation is taken as zero


class Stage(NamedTuple):
    """A factor with the lags step, 2 step, ..., order times step."""

    step: int
    order: int


def stages_of(lags: list[int]) -> tuple[Stage, ...]:
    """Split lags into runs of multiples, so that 1, 2 and 12 are two stages."""
    left, stages = sorted(set(lags)), []
    while left:
        step, order = left[0], 0
        while step * (order + 1) in left:
            left.remove(step * (order := order + 1))
        stages.append(Stage(step, order))
    return tuple(stages)


@dataclass(frozen=True, eq=False)
class LagPolynomial:
    """Some stages, with first estimates of their `partials`.

    Methods take other partial autocorrelations, with a row for each of several states.

    Attributes
    ----------
    evidence : float
        If the stages were chosen, about their log Bayes factor against AR(1).
    """

    stages: tuple[Stage, ...]
    partials: Array
    evidence: float

    @cached_property
    def lags(self) -> list[int]:
        """The lag of each coefficient."""
        return [x.step * (i + 1) for x in self.stages for i in range(x.order)]

    @cached_property
    def degree(self) -> int:
        return sum(stage.step * stage.order for stage in self.stages)

    @cached_property
    def support(self) -> Array:
        """The lags in the stages' product."""
        lags = np.zeros(1, dtype=int)
        for step, order in self.stages:
            lags = np.unique(lags[:, None] + step * np.arange(order + 1))
        return lags[1:]

    @cached_property
    def partners(self) -> Array:
        """The lags that help to interpolate a value, from the most helpful on."""
        (polynomial,) = self.polynomial(self.partials[None])
        lags = np.r_[0, self.support]
        lags = np.unique(np.abs(lags[:, None] - lags))[1:]
        weights = np.correlate(polynomial, polynomial, "full")[self.degree + lags]
        return lags[np.argsort(-np.abs(weights), kind="stable")]

    def coefficients(self, partials: Array) -> list[Array]:
        """Each stage's coefficients, by Levinson's recursion."""
        ends, found = np.cumsum([stage.order for stage in self.stages]), []
        for stage in np.hsplit(partials, ends[:-1]):
            phi = stage[:, :0]
            for last in stage.T[..., None]:
                phi = np.hstack([phi - last * phi[:, ::-1], last])
            found.append(phi)
        return found

    def polynomial(self, partials: Array) -> Array:
        product = np.eye(1, self.degree + 1).repeat(len(partials), axis=0)
        for stage, phi in zip(self.stages, self.coefficients(partials), strict=True):
            before = product.copy()
            for i in range(stage.order):
                lag = stage.step * (i + 1)
                product[:, lag:] -= phi[:, [i]] * before[:, :-lag]
        return product

    def autocorrelation(self, partials: Array, lags: Array) -> Array:
        """Solve the Yule-Walker equations, and continue by the recursion."""
        is_singular = (
            np.prod(1 - partials**2, axis=1, keepdims=True) < _LEAST_INNOVATION
        )
        polynomial = self.polynomial(np.where(is_singular, 0, partials))
        size = self.degree + 1
        system, rows = np.zeros((len(partials), size, size)), np.arange(size)
        for lag in 0, *self.support:
            system[:, rows, np.abs(rows - lag)] += polynomial[:, [lag]]
        steps = np.round(np.minimum(lags, _HORIZON)).astype(int)
        acf = np.zeros((max(steps.max(initial=0) + 1, size), len(partials)))
        acf[:size] = np.linalg.solve(system, np.eye(size)[0]).T
        phi = -polynomial.T[self.support]
        for lag in range(size, min(len(acf), _HORIZON)):
            acf[lag] = np.einsum("ij,ij->j", phi, acf[lag - self.support])
        return np.where(is_singular, np.nan, (acf[steps] / acf[0]).T)


class _Fitted(NamedTuple):
    """A stage, its partials, their gains in the log likelihood, and what they leave."""

    stage: Stage
    partials: list[float]
    gains: list[float]
    errors: Array


def fit_stages(
    series: Array, stages: tuple[Stage, ...] | None, is_generous: bool
) -> LagPolynomial:
    """Fit a series that has NaN in its gaps, and choose any stages that are not stated.

    They are chosen by the BIC; or, if it `is_generous`, with a smaller penalty.
    """
    count = np.count_nonzero(~np.isnan(series))
    strict = np.log(count) / 2
    penalty = _GENEROUS_PENALTY if is_generous else strict
    if stages:
        fits: list[_Fitted] = []
        for stage in stages:
            fits.append(_burg(fits[-1].errors if fits else series, stage))
        return _polynomial(fits, np.inf)
    fits = [_best(series, 1, _MOST_ORDER, penalty)]
    logs = np.cumsum(np.array(_burg(series, Stage(1, _MOST_ORDER)).gains[1:]) - strict)
    odds = dict.fromkeys(SEASONS, 1.0) | dict.fromkeys(_OTHER_SEASONS, _OTHER_ODDS)
    # A longer run of lags would take up a quarterly season.
    errors = _best(series, 1, min(SEASONS) - 1, penalty).errors
    seasons = [
        _best(errors, step, _MOST_SEASONAL_ORDER, penalty)
        for step in odds
        if count >= _LEAST_CYCLES * step
    ]
    scores = [
        sum(x.gains)
        - penalty * len(x.gains)
        + np.log(odds[x.stage.step] / len(SEASONS))
        for x in seasons
    ]
    if max(scores, default=0) > 0:
        season = seasons[np.argmax(scores)]
        step = season.stage.step
        for _ in range(_REFITS):  # each stage hides or mimics the other's lags
            short = _best(
                _filtered(series, season), 1, min(_MOST_ORDER, step - 1), penalty
            )
            season = _best(
                _filtered(series, short), step, _MOST_SEASONAL_ORDER, penalty
            )
        fits = [short, season]
    evidence = np.logaddexp.reduce([*logs - np.log(len(logs)), *scores]) - np.log(2)
    return _polynomial(fits, evidence)


def _polynomial(fits: list[_Fitted], evidence: float) -> LagPolynomial:
    partials = np.concatenate([fit.partials for fit in fits])
    return LagPolynomial(tuple(fit.stage for fit in fits), partials, evidence)


def _best(series: Array, step: int, most: int, penalty: float) -> _Fitted:
    """Fit a stage of the best order from one on."""
    scores = np.cumsum(np.array(_burg(series, Stage(step, most)).gains) - penalty)
    return _burg(series, Stage(step, 1 + int(scores.argmax())))


def _filtered(series: Array, fit: _Fitted) -> Array:
    return _burg(series, fit.stage, fit.partials).errors


def _burg(series: Array, stage: Stage, known: list[float] | None = None) -> _Fitted:
    forward, backward, partials, gains = series, series, [], []
    for i in range(stage.order):
        earlier = np.r_[np.full(stage.step, np.nan), backward][: len(series)]
        partial, gain = (known[i], 0.0) if known else _correlation(forward, earlier)
        forward, backward = forward - partial * earlier, earlier - partial * forward
        partials.append(partial)
        gains.append(gain)
    return _Fitted(stage, partials, gains, forward)


def _correlation(first: Array, second: Array) -> tuple[float, float]:
    """Return the Gnanadesikan-Kettenring correlation and its log likelihood ratio."""
    sizes = np.abs([first + second, first - second])
    sizes = sizes[:, ~np.isnan(sizes[0])]
    if sizes.shape[1] < _FEWEST_PAIRS:
        return 0.0, 0.0
    limits = _WINSOR_LIMIT * np.median(sizes, axis=1, keepdims=True)
    together, apart = np.sum(np.minimum(sizes, limits) ** 2, axis=1)
    r = np.clip(
        (together - apart) / (together + apart or 1), -_MOST_PARTIAL, _MOST_PARTIAL
    )
    return float(r), float(-sizes.shape[1] / 2 * np.log1p(-(r**2)))
