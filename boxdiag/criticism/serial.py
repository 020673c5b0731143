"""The check for first-order serial correlation (Box's 4.12 to 4.14)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import fft, sparse

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.quadratic_form import NormalForm, QuadraticForm
from boxdiag.core.reference.sphere import Simulation, tail
from boxdiag.core.settings import SETTINGS
from boxdiag.core.structure.dynamics import MORE_LAGS, Dynamics
from boxdiag.core.structure.time_order import Neighbours
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism import bayes_factor, effects
from boxdiag.criticism.advice import FEWEST_ROBUST_DF
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.check import Check, Row, ScoreTest, by_pvalue
from boxdiag.criticism.durbin import Durbin
from boxdiag.criticism.layout import Layout
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note

_MOST_WIDE_PAIRS, _WIDE = 500, 100  # the same, with more than so many columns
_MOST_RHO = 0.995


@dataclass(frozen=True, eq=False, repr=False)
class SerialTest(ScoreTest):
    """The result of ``score_test("ar1")``.

    Attributes
    ----------
    statistic : float
        The lag-one correlation of the residuals; with a lagged response, Durbin's m.
    durbin_watson, durbin_watson_pvalue : float
        Durbin and Watson's d over the same pairs, and its own p-value, which is NaN
        with a lagged response.
    n_pairs : int
        The number of pairs of neighbouring rows.
    lagged : list
        The names of the regressors that hold earlier values of the response.
    """

    durbin_watson: float
    durbin_watson_pvalue: float
    n_pairs: int
    lagged: list[str]
    _advice: Note
    _notes: tuple[Note | str, ...]
    _pairs: Array

    def summary_frame(self) -> pd.DataFrame:
        if self.lagged:
            test = {"statistic": self.statistic, "pvalue": self.pvalue}
            return pd.DataFrame(test, index=["Durbin's m"])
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
        notes = [self._verdict("independent errors").then(self._advice), *self._notes]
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
        slope, previous = self.statistic, "previous residual, in SDs"
        if self.lagged:
            slope = earlier @ later / (earlier @ earlier)
            name = f"slope {slope:.2f}"
            previous = "previous residual less its fit on the regressors, in SDs"
        canvas.curve(ends, slope * ends, name, QUIET)
        canvas.finish(
            "Does each residual follow the one before?",
            previous,
            "residual, in SDs",
        )


def _normal_form(
    regression: Regression, neighbours: Neighbours, squared: bool
) -> NormalForm:
    """For the sum of neighbours' products, or of their squared differences."""
    n, pairs = regression.nobs, np.array(neighbours.pairs)
    ends = pairs.ravel(), pairs[::-1].ravel()
    matrix = sparse.csr_array((np.full(pairs.size, 0.5), ends), (n, n))
    if squared:
        matrix = sparse.diags_array(2 * matrix.sum(axis=1)) - 2 * matrix
    form = NormalForm.of(matrix.tocsr(), regression.basis)
    if form.sd**2 * regression.df_resid < 1e-11:
        raise NotApplicable(
            "The design fixes the serial correlation of the residuals, as when each "
            "group of two rows has its own mean.",
            "Longer runs are needed.",
        )
    return form


def _forms(
    regression: Regression, neighbours: Neighbours, squared: bool
) -> tuple[QuadraticForm | NormalForm, NormalForm]:
    """The form for p-values, which is exact unless n is large; and the normal one."""
    normal = _normal_form(regression, neighbours, squared)
    most = _MOST_WIDE_PAIRS if regression.rank > _WIDE else SETTINGS.exact_serial_pairs
    if np.count_nonzero(neighbours.linked) - regression.rank > most:
        return normal, normal
    # A sine or cosine transform of each run makes the matrix diagonal.
    eigenvalues, basis = np.empty(regression.nobs), np.empty_like(regression.basis)
    for runs in neighbours.runs():
        steps = np.pi * np.arange(m := runs.shape[1])
        if squared:
            eigenvalues[runs] = 2 - 2 * np.cos(steps / m)
            basis[runs] = fft.dct(regression.basis[runs], 2, axis=1, norm="ortho")
        else:
            eigenvalues[runs] = np.cos((steps + np.pi) / (m + 1))
            basis[runs] = fft.dst(regression.basis[runs], 1, axis=1, norm="ortho")
    return QuadraticForm(normal.mean, eigenvalues, basis), normal


def _pairing(neighbours: Neighbours) -> tuple[Note | str, ...]:
    """Say how the rows were paired, where the user might expect otherwise."""
    notes: list[Note | str] = [*neighbours.clock_notes]
    possible = len(neighbours.order) - neighbours.n_groups
    if broken := possible - np.count_nonzero(neighbours.linked):
        is_counted = neighbours.clock == "steps"
        step = " or a step longer than the commonest" if is_counted else ""
        notes.append(f"A dropped row{step} breaks {broken:,} of {possible:,} pairs.")
    return tuple(notes)


def _advice(layout: Layout, dynamics: Dynamics | None) -> Note:
    """What follows if the errors are correlated."""
    if dynamics:
        return Note("With a lagged response, that biases the estimates.", MORE_LAGS)
    return Note("Classical standard errors may mislead.", _repair(layout))


def _repair(layout: Layout) -> str:
    repair = "Look for a missing trend or lag"
    if layout.regression.df_resid < FEWEST_ROBUST_DF:
        return f"{repair}."
    return f"{repair}; failing that, estimate with {layout.posterior('ar1')}."


def _describe(layout: Layout, rho: float) -> Note:
    effect = effects.serial_errors(layout.regression, layout.neighbours, rho, 1)
    what = f"serial correlation, of about {rho:.2f} between neighbours."
    return effect.note(what, _repair(layout))


def _read(layout: Layout) -> tuple[Neighbours, Dynamics | None, tuple[Note | str, ...]]:
    """The rows in time, any lags of the response, and what to say of both."""
    regression = layout.regression
    regression.require_df(2, "The serial check")
    neighbours = layout.neighbours
    if not (dynamics := layout.dynamics):
        return neighbours, None, _pairing(neighbours)
    notes = [
        f"{dynamics.description} So the statistic is Durbin's m, the t of the previous "
        "residual as a regressor; Durbin and Watson's test would not be valid."
    ]
    lost = neighbours.linked.sum() - dynamics.neighbours.linked.sum()
    if lost:
        notes.append(f"Pairs left out, as the lag does not link them: {lost:,}.")
    return neighbours, dynamics, (*notes, *_pairing(neighbours))


def check(layout: Layout, simulation: Simulation) -> Check | Row:
    """The serial row of a predictive check."""
    regression, (neighbours, dynamics, notes) = layout.regression, _read(layout)
    if dynamics:
        durbin = Durbin.of(dynamics, simulation)
        m = durbin.m / layout.widening(*dynamics.neighbours.pairs)
        values = np.r_[m, durbin.draw(simulation.draws, simulation.rng)]
        pvalues = durbin.pvalues(values, "two-sided")
        note = _advice(layout, dynamics).after("serial correlation.")
        explains = by_pvalue("ar1", pvalues[0], note)
        return Row(values, pvalues[0], False, durbin.kind, pvalues, explains, notes)

    form, normal = _forms(regression, neighbours, squared=False)
    earlier, later = neighbours.pairs

    def lag_one(directions: Array) -> Array:
        return np.vecdot(directions.take(earlier, -1), directions.take(later, -1))

    shown, widening = lag_one(regression.direction), layout.widening(earlier, later)
    observed = float(normal.mean + (shown - normal.mean) / widening)

    def exact_pvalue() -> float:
        return float(tail(*form.tails(observed), "two-sided"))

    def explain() -> list[Explanation]:
        u = regression.direction
        squares = np.sum(u[earlier] ** 2 + u[later] ** 2) / 2
        rho = np.clip((shown - normal.mean) / squares, -_MOST_RHO, _MOST_RHO)
        gain = -len(earlier) / 2 * np.log1p(-(rho**2))
        weight = bayes_factor.of_gain(gain / widening**2)
        return [Explanation("ar1", "", weight, partial(_describe, layout, rho))]

    return Check(
        lag_one,
        explain,
        apart=lambda count, rng: rng.normal(normal.mean, normal.sd, count),
        exact_pvalue=exact_pvalue,
        exact_kind=form.kind,
        observed=observed,
        shown=float(shown),
        notes=notes,
    )


def score_test(layout: Layout, alternative: str, simulation: Simulation) -> SerialTest:
    """Test independence against correlation between neighbours."""
    regression, (neighbours, dynamics, notes) = layout.regression, _read(layout)
    pairs = (dynamics.neighbours if dynamics else neighbours).pairs
    earlier, later = (regression.direction[rows] for rows in pairs)
    lag_one, d = float(earlier @ later), float(np.sum((later - earlier) ** 2))
    if dynamics:
        # The plot is of the added variable, since the lag takes up most of it.
        previous = np.bincount(pairs[1], earlier, regression.nobs)
        earlier = regression.residuals_of(previous)[pairs[1]]
        durbin = Durbin.of(dynamics, simulation)
        method, statistic = durbin.kind, durbin.m
        pvalue, d_pvalue = durbin.pvalues(durbin.m, alternative), np.array(np.nan)
    else:
        products = _forms(regression, neighbours, squared=False)[0]
        method, statistic = products.kind, lag_one
        pvalue = tail(*products.tails(lag_one), alternative)
        below, above = _forms(regression, neighbours, squared=True)[0].tails(d)
        d_pvalue = tail(above, below, alternative)  # positive correlation makes d small
    advice = Note("", f"{layout.call('predictive_check')} looks in other directions.")
    if pvalue <= LEVEL:
        advice = _advice(layout, dynamics)
    return SerialTest(
        _about=regression.about,
        method=method,
        score=regression.df_resid * lag_one,
        statistic=statistic,
        pvalue=float(pvalue),
        alternative=alternative,
        _is_bound=False,
        durbin_watson=d,
        durbin_watson_pvalue=float(d_pvalue),
        n_pairs=len(earlier),
        lagged=list(regression.names[dynamics.columns]) if dynamics else [],
        _advice=advice,
        _notes=notes,
        _pairs=np.array([earlier, later]) * regression.df_resid**0.5,
    )
