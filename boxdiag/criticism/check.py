"""What a check is, before and after it is made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boxdiag.core.arrays import Array
from boxdiag.core.sphere import Reference, Statistic
from boxdiag.tables.result import Result
from boxdiag.tables.verdict import verdict


@dataclass(frozen=True, eq=False)
class Row:
    """A check that has been made, as a row of the predictive check's table.

    `values` of the statistic, and their `pvalues`, have one for the data, first, and
    one for each draw from the model.
    """

    values: Array
    pvalue: float
    is_bound: bool
    reference: str
    pvalues: Array
    finding: str
    notes: Sequence[str]


@dataclass(frozen=True)
class Check:
    """A check of the residuals' direction.

    Attributes
    ----------
    statistic : callable
        From residual directions, one a row, to one number each.
    finding : str
        What an extreme value suggests, and what to try next.
    alternative : str
        Which values are extreme.
    exact_pvalue : callable, optional
        Gives the observed p-value, where that needs no simulation.
    notes : tuple of str
        What the table should say of this row, whatever its outcome.
    """

    statistic: Statistic
    finding: str
    alternative: str = "two-sided"
    exact_pvalue: Callable[[], float] | None = None
    notes: tuple[str, ...] = ()

    def row(self, drawn: Reference) -> Row:
        pvalue, is_bound = drawn.pvalue(self.alternative)
        if self.exact_pvalue:
            pvalue, is_bound = self.exact_pvalue(), False
        kind = "exact" if self.exact_pvalue else "simulated"
        pvalues = drawn.pvalues(self.alternative)
        return Row(
            drawn.values, pvalue, is_bound, kind, pvalues, self.finding, self.notes
        )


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

    def _verdict(self, assumption: str) -> str:
        return verdict(assumption, self.pvalue, self._is_bound)
