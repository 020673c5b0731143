"""An interaction of two factors that may be only the variation between their cells."""

import numpy as np
import pandas as pd
from scipy import linalg, stats

from boxdiag.core.linalg.columns import raw_column
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term
from boxdiag.criticism.families.base import Member
from boxdiag.tables.cells import p_equals
from boxdiag.wording import Note, quoted

_FEWEST_UNITS = 6  # cells, from which their variation could be estimated
_DIGITS = 6  # to which the rows of one level agree, once their columns are rebuilt


def as_units(fit: Regression, a: Term, b: Term, interaction: Member) -> Note:
    """Offer the cells as a grouping; empty unless both terms are plain factors."""
    if not all(term.levels and len(term.variables) == 1 for term in (a, b)):
        return Note("")
    columns = {j: raw_column(fit, j).round(_DIGITS) for j in [*a.columns, *b.columns]}
    sizes = pd.DataFrame(columns).value_counts()
    if len(sizes) < _FEWEST_UNITS or sizes.median() < 2:
        return Note("")
    names = [*a.variables, *b.variables]
    finding = (
        f"But if each combination of {' and '.join(names)} is an experimental unit, "
        "such as a whole plot, this is random variation between the units."
    )
    # Only in a balanced design is the interaction's mean square their error term.
    is_balanced = sizes.nunique() == 1 and len(sizes) == len(a.levels) * len(b.levels)
    if is_balanced and not np.ptp(fit.root_weights):
        first, second = (
            f"{term.name} has {p_equals(_pvalue(fit, term, interaction))}"
            for term in (a, b)
        )
        finding += f" Tested against that, {first} and {second}."
    return Note(
        finding,
        "Or, for such units, keep the formula, and give them as a grouping: "
        f"robust_posterior(groups={quoted(':'.join(names))}).",
    )


def _pvalue(fit: Regression, term: Term, error: Member) -> float:
    """Of the split-plot F, for the term adjusted for those that do not contain it."""
    others = [x.columns for x in fit.terms if not term.variables <= x.variables]
    coordinates = fit.coordinates / linalg.norm(fit.coordinates, axis=0).clip(1e-300)
    before, after = (
        linalg.orth(coordinates[:, np.concatenate([np.empty(0, int), *x])])
        for x in (others, [*others, term.columns])
    )
    fitted = fit.coordinates @ fit.params / fit.radius
    share = np.sum((fitted @ after) ** 2) - np.sum((fitted @ before) ** 2)
    df = len(term.levels) - 1
    return float(stats.f.sf(share / df / (error.share / error.df), df, error.df))
