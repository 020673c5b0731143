"""Rows whose regressors are mistyped, or hold a code such as 999999.

The error model would charge such a row for the whole distance of its residual, and so
prefer a slope of zero. But if the regressor is wrong, the response is an ordinary one.
So these rows are judged first, by the Bayes factor of the response's marginal density
against its predictive density from the other rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.leverage_points import bulk_limits, numeric_candidates
from boxdiag.estimation.model.outlier_prior import ANY_GROSS

# Remote values lie beyond a gap, and all but this share are so many times the others'
# range away. That spares doses that rise by factors of ten.
_NEAR_SHARE, _GAP = 0.25, 15
_ROUNDING = 1e-6  # of a column's range
_FEWEST_DF = 5  # in the other rows
# The marginal density is so heavy-tailed that the response may be mistyped as well.
_MARGINAL_DF, _PREDICTIVE_DF = 0.5, 4
_GROSS = 1e6  # SDs of the response


@dataclass(frozen=True, eq=False)
class Mistyped:
    """The rows with mistyped regressors, in the fit that the user has `given`.

    Attributes
    ----------
    rows : (n,) boolean array
    is_remote : (p,) boolean array
        The columns in which they are far from the other rows.
    excess : (n, p) array
        The design, less the one in which those values are ordinary.
    """

    given: Conjugate
    rows: Array
    is_remote: Array
    excess: Array

    @classmethod
    def of(cls, fit: Conjugate, trusted: Array | None) -> Self | None:
        """Find them, if there are any."""
        regression = fit.regression
        if not (rows := _remote_rows(regression)).any():
            return None
        design = regression.raw_values(regression.raw_design)
        distances = _distances_outside(design, rows)
        # Rows that are also the most extreme in another column are probably giants.
        is_giant = np.any((distances > _ROUNDING) & (distances < _GAP), axis=1)
        if is_giant[rows].mean() > 0.5:
            return None
        rows &= _has_peers(regression, rows)
        if trusted is not None:
            rows &= ~trusted
        if not rows.any() or _log_odds(regression, design, rows) <= 0:
            return None
        is_remote = distances[rows].max(axis=0) > _GAP
        return cls(fit, rows, is_remote, design - with_medians(design, rows))

    @property
    def fit(self) -> Conjugate:
        """The fit in which those rows have ordinary regressors and a gross response.

        Any error model then takes them for outliers, and loses no digits to them.
        """
        regression, y = self.given.regression, self.given.regression.response
        gross = np.where(self.rows, y.mean() + _GROSS * y.std(), y)
        every, roots = np.ones(len(y), dtype=bool), regression.root_weights
        refitted = regression.refit(every, gross, roots, -self.excess)
        return Conjugate.of(replace(refitted, about=regression.about), self.given.prior)


def with_medians(values: Array, rows: Array) -> Array:
    """Replace these rows' values by the others' median, where beyond their range."""
    is_outside = _distances_outside(values, rows) > _ROUNDING
    return np.where(is_outside, np.median(values[~rows], axis=0), values)


def _distances_outside(values: Array, rows: Array) -> Array:
    """How far each value is outside the unmarked rows' range, over that range."""
    low, high = values[~rows].min(axis=0), values[~rows].max(axis=0)
    widths = np.maximum(high - low, _ROUNDING * np.abs(high))
    return np.maximum(values - high, low - values) / np.where(widths, widths, 1)


def _remote_rows(regression: Regression) -> Array:
    """Mark the rows that are remote in any numeric column."""
    rows = np.zeros(regression.nobs, dtype=bool)
    coordinates = regression.raw_design[:, numeric_candidates(regression)]
    for values in regression.raw_values(coordinates).T:
        rows |= _is_remote(values)
    return rows if rows.mean() < 0.5 else np.zeros_like(rows)


def _is_remote(values: Array) -> Array:
    """Mark the values beyond the first gap, or else a wide one, if most are far."""
    ordered = np.sort(values)
    lower, upper = ordered[len(values) // 4], ordered[-1 - len(values) // 4]
    for ratio in 1, _GAP:
        # Each side is judged without the other, which may have codes of its own.
        low = bulk_limits(ordered.clip(max=upper), ratio)[0]
        high = bulk_limits(ordered.clip(min=lower), ratio)[1]
        if not (is_beyond := (values < low) | (values > high)).any():
            break
        distances = _distances_outside(values, is_beyond)
        if np.mean(distances[is_beyond] < _GAP) <= _NEAR_SHARE:
            return distances > _GAP / 2
    return np.zeros(len(values), dtype=bool)


def _has_peers(regression: Regression, rows: Array) -> Array:
    """Mark the rows whose fitted values the unmarked ones have some bearing on."""
    has_peers = regression.leverage < 1
    for factor in regression.absorbed.factors if regression.absorbed else ():
        has_peers &= np.isin(factor.codes, factor.codes[~rows])
    return has_peers


def _log_odds(regression: Regression, design: Array, rows: Array) -> float:
    """The median log odds that these rows' regressors are wrong.

    They are judged together, since any one that was kept would decide the slope.
    """
    y = regression.response
    low, high = bulk_limits(y[~rows])
    others = ~rows & (low < y) & (y < high)
    rest = regression.refit(others, y, regression.root_weights)
    # With a dummy for the coded rows, the codes do no harm.
    if rest.rank < regression.rank or rest.df_resid < _FEWEST_DF or rest.is_exact:
        return -np.inf
    unit = norms(y[others] - y[others].mean()) / np.sqrt(others.sum())
    scores = (y[rows] - y[others].mean()) / unit
    offsets = design[rows] - design[others].mean(axis=0)
    sigma = rest.radius / np.sqrt(rest.df_resid) / unit
    sds = np.hypot(1, sigma * norms(offsets @ rest.to_params))
    means = offsets @ rest.params / unit
    predictive = stats.t.logpdf(scores, _PREDICTIVE_DF, means, sds)
    log_ratios = stats.t.logpdf(scores, _MARGINAL_DF) - predictive
    return float(np.log(ANY_GROSS) + np.median(log_ratios))
