"""What a residual check is, and the words for its outcome."""

from collections.abc import Callable
from dataclasses import dataclass

from boxdiag.core.sphere import Statistic
from boxdiag.tables.cells import p_equals
from boxdiag.tables.result import Result

LEVEL = 0.05  # the notes speak up below this


@dataclass(frozen=True)
class Check:
    """One row of a predictive check.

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


def verdict(assumption: str, pvalue: float, is_bound: bool = False) -> str:
    """Say whether the data call `assumption` into question."""
    if is_bound and pvalue > LEVEL:
        return (
            f"There are too few draws to judge {assumption} "
            f"({p_equals(pvalue, is_bound)}): raise n_resamples."
        )
    verb = "call" if pvalue <= LEVEL else "do not call"
    return f"The data {verb} {assumption} into question ({p_equals(pvalue, is_bound)})."
