"""Anscombe's four sums (Box's 4.11), each scaled to a familiar statistic."""

from functools import partial

import numpy as np
from scipy import linalg, stats

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.large_sample import Sums
from boxdiag.core.structure.variance_power import LevelPower
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.check import Check, Explain
from boxdiag.criticism.families import variance
from boxdiag.criticism.layout import Layout
from boxdiag.wording import percent

_LEVEL = "the fitted values"
_NO_TERM = -2.5  # log prior odds of that place, so that a term as good is named first
_POWER_PARAMETERS = 2  # the power, and its origin


def _level(regression: Regression) -> Array:
    """The fitted values, scaled to a range of 1."""
    spread = np.ptp(regression.level)
    noise = max(np.abs(regression.level).max(), 1 / regression.root_weights.max())
    if spread <= 1e-10 * noise:
        raise NotApplicable("The fitted values do not vary.")
    return regression.level / spread


def nonadditivity(layout: Layout) -> Check:
    """Tukey's F for adding the squared fitted values."""
    regression = layout.regression
    squares = _level(regression) ** 2 * regression.root_weights
    added = regression.residuals_of(squares)
    if linalg.norm(added) <= 1e-9 * linalg.norm(squares):
        raise NotApplicable(
            "The model already fits any function of its fitted values, as in a "
            "one-way layout."
        )
    added /= linalg.norm(added)
    df = regression.df_resid - 1

    def f(along: Array) -> Array:
        return df * along**2 / np.maximum(1 - along**2, 1e-16)

    def explain() -> list[Explanation]:
        share = float(regression.direction @ added) ** 2
        fitted = np.sum((regression.level * regression.root_weights) ** 2)
        effect = effects.of_share(
            f"That is {percent(share)} of the residual variance.", share, fitted
        )
        repair = "Add the squares and products that lead in .details."
        note = effect.note(f"a curve in {_LEVEL}.", repair)
        weight = bayes_factor.of_share(share, 1, regression.df_resid) + _NO_TERM
        return [Explanation("curvature", _LEVEL, weight, lambda: note)]

    return Check(
        lambda directions: f(directions @ added),
        explain,
        alternative="greater",
        sums=lambda: Sums([lambda rows, u: added[rows] * u], f),
        exact_pvalue=lambda: float(stats.f.sf(f(regression.direction @ added), 1, df)),
    )


def heteroscedasticity(layout: Layout) -> Check:
    """Squared residuals by centred fitted value: Cook and Weisberg's signed z."""
    regression = layout.regression
    level = _level(regression)
    level -= level.mean()
    level *= regression.nobs / np.sqrt(2 * level @ level)

    def sums() -> Sums:
        # The squares sum to one, so the level that they share is no source of noise.
        shared = level @ (1 - regression.leverage) / regression.df_resid
        return Sums(
            [lambda rows, u: (level[rows] - shared) * u**2], lambda x: x + shared
        )

    def explain() -> list[Explanation]:
        weight, logs = variance.fit_variance(regression, level[None])
        if (power := _as_a_power(regression)) and power[0] > weight:
            weight, logs = power
        describe = partial(variance.describe, layout, _LEVEL, logs)
        return [Explanation("variance", _LEVEL, weight + _NO_TERM, describe)]

    return Check(lambda directions: directions**2 @ level, explain, sums=sums)


def _as_a_power(fit: Regression) -> tuple[float, Array] | None:
    """The evidence for an SD that is a power of the fit, and the log variances.

    The fit is weighted too, since the rows with a large SD set all its residuals.
    """
    start = fit.coordinates @ fit.params / fit.radius
    if not (power := LevelPower.of(fit.basis, fit.root_weights, start, fit.direction)):
        return None
    logs = power.log_sds(fit.basis, fit.root_weights)
    scales = np.exp(logs.mean() - logs)[:, None]
    triangle = np.linalg.qr(np.c_[fit.basis, fit.direction] * scales, "r")
    *of_columns, of_resid = np.log(np.abs(np.diag(triangle)) + TINY)
    gain = max(-sum(of_columns) - fit.df_resid * of_resid, 0)
    return bayes_factor.of_gain(gain, _POWER_PARAMETERS) + _NO_TERM, 2 * logs


def skewness(regression: Regression, explain: Explain) -> Check:
    """The residuals' standardised third moment."""
    return Check(
        lambda directions: np.sqrt(regression.nobs) * _moment(directions, 3),
        explain,
        sums=lambda: Sums([lambda _, u: np.sqrt(regression.nobs) * u**2 * u]),
    )


def kurtosis(regression: Regression, explain: Explain) -> Check:
    """The residuals' standardised fourth moment, which is near 3 for normal errors."""
    return Check(
        lambda directions: regression.nobs * _moment(directions, 4),
        explain,
        sums=lambda: Sums([lambda _, u: regression.nobs * (u**2) ** 2]),
    )


def _moment(directions: Array, order: int) -> Array:
    squares = directions**2  # NumPy's higher powers are far slower
    return np.vecdot(squares, directions if order == 3 else squares)
