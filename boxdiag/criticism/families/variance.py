"""A variance that changes with a term, or with the weights."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import optimize

from boxdiag.core.arrays import TINY, Array, batches, log_sum_exp
from boxdiag.core.linalg.added_variables import Products
from boxdiag.core.linalg.columns import (
    raw_column,
    standard_coordinates,
    values_at,
    varying_terms,
)
from boxdiag.core.linalg.factor import level_codes
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term
from boxdiag.core.reference.large_sample import ExactRows
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.families.base import ALL_TERMS, AddedFamily, Addition
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import ALERT, Canvas
from boxdiag.wording import Note, rough

WEIGHTS = "the weights"
_MOST_LEVELS, _ROWS_A_LEVEL = 20, 3  # of a factor; and its rows, on average
_FARTHEST = 2.5  # SDs, at which a regressor is held so that no row decides alone
_EXACT_ROWS = 200  # of the highest leverage, whose squares are not taken as normal
_SKEWING = 1e-3  # a leverage, below which a row adds no skew to their sum
_MOST_LEAN = 0.5  # as for a level of four rows
_V_WEIGHT = 0.4  # of that member, over a slope's
_FITTED = 3  # of the leading members, whose variance functions are estimated
_LEAST_SQUARE = 1e-3  # over their mean, so that no variance is zero
_ENDS = [0.025, 0.975]  # quantiles of the rows' SDs, whose ratio is reported
_BINS, _ROWS_A_BIN = 20, 12  # of the plot


class Variance(AddedFamily):
    """Regresses the squared studentised residuals on each term (Koenker, 1981).

    A numeric regressor has a second member, for a spread that is least or greatest in
    the middle. Breusch and Pagan's test of all the terms at once is one more.
    """

    fault = "variance"
    title = "Unequal Variances"
    assumption = "equal variances"
    is_exact = False
    nothing_to_add: ClassVar = (
        "The model has no term on which the variance could depend."
    )

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        fit = self.regression
        self._counted = fit.leverage < 1
        self._fits: dict[int, tuple[float, Array]] = {}
        most = min(_MOST_LEVELS, fit.nobs / _ROWS_A_LEVEL)
        terms = [
            x
            for x in varying_terms(fit)
            if not x.is_interaction and len(x.columns) < most
        ]
        terms.sort(key=lambda term: not term.is_numeric)
        self._sources = [j for term in terms for j in term.columns]
        self._coordinates = standard_coordinates(fit, self._sources)
        self._n_numeric = sum(term.is_numeric for term in terms)
        self.test([*self._additions(terms, most)])

    def _additions(self, terms: list[Term], most: float) -> Iterator[Addition]:
        width, count = len(self._sources), len(terms)
        if np.ptp(self.regression.root_weights):
            yield Addition(WEIGHTS, "slope", np.array([width + self._n_numeric]))
        for j, term in enumerate(terms):
            own = np.flatnonzero(np.isin(self._sources, term.columns))
            form = "slope" if term.is_numeric else "levels"
            yield Addition(term.name, form, own, weight=1 / count)
            if term.is_numeric:
                yield Addition(
                    term.name, "V", np.array([width + j]), weight=_V_WEIGHT / count
                )
        if count > 1 and min(width, self.regression.rank - 1) < most:
            yield Addition(ALL_TERMS, "slopes", np.arange(width))

    def columns(self, rows: Array | slice) -> Array:
        x = values_at(self.regression, self._coordinates, rows)
        numeric = x[: self._n_numeric]
        numeric.clip(-_FARTHEST, _FARTHEST, out=numeric)
        roots = self.regression.root_weights
        weights = np.log(roots[None, rows] / roots[0])
        columns = np.concatenate([x, np.abs(numeric), weights])
        columns *= self._counted[rows]
        return columns

    @property
    def df_resid(self) -> int:
        return int(self._counted.sum()) - 1

    def products(self) -> Products:
        constant = self._counted[:, None] / np.sqrt(self.df_resid + 1)
        return Products.of(
            self.columns, constant, self._squares(self.regression.direction)
        )

    def along(self, directions: Array) -> Array:
        return super().along(self._squares(directions))

    def drawn_shares(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Rows of high leverage are drawn as they are, and the rest as one sum."""
        fit, added, n = self.regression, self.added, self.df_resid + 1
        leverage, means = fit.leverage * self._counted, added.products.fit / np.sqrt(n)
        rows = np.argpartition(leverage, -_EXACT_ROWS)[-_EXACT_ROWS:]
        own = self.columns(rows) - means
        exact, root = ExactRows(fit, rows), added.root(own)
        sds = np.linalg.norm(root, axis=1, keepdims=True).clip(TINY)
        others = np.setdiff1d(np.flatnonzero(leverage > _SKEWING), rows)
        lean = np.zeros_like(sds)
        for some in batches(len(others), len(root)):
            parts = ((self.columns(others[some]) - means) / sds).clip(-1, 1)
            lean += np.vecdot(parts**2, parts)[:, None]
        scales = self._scales[rows] * fit.df_resid
        for batch in batches(count, _EXACT_ROWS + len(root)):
            size = batch.stop - batch.start
            u = exact.residuals(rng.standard_normal((size, _EXACT_ROWS)))
            squares = (u**2 * scales - 1) / np.sqrt(2)
            rest = root @ rng.standard_normal((root.shape[1], size)) / sds
            along = own @ squares.T + sds * _as_chi_square(rest, lean)
            total = np.vecdot(squares, squares) + n - _EXACT_ROWS
            yield added.shares(along) / total

    def explain(self) -> list[Explanation]:
        found = []
        for i in self.order[:_FITTED]:
            where, weight = self.place(i), self._fit(i)[0]
            weight += np.log(self.weights[i] / self.weights.sum())
            found.append(
                Explanation(self.fault, where, weight, partial(self.describe, i))
            )
        return found

    def describe(self, i: int) -> Note:
        where = self.place(i)
        if where != self.members[i].where:
            where += " and other terms"
        return describe(self.layout, where, self._fit(i)[1])

    def place(self, i: int) -> str:
        """For all the terms at once, the one that leads."""
        places = (self.members[j].where for j in [i, *self.order])
        return next((x for x in places if x != ALL_TERMS), ALL_TERMS)

    def plot(self, i: int, canvas: Canvas) -> None:
        fit, (where, _, own, *_) = self.regression, self.additions[i]
        term = next((x for x in fit.terms if x.name == where), None)
        if where == WEIGHTS:
            x, name = fit.root_weights**2, "weight"
        elif term and term.coding is not None:
            x, name = level_codes(fit, term, fit.root_weights), where
            canvas.name_columns(term.levels)
        elif len(own) == 1:
            x, name = raw_column(fit, self._sources[own[0] % len(self._sources)]), where
        else:
            x, name = self._fit(i)[1] / 2, f"log SD, as estimated from {where}"
        sizes = np.abs(fit.direction) * np.sqrt(self._scales * fit.df_resid)
        x, sizes = x[self._counted], sizes[self._counted]
        canvas.points(x, sizes)
        canvas.curve(*_binned(x, sizes), "root mean square", ALERT, marker=".")
        canvas.finish(
            f"Does the spread change with {where}?", name, "|residual|, in SDs"
        )

    @property
    def _scales(self) -> Array:
        """That studentise the squared residuals."""
        return self._counted / np.where(self._counted, 1 - self.regression.leverage, 1)

    def _squares(self, directions: Array) -> Array:
        """Centred, and of unit length."""
        squares = directions**2 * self._scales
        squares -= (
            squares.sum(axis=-1, keepdims=True) / (self.df_resid + 1) * self._counted
        )
        return squares / np.sqrt(np.vecdot(squares, squares))[..., None].clip(
            1e-9 / self.df_resid
        )

    def _own_columns(self, i: int) -> Array:
        own, width = self.additions[i].columns, len(self.added.products.along)
        return np.hstack(
            [self.columns(rows)[own] for rows in batches(self.regression.nobs, width)]
        )

    def _fit(self, i: int) -> tuple[float, Array]:
        if i not in self._fits:
            self._fits[i] = fit_variance(self.regression, self._own_columns(i))
        return self._fits[i]


def _binned(x: Array, sizes: Array) -> tuple[Array, Array]:
    """The mean of x and the root mean square size, in bins of about equal counts."""
    count = (
        _BINS if x.dtype.kind == "i" else int(np.clip(len(x) // _ROWS_A_BIN, 2, _BINS))
    )
    edges = np.quantile(x, np.arange(count) / count) - 1e-9 * np.ptp(x)
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    means, squares = (np.bincount(bins, v) / np.bincount(bins) for v in (x, sizes**2))
    return means, np.sqrt(squares)


def _as_chi_square(z: Array, lean: Array) -> Array:
    """Standard normals as the squares of a level of 1 / lean^2 rows would sum.

    This is Wilson and Hilferty's cube, on the level's degrees of freedom.
    """
    lean = lean.clip(-_MOST_LEAN, _MOST_LEAN)
    spread = 1 / np.sqrt(1 - lean**2)
    step = np.sqrt(2) / 3 * lean * spread
    z = z - step
    return spread * z * (1 + step * z * (1 + step * z / 3))


def fit_variance(regression: Regression, columns: Array) -> tuple[float, Array]:
    """The evidence for a log variance that is linear in these, and its estimate."""
    counted = regression.leverage < 1
    columns = columns - columns[:, counted].mean(axis=1, keepdims=True)
    spreads = columns[:, counted].std(axis=1, keepdims=True)
    columns /= np.where(spreads > 1e-9, spreads, np.inf)
    squares = regression.direction[counted] ** 2 / (1 - regression.leverage[counted])
    logs, own = np.log(squares / squares.mean() + _LEAST_SQUARE), columns[:, counted]

    def loss(slopes: Array) -> tuple[float, Array]:
        terms = logs - slopes @ own
        total = log_sum_exp(terms)
        return float(total), -own @ np.exp(terms - total)

    start = np.zeros(len(columns))
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B")
    gain = regression.df_resid / 2 * (loss(start)[0] - best.fun)
    return bayes_factor.of_gain(gain, len(columns)), best.x @ columns


def describe(layout: Layout, where: str, log_variances: Array) -> Note:
    """A variance that follows `where`, with its size, its effect and its repair."""
    ratio = rough(np.exp(np.ptp(np.quantile(log_variances, _ENDS)) / 2))
    what = (
        f"a variance that changes with {where}: the SDs differ by a factor of {ratio}."
    )
    if where == WEIGHTS:
        what = (
            "a spread that does not follow the weights: even weighted, the SDs differ "
            f"by a factor of {ratio}. Weights here are 1 / variance, not sampling or "
            "frequency weights."
        )
    call, effect = (
        layout.posterior("variance"),
        effects.unequal_errors(layout.regression),
    )
    repair = f"Estimate with {call}."
    if layout.is_plain and effect.is_noticeable:
        repair = (
            'Keep the estimates with fit(cov_type="HC3"), or improve on '
            f"them with {call}."
        )
    return effect.with_gain(-np.expm1(-np.var(log_variances))).note(what, repair)
