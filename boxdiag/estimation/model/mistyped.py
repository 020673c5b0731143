"""Rows whose regressors are mistyped, or hold a code such as 999999.

The error model would charge such a row for the whole distance of its residual, and so
prefer a slope of zero. But if the regressor is wrong, the response is an ordinary one.
So these rows are judged first, by the Bayes factor of the response's marginal density
against its predictive density from the other rows. They are then left out of the model.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse, stats

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.dummies import level_codes
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.leverage_points import bulk_limits, numeric_candidates
from boxdiag.core.structure.remote_values import (
    GAP,
    ROUNDING,
    are_repeated,
    distances_outside,
    find_remote,
)
from boxdiag.core.structure.ties import find_codes
from boxdiag.core.structure.time_order import find_time_order
from boxdiag.estimation.model.outlier_prior import ANY_GROSS
from boxdiag.estimation.model.request import Request
from boxdiag.marginal.formula import Formula

_FARTHEST_VALID = 1500  # ranges, which is beyond the cube of a tenfold dose
# The prior odds of a code, for a value that repeats. All odds rise with the distance.
_CODE_ODDS = 1
_FEWEST_DF = 5  # in the other rows
# The marginal density is so heavy-tailed that the response may be mistyped as well.
_MARGINAL_DF, _PREDICTIVE_DF = 0.5, 4


class _Variable(NamedTuple):
    """A numeric variable as it was recorded, and the design's columns that use it."""

    name: str
    values: Array
    columns: list[int]


@dataclass(frozen=True, eq=False)
class Mistyped:
    """The rows with mistyped regressors, in the user's own fit and request.

    Attributes
    ----------
    rows : (n,) boolean array
    names : list of str
        The variables in which they are far from the other rows.
    rest : Regression
        The fit to those other rows.
    """

    given: Conjugate
    request: Request
    rows: Array
    names: list[str]
    rest: Regression

    @classmethod
    def of(
        cls, fit: Conjugate, request: Request, formula: Callable[[], Formula]
    ) -> Self | None:
        """Find them, if there are any and the request allows outliers of any size."""
        if request.kappa or not request.probs.get("outlier"):
            return None
        screen = _Screen(fit.regression, formula)
        if not (found := screen.mistyped(request.trusted)):
            return None
        rows = np.any([*found.values()], axis=0)
        return cls(fit, request, rows, [*found], screen.without(rows))

    def left_out(self) -> tuple[Conjugate, Request]:
        """The fit and the request, as if those rows had missing values."""
        given, request, others = self.given, self.request, ~self.rows
        trusted = None if request.trusted is None else request.trusted[others]
        dependence = request.dependence and request.dependence.among(others)
        request = replace(request, trusted=trusted, dependence=dependence)
        prior = given.prior.remake(self.rest) if given.prior.remake else given.prior
        return type(given).of(self.rest, prior), request

    def rescaled(self, dummies: sparse.csc_array) -> sparse.csc_array:
        """Convert the given fit's absorbed dummies, whose lengths count those rows."""
        before, after = self.given.regression.absorbed, self.rest.absorbed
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


@dataclass(frozen=True, eq=False)
class _Screen:
    """The search of one fit. Its `formula` raises a ValueError if there is none."""

    regression: Regression
    formula: Callable[[], Formula]

    @cached_property
    def variables(self) -> list[_Variable]:
        """The numeric variables, untransformed, since a power makes gaps of its own.

        A term that names no column of the data stands for itself.
        """
        regression, columns = self.regression, dict[str, list[int]]()
        is_numeric = numeric_candidates(regression)
        terms = [x for x in regression.terms if is_numeric[x.columns].any()]
        for term in terms:
            for name in sorted(term.variables):
                columns.setdefault(name, []).extend(term.columns)
        plain = [
            x.columns[0] for x in terms if x.is_numeric and x.variables <= {x.name}
        ]
        recorded = regression.raw_values(regression.raw_design[:, plain])
        names, found = regression.names.map(str), []
        for j, values in zip(plain, recorded.T, strict=True):
            found.append(_Variable(names[j], values, columns.pop(names[j], [j])))
        with suppress(ValueError):
            others = self.formula().numbers(columns) if columns else {}
            found += [_Variable(name, x, columns[name]) for name, x in others.items()]
        return found

    @cached_property
    def design(self) -> Array:
        """The formula's own columns, since the cube of a code swamps the fit's copy."""
        with suppress(ValueError):
            return self.formula().design
        return self.regression.raw_values(self.regression.raw_design)

    def without(self, rows: Array) -> Regression:
        fit = self.regression
        return fit.refit(~rows, fit.response, fit.root_weights, self.design)

    def mistyped(self, trusted: Array | None) -> dict[str, Array]:
        """Mark the mistyped rows of each variable that has some."""
        variables, response = self.variables, self.regression.response
        marks = {i: find_remote(x.values) for i, x in enumerate(variables)}
        marks = {i: x for i, x in marks.items() if x.any()}
        if trusted is not None:
            marks = {i: x for i, x in marks.items() if not trusted[x].any()}
        if not marks or (remote := np.any([*marks.values()], axis=0)).mean() >= 0.5:
            return {}
        spare = self._can_be_spared(remote)
        suspects = {
            i: rows & spare
            for i, rows in marks.items()
            if self._can_harm(variables[i], rows, spare)
        }
        if not suspects:
            return {}
        logs = self._log_bayes_factors(np.any([*suspects.values()], axis=0))
        table = np.column_stack([*(x.values for x in variables), response])
        distances = distances_outside(table, remote)
        # A row that is also extreme in another variable is probably a very large unit.
        is_extreme = np.any((distances > ROUNDING) & (distances < GAP), axis=1)
        is_extreme |= (distances[:, -1] > ROUNDING) & ~find_codes(response)

        def is_mistyped(i: int, rows: Array) -> bool:
            """Judge the rows together, as any that stayed would set the slope."""
            distance = np.median(distances[rows, i])
            if is_extreme[rows].mean() > 0.5 and distance < _FARTHEST_VALID:
                return False
            odds = _CODE_ODDS if are_repeated(table[:, i], marks[i]) else ANY_GROSS
            return bool(np.median(logs[rows]) + np.log(odds * distance / GAP) > 0)

        return {variables[i].name: x for i, x in suspects.items() if is_mistyped(i, x)}

    def _can_be_spared(self, rows: Array) -> Array:
        """Those of the rows that have no dummy, and whose levels have other rows."""
        fit, spare = self.regression, rows.copy()
        for term in *fit.joined_terms, *fit.absorbed_terms:
            if term.coding is not None or term.codes is not None:
                codes = level_codes(fit, term, fit.root_weights)
                spare &= np.isin(codes, codes[~rows])
        for row in np.flatnonzero(spare & (fit.leverage == 1)):
            spare[row] = self.without(np.arange(fit.nobs) == row).rank >= fit.rank
        return spare

    def _can_harm(self, variable: _Variable, remote: Array, spare: Array) -> bool:
        """Whether the formula neither recodes these values nor gives them a dummy."""
        rows = remote & spare
        distances = distances_outside(self.design[:, variable.columns], remote)[rows]
        is_outside = bool(np.any(distances > ROUNDING))
        return is_outside and self.without(rows).rank >= self.regression.rank

    def _log_bayes_factors(self, rows: Array) -> Array:
        """Each row's log Bayes factor for a wrong regressor, given the other rows."""
        y = self.regression.response
        low, high = bulk_limits(y[~rows])
        others = ~rows & (low < y) & (y < high)
        rest = self.without(~others)
        is_short = rest.rank < self.regression.rank or rest.df_resid < _FEWEST_DF
        if is_short or rest.is_exact:
            return np.full(len(y), -np.inf)
        unit = norms(y[others] - y[others].mean()) / np.sqrt(others.sum())
        scores = (y - y[others].mean()) / unit
        offsets = self.design - self.design[others].mean(axis=0)
        sigma = rest.radius / np.sqrt(rest.df_resid) / unit
        sds = np.hypot(1, sigma * norms(offsets @ rest.to_params))
        means = offsets @ rest.params / unit
        predictive = stats.t.logpdf(scores, _PREDICTIVE_DF, means, sds)
        return np.asarray(stats.t.logpdf(scores, _MARGINAL_DF) - predictive)
