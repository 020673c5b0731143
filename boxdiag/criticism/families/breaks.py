"""A change in the level or a slope, at an unknown time."""

from typing import ClassVar

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.added_variables import Added, Products
from boxdiag.core.linalg.columns import standard_coordinates, strength, varying_terms
from boxdiag.core.reference.bootstrap import Regrown
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism.check import Check
from boxdiag.criticism.families.base import (
    ABSORBED_WEIGHT,
    ALL_TERMS,
    Addition,
    Member,
    ProductFamily,
)
from boxdiag.criticism.layout import NO_TIME, Layout
from boxdiag.plots.canvas import ALERT, Canvas
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note

_TRIM, _FEWEST_ROWS = 0.1, 3  # the least share of the rows, and rows, on either side
_MOST_CUTS, _MOST_COLUMNS = 41, 170  # times that are tried, and columns in them all
_LEVEL_WEIGHT = 0.5  # since every other member has its step too
_MOST_SLOPES = 9  # that may change, from the strongest on
_THE_LEVEL = "the level"


class Break(ProductFamily):
    """From each of some times on, adds a step: alone, with one slope, or with all."""

    fault = "break"
    lagged_weight = 2.0  # since the lag hides a break from every other row
    title = "a Break"
    assumption = "the stability of the coefficients"
    nothing_to_add: ClassVar = (
        "There are too few times, or each has its own level already."
    )

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        if not layout.clock:
            raise NotApplicable(NO_TIME)
        fit, self._clock = self.regression, layout.clock
        self._order = np.argsort(self._clock.ranks, kind="stable")
        self._changes = np.flatnonzero(np.diff(self._clock.ranks[self._order])) + 1

        terms = [x for x in varying_terms(fit) if len(x.columns) == 1]
        terms = sorted(terms, key=lambda x: -strength(fit, x))[:_MOST_SLOPES]
        self._terms = {term.name: term for term in terms}
        self.coordinates = standard_coordinates(fit, [x.columns[0] for x in terms])
        self._width = width = 1 + len(terms)
        edge = max(_TRIM * fit.nobs, _FEWEST_ROWS)
        self._starts = self._between(edge, fit.nobs - edge)
        self._sets = {_THE_LEVEL: [0]} | {
            x.name: [0, j] for j, x in enumerate(terms, 1)
        }
        if len(terms) > 1:
            self._sets[ALL_TERMS] = [*range(width)]
        level = ABSORBED_WEIGHT if layout.dynamics else _LEVEL_WEIGHT
        weights = {_THE_LEVEL: level, ALL_TERMS: 1}
        self.test(
            [
                Addition(
                    where,
                    f"from {self._time(start)}",
                    k * width + np.array(own),
                    range(len(fit.params)),
                    weights.get(where) or 1 / len(terms),
                )
                for k, start in enumerate(self._starts)
                for where, own in self._sets.items()
            ]
        )
        self._places = [self._starts[x.columns[0] // width] for x in self.additions]

    @staticmethod
    def is_wanted(layout: Layout) -> bool:
        return layout.clock is not None

    def check(self) -> Check:
        # The family is judged by the times that were tried; only its lead is moved.
        if self.least * len(self._starts) < LEVEL:
            self._refine(self.order[0])
        return super().check()

    def expand(self, x: Array, rows: Array | slice) -> Array:
        """The columns whose coefficients may change, at all times."""
        ones = np.ones((*x.shape[:-2], 1, x.shape[-1]))
        return np.concatenate([ones, x], axis=-2) * self.regression.root_weights[rows]

    def columns(self, rows: Array | slice) -> Array:
        firsts = self._clock.ranks[self._order[self._starts]]
        is_after = self._clock.ranks[rows] >= firsts[:, None, None]
        return np.concatenate(is_after * self._changing(rows))

    def products(self) -> Products:
        return self._products(self._starts)

    def along(self, directions: Array) -> Array:
        blocks = np.split(self._order, self._starts)[1:]
        sums = [self._changing(rows) @ directions[:, rows].T for rows in blocks]
        return np.concatenate(_from_each_on(sums))

    def regrown_shares(self, series: Regrown) -> Array:
        blocks = np.split(self._order, self._starts)[1:]
        sums = zip(*(self.regrown_products(series, x) for x in blocks), strict=True)
        stacked = (_from_each_on(x).swapaxes(0, 1) for x in sums)
        return self.added.shares_in(Products(*stacked))

    def place(self, i: int) -> str:
        return f"{self.members[i].where} {self.members[i].form}"

    def describe(self, i: int) -> Note:
        where, start = self.members[i].where, self._places[i]
        what = where if where in (_THE_LEVEL, ALL_TERMS) else f"the slope of {where}"
        changed = [x for x in self._terms if where in (x, ALL_TERMS)]
        repair = "Add a dummy for the rows from then on"
        if changed:
            repair += f", and its product with {where}"
        if step := self._clock.dummy_from(self._order[start]):
            if len(changed) > 1:
                step += f" * ({' + '.join(changed)})"
            elif changed:
                step += f" * {where}"
            repair = f"Add {step} to the formula"
        what = f"a break in {what}, from {self._clock.name} = {self._time(start)} on."
        return self.effect(i).note(what, f"{repair}.")

    def plot(self, i: int, canvas: Canvas) -> None:
        fit, where = self.regression, self.members[i].where
        resid, up = fit.resid_in_sds, "residual, in SDs"
        if where in self._terms:
            x = self._changing(np.s_[:])[self._sets[where][1]] / fit.root_weights
            resid, up = resid * x, f"residual times {where}, both in SDs"
        x = self._clock.steps
        across = f"steps of {self._clock.name} from {self._time(0)}"
        if self._clock.given.dtype.kind in "iuf":
            x, across = self._clock.given.to_numpy(float), self._clock.name
        start, resid, x = self._places[i], resid[self._order], x[self._order]
        canvas.zero()
        canvas.points(x, resid)
        for side in np.s_[:start], np.s_[start:]:
            canvas.curve(x[side][[0, -1]], [resid[side].mean()] * 2, color=ALERT)
        canvas.rule(x[start], self._time(start))
        canvas.finish(f"Is there a break in {where}?", across, up)

    def _changing(self, rows: Array | slice) -> Array:
        return super().columns(rows)

    def _between(self, low: float, high: float) -> Array:
        """Places in time order at which a new time starts, evenly spread."""
        changes = self._changes[(low <= self._changes) & (self._changes <= high)]
        count = min(_MOST_CUTS, _MOST_COLUMNS // self._width)
        if len(changes) <= count:
            return changes
        return np.unique(
            changes[changes.searchsorted(np.linspace(changes[0], changes[-1], count))]
        )

    def _products(self, starts: Array) -> Products:
        """Each cut's columns are sums over the blocks of rows that follow it."""
        fit, blocks = self.regression, []
        for rows in np.split(self._order, starts)[1:]:
            basis = fit.basis.take(rows, axis=0)
            values = np.vstack([fit.root_weights[rows], self.coordinates @ basis.T])
            blocks.append(
                (values @ values.T, values @ basis, values @ fit.direction[rows])
            )
        own, fitted, along = map(_from_each_on, zip(*blocks, strict=True))
        later = np.maximum.outer(np.arange(len(starts)), np.arange(len(starts)))
        return Products(
            np.block([[own[k] for k in row] for row in later]),
            fitted.reshape(-1, fit.rank),
            along.ravel(),
        )

    def _refine(self, i: int) -> None:
        """Move a member to the likeliest of all the times near its own."""
        starts, where = self._starts, self.members[i].where
        while True:
            k = starts.searchsorted(self._places[i])
            low, high = starts.take([k - 1, k + 1], mode="clip")
            if np.isin(nearer := self._between(low, high), starts).all():
                return
            starts = np.union1d(nearer, starts[k])
            sets = [
                j * self._width + np.array(self._sets[where])
                for j in range(len(starts))
            ]
            added = Added.of(self._products(starts), sets, self.df_resid)
            best = added.observed.argmax()
            self._places[i] = starts[added.kept[best]]
            test = added.observed[best], added.df[best], self.df_resid
            new = Member.of(where, f"from {self._time(self._places[i])}", *test)
            new = self.deflated(new)
            if self.layout.is_uneven:
                new = self.members[i]._replace(form=new.form, share=new.share)
            self.members[i] = new

    def _time(self, place: int) -> str:
        return self._clock.at(self._order[place])


def _from_each_on(blocks: list[Array] | tuple[Array, ...]) -> Array:
    return np.cumsum(blocks[::-1], axis=0)[::-1]
