"""Plots of the residuals, each with a band for what chance alone would give."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.columns import raw_column, strength, values_at, varying_terms
from boxdiag.core.linalg.factor import level_codes
from boxdiag.core.linalg.terms import Term
from boxdiag.core.reference.envelope import Band, Replicates, row_limits
from boxdiag.core.structure.time_order import Neighbours
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism.bad_rows import likeliest_bad_rows
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel

KEY = (
    "Shaded: where the line stays, 95% of the time, if the model holds. It turns red "
    "where it leaves. Named rows are far out, or move the fit."
)
_MOST_PANELS, _MOST_LEVELS, _MOST_NAMED = 12, 30, 5
_MOST_BLAMED = 25
_FEWEST_GROUPS, _MOST_LAGS, _LAGGED_ROWS = 3, 12, 50_000
_POINTS = 150  # of a normal plot's curve
_LARGE_COOK, _ROUNDING = 0.5, 1e-9
_UP, _SIZE = "residual, in SDs", "|residual|, in SDs"
_FITTED = "the fit"
_LEAST_SPREAD = 0.2  # of the groups' means, in their SDs, unless the model fits them
# The panels that show each fault, the best first. Its own term's comes before them.
_SHOWN_BY = {
    "outlier": ["influence"],
    "tails": ["normal"],
    "skew": ["normal"],
    "variance": ["spread"],
    "boxcox": ["fitted", "spread"],
    "ar1": ["lags", "time"],
    "lags": ["lags", "time"],
    "break": ["time"],
    "cluster": ["groups"],
}


class ResidualPlots:
    """The panels for a fit, or for the data that a posterior has adjusted.

    The `frame` has the user's variables, along which a spline is plotted.
    """

    def __init__(
        self,
        layout: Layout,
        check: PredictiveCheck | None,
        frame: pd.DataFrame | None,
        rng: np.random.Generator,
    ) -> None:
        fit = self._fit = layout.regression
        fit.require_df(2, "A plot of the residuals")
        self._layout, self._culprit = layout, check.culprit if check else None
        self._where = check.evidence["where"].iloc[0] if check and check.culprit else ""
        self._frame, self._keys = frame, dict[str, str]()  # of each term's panel
        blocks = layout.block_codes if layout.is_mean_only else None
        self._drawn = Replicates.of(fit, blocks, rng)
        self._rows, self._z = self._drawn.rows, self._drawn.values[:, 0]

    @cached_property
    def panels(self) -> dict[str, Panel]:
        """By name, with those that the checks point to first."""
        fit, is_normal = self._fit, not self._layout.is_mean_only
        panels: dict[str, Panel] = {}
        if fit.varies.any():
            panels["fitted"] = partial(self._trend, _FITTED, lambda: fit.fitted)
        if fit.varies.any() and is_normal:
            panels["spread"] = partial(self._spread, _FITTED, lambda: fit.fitted)
        if is_normal:
            panels["normal"] = self._normal
        panels["influence"] = self._influence
        panels |= self._of_order()
        for term in sorted(varying_terms(fit), key=lambda x: -strength(fit, x)):
            name = self._variable(term) or term.name
            self._keys[term.name] = key = f"term {name}" if name in panels else name
            if own := self._of_term(term):
                panels[key] = own
        lead = self._lead(panels)
        return lead | {name: x for name, x in panels.items() if name not in lead}

    @property
    def shown(self) -> dict[str, Panel]:
        """Less any that repeat another: a lone term's fit, or a term that is time."""
        lead, *others = self.panels
        terms, clock = [x.name for x in varying_terms(self._fit)], self._layout.clock
        repeats = (
            {"fitted"}
            if len(terms) == 1 and self.panels.get(self._keys[terms[0]])
            else set()
        )
        if clock:
            repeats.add("term time" if clock.name == "time" else clock.name)
        names = [lead, *(x for x in others if x not in repeats)]
        return {name: self.panels[name] for name in names[:_MOST_PANELS]}

    def _lead(self, panels: dict[str, Panel]) -> dict[str, Panel]:
        terms, where = {x.name: x for x in varying_terms(self._fit)}, self._where
        if self._culprit == "variance" and where in terms and not terms[where].levels:
            own = self._called(terms[where]), partial(self._values, terms[where])
            return {f"spread {where}": partial(self._spread, *own)}
        for a, b in product(terms.values(), repeat=2):
            if self._culprit == "interaction" and where == f"{a.name}:{b.name}":
                return {where: partial(self._interaction, a, b)}
        names = _SHOWN_BY.get(self._culprit or "", [])
        if self._culprit in ("variance", "curvature") and where in terms:
            names = [self._keys[where]]
        return {name: panels[name] for name in names if name in panels}

    def _of_term(self, term: Term) -> Panel | None:
        """A factor's means are fitted exactly, so only its spread can show a fault."""
        is_normal, values = not self._layout.is_mean_only, partial(self._values, term)
        if term.levels:
            is_shown = is_normal and len(term.levels) <= _MOST_LEVELS
            return partial(self._by_level, term) if is_shown else None
        name, x = self._called(term), values()
        if np.minimum(x - x.min(), x.max() - x).max() > _ROUNDING * np.ptp(x):
            return partial(self._trend, name, values)
        return partial(self._spread, name, values) if is_normal else None  # a dummy

    def _of_order(self) -> dict[str, Panel]:
        layout, panels = self._layout, dict[str, Panel]()
        if layout.clock or self._culprit == "ar1":
            panels["time"] = self._time
            with suppress(NotApplicable):
                series = layout.series if layout.clock else layout.neighbours
                if not layout.blocks and (pairs := self._pairs(series)):
                    panels["lags"] = partial(self._lags, pairs)
        groups = layout.clusters if layout.groups is None else layout.groups
        if groups is not None and not layout.blocks:
            codes, labels = pd.factorize(groups[self._fit.used].iloc[self._rows])
            if len(labels) >= _FEWEST_GROUPS and codes.min() >= 0:
                scores = self._drawn.means(codes, self._drawn.values)
                scores = scores * np.sqrt(np.bincount(codes))
                if scores[1:].std() > _LEAST_SPREAD:
                    panels["groups"] = partial(self._groups, scores, labels)
        return panels

    def _variable(self, term: Term) -> str:
        """The one numeric variable of a term with several columns; or empty."""
        frame, names = self._frame, term.variables
        if frame is None or term.is_factor or len(term.columns) == 1 or len(names) > 1:
            return ""
        is_whole = len(frame) == len(self._fit.used)
        return (
            min(names) if is_whole and names <= {*frame.select_dtypes("number")} else ""
        )

    def _called(self, term: Term) -> str:
        if len(term.columns) == 1:
            return term.name
        return self._variable(term) or f"the effect of {term.name}"

    def _values(self, term: Term) -> Array:
        fit, columns = self._fit, term.columns
        if len(columns) == 1:
            return raw_column(fit, columns[0])
        if self._frame is not None and (name := self._variable(term)):
            return self._frame[name].to_numpy(float, na_value=np.nan)[fit.used]
        return self._effect(term)

    def _effect(self, term: Term) -> Array:
        """Its centred part of the fit."""
        fit, columns = self._fit, term.columns
        return values_at(fit, fit.centred[:, columns] @ fit.params[columns], np.s_[:])

    @cached_property
    def _cook(self) -> Array:
        leverage = self._fit.leverage[self._rows]
        return self._z**2 * leverage / (1 - leverage) / self._fit.rank

    @cached_property
    def _named(self) -> Array:
        """Positions among the plotted rows: any that are blamed, and the farthest."""
        excess = np.sqrt(self._cook / _LARGE_COOK)
        excess[self._far] = np.maximum(excess[self._far], 1) * np.abs(
            self._z[self._far]
        )
        named = np.flatnonzero(excess > 1)
        named = named[np.argsort(-excess[named])]
        if self._culprit == "outlier":
            blamed = likeliest_bad_rows(self._fit, _MOST_BLAMED).rows
            named = pd.unique(np.r_[self._rows.searchsorted(blamed), named])
        return named[:_MOST_NAMED]

    @cached_property
    def _far(self) -> Array:
        """Those beyond their limits, if the errors should be normal."""
        if self._layout.is_mean_only:
            return np.empty(0, dtype=int)
        sizes, leverage = np.abs(self._z), self._fit.leverage[self._rows]
        some = np.flatnonzero(sizes > row_limits(self._fit, leverage.max()))
        return some[sizes[some] > row_limits(self._fit, leverage[some])]

    def _scatter(self, canvas: Canvas, x: Array, y: Array) -> None:
        canvas.points(x, y, color=QUIET)
        canvas.make_room()
        named = self._named
        canvas.name_points(x[named], y[named], self._fit.labels[self._rows[named]])

    def _smooth(self, canvas: Canvas, x: Array, values: Array) -> str:
        """Draw the rows, the line and its band. Return the answer."""
        places, band = self._drawn.smooth(x[self._rows], values)
        self._scatter(canvas, x[self._rows], values[:, 0])
        return _enveloped(canvas, places, band)

    def _trend(self, name: str, values: Callable[[], Array], canvas: Canvas) -> None:
        canvas.zero()
        answer = self._smooth(canvas, values(), self._drawn.values)
        canvas.finish(f"A curve along {name}? {answer}", _across(name), _UP)

    def _spread(self, name: str, values: Callable[[], Array], canvas: Canvas) -> None:
        answer = self._smooth(canvas, values(), np.abs(self._drawn.values))
        across = _across(name)
        canvas.finish(f"Unequal spread along {name}? {answer}", across, _SIZE)

    def _interaction(self, a: Term, b: Term, canvas: Canvas) -> None:
        canvas.zero()
        x = self._effect(a) * self._effect(b)
        answer = self._smooth(canvas, x / (x.std() or 1), self._drawn.values)
        title = f"Do {a.name} and {b.name} interact? {answer}"
        canvas.finish(title, "product of their effects, in its SDs", _UP)

    def _by_level(self, term: Term, canvas: Canvas) -> None:
        codes = level_codes(self._fit, term, self._fit.root_weights)[self._rows]
        present, codes = np.unique(codes, return_inverse=True)
        band = Band.of(self._drawn.means(codes, np.abs(self._drawn.values)))
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
        self._scatter(canvas, codes + jitter, np.abs(self._z))
        canvas.steps(np.arange(len(present)), *band, band.is_outside)
        canvas.name_columns([term.levels[i] for i in present])
        canvas.finish(
            f"Unequal spread by {term.name}? {_answer(band)}", term.name, _SIZE
        )

    def _time(self, canvas: Canvas) -> None:
        x, name = np.flatnonzero(self._fit.used) + 1.0, "the rows' order"
        if clock := self._layout.clock:
            times, name = clock.times, clock.name
            times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
            if isinstance(times, pd.DatetimeIndex):
                x = canvas.dates(times)[clock.ranks]
            elif times.dtype.kind in "iuf":
                x = times.to_numpy(float)[clock.ranks]
            else:
                x, name = clock.steps + 1.0, f"steps of {name}"
        canvas.zero()
        answer = self._smooth(canvas, x, self._drawn.values)
        canvas.finish(f"A drift over {name}? {answer}", _across(name), _UP)

    def _pairs(self, series: Neighbours) -> list[Array]:
        """At each lag from one, as positions among the plotted rows."""
        places = np.full(self._fit.nobs, -1)
        places[self._rows] = np.arange(len(self._rows))
        order = places[series.order[:_LAGGED_ROWS]]
        runs, found = np.r_[0, np.cumsum(~series.linked)][: len(order)], []
        for lag in range(1, min(_MOST_LAGS, len(order) // 4) + 1):
            pairs = np.array([order[:-lag], order[lag:]])
            pairs = pairs[:, (runs[:-lag] == runs[lag:]) & (pairs.min(axis=0) >= 0)]
            if pairs.shape[1] < _FEWEST_GROUPS:
                break
            found.append(pairs)
        return found

    def _lags(self, pairs: list[Array], canvas: Canvas) -> None:
        values, correlations = self._drawn.values, []
        for earlier, later in ((values[i], values[j]) for i, j in pairs):
            squares = np.sum(earlier**2 + later**2, axis=0) / 2
            correlations.append(np.sum(earlier * later, axis=0) / squares.clip(1e-9))
        band = Band.of(np.transpose(correlations))
        canvas.zero()
        canvas.steps(np.arange(1, len(pairs) + 1), *band, band.is_outside)
        canvas.finish(f"Serial correlation? {_answer(band)}", "lag", "correlation")

    def _normal(self, canvas: Canvas) -> None:
        scores, answer = _normal_plot(canvas, self._drawn.values.T)
        self._scatter(canvas, scores, self._z)
        canvas.finish(f"Errors that are not normal? {answer}", "normal score", _UP)

    def _groups(self, means: Array, labels: pd.Index, canvas: Canvas) -> None:
        scores, answer = _normal_plot(canvas, means)
        canvas.points(scores, means[0], color=QUIET)
        limit = np.quantile(np.abs(means[1:]).max(axis=1), 0.95)
        far = np.argsort(-np.abs(means[0]))[:_MOST_NAMED]
        far = far[np.abs(means[0, far]) > limit]
        canvas.name_points(scores[far], means[0, far], labels[far])
        name = self._layout.names.get("groups", "the groups")
        canvas.finish(
            f"A level for each of {name}? {answer}",
            "normal score",
            "group's mean, in its SDs",
        )

    def _influence(self, canvas: Canvas) -> None:
        leverage = self._fit.leverage[self._rows]
        x = np.linspace(0, min(1.08 * leverage.max(), 0.999), 100)[1:]
        limits, is_normal = row_limits(self._fit, x), not self._layout.is_mean_only
        canvas.zero()
        if is_normal:
            canvas.band(x, -limits, limits)
        self._scatter(canvas, leverage, self._z)
        most = max(limits[0], np.abs(self._z).max())
        cook = np.sqrt(_LARGE_COOK * self._fit.rank * (1 - x) / x)
        if np.any(shown := cook < most):
            for way, name in {1: f"Cook's distance {_LARGE_COOK}", -1: ""}.items():
                canvas.curve(x[shown], way * cook[shown], name, QUIET, ls=":", lw=1)
        moves = self._cook.max() > _LARGE_COOK
        title = f"A row that moves the fit? {'Yes' if moves else 'No sign'}"
        if is_normal and (len(self._far) or not moves):
            title = f"A row that stands out? {'Yes' if len(self._far) else 'No sign'}"
        canvas.finish(title, "leverage", _UP)


def _normal_plot(canvas: Canvas, values: Array) -> tuple[Array, str]:
    """Draw these sets' band. Return the first's normal scores, and the answer."""
    n = values.shape[1]
    scores = special.ndtri((np.arange(n) + 0.625) / (n + 0.25))
    ranks = np.unique(scores.searchsorted(np.linspace(scores[0], scores[-1], _POINTS)))
    ranks = ranks.clip(max=n - 1)
    band = Band.of(np.array([np.sort(own)[ranks] for own in values]))
    placed = np.empty(n)
    placed[np.argsort(values[0])] = scores
    return placed, _enveloped(canvas, scores[ranks], band)


def _enveloped(canvas: Canvas, x: Array, band: Band) -> str:
    canvas.envelope(x, *band, band.is_outside)
    return _answer(band)


def _across(name: str) -> str:
    return "fitted value" if name == _FITTED else name.removeprefix("the ")


def _answer(band: Band) -> str:
    return "Yes" if band.is_outside.any() else "No sign"
