"""The check for first-order serial correlation (Box's 4.12 to 4.14)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import fft

from boxdiag.core.arrays import Array
from boxdiag.core.neighbours import Neighbours
from boxdiag.core.quadratic_form import QuadraticForm
from boxdiag.core.regression import Regression
from boxdiag.core.sphere import tail
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism.check import LEVEL, Check, ScoreTest
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.summary import Summary

ROW_ORDER = "Row order was used as time order; pass order_by= if it is not."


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
    _by_row_order: bool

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
            "The usual standard errors may mislead. Look for a missing trend or lag, "
            'or refit with cov_type="HAC" or statsmodels\' GLSAR.'
            if self.pvalue <= LEVEL
            else "predictive_check() looks in other directions."
        )
        notes = [f"{self._verdict('independent errors')} {advice}"]
        notes += [ROW_ORDER] * self._by_row_order
        return self._summary(
            "Score Test for Serial Correlation", headline, [body], notes
        )


def _lag_one_form(regression: Regression, neighbours: Neighbours) -> QuadraticForm:
    """The sum of products of neighbours: a sine transform diagonalises each run."""
    regression.require_df(2, "The serial check")
    if not neighbours.linked.any():
        raise NotApplicable(
            "No two rows are neighbours, so there is no serial correlation to "
            "measure. Check order_by= and groups=."
        )
    eigenvalues, basis = np.empty(regression.nobs), np.empty_like(regression.basis)
    for runs in neighbours.runs():
        m = runs.shape[1]
        eigenvalues[runs] = np.cos(np.pi * np.arange(1, m + 1) / (m + 1))
        basis[runs] = fft.dst(regression.basis[runs], type=1, axis=1, norm="ortho")
    return QuadraticForm(eigenvalues, basis)


def _durbin_watson_form(
    regression: Regression, neighbours: Neighbours
) -> QuadraticForm:
    """The sum of squared steps: a cosine transform diagonalises each run."""
    eigenvalues, basis = np.empty(regression.nobs), np.empty_like(regression.basis)
    for runs in neighbours.runs():
        m = runs.shape[1]
        eigenvalues[runs] = 2 - 2 * np.cos(np.pi * np.arange(m) / m)
        basis[runs] = fft.dct(regression.basis[runs], type=2, axis=1, norm="ortho")
    return QuadraticForm(eigenvalues, basis)


def _require_variation(form: QuadraticForm) -> QuadraticForm:
    if form.moments()[1] < 1e-11:
        raise NotApplicable(
            "The design fixes the serial correlation of the residuals, as when each "
            "group of two rows has its own mean. Longer runs are needed."
        )
    return form


def check(regression: Regression, neighbours: Neighbours) -> Check:
    """The serial row of a predictive check."""
    form = _require_variation(_lag_one_form(regression, neighbours))
    earlier, later = neighbours.pairs

    def lag_one(directions: Array) -> Array:
        return np.vecdot(directions.take(earlier, -1), directions.take(later, -1))

    def exact_pvalue() -> float:
        observed = float(lag_one(regression.direction))
        return float(tail(*form.tails(observed), "two-sided"))

    finding = 'Neighbouring errors are correlated: see score_test("ar1").'
    return Check(lag_one, finding, exact_pvalue=exact_pvalue)


def score_test(
    regression: Regression, alternative: str, neighbours: Neighbours
) -> SerialTest:
    """Test independence against correlation between neighbours."""
    earlier, later = (regression.direction[rows] for rows in neighbours.pairs)
    lag_one, d = float(earlier @ later), float(np.sum((later - earlier) ** 2))
    form = _require_variation(_lag_one_form(regression, neighbours))
    pvalue = tail(*form.tails(lag_one), alternative)
    form = _require_variation(_durbin_watson_form(regression, neighbours))
    below, above = form.tails(d)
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
        _by_row_order=neighbours.by_row_order,
    )
