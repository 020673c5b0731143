"""Anscombe's four sums (Box's 4.11), each scaled to a familiar statistic."""

import numpy as np
from scipy import linalg, stats

from boxdiag.core.arrays import Array
from boxdiag.core.large_sample import Sums
from boxdiag.core.regression import Regression
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism.advice import ROBUST_ERRORS, can_discount
from boxdiag.criticism.check import Check


def _level(regression: Regression) -> Array:
    """The fitted values, scaled to a range of 1."""
    spread = np.ptp(regression.level)
    noise = max(np.abs(regression.level).max(), 1 / regression.root_weights.max())
    if spread <= 1e-10 * noise:
        raise NotApplicable("The fitted values do not vary.")
    return regression.level / spread


def nonadditivity(regression: Regression) -> Check:
    """Tukey's F for adding the squared fitted values."""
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

    return Check(
        lambda directions: f(directions @ added),
        "The residuals curve with the fitted values: add a square or an interaction, "
        "or change the response's scale.",
        alternative="greater",
        sums=lambda: Sums([lambda rows, u: added[rows] * u], f),
        exact_pvalue=lambda: float(stats.f.sf(f(regression.direction @ added), 1, df)),
    )


def heteroscedasticity(regression: Regression) -> Check:
    """Squared residuals by centred fitted value: Cook and Weisberg's signed z."""
    level = _level(regression)
    level -= level.mean()
    level *= regression.nobs / np.sqrt(2 * level @ level)

    def sums() -> Sums:
        # The squares sum to one, so the level that they share is no source of noise.
        shared = level @ (1 - regression.leverage) / regression.df_resid
        return Sums(
            [lambda rows, u: (level[rows] - shared) * u**2], lambda x: x + shared
        )

    return Check(
        lambda directions: directions**2 @ level,
        "The variance follows the level: change the response's scale, or use weights. "
        f"Otherwise {ROBUST_ERRORS}.",
        sums=sums,
    )


def skewness(regression: Regression) -> Check:
    """The residuals' standardised third moment."""
    return Check(
        lambda directions: np.sqrt(regression.nobs) * _moment(directions, 3),
        "The residuals are skewed, as a wrong scale or bad rows can make them.",
        sums=lambda: Sums([lambda _, u: np.sqrt(regression.nobs) * u**2 * u]),
    )


def kurtosis(regression: Regression) -> Check:
    """The residuals' standardised fourth moment, which is near 3 for normal errors."""
    heavy = "try robust_posterior()" if can_discount(regression) else "look for ties"
    return Check(
        lambda directions: regression.nobs * _moment(directions, 4),
        "The residuals' tails are not normal. If they are heavy (kurtosis above 3), "
        f"{heavy}; if light, look for a missing factor.",
        sums=lambda: Sums([lambda _, u: regression.nobs * (u**2) ** 2]),
    )


def _moment(directions: Array, order: int) -> Array:
    squares = directions**2  # NumPy's higher powers are far slower
    return np.vecdot(squares, directions if order == 3 else squares)
