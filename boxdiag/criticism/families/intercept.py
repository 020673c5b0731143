"""A constant that was left out."""

from typing import ClassVar

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.criticism.families.base import AddedFamily, Addition
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import ALERT, Canvas
from boxdiag.wording import Note


class Intercept(AddedFamily):
    """Adds a column of ones."""

    fault = "intercept"
    title = "a Missing Intercept"
    assumption = "a fit through the origin"
    nothing_to_add: ClassVar = "The model has a constant already."

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.test([Addition("Intercept", "constant", np.array([0]))])

    @staticmethod
    def is_wanted(layout: Layout) -> bool:
        return not layout.regression.has_constant

    def columns(self, rows: Array | slice) -> Array:
        return self.regression.root_weights[None, rows]

    def describe(self, i: int) -> Note:
        has_formula = any(term.variables for term in self.regression.terms)
        repair = (
            "Add + 1 at the end of the formula."
            if has_formula
            else "Add a column of ones, with sm.add_constant(X)."
        )
        return self.effect(i).note("a missing intercept.", repair)

    def plot(self, i: int, canvas: Canvas) -> None:
        fit = self.regression
        resid = fit.resid_in_sds
        canvas.zero()
        canvas.points(fit.fitted, resid)
        canvas.curve(
            *np.polynomial.Polynomial.fit(fit.fitted, resid, 1).linspace(2), color=ALERT
        )
        canvas.finish(
            "Do the residuals lie about zero?", "fitted value", "residual, in SDs"
        )
