"""A product of two terms."""

from itertools import combinations
from typing import ClassVar

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.columns import standard_coordinates, strength
from boxdiag.core.linalg.terms import Term
from boxdiag.criticism.families.base import Addition, ProductFamily
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.split_plot import as_units
from boxdiag.plots.canvas import ALERT, Canvas
from boxdiag.wording import Note

_MOST_TERMS = 12  # whose pairs are tried; strong terms are the likeliest to interact
_MOST_COLUMNS = 120  # in all the products


class Interaction(ProductFamily):
    """Adds the products of each pair of terms' columns."""

    fault = "interaction"
    title = "Interactions"
    assumption = "the additivity of the terms"
    nothing_to_add: ClassVar = (
        f"It needs two terms whose product has at most {_MOST_COLUMNS} columns, is not "
        "in the model, and would leave some residual."
    )

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        terms = layout.main_effects
        self._pairs = pairs = self._chosen(terms)
        used = sorted({int(j) for pair in pairs for term in pair for j in term.columns})
        self.coordinates = standard_coordinates(self.regression, used)
        products = [
            [(used.index(i), used.index(j)) for i in a.columns for j in b.columns]
            for a, b in pairs
        ]
        self._factors = np.array([x for own in products for x in own], dtype=int).T
        starts = np.cumsum([0, *map(len, products)])
        self.test(
            [
                Addition(
                    f"{a.name}:{b.name}",
                    "product",
                    np.arange(*starts[k : k + 2]),
                    [*a.columns, *b.columns],
                )
                for k, (a, b) in enumerate(pairs)
            ]
        )

    @staticmethod
    def is_wanted(layout: Layout) -> bool:
        terms = layout.main_effects
        return any(not a.variables & b.variables for a, b in combinations(terms, 2))

    def expand(self, x: Array, rows: Array | slice) -> Array:
        x *= np.sqrt(self.regression.root_weights[rows])
        products = np.empty((*x.shape[:-2], self._factors.shape[1], x.shape[-1]))
        for k, (i, j) in enumerate(self._factors.T):
            np.multiply(x[..., i, :], x[..., j, :], out=products[..., k, :])
        return products

    def describe(self, i: int) -> Note:
        a, b = self._pairs[self.added.kept[i]]
        repair = (
            f"Add {a.name}:{b.name} to the formula"
            if a.variables
            else "Add their product"
        )
        what = f"an interaction of {a.name} and {b.name}."
        note = self.effect(i).note(what, f"{repair}.")
        if not note.advice or self.layout.allowed:
            return note
        return note.then(as_units(self.regression, a, b, self.members[i]))

    def plot(self, i: int, canvas: Canvas) -> None:
        x, fit = self.fitted(i), self.regression
        ends = np.array([x.min(), x.max()])
        canvas.zero()
        canvas.points(x, fit.resid_in_sds)
        canvas.curve(ends, ends, color=ALERT)
        canvas.finish(
            f"Do all the rows ask for {self.members[i].where}, or a few?",
            "what the interaction adds to the fit, in SDs",
            "residual, in SDs",
        )

    def _chosen(self, terms: list[Term]) -> list[tuple[Term, Term]]:
        """The pairs of the strongest terms that there is room for."""
        sizes = {term: strength(self.regression, term) for term in terms}
        strongest = sorted(terms, key=lambda term: -sizes[term])[:_MOST_TERMS]
        pairs = [
            (a, b)
            for a, b in combinations([x for x in terms if x in strongest], 2)
            if not a.variables & b.variables
        ]
        room, chosen = _MOST_COLUMNS, []
        for a, b in sorted(pairs, key=lambda pair: -sizes[pair[0]] * sizes[pair[1]]):
            if (width := len(a.columns) * len(b.columns)) <= room:
                chosen.append((a, b))
                room -= width
        if len(terms) > _MOST_TERMS or len(chosen) < len(pairs):
            self.notes = (
                f"Only the strongest terms' pairs were tried, {len(chosen)} in all.",
            )
        return chosen
