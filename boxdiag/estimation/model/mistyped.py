"""The rows that a posterior leaves out, because their regressors are mistyped."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term
from boxdiag.core.structure.time_order import find_time_order
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.model.screen import Screen
from boxdiag.marginal.formula import Formula


@dataclass(frozen=True, eq=False)
class Mistyped:
    """The rows with mistyped regressors, in the user's own fit and request.

    Attributes
    ----------
    rows : (n,) boolean array
    names : list of str
        The variables in which they are far from the other rows.
    terms : list of Term
        Those that use such a variable.
    rest : Regression
        The fit to the other rows.
    is_relearnt : bool
        Whether its columns differ from the user's, in a centre, a scale or knots.
    stale_term : str
        Names any term that may have those, but could not be computed again.
    """

    given: Conjugate
    request: Request
    rows: Array
    names: list[str]
    terms: list[Term]
    rest: Regression
    is_relearnt: bool = False
    stale_term: str = ""

    @classmethod
    def of(
        cls, fit: Conjugate, request: Request, formula: Callable[[], Formula]
    ) -> Self | None:
        """Find them, if there are any and the request allows outliers of any size."""
        if request.kappa or not request.probs.get("outlier"):
            return None
        screen = Screen(fit.regression, formula)
        if not (found := screen.mistyped(request.trusted)):
            return None
        rows = np.any([*found.values()], axis=0)
        columns = {j for x in screen.variables if x.name in found for j in x.columns}
        terms = [x for x in fit.regression.terms if columns & {*x.columns}]
        return cls(fit, request, rows, [*found], terms, screen.without(rows))

    def with_design(self, design: Array) -> Self:
        """Fit the other rows again, with the columns that they define by themselves."""
        fit, every = self.rest, np.ones(len(design), dtype=bool)
        rest = fit.refit(every, fit.response, fit.root_weights, design)
        return replace(self, rest=rest, is_relearnt=True)

    def left_out(self) -> tuple[Conjugate, Request]:
        """The fit and the request, as if those rows had missing values."""
        given, request, others = self.given, self.request, ~self.rows
        trusted = None if request.trusted is None else request.trusted[others]
        dependence = request.dependence and request.dependence.among(others)
        request = replace(request, trusted=trusted, dependence=dependence)
        prior = given.prior.remake(self.rest) if given.prior.remake else given.prior
        return type(given).of(self.rest, prior), request

    def steps_after(self, last: Array) -> Array:
        """Count the rows left out at the end of each of these rows' series."""
        used, groups = self.given.regression.used, self.request.groups
        order = find_time_order(used, self.request.order_by, groups).order
        codes = 0 * order if groups is None else pd.factorize(groups[used])[0]
        later = np.empty(len(order))
        later[order] = pd.Series(order).groupby(codes[order]).cumcount(ascending=False)
        return later[~self.rows][last]

    def padded(self, values: Array, fill: float) -> Array:
        """Extend values for the other rows to all that were given."""
        padded = np.full(len(self.rows), fill)
        padded[~self.rows] = values
        return padded
