"""Anscombe's checks of non-additivity, heteroscedasticity, skewness and kurtosis.

These are the four sums of Box's (4.11), each scaled to a familiar statistic.
"""

from functools import partial

import numpy as np
from scipy import linalg, stats

from boxdiag.core.arrays import TINY, Array, qr_triangle
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.subsample import subsample
from boxdiag.core.reference.large_sample import SumStatistic
from boxdiag.core.structure.variance_power import VariancePower
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.check import Check, Explain
from boxdiag.criticism.families import variance
from boxdiag.criticism.layout import Layout
from boxdiag.wording import percent

_FITTED = "the fitted values"
# The log prior odds of choosing the fitted values, so that a term wins a tie.
_LOG_ODDS = -2.5
_POWER_PARAMETERS = 2  # the power, and its origin
_POWER_ROWS = 10**5  # so many, as a small subsample's noise could decide the culprit


def _scaled_fitted(regression: Regression) -> Array:
    """Return the fitted values, scaled to a range of 1."""
    spread = np.ptp(regression.level)
    noise = max(np.abs(regression.level).max(), 1 / regression.root_weights.max())
    if spread <= 1e-10 * noise:
        raise NotApplicable("The fitted values do not vary.")
    return regression.level / spread


def nonadditivity(layout: Layout) -> Check:
    """Return Tukey's one-degree-of-freedom F test for non-additivity."""
    regression = layout.regression
    squares = _scaled_fitted(regression) ** 2 * regression.root_weights
    added = regression.residuals_of(squares)
    if linalg.norm(added) <= 1e-9 * linalg.norm(squares):
        raise NotApplicable(
            "The model already fits any function of its fitted values, as in a "
            "one-way layout."
        )
    added /= linalg.norm(added)
    observed, df = regression.direction @ added, regression.df_resid - 1

    def f_statistic(cosine: Array) -> Array:
        return df * cosine**2 / np.maximum(1 - cosine**2, 1e-16)

    def explain() -> list[Explanation]:
        partial_r2 = float(observed) ** 2
        explained = np.sum((regression.level * regression.root_weights) ** 2)
        text = f"This accounts for {percent(partial_r2)} of the residual variance."
        effect = effects.share_effect(text, partial_r2, explained)
        if layout.focus:
            square = effects.Remedy("", [[len(regression.params)] * 2])
            effect = effects.refit_effect(layout.focus, square)
        remedy = "Add the most significant squares and products in .details."
        note = effect.note(f"nonlinearity in {_FITTED}.", remedy)
        log_bf = bayes_factor.from_share(partial_r2, 1, regression.df_resid) + _LOG_ODDS
        return [Explanation("curvature", _FITTED, log_bf, lambda: note)]

    return Check(
        lambda directions: f_statistic(directions @ added),
        explain,
        alternative="greater",
        sums=lambda: SumStatistic([lambda rows, u: added[rows] * u], f_statistic),
        exact_pvalue=lambda: float(stats.f.sf(f_statistic(observed), 1, df)),
    )


def heteroscedasticity(layout: Layout) -> Check:
    """Return Cook and Weisberg's score test on the fitted values, as a signed z."""
    regression = layout.regression
    fitted = _scaled_fitted(regression)
    fitted -= fitted.mean()
    fitted *= regression.nobs / np.sqrt(2 * fitted @ fitted)

    def sums() -> SumStatistic:
        # The squares sum to one, so their common coefficient adds no variance.
        mean = fitted @ (1 - regression.leverage) / regression.df_resid
        return SumStatistic(
            [lambda rows, u: (fitted[rows] - mean) * u**2], lambda x: x + mean
        )

    def explain() -> list[Explanation]:
        log_bf, log_scales = variance.fit_variance(regression, fitted[None])
        if (power := _fit_power_of_mean(regression)) and power[0] > log_bf:
            log_bf, log_scales = power
        describe = partial(variance.describe, layout, _FITTED, log_scales)
        return [Explanation("variance", _FITTED, log_bf + _LOG_ODDS, describe)]

    return Check(lambda directions: directions**2 @ fitted, explain, sums=sums)


def _fit_power_of_mean(fit: Regression) -> tuple[float, Array] | None:
    """Return the log Bayes factor and log variances of a power-of-the-mean SD.

    The mean is refitted with weights, since the rows with large SDs dominate the fit.
    """
    basis, fitted = fit.basis, fit.fitted * fit.root_weights / fit.radius
    if fit.absorbed:  # the effects are refitted only up to a multiple and a constant
        basis = np.linalg.qr(np.c_[basis, fit.root_weights, fitted])[0]
    start = fitted @ basis
    rows = subsample(fit, _POWER_ROWS / fit.nobs)
    power = VariancePower.of(basis, fit.root_weights, start, fit.direction, rows)
    if not power:
        return None
    log_scales = power.log_sds(basis, fit.root_weights)
    scales = np.exp(log_scales.mean() - log_scales)[:, None]
    r = qr_triangle(np.c_[basis, fit.direction] * scales)
    *log_diagonal, log_resid = np.log(np.abs(np.diag(r)) + TINY)
    gain = max(-sum(log_diagonal) - fit.df_resid * log_resid, 0)
    return bayes_factor.from_gain(gain, _POWER_PARAMETERS) + _LOG_ODDS, 2 * log_scales


def skewness(regression: Regression, explain: Explain) -> Check:
    """Return the check of the residuals' standardised third moment."""
    return Check(
        lambda directions: np.sqrt(regression.nobs) * _moment(directions, 3),
        explain,
        sums=lambda: SumStatistic([lambda _, u: np.sqrt(regression.nobs) * u**2 * u]),
    )


def kurtosis(regression: Regression, explain: Explain) -> Check:
    """Return the check of the standardised fourth moment, near 3 for normal errors."""
    return Check(
        lambda directions: regression.nobs * _moment(directions, 4),
        explain,
        sums=lambda: SumStatistic([lambda _, u: regression.nobs * (u**2) ** 2]),
    )


def _moment(directions: Array, order: int) -> Array:
    squares = directions**2  # NumPy's higher powers are far slower
    return np.vecdot(squares, directions if order == 3 else squares)
