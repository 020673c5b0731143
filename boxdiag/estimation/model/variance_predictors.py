"""The columns on which a variance may depend, at the fitted rows or at new ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd
from scipy import linalg

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.dummies import with_dummies_joined
from boxdiag.core.linalg.subsample import subsample
from boxdiag.core.structure.variance_power import VariancePower
from boxdiag.core.structure.variance_scores import VarianceScores, distinct
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.pilot import Pilot, Rows

_MOST_LEVELS, _MOST_STATED_LEVELS = 20, 100  # of a term, and of a column in variance=
_ROWS_A_LEVEL = 3  # on average, below which a factor cannot show its variances
_POWER_ROWS = 3000  # from which the power of the fitted values is estimated


@dataclass(frozen=True, eq=False)
class Covariate:
    """One value a row: from the design's columns, a named column, or the weights."""

    name: str
    combination: Array | None = None

    def at(self, rows: Rows) -> Array:
        if self.combination is not None:
            return rows.values(self.combination) / rows.root_weights
        if self.name in rows.others:
            return rows.others[self.name]
        return np.log(rows.root_weights)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Centred columns that interpolate linearly between `ordinates` at `knots`.

    For a factor the knots are its levels; with `labels`, their positions among those.
    """

    source: Covariate
    knots: Array
    ordinates: Array
    is_bend: bool = False
    labels: pd.Index | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def width(self) -> int:
        return len(self.ordinates)

    def at(self, rows: Rows) -> Array:
        values = self.source.at(rows)
        if self.labels is None:
            values = np.asarray(values, dtype=float)
            return np.array([np.interp(values, self.knots, x) for x in self.ordinates])
        codes, is_missing = self.labels.get_indexer(values), pd.isna(values)
        if len(unknown := values[(codes < 0) & ~is_missing]):
            raise ValueError(
                f"The variance depends on {self.name}, and its level "
                f"{str(unknown[0])!r} was not in the fitted data. Leave such rows out."
            )
        return np.where(is_missing, np.nan, self.ordinates[:, codes])


def columns_at(predictors: list[Predictor], rows: Rows) -> Iterator[Array]:
    """Evaluate each predictor. A slope and its bend share one search of the knots."""
    for source, group in groupby(predictors, lambda x: x.source):
        first, *bends = group
        if not bends:
            yield first.at(rows)
            continue
        ordinates = first.ordinates[0] + 1j * bends[0].ordinates[0]
        values = np.asarray(source.at(rows), dtype=float)
        both = np.interp(values, first.knots, ordinates)
        yield from (both.real[None], both.imag[None])


def model_predictors(pilot: Pilot) -> Iterator[Predictor]:
    """Build predictors from each term, the fitted values and the weights."""
    base, rows = pilot.base, pilot.rows
    regression = base.regression
    for factor in regression.absorbed.factors[::-1] if regression.absorbed else ():
        if 1 < factor.size <= min(_MOST_LEVELS, base.nobs / _ROWS_A_LEVEL):
            ordinates = _contrasts(np.bincount(factor.codes))
            yield Predictor(
                Covariate(factor.name), np.empty(0), ordinates, labels=factor.labels
            )
    for term in with_dummies_joined(
        regression, regression.joined_terms, rows.root_weights
    ):
        columns = rows.coordinates[:, term.columns]
        if not base.regression.varies[term.columns].any():
            continue
        if len(term.columns) == 1:
            yield from _scores(Covariate(term.name, columns[:, 0]), rows)
        elif term.is_factor and ":" not in term.name:
            # A sum of irrational multiples tells every level from every other.
            multiples = np.log(np.arange(len(columns.T)) + 2.5)
            yield from _levels(Covariate(term.name, columns @ multiples), rows)
    yield from _powers(pilot)
    yield from _scores(Covariate("the weights"), rows)[:1]


def _powers(pilot: Pilot) -> Iterator[Predictor]:
    """A power of the fitted value. Fixed effects are refitted only up to a multiple."""
    rows, origin, axes = pilot.rows, pilot.origin / pilot.unit, None
    basis, absorbed = rows.basis, pilot.base.regression.absorbed
    if absorbed:
        within, effects = np.split(origin, [basis.shape[1]])
        axes = linalg.block_diag(np.eye(len(within)), [effects, absorbed.constant])
        basis, origin = rows.values(axes).T, np.r_[within, 1, 0]
    some = subsample(pilot.base.regression, _POWER_ROWS / pilot.base.nobs)
    if power := VariancePower.of(basis, rows.root_weights, origin, pilot.resid, some):
        combination = power.coefficients if axes is None else power.coefficients @ axes
        source = Covariate("the fitted values", combination)
        yield _centred(source, np.sort(source.at(rows)), power.knots, power.heights)


def named_predictors(rows: Rows, stated: dict[str, pd.Series]) -> Iterator[Predictor]:
    """Build predictors from named columns. A few repeated integers make a factor."""
    for name, column in stated.items():
        source = Covariate(name)
        codes, labels = pd.factorize(rows.others[name])
        if len(labels) == 1:
            raise NotApplicable(
                f"variance={name!r} has one value, so the variance cannot depend on it."
            )
        is_repeated = len(labels) * _ROWS_A_LEVEL <= len(codes)
        if pd.api.types.is_any_real_numeric_dtype(column):
            is_whole = not np.any(labels % 1)
            is_factor = is_whole and is_repeated and len(labels) <= _MOST_LEVELS
            yield from (_levels if is_factor else _scores)(source, rows)
            continue
        if len(labels) > _MOST_STATED_LEVELS or not is_repeated:
            raise NotApplicable(
                f"variance={name!r} has {len(labels):,} levels in {len(codes):,} "
                f"observations. The limit is {_MOST_STATED_LEVELS} levels, with an "
                f"average of at least {_ROWS_A_LEVEL} observations each.",
                "Merge some levels, or give a numeric variable.",
            )
        ordinates = _contrasts(np.bincount(codes))
        yield Predictor(source, np.empty(0), ordinates, labels=pd.Index(labels))


def _scores(source: Covariate, rows: Rows) -> list[Predictor]:
    """A column's scores and their absolute values; or a dummy's one contrast."""
    values = np.sort(np.asarray(source.at(rows), dtype=float))
    if len((column := VarianceScores.of(values)).knots) < 3:
        # A rare level's score is so large that its variance could hide a gross error.
        return _levels(source, rows)
    slope = _centred(source, values, column.knots, scores := column.linear())
    bend = _centred(source, values, column.knots, np.abs(scores))
    return [slope, replace(bend, is_bend=True)]


def _centred(
    source: Covariate, values: Array, knots: Array, ordinates: Array
) -> Predictor:
    """Centre the ordinates on these values, which are sorted so that it is quick."""
    mean = np.interp(values, knots, ordinates).mean()
    return Predictor(source, knots, (ordinates - mean)[None])


def _levels(source: Covariate, rows: Rows) -> list[Predictor]:
    values = np.sort(np.asarray(source.at(rows), dtype=float))
    knots, counts = distinct(values)
    if not 1 < len(knots) <= min(_MOST_LEVELS, len(values) / _ROWS_A_LEVEL):
        return []
    return [Predictor(source, knots, _contrasts(counts))]


def _contrasts(counts: Array) -> Array:
    """Give orthonormal contrasts, so that the prior is the same in any coding."""
    contrasts = linalg.helmert(len(counts))
    return contrasts - (contrasts @ counts / counts.sum())[:, None]
