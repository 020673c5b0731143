"""Rows whose regressors are mistyped, or hold a code such as 999999.

The error model would charge such a row for the whole distance of its residual, and so
prefer a slope of zero. But if the regressor is wrong, the response is an ordinary one.
So these rows are judged first, by the Bayes factor of the response's marginal density
against its predictive density from the other rows. They are then left out of the model.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, stats

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.dummies import level_codes
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.leverage_points import bulk_limits, numeric_candidates
from boxdiag.core.structure.ties import find_codes
from boxdiag.core.structure.time_order import find_time_order
from boxdiag.core.structure.variance_scores import distinct
from boxdiag.estimation.model.outlier_prior import ANY_GROSS
from boxdiag.estimation.model.request import Request

# Remote values lie beyond a gap, and all but this share are so many times the others'
# range away. That spares doses that rise by factors of ten.
_NEAR_SHARE, _GAP = 0.25, 15
# A column's tail is this share of its values, or at least so many. It explains any gap
# that it would leave with this probability.
_TAIL_SHARE, _FEWEST_TAIL, _TAIL_PROBABILITY = 0.1, 5, 1e-3
_ROUNDING, _TIED = 1e-6, 1e-12  # of a column's range
_FARTHEST_GIANT = 1500  # ranges, which is beyond the cube of a tenfold dose
# The prior odds of a code, for a value that repeats. All odds rise with the distance.
_CODE_ODDS = 1
_AS_RECORDED = "{}", "`{}`", 'Q("{}")', "Q('{}')", "center({})", "standardize({})"
_FEWEST_DF = 5  # in the other rows
# The marginal density is so heavy-tailed that the response may be mistyped as well.
_MARGINAL_DF, _PREDICTIVE_DF = 0.5, 4


@dataclass(frozen=True, eq=False)
class Mistyped:
    """The rows with mistyped regressors, in the user's own fit and request.

    Attributes
    ----------
    rows : (n,) boolean array
    columns : list of int
        Those in which they are far from the other rows.
    """

    given: Conjugate
    request: Request
    rows: Array
    columns: list[int]

    @classmethod
    def of(cls, fit: Conjugate, request: Request) -> Self | None:
        """Find them, if there are any and the request allows outliers of any size."""
        if request.kappa or not request.probs.get("outlier"):
            return None
        regression, trusted = fit.regression, request.trusted
        by_column = _remote_by_column(regression)
        if trusted is not None:
            by_column = {j: x for j, x in by_column.items() if not trusted[x].any()}
        remote = np.any([np.zeros(regression.nobs, bool), *by_column.values()], axis=0)
        if not 0 < remote.mean() < 0.5:
            return None
        judged = remote & _has_peers(regression, remote)
        design = regression.raw_values(regression.raw_design)
        distances = _distances_outside(np.c_[design, regression.response], remote)
        logs = _log_bayes_factors(regression, design, judged)
        is_response_code = find_codes(regression.response)

        def is_mistyped(j: int, rows: Array) -> bool:
            """Judge the rows together, as any that stayed would set the slope."""
            distance, near = np.median(distances[rows, j]), distances[rows]
            # Rows that are also extreme in another variable are probably giants.
            is_extreme = np.any((near > _ROUNDING) & (near < _GAP), axis=1)
            is_extreme |= (near[:, -1] > _ROUNDING) & ~is_response_code[rows]
            if is_extreme.mean() > 0.5 and distance < _FARTHEST_GIANT:
                return False
            odds = _CODE_ODDS if _are_codes(design[:, j], by_column[j]) else ANY_GROSS
            return bool(np.median(logs[rows]) + np.log(odds * distance / _GAP) > 0)

        found = {j: rows & judged for j, rows in by_column.items()}
        found = {j: x for j, x in found.items() if x.any() and is_mistyped(j, x)}
        if not found:
            return None
        return cls(fit, request, np.any([*found.values()], axis=0), [*found])

    def left_out(self) -> tuple[Conjugate, Request]:
        """The fit and the request, as if those rows had missing values."""
        given, request, others = self.given, self.request, ~self.rows
        regression = given.regression.without(np.flatnonzero(self.rows))
        trusted = None if request.trusted is None else request.trusted[others]
        dependence = request.dependence and request.dependence.among(others)
        request = replace(request, trusted=trusted, dependence=dependence)
        prior = given.prior.remake(regression) if given.prior.remake else given.prior
        return type(given).of(regression, prior), request

    def rescaled(self, dummies: sparse.csc_array, rest: Regression) -> sparse.csc_array:
        """Convert the given fit's absorbed dummies, whose lengths count those rows."""
        before, after = self.given.regression.absorbed, rest.absorbed
        assert before
        assert after
        return sparse.csc_array(dummies * (before.lengths / after.lengths)[:, None])

    def steps_after(self, last: Array) -> Array:
        """Count the rows left out at the end of each of these rows' series."""
        used, groups = self.given.regression.used, self.request.groups
        order = find_time_order(used, self.request.order_by, groups).order
        codes = 0 * order if groups is None else pd.factorize(groups[used])[0]
        later = np.empty(len(order))
        later[order] = pd.Series(order).groupby(codes[order]).cumcount(ascending=False)
        return later[~self.rows][last]

    def padded(self, values: Array, fill: float) -> Array:
        """Extend values for the other rows to all that were given."""
        padded = np.full(len(self.rows), fill)
        padded[~self.rows] = values
        return padded


def _distances_outside(values: Array, rows: Array) -> Array:
    """How far each value is outside the unmarked rows' range, over that range."""
    low, high = values[~rows].min(axis=0), values[~rows].max(axis=0)
    widths = np.maximum(high - low, _ROUNDING * np.abs(high))
    return np.maximum(values - high, low - values) / np.where(widths, widths, 1)


def _remote_by_column(regression: Regression) -> dict[int, Array]:
    """Mark the remote rows of each numeric column that has some.

    A power or a reciprocal makes gaps of its own, so it is not looked at.
    """
    is_recorded = numeric_candidates(regression)
    for term in regression.terms:
        forms = [x.format(name) for x in _AS_RECORDED for name in term.variables]
        is_recorded[term.columns] &= not forms or term.name in forms
    (columns,) = is_recorded.nonzero()
    values = regression.raw_values(regression.raw_design[:, columns])
    marks = zip(columns, map(_is_remote, values.T), strict=True)
    return {int(j): rows for j, rows in marks if rows.any()}


def _is_remote(values: Array) -> Array:
    """Mark the values beyond the first gap, or else a wide one, if most are far."""
    ordered = _thinned(np.sort(values))
    lower, upper = ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
    for ratio in 1, _GAP:
        # Each side is judged without the other, which may have codes of its own.
        low = bulk_limits(ordered.clip(max=upper), ratio)[0]
        high = bulk_limits(ordered.clip(min=lower), ratio)[1]
        if not (is_beyond := (values < low) | (values > high)).any():
            break
        distances = _distances_outside(values, is_beyond)
        if np.mean(distances[is_beyond] < _GAP) <= _NEAR_SHARE:
            is_remote = distances > _GAP / 2
            return is_remote & (
                _are_codes(values, is_remote) or not _is_long_tail(values, is_remote)
            )
    return np.zeros(len(values), dtype=bool)


def _thinned(ordered: Array) -> Array:
    """Thin the median's copies to the others' number, so that zeros hide no gap."""
    is_median = np.abs(ordered - ordered[len(ordered) // 2]) <= _TIED * np.ptp(ordered)
    most = max(np.count_nonzero(~is_median), _FEWEST_TAIL)
    return ordered[~is_median | (np.cumsum(is_median) <= most)]


def _are_codes(values: Array, is_remote: Array) -> bool:
    """Whether the remote values repeat more than the others, as a dose would not."""
    remote, other = (
        np.median(distinct(np.sort(values[x]))[1]) for x in (is_remote, ~is_remote)
    )
    return bool(remote >= 2 * other)


def _is_long_tail(values: Array, is_remote: Array) -> bool:
    """Whether a Pareto tail, by Hill's estimator, could reach the remote values."""
    sizes = np.abs(values - np.median(values))
    top = np.sort(sizes[~is_remote])[
        -max(int(_TAIL_SHARE * len(values)), _FEWEST_TAIL) :
    ]
    logs = np.log(top.clip(_ROUNDING * top[-1]))
    log_gap = np.log(np.median(sizes[is_remote])) - logs[-1]
    return bool(log_gap < -np.log(_TAIL_PROBABILITY) * np.mean(logs[1:] - logs[0]))


def _has_peers(regression: Regression, rows: Array) -> Array:
    """Mark the rows whose every factor level also has some unmarked rows."""
    has_peers = regression.leverage < 1
    for term in *regression.joined_terms, *regression.absorbed_terms:
        if term.coding is not None or term.codes is not None:
            codes = level_codes(regression, term, regression.root_weights)
            has_peers &= np.isin(codes, codes[~rows])
    return has_peers


def _log_bayes_factors(regression: Regression, design: Array, rows: Array) -> Array:
    """Each row's log Bayes factor for a wrong regressor, given the unmarked rows."""
    y = regression.response
    low, high = bulk_limits(y[~rows])
    others = ~rows & (low < y) & (y < high)
    rest = regression.refit(others, y, regression.root_weights)
    # With a dummy for the coded rows, the codes do no harm.
    if rest.rank < regression.rank or rest.df_resid < _FEWEST_DF or rest.is_exact:
        return np.full(len(y), -np.inf)
    unit = norms(y[others] - y[others].mean()) / np.sqrt(others.sum())
    scores = (y - y[others].mean()) / unit
    offsets = design - design[others].mean(axis=0)
    sigma = rest.radius / np.sqrt(rest.df_resid) / unit
    sds = np.hypot(1, sigma * norms(offsets @ rest.to_params))
    means = offsets @ rest.params / unit
    predictive = stats.t.logpdf(scores, _PREDICTIVE_DF, means, sds)
    return np.asarray(stats.t.logpdf(scores, _MARGINAL_DF) - predictive)
