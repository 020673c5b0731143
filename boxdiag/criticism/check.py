"""What a check is, before and after it is made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from boxdiag.core import large_sample
from boxdiag.core.arrays import Array
from boxdiag.core.large_sample import Sums
from boxdiag.core.regression import Regression
from boxdiag.core.sphere import Reference, Simulation, Statistic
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
    sums : callable, optional
        Gives the statistic as sums over rows, for a large-sample reference.
    apart : callable, optional
        In its place, makes draws of a statistic that is independent of the others in
        large samples. With neither, the checks are always simulated.
    exact_pvalue, exact_kind : callable, str, optional
        Gives the observed p-value, where that needs no draws, and says how.
    notes : tuple of str
        What the table should say of this row, whatever its outcome.
    """

    statistic: Statistic
    finding: str
    alternative: str = "two-sided"
    sums: Callable[[], Sums] | None = None
    apart: Callable[[int, np.random.Generator], Array] | None = None
    exact_pvalue: Callable[[], float] | None = None
    exact_kind: str = "exact"
    notes: tuple[str, ...] = ()

    def row(self, drawn: Reference, kind: str) -> Row:
        pvalues, is_bound = drawn.pvalues(self.alternative), False
        if self.exact_pvalue:
            pvalue, kind = self.exact_pvalue(), self.exact_kind
        else:
            pvalue, is_bound = drawn.pvalue(self.alternative)
        return Row(
            drawn.values, pvalue, is_bound, kind, pvalues, self.finding, self.notes
        )


def make(
    regression: Regression, checks: Sequence[Check], simulation: Simulation
) -> tuple[list[Row | None], str]:
    """Make the checks on common draws, and name the method. None marks a constant."""
    if simulation.is_needed(regression) or not all(c.sums or c.apart for c in checks):
        drawn = simulation.run(regression, [check.statistic for check in checks])
        kind, method = "simulated", simulation.method
    else:
        count, rng = simulation.draws, simulation.rng
        sums = [check.sums() for check in checks if check.sums]
        joint = iter(large_sample.draw(regression, sums, count, rng) if sums else [])
        drawn = []
        for check in checks:
            values = check.apart(count, rng) if check.apart else next(joint)
            observed = check.statistic(regression.direction[None])
            drawn.append(Reference(np.r_[observed, values], large_sample.ROUNDING))
        kind = method = "large-sample"
    pairs = zip(checks, drawn, strict=True)
    return [None if x.is_constant else check.row(x, kind) for check, x in pairs], method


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
