"""The check for first-order serial correlation (Box's 4.12 to 4.14)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import fft

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.neighbours import Neighbours, find_neighbours
from boxdiag.core.quadratic_form import QuadraticForm
from boxdiag.core.regression import Regression
from boxdiag.core.sphere import Simulation, tail
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism.check import Check, ScoreTest
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import LEVEL


@dataclass(frozen=True, eq=False, repr=False)
class SerialTest(ScoreTest):
    """The result of ``score_test("ar1")``.

    Attributes
    ----------
    statistic : float
        The lag-one correlation of the residuals.
    durbin_watson, durbin_watson_pvalue : float
        Durbin and Watson's d over the same pairs, and its own exact p-value.
    n_pairs : int
        The number of pairs of neighbouring rows.
    """

    durbin_watson: float
    durbin_watson_pvalue: float
    n_pairs: int
    _notes: tuple[str, ...]
    _pairs: Array

    def summary_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "statistic": [self.statistic, self.durbin_watson],
                "pvalue": [self.pvalue, self.durbin_watson_pvalue],
            },
            index=["lag-one correlation", "Durbin-Watson"],
        )

    def summary(self) -> Summary:
        sign = {"greater": "positive", "less": "negative", "two-sided": "two-sided"}
        headline = {
            "Score": figure(self.score),
            "P-value": chance(self.pvalue),
            "Alternative": sign[self.alternative],
            "No. Pairs": str(self.n_pairs),
        }
        body = [["", "statistic", "p-value"]] + [
            [name, figure(statistic), chance(pvalue)]
            for name, statistic, pvalue in self.summary_frame().itertuples()
        ]
        advice = (
            "Classical standard errors may mislead. Look for a missing trend or lag; "
            'failing that, estimate with robust_posterior(against="ar1").'
            if self.pvalue <= LEVEL
            else "predictive_check() looks in other directions."
        )
        notes = [f"{self._verdict('independent errors')} {advice}", *self._notes]
        return self._summary(
            "Score Test for Serial Correlation", headline, [body], notes
        )

    def _panels(self) -> dict[str, Panel]:
        return {"lag": self._lag}

    def _lag(self, canvas: Canvas) -> None:
        earlier, later = self._pairs
        ends = np.array([earlier.min(), earlier.max()])
        canvas.zero()
        canvas.points(earlier, later)
        name = f"lag-one correlation {self.statistic:.2f}"
        canvas.curve(ends, self.statistic * ends, name, QUIET)
        canvas.finish(
            "Does each residual follow the one before?",
            "previous residual, in SDs",
            "residual, in SDs",
        )


def _form(
    regression: Regression,
    neighbours: Neighbours,
    eigenvalues_of: Callable[[int], Array],
    transform: Callable[..., Array],
) -> QuadraticForm:
    """A form in each run of neighbours, which `transform` diagonalises."""
    regression.require_df(2, "The serial check")
    neighbours.require_pairs()
    eigenvalues, basis = np.empty(regression.nobs), np.empty_like(regression.basis)
    for runs in neighbours.runs():
        eigenvalues[runs] = eigenvalues_of(runs.shape[1])
        basis[runs] = transform(regression.basis[runs], axis=1, norm="ortho")
    form = QuadraticForm(eigenvalues, basis)
    if form.moments()[1] < 1e-11:
        raise NotApplicable(
            "The design fixes the serial correlation of the residuals, as when each "
            "group of two rows has its own mean. Longer runs are needed."
        )
    return form


# The sum of the products of neighbours, and the sum of their squared differences.
_lag_one_form = partial(
    _form,
    eigenvalues_of=lambda m: np.cos(np.pi * np.arange(1, m + 1) / (m + 1)),
    transform=partial(fft.dst, type=1),
)
_durbin_watson_form = partial(
    _form,
    eigenvalues_of=lambda m: 2 - 2 * np.cos(np.pi * np.arange(m) / m),
    transform=partial(fft.dct, type=2),
)


def _pairing(neighbours: Neighbours) -> tuple[str, ...]:
    """Say how the rows were paired, where the user might expect otherwise."""
    notes = [*neighbours.clock_notes]
    possible = len(neighbours.order) - neighbours.n_groups
    if broken := possible - np.count_nonzero(neighbours.linked):
        step = (
            " or a step longer than the commonest"
            if neighbours.clock == "steps"
            else ""
        )
        notes.append(f"A dropped row{step} breaks {broken:,} of {possible:,} pairs.")
    return tuple(notes)


def check(
    regression: Regression, order_by: pd.Series | None, groups: pd.Series | None
) -> Check:
    """The serial row of a predictive check."""
    neighbours = find_neighbours(regression.used, order_by, groups)
    form = _lag_one_form(regression, neighbours)
    earlier, later = neighbours.pairs

    def lag_one(directions: Array) -> Array:
        return np.vecdot(directions.take(earlier, -1), directions.take(later, -1))

    def exact_pvalue() -> float:
        observed = float(lag_one(regression.direction))
        return float(tail(*form.tails(observed), "two-sided"))

    finding = 'Neighbouring errors are correlated: see score_test("ar1").'
    return Check(
        lag_one, finding, exact_pvalue=exact_pvalue, notes=_pairing(neighbours)
    )


def score_test(
    fit: Conjugate,
    alternative: str,
    _simulation: Simulation,
    order_by: pd.Series | None = None,
    groups: pd.Series | None = None,
) -> SerialTest:
    """Test independence against correlation between neighbours, exactly."""
    regression = fit.regression
    neighbours = find_neighbours(regression.used, order_by, groups)
    earlier, later = (regression.direction[rows] for rows in neighbours.pairs)
    lag_one, d = float(earlier @ later), float(np.sum((later - earlier) ** 2))
    pvalue = tail(*_lag_one_form(regression, neighbours).tails(lag_one), alternative)
    below, above = _durbin_watson_form(regression, neighbours).tails(d)
    return SerialTest(
        _about=regression.about,
        method="exact",
        score=regression.df_resid * lag_one,
        statistic=lag_one,
        pvalue=float(pvalue),
        alternative=alternative,
        _is_bound=False,
        durbin_watson=d,
        # Positive correlation makes d small.
        durbin_watson_pvalue=float(tail(above, below, alternative)),
        n_pairs=len(earlier),
        _notes=_pairing(neighbours),
        _pairs=np.array([earlier, later]) * regression.df_resid**0.5,
    )
