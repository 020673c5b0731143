"""The search for regressors that are mistyped, or hold a code such as 999999.

The error model would charge such a row for the whole distance of its residual, and so
prefer a slope of zero. But if the regressor is wrong, the response is an ordinary one.
So these rows are judged first, by the Bayes factor of the response's marginal density
against its predictive density from the other rows.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from boxdiag.core.arrays import TINY, Array, norms
from boxdiag.core.linalg.dummies import level_codes
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term
from boxdiag.core.structure.leverage_points import bulk_limits, numeric_candidates
from boxdiag.core.structure.remote_values import (
    FARTHEST_VALID,
    GAP,
    ROUNDING,
    Remote,
    distances_outside,
    find_remote,
    remote_cells,
)
from boxdiag.core.structure.ties import find_codes
from boxdiag.estimation.model.outlier_prior import ANY_GROSS
from boxdiag.marginal.formula import Formula

# The prior odds of a code, for a value that repeats. All odds rise with the distance.
_CODE_ODDS = 1
_MINORITY = 0.5  # of the rows, beyond which no group can be called outliers
_CONTRADICTS = 2  # predictive SDs, between a response and the other rows' line
_ORDINARY = 0.5  # SDs, within which coded rows' mean response is of the others'
_NOISE, _DIGITS = 1e-13, 11  # of a column that is recovered from the fit
_FEWEST_DF = 5  # in the other rows
# The marginal density is so heavy-tailed that the response may be mistyped as well.
_MARGINAL_DF, _PREDICTIVE_DF = 0.5, 4


class _Variable(NamedTuple):
    """A numeric variable as it was recorded, and the design's columns that use it."""

    name: str
    values: Array
    columns: list[int]


class PossibleCode(NamedTuple):
    """A variable, the rows in which it may be coded, and its other values' limits."""

    name: str
    values: Array
    rows: Array
    low: float
    high: float


class _Responses(NamedTuple):
    """Standardised responses, with the means and SDs that unsuspected rows predict."""

    scores: Array
    means: Array
    sds: Array

    def suggest_mistakes(self, group: Remote, distance: float) -> bool:
        """Judge the rows together, as any that stayed would set the slope."""
        scores, means, sds = (x[group.rows] for x in self)
        predictive = stats.t.logpdf(scores, _PREDICTIVE_DF, means, sds)
        log_factor = np.median(stats.t.logpdf(scores, _MARGINAL_DF) - predictive)
        misses = np.abs(scores - means) / sds
        is_off_scale = group.is_off_scale
        if group.may_be_arm:  # whose responses would differ, unlike those of codes
            misses -= np.abs(scores)
            is_off_scale &= abs(scores.mean()) < _ORDINARY
        if is_off_scale and np.median(misses) > _CONTRADICTS:
            return bool(log_factor > -np.log(max(distance / GAP, 1)))
        # Nearer values may well be valid, so a vague prediction is no evidence.
        is_far = distance > (FARTHEST_VALID if group.may_be_arm else GAP)
        odds = _CODE_ODDS if group.is_repeated else ANY_GROSS
        return bool(is_far and log_factor > -np.log(odds * distance / GAP))


class _Extremes(NamedTuple):
    """The variables and then the response, and where each is beyond the usual rows'."""

    table: Array
    distances: Array
    is_extreme: Array

    @classmethod
    def of(cls, table: Array, remote: Array) -> Self:
        distances = distances_outside(table, remote)
        rounded = (table / np.abs(table).max(axis=0).clip(TINY)).round(_DIGITS)
        is_code = np.column_stack([*map(find_codes, rounded.T)])
        is_extreme = (distances > ROUNDING) & ~is_code
        is_extreme[:, :-1] &= distances[:, :-1] < GAP
        return cls(table, distances, is_extreme)

    def are_large_units(self, rows: Array, column: int) -> bool:
        """Whether most of these rows are extreme in another variable too."""
        is_same = np.isclose(self.table[rows], self.table[rows, column, None], atol=0)
        return bool(np.any(self.is_extreme[rows] & ~is_same, axis=1).mean() > 0.5)


@dataclass(frozen=True, eq=False)
class Screen:
    """The search of one fit, with a function that reads its formula if it has one."""

    regression: Regression
    read_formula: Callable[[], Formula]

    @cached_property
    def formula(self) -> Formula | None:
        try:
            return self.read_formula()
        except ValueError:
            return None

    @cached_property
    def variables(self) -> list[_Variable]:
        """The numeric variables, untransformed, since a power makes gaps of its own.

        A term stands for itself if it names no column of the data, or uses other rows.
        """
        regression, columns, plain = self.regression, dict[str, list[int]](), {}
        is_numeric = numeric_candidates(regression)
        for term in (x for x in regression.terms if is_numeric[x.columns].any()):
            if term.is_numeric and (term.is_lagged or term.variables <= {term.name}):
                plain[term.columns[0]] = term
            for name in () if term.is_lagged else sorted(term.variables):
                columns.setdefault(name, []).extend(term.columns)
        recorded = regression.raw_values(regression.raw_design[:, [*plain]])
        names, found = regression.names.map(str), []
        for (j, term), values in zip(plain.items(), recorded.T, strict=True):
            if term.is_lagged and self.formula:
                values = _with_lagged_codes(self.formula, term, values)
            found.append(_Variable(names[j], values, columns.pop(names[j], [j])))
        others = self.formula.numbers(columns) if columns and self.formula else {}
        return found + [_Variable(name, x, columns[name]) for name, x in others.items()]

    @cached_property
    def design(self) -> Array:
        """The formula's own columns, since the cube of a code swamps the fit's copy."""
        fit = self.regression
        return self.formula.design if self.formula else fit.raw_values(fit.raw_design)

    def without(self, rows: Array) -> Regression:
        fit = self.regression
        return fit.refit(~rows, fit.response, fit.root_weights, self.design)

    def mistyped(self, trusted: Array | None) -> dict[str, Array]:
        """Mark the mistyped rows of each variable that has some."""
        suspects, remote = [], np.zeros(len(self.regression.response), dtype=bool)
        for i, variable in enumerate(self.variables):
            groups = _untrusted(variable, trusted)
            if groups := [x for x in groups if x.rows.mean() < _MINORITY]:
                remote |= _union(groups)
                harmful = self._harmful(variable, groups)
                suspects += [(i, x._replace(rows=x.rows & harmful)) for x in groups]
        suspects = [(i, group) for i, group in suspects if group.rows.any()]
        if not suspects or np.sum(~remote) < _FEWEST_DF:
            return {}
        doubted = _union([group for _, group in suspects])
        if not (responses := self._responses(doubted)):
            return {}
        columns = *(x.values for x in self.variables), self.regression.response
        extremes = _Extremes.of(np.column_stack(columns), remote)
        found: dict[str, Array] = {}
        for i, group in suspects:
            distance = np.median(extremes.distances[group.rows, i])
            if distance < FARTHEST_VALID and extremes.are_large_units(group.rows, i):
                continue
            if responses.suggest_mistakes(group, distance):
                name = self.variables[i].name
                found[name] = group.rows | found.get(name, False)
        return found

    def possible_codes(self, trusted: Array | None) -> Iterator[PossibleCode]:
        """Yield the remote values that a variable or the response repeats."""
        response = _Variable("the response", self.regression.response, [])
        for variable in *self.variables, response:
            if not (groups := _untrusted(variable, trusted)):
                continue
            values = _rounded(variable.values)
            if groups := [x for x in groups if _mostly_recur(values[x.rows])]:
                rows = _union(groups)
                others = values[~rows]
                if variable is not response:
                    rows = self._harmful(variable, groups)
                yield PossibleCode(
                    variable.name, values, rows, others.min(), others.max()
                )

    def _harmful(self, variable: _Variable, groups: list[Remote]) -> Array:
        """The remote rows, unless the formula recodes them or gives them a dummy.

        A larger factor's level is not meant as such a dummy, if it holds one code.
        """
        design, fit = self.design, self.regression
        remote = _union(groups)
        if distances_outside(design[:, variable.columns], remote).max() <= ROUNDING:
            return np.zeros_like(remote)
        noise = (0 if self.formula else _NOISE) * np.ptp(design, axis=0)
        is_dummy = (np.ptp(design[~remote], axis=0) <= noise) & fit.varies
        for term in fit.joined_terms:
            is_dummy[term.columns] &= not term.is_factor or len(term.columns) == 1
            if is_dummy[term.columns].any() and self._varies_in(~remote, term):
                is_dummy[term.columns] = False  # the codes moved a cut past the rest
        changes = np.abs(design[:, is_dummy] - design[remote.argmin(), is_dummy])
        rows = remote & np.all(changes <= noise[is_dummy], axis=1)
        for term in *fit.joined_terms, *fit.absorbed_terms:
            if term.coding is not None or term.codes is not None:
                levels = level_codes(fit, term, fit.root_weights)
                is_alone = ~np.isin(levels, levels[~remote])
                if is_alone.any() and not _is_code(variable.values, is_alone, remote):
                    rows &= ~is_alone
        return rows

    def _varies_in(self, rows: Array, term: Term) -> bool:
        """Whether each of the term's columns would vary, if these were all the rows."""
        with suppress(ValueError):
            if formula := self.formula:
                values = formula.columns([term], formula.frame[rows])
                return bool(np.ptp(values, axis=0).all())
        return False

    def _responses(self, rows: Array) -> _Responses | None:
        """Compare these rows' responses with the others', if those are enough."""
        y = self.regression.response
        low, high = bulk_limits(y[~rows])
        others = ~rows & (low < y) & (y < high)
        rest = self.without(~others)
        if rest.df_resid < _FEWEST_DF or rest.is_exact:
            return None
        unit = norms(y[others] - y[others].mean()) / np.sqrt(others.sum())
        scores = (y - y[others].mean()) / unit
        offsets = self.design - self.design[others].mean(axis=0)
        sigma = rest.radius / np.sqrt(rest.df_resid) / unit
        sds = np.hypot(1, sigma * norms(offsets @ rest.to_params))
        means = offsets @ rest.params / unit
        return _Responses(scores, means, sds)


def _untrusted(variable: _Variable, trusted: Array | None) -> list[Remote]:
    groups = find_remote(variable.values)
    return [x for x in groups if trusted is None or not trusted[x.rows].any()]


def _rounded(values: Array) -> Array:
    """Remove the errors of recovery from the fit, so that equal values are equal."""
    unit = 10 ** np.ceil(np.log10(np.abs(values).max()))
    return np.asarray((values / unit).round(_DIGITS) * unit + 0.0)  # never -0.0


def _mostly_recur(values: Array) -> bool:
    return bool(np.median(np.unique_counts(values).counts) > 1)


def _union(groups: list[Remote]) -> Array:
    return np.any([x.rows for x in groups], axis=0)


def _is_code(values: Array, rows: Array, remote: Array) -> bool:
    """Whether the rows share one far value, other than the zero of a control arm."""
    value = values[rows][0]
    return bool(
        np.allclose(values[rows], value, rtol=ROUNDING, atol=0)
        and abs(value) > ROUNDING * np.ptp(values[~remote])
        and distances_outside(values, remote)[rows].min() > GAP
    )


def _with_lagged_codes(formula: Formula, term: Term, values: Array) -> Array:
    """Move a lagged term as far out as its variable is, where a logarithm hid that."""
    frame = formula.given_columns([term])
    marks = remote_cells(frame)
    for name in marks.columns[marks.any()]:
        recorded, remote = frame[name], marks[name]
        masked = frame.assign(**{name: recorded.mask(remote)})
        with suppress(Exception):  # the user's functions may raise anything
            is_spoilt = np.isnan(formula.evaluate([term], masked)[:, 0])
            is_spoilt = is_spoilt[formula.regression.used]
            unknown = remote | ~np.isfinite(recorded)
            distances = distances_outside(recorded.to_numpy(float), unknown.to_numpy())
            others = values[~is_spoilt]
            far = others.max() + np.median(distances[remote]) * np.ptp(others)
            values = np.where(is_spoilt, far, values)
    return values
