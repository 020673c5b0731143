"""The search for regressors that are mistyped, or hold a code such as 999999.

The error model would charge such a row for the whole distance of its residual, and so
prefer a slope of zero. But if the regressor is wrong, the response is an ordinary one.
So these rows are judged first, by the Bayes factor of the response's marginal density
against its predictive density from the other rows.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

from boxdiag.core.arrays import TINY, Array, norms
from boxdiag.core.linalg.dummies import level_codes
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term
from boxdiag.core.structure.leverage_points import bulk_limits, numeric_candidates
from boxdiag.core.structure.remote_values import (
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

_FARTHEST_VALID = 1500  # ranges, which is beyond the cube of a tenfold dose
# The prior odds of a code, for a value that repeats. All odds rise with the distance.
_CODE_ODDS = 1
_CONTRADICTS = 2  # predictive SDs, between a response and the other rows' line
_NOISE, _DIGITS = 1e-13, 11  # of a column that is recovered from the fit
_FEWEST_DF = 5  # in the other rows
# The marginal density is so heavy-tailed that the response may be mistyped as well.
_MARGINAL_DF, _PREDICTIVE_DF = 0.5, 4


class _Variable(NamedTuple):
    """A numeric variable as it was recorded, and the design's columns that use it."""

    name: str
    values: Array
    columns: list[int]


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
        variables, response = self.variables, self.regression.response
        found = [
            (i, group)
            for i, variable in enumerate(variables)
            for group in find_remote(variable.values)
            if trusted is None or not trusted[group.rows].any()
        ]
        marks: dict[int, Array] = {}
        for i, group in found:
            marks[i] = group.rows | marks.get(i, False)
        if not marks or (remote := np.any([*marks.values()], axis=0)).mean() >= 0.5:
            return {}
        suspects = {i: self._harmful(variables[i], rows) for i, rows in marks.items()}
        if not (suspects := {i: rows for i, rows in suspects.items() if rows.any()}):
            return {}
        logs, misses = self._evidence(np.any([*suspects.values()], axis=0))
        table = np.column_stack([*(x.values for x in variables), response])
        distances = distances_outside(table, remote)
        # A row that is also extreme in another variable is probably a very large unit.
        is_extreme = (distances > ROUNDING) & ~_codes_in(table)
        is_extreme[:, :-1] &= distances[:, :-1] < GAP

        def is_mistyped(i: int, rows: Array, group: Remote) -> bool:
            """Judge the rows together, as any that stayed would set the slope."""
            distance = np.median(distances[rows, i])
            is_same = np.isclose(table[rows], table[rows, i, None], atol=0)
            is_large = np.any(is_extreme[rows] & ~is_same, axis=1)
            if is_large.mean() > 0.5 and distance < _FARTHEST_VALID:
                return False
            log_factor, miss = np.median(logs[rows]), np.median(misses[rows])
            if miss > _CONTRADICTS and group.is_off_scale:
                return bool(log_factor > -np.log(max(distance / GAP, 1)))
            # Nearer values may well be valid, so a vague prediction is no evidence.
            odds = _CODE_ODDS if group.is_repeated else ANY_GROSS
            return bool(distance > GAP and log_factor > -np.log(odds * distance / GAP))

        judged: dict[str, Array] = {}
        for i, group in found:
            rows, name = group.rows & suspects.get(i, False), variables[i].name
            if rows.any() and is_mistyped(i, rows, group):
                judged[name] = rows | judged.get(name, False)
        return judged

    def _harmful(self, variable: _Variable, remote: Array) -> Array:
        """The remote rows, unless the formula recodes them or gives them a dummy.

        A larger factor's level is not meant as such a dummy, if it holds one code.
        """
        design, fit = self.design, self.regression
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
                values = variable.values[is_alone]
                if not np.allclose(values, values[:1], rtol=ROUNDING, atol=0):
                    rows &= ~is_alone
        return rows

    def _varies_in(self, rows: Array, term: Term) -> bool:
        """Whether each of the term's columns would vary, if these were all the rows."""
        with suppress(ValueError):
            if formula := self.formula:
                values = formula.columns([term], formula.frame[rows])
                return bool(np.ptp(values, axis=0).all())
        return False

    def _evidence(self, rows: Array) -> tuple[Array, Array]:
        """Each row's log Bayes factor for a wrong regressor, given the other rows.

        Also give its distance from their prediction, in predictive SDs.
        """
        y = self.regression.response
        low, high = bulk_limits(y[~rows])
        others = ~rows & (low < y) & (y < high)
        rest = self.without(~others)
        if rest.df_resid < _FEWEST_DF or rest.is_exact:
            return np.full(len(y), -np.inf), np.zeros(len(y))
        unit = norms(y[others] - y[others].mean()) / np.sqrt(others.sum())
        scores = (y - y[others].mean()) / unit
        offsets = self.design - self.design[others].mean(axis=0)
        sigma = rest.radius / np.sqrt(rest.df_resid) / unit
        sds = np.hypot(1, sigma * norms(offsets @ rest.to_params))
        means = offsets @ rest.params / unit
        predictive = stats.t.logpdf(scores, _PREDICTIVE_DF, means, sds)
        marginal = stats.t.logpdf(scores, _MARGINAL_DF)
        return marginal - predictive, np.abs(scores - means) / sds


def _codes_in(table: Array) -> Array:
    """Mark each column's repeated and isolated values."""
    sizes = np.abs(table).max(axis=0).clip(TINY)
    return np.column_stack([*map(find_codes, (table / sizes).round(_DIGITS).T)])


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
