"""A U or an S in each numeric regressor."""

from typing import ClassVar

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.columns import raw_column, standard_coordinates
from boxdiag.core.linalg.terms import Term
from boxdiag.criticism.families.base import ABSORBED_WEIGHT, Addition, ProductFamily
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import ALERT, Canvas
from boxdiag.wording import Note

_CURVE_POINTS = 200


class Curvature(ProductFamily):
    """Adds each regressor's square, and then its square and its cube."""

    fault = "curvature"
    title = "Curvature"
    assumption = "the straightness of the mean"
    nothing_to_add: ClassVar = (
        "It needs a numeric regressor with three or more values, whose square and cube "
        "the model does not fit already."
    )

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        # Of x and I(x ** 2), only the first is a regressor in its own right.
        firsts: dict[object, Term] = {}
        for term in layout.main_effects:
            if term.is_numeric:
                firsts.setdefault(term.variables or term, term)
        self._terms = terms = list(firsts.values())
        columns = [term.columns[0] for term in terms]
        self.coordinates = standard_coordinates(self.regression, columns)
        time = layout.dynamics and layout.counter and layout.counter.name
        weights = {(time, "square"): ABSORBED_WEIGHT}
        self.test(
            [
                Addition(
                    term.name,
                    form,
                    np.array(own),
                    self._relatives(term),
                    weights.get((term.name, form), 1),
                )
                for j, term in enumerate(terms)
                for form, own in {"square": [j], "cubic": [j, j + len(terms)]}.items()
            ]
        )

    def expand(self, x: Array, rows: Array | slice) -> Array:
        squares = x * x * self.regression.root_weights[rows]
        return np.concatenate([squares, squares * x], axis=-2)

    def describe(self, i: int) -> Note:
        term, (where, form, _, df, *_) = self._term(i), self.members[i]
        powers = [2, 3][-df:] if form == "cubic" else [2]
        repair = f"Add its {' and '.join(['square', 'cube'][x - 2] for x in powers)}"
        if term.variables:
            point = ".0" if term.is_narrow else ""
            repair = (
                f"Add {' + '.join(f'I({term.code} ** {x}{point})' for x in powers)} "
                "to the formula"
            )
        return self.effect(i).note(f"a curve in {where}.", f"{repair}.")

    def plot(self, i: int, canvas: Canvas) -> None:
        fit, name = self.regression, self.members[i].where
        x = raw_column(fit, self._term(i).columns[0])
        resid = fit.resid_in_sds
        curve = np.polynomial.Polynomial.fit(
            x, resid, min(3, len(np.unique(x.astype(np.float32))) - 1)
        )
        canvas.zero()
        canvas.points(x, resid)
        canvas.curve(*curve.linspace(_CURVE_POINTS), color=ALERT)
        canvas.finish(f"Do the residuals curve with {name}?", name, "residual, in SDs")

    def _term(self, i: int) -> Term:
        return self._terms[self.additions[i].columns[0]]

    def _relatives(self, term: Term) -> list[int]:
        terms = self.regression.terms
        return [
            j
            for x in terms
            if x.name == term.name or x.variables & term.variables
            for j in x.columns
        ]
