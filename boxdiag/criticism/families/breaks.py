"""The sup-F test for a break in the intercept or a slope, at an unknown time."""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.added_variables import AddedVariables, CrossProducts
from boxdiag.core.linalg.columns import (
    standard_coordinates,
    term_strength,
    varying_terms,
)
from boxdiag.core.linalg.terms import Term
from boxdiag.core.reference.bootstrap import BootstrapSeries
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import effects
from boxdiag.criticism.check import Check
from boxdiag.criticism.families.base import (
    ABSORBED_WEIGHT,
    ALL_TERMS,
    Addition,
    Member,
    ProductFamily,
)
from boxdiag.criticism.layout import NO_TIME, Layout
from boxdiag.plots.canvas import RED, RESIDUAL_AXIS, Canvas
from boxdiag.tables.verdict import ALPHA
from boxdiag.wording import Note, and_list

_TRIM, _MIN_ROWS = 0.1, 3  # the minimum proportion, and number, of rows on either side
_MAX_DATES, _MAX_COLUMNS = 41, 170  # candidate dates, and their columns in all
_STEP_WEIGHT = 0.5  # since every other member has its step too
_MAX_SLOPES = 9  # that may change, from the strongest on
_INTERCEPT = "the intercept"


class BreakFamily(ProductFamily):
    """Chow tests at many dates: of the intercept alone, with one slope, or with all."""

    departure = "break"
    lagged_weight = 2.0  # since the lag hides a break from every other row
    title = "a Structural Break"
    assumption = "the stability of the coefficients"
    nothing_to_add = (
        "There are too few time points, or each already has its own fixed effect."
    )

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        if not layout.time_index:
            raise NotApplicable(NO_TIME)
        fit, self._time_index = self.regression, layout.time_index
        self._order = np.argsort(self._time_index.ranks, kind="stable")
        self._changes = np.flatnonzero(np.diff(self._time_index.ranks[self._order])) + 1

        terms = [
            x for x in varying_terms(fit) if len(x.columns) == 1 and x.codes is None
        ]
        terms = sorted(terms, key=lambda x: -term_strength(fit, x))[:_MAX_SLOPES]
        self._terms = {term.name: term for term in terms}
        self.coordinates = standard_coordinates(fit, [x.columns[0] for x in terms])
        self._width = width = 1 + len(terms)
        edge = max(_TRIM * fit.nobs, _MIN_ROWS)
        self._starts = self._candidates(edge, fit.nobs - edge)
        self._sets = {_INTERCEPT: [0]}
        self._sets |= {term.name: [0, j] for j, term in enumerate(terms, 1)}
        if len(terms) > 1:
            self._sets[ALL_TERMS] = [*range(width)]
        step_weight = ABSORBED_WEIGHT if layout.dynamics else _STEP_WEIGHT
        weights = {_INTERCEPT: step_weight, ALL_TERMS: 1}
        additions, parents = [], range(len(fit.params))
        for k, start in enumerate(self._starts):
            form = f"from {self._time(start)}"
            for where, offsets in self._sets.items():
                columns = k * width + np.array(offsets)
                weight = weights.get(where) or 1 / len(terms)
                additions.append(Addition(where, form, columns, parents, weight))
        self.test(additions)
        self._breaks = [self._starts[x.columns[0] // width] for x in self.additions]

    @staticmethod
    def is_default(layout: Layout) -> bool:
        return layout.time_index is not None

    def check(self) -> Check:
        # The p-value is for the dates that were tried; only the lead's date is refined.
        if self.min_pvalue * len(self._starts) < ALPHA:
            self._refine(self.order[0])
        return super().check()

    def expand(self, x: Array, rows: Array | slice) -> Array:
        """Return the columns whose coefficients may change, at all times."""
        ones = np.ones((*x.shape[:-2], 1, x.shape[-1]))
        return np.concatenate([ones, x], axis=-2) * self.regression.root_weights[rows]

    def columns(self, rows: Array | slice) -> Array:
        firsts = self._time_index.ranks[self._order[self._starts]]
        is_after = self._time_index.ranks[rows] >= firsts[:, None, None]
        return np.concatenate(is_after * self._changing(rows))

    def products(self) -> CrossProducts:
        return self._products(self._starts)

    def along(self, directions: Array) -> Array:
        blocks = np.split(self._order, self._starts)[1:]
        sums = [self._changing(rows) @ directions[:, rows].T for rows in blocks]
        return np.concatenate(_reverse_cumsum(sums))

    def bootstrap_shares(self, series: BootstrapSeries) -> Array:
        blocks = np.split(self._order, self._starts)[1:]
        sums = zip(*(self.bootstrap_products(series, x) for x in blocks), strict=True)
        stacked = (_reverse_cumsum(x).swapaxes(0, 1) for x in sums)
        return self.added.shares_in(CrossProducts(*stacked))

    def place(self, i: int) -> str:
        return f"{self.members[i].where} from {self._date(i)}"

    def describe(self, i: int) -> Note:
        where, (has_step, changed) = self.members[i].where, self._new_terms(i)
        if where == ALL_TERMS:  # apart from any with several columns
            where = "several coefficients"
        else:
            where = f"the slope of {where}" if changed else _INTERCEPT
        step = self._time_index.dummy_from(self._order[self._breaks[i]])
        finding = f"a structural break in {where}, from {self._date(i)} on."
        return self.effect(i).note(finding, _remedy(step, has_step, changed))

    def effect(self, i: int) -> effects.Effect:
        if not (focus := self.layout.focus):
            return super().effect(i)
        fit, (has_step, changed) = self.regression, self._new_terms(i)
        parents = [int(term.columns[0]) for term in changed]
        parents += [*np.flatnonzero(~fit.varies)] if has_step else []
        added = self._added_at(i, [self._sets[self.members[i].where]])
        shift, share = added.coefficients(0) @ added.products.fit, self.members[i].share
        return effects.remedy_effect(
            fit, share, shift, "allowing for it", parents, focus
        )

    def plot(self, i: int, canvas: Canvas) -> None:
        fit, where = self.regression, self.members[i].where
        resid, y_label = fit.standardised_resid, RESIDUAL_AXIS
        if where in self._terms:
            x = self._changing(np.s_[:])[self._sets[where][1]] / fit.root_weights
            resid, y_label = resid * x, f"residual times {where}, both standardised"
        x = self._time_index.steps
        x_label = f"steps of {self._time_index.name} from {self._time(0)}"
        if self._time_index.given.dtype.kind in "iuf":
            x, x_label = self._time_index.given.to_numpy(float), self._time_index.name
        start, resid, x = self._breaks[i], resid[self._order], x[self._order]
        canvas.residuals(x, resid)
        for side in np.s_[:start], np.s_[start:]:
            canvas.curve(x[side][[0, -1]], [resid[side].mean()] * 2, color=RED)
        canvas.vline(x[start], self._time(start))
        canvas.finish(f"Is there a structural break in {where}?", x_label, y_label)

    def _date(self, i: int) -> str:
        return f"{self._time_index.name} = {self._time(self._breaks[i])}"

    def _added_at(self, i: int, sets: list[list[int]]) -> AddedVariables:
        """Add each of these sets of changing columns, at the ith member's date."""
        products = self._products(np.array([self._breaks[i]]))
        return AddedVariables.of(products, [*map(np.array, sets)], self.df_resid)

    def _new_terms(self, i: int) -> tuple[bool, list[Term]]:
        """Return whether the step raises the rank, and the terms whose changes do.

        Main effects are tried before interactions, so that those give way.
        """
        terms = dict(enumerate(self._terms.values(), 1))
        slopes = self._sets[self.members[i].where][1:]
        order = [0, *sorted(slopes, key=lambda j: ":" in terms[j].name)]
        added = self._added_at(i, [order[: k + 1] for k in range(len(order))])
        raises_rank = np.diff(added.df, prepend=0) > 0
        new = np.array(order)[added.kept][raises_rank]
        return 0 in new, [terms[j] for j in new if j]

    def _changing(self, rows: Array | slice) -> Array:
        return super().columns(rows)

    def _candidates(self, low: float, high: float) -> Array:
        """Return evenly spread candidate break points, as positions in time order."""
        changes = self._changes[(low <= self._changes) & (self._changes <= high)]
        count = min(_MAX_DATES, _MAX_COLUMNS // self._width)
        if len(changes) <= count:
            return changes
        targets = np.linspace(changes[0], changes[-1], count)
        return np.unique(changes[changes.searchsorted(targets)])

    def _products(self, starts: Array) -> CrossProducts:
        """Return each break point's cross products, summed over the rows after it."""
        fit, blocks = self.regression, []
        for rows in np.split(self._order, starts)[1:]:
            values = self._changing(rows)
            along = values @ fit.direction[rows]
            blocks.append((values @ values.T, fit.coordinates_of(values, rows), along))
        grams, fitted, along = map(_reverse_cumsum, zip(*blocks, strict=True))
        later = np.maximum.outer(np.arange(len(starts)), np.arange(len(starts)))
        gram = np.block([[grams[k] for k in row] for row in later])
        return CrossProducts(gram, fitted.reshape(-1, fit.full_rank), along.ravel())

    def _refine(self, i: int) -> None:
        """Move a member to the likeliest break date near its present one."""
        starts, where = self._starts, self.members[i].where
        while True:
            k = starts.searchsorted(self._breaks[i])
            low, high = starts.take([k - 1, k + 1], mode="clip")
            if np.isin(nearer := self._candidates(low, high), starts).all():
                return
            starts = np.union1d(nearer, starts[k])
            offsets = np.array(self._sets[where])
            sets = [j * self._width + offsets for j in range(len(starts))]
            added = AddedVariables.of(self._products(starts), sets, self.df_resid)
            best = added.observed.argmax()
            self._breaks[i] = starts[added.kept[best]]
            test = added.observed[best], added.df[best], self.df_resid
            new = Member.of(where, f"from {self._time(self._breaks[i])}", *test)
            new = self.deflated(new)
            if self.layout.is_heteroscedastic:
                new = self.members[i]._replace(form=new.form, share=new.share)
            self.members[i] = new

    def _time(self, position: int) -> str:
        return self._time_index.at(self._order[position])


def _remedy(step: str, has_step: bool, changed: list[Term]) -> str:
    """Advise adding the `step`, if `has_step`, and its products with these terms."""
    names = [term.name for term in changed]
    # A formula gives a factor a column for every level, if it lacks a lower-order term.
    is_overcoded = any(x.is_factor and (":" in x.name or not has_step) for x in changed)
    if step and not is_overcoded:
        if names:
            terms = f"({' + '.join(names)})" if names[1:] else names[0]
            step += f" * {terms}" if has_step else f":{terms}"
        return f"Add {step} to the formula."
    dummy = "a dummy for the observations from then on"
    if not names:
        return f"Add {dummy}."
    listed = f"each of {and_list(names)}" if names[1:] else names[0]
    if has_step:
        return f"Add {dummy}, and its product with {listed}, as numeric columns."
    return f"Multiply {listed} by {dummy}, and add only the numeric products."


def _reverse_cumsum(blocks: list[Array] | tuple[Array, ...]) -> Array:
    return np.cumsum(blocks[::-1], axis=0)[::-1]
