"""What a check is, before and after it is made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.reference.large_sample import Sums
from boxdiag.core.reference.sphere import Reference, Statistic
from boxdiag.criticism.bayes_factor import Explanation, of_pvalue
from boxdiag.tables.result import Result
from boxdiag.tables.verdict import verdict
from boxdiag.wording import Note

Explain = Callable[[], list[Explanation]]


@dataclass(frozen=True, eq=False)
class Row:
    """A check that has been made, as a row of the predictive check's table.

    `values` of the statistic, and their `pvalues`, have one for the data, first, and
    one for each draw from the model. The other attributes are as in `Check`.
    """

    values: Array
    pvalue: float
    is_bound: bool
    reference: str
    pvalues: Array
    explain: Explain
    notes: Sequence[Note | str] = ()
    shown: float | None = None
    where: str = ""
    details: pd.DataFrame | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Check:
    """A check of the residuals' direction.

    Attributes
    ----------
    statistic : callable
        From residual directions, one a row, to one number each.
    explain : callable or None
        Proposes the faults that could make it extreme, each with its evidence. None
        for a user's own check.
    alternative : str
        Which values are extreme.
    sums : callable, optional
        Gives the statistic as sums over rows, for a large-sample reference.
    apart : callable, optional
        In its place, makes draws of the statistic, which is taken to be independent of
        the others in large samples. With neither, the checks are always simulated.
    exact_pvalue, exact_kind : callable, str, optional
        Gives the observed p-value, where that needs no draws, and says how.
    most_pvalue : float
        A limit on the p-value, which may be sharper than draws can show.
    observed, shown : float, optional
        The statistic's value, if that is known; and what to print in its place.
    where : str
        The term, row or time that it points to.
    details : pandas.DataFrame, optional
        A family's members.
    notes : tuple of Note or str
        What the table should say of this row, whatever its outcome.
    weight : float
        In the harmonic mean that gives the verdict.
    """

    statistic: Statistic
    explain: Explain | None
    alternative: str = "two-sided"
    sums: Callable[[], Sums] | None = None
    apart: Callable[[int, np.random.Generator], Array] | None = None
    exact_pvalue: Callable[[], float] | None = None
    exact_kind: str = "exact"
    most_pvalue: float = 1.0
    observed: float | None = None
    shown: float | None = None
    where: str = ""
    details: pd.DataFrame | None = None
    notes: tuple[Note | str, ...] = ()
    weight: float = 1.0

    def row(self, drawn: Reference, kind: str) -> Row:
        pvalues, is_bound = drawn.pvalues(self.alternative), False
        if self.exact_pvalue:
            pvalue, kind = self.exact_pvalue(), self.exact_kind
        else:
            pvalue, is_bound = drawn.pvalue(self.alternative)
            pvalue = min(pvalue, self.most_pvalue) if is_bound else pvalue
        explain = self.explain or by_pvalue(None, pvalue, Note(""))
        own = self.notes, self.shown, self.where, self.details, self.weight
        return Row(drawn.values, pvalue, is_bound, kind, pvalues, explain, *own)


def by_pvalue(fault: str | None, pvalue: float, words: Note) -> Explain:
    """For a row that has no model of its fault."""
    return lambda: [Explanation(fault, "", of_pvalue(pvalue), lambda: words)]


@dataclass(frozen=True, eq=False, repr=False)
class ScoreTest(Result):
    """A check in one direction, by the score of Box's (4.2).

    Attributes
    ----------
    score : float
        Box's g: the slope of the log predictive density in the discrepancy.
    statistic, pvalue : float
    alternative : str
    """

    score: float
    statistic: float
    pvalue: float
    alternative: str
    _is_bound: bool

    def _verdict(self, assumption: str) -> Note:
        return verdict(assumption, self.pvalue, self._is_bound)
