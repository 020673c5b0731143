"""All the checks on one set of draws, with one calibrated verdict."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.regression import Regression
from boxdiag.core.sphere import Simulation
from boxdiag.core.validation import NotApplicable, one_of
from boxdiag.criticism import anscombe, boxcox, outlier, serial
from boxdiag.criticism.advice import can_discount
from boxdiag.criticism.check import Check, Row, make
from boxdiag.criticism.prior import ORDERINGS, PriorChecks, prior_checks
from boxdiag.criticism.selection import Makers, Selection, select
from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, figure, p_equals
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import LEVEL, verdict


def _residual_checks(
    regression: Regression,
    simulation: Simulation,
    order_by: pd.Series | None,
    groups: pd.Series | None,
) -> Makers:
    return {
        "boxcox": partial(boxcox.check, regression),
        "ar1": partial(serial.check, regression, simulation, order_by, groups),
        "outlier": partial(outlier.check, regression),
        "nonadditivity": partial(anscombe.nonadditivity, regression),
        "heteroscedasticity": partial(anscombe.heteroscedasticity, regression),
        "skewness": partial(anscombe.skewness, regression),
        "kurtosis": partial(anscombe.kurtosis, regression),
    }


def _prior_checks(prior: PriorChecks) -> Makers:
    return {
        "prior_overall": prior.overall,
        "prior_coefficients": prior.coefficients,
        "prior_variance": prior.variance,
    }


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Result):
    """The result of ``predictive_check()``.

    Attributes
    ----------
    statistic : float
        Good's harmonic mean of the checks' p-values, which is not itself a p-value.
    pvalue : float
        The overall p-value: the chance of so small a harmonic mean.
    not_applicable : dict
        The reason for each check that was left out. Its row of the frame is NaN.
    coefficients : pandas.DataFrame
        For each coefficient with a prior of its own: ``prior_mean``, ``prior_sd``,
        the least-squares ``estimate`` and its ``se``, and the t ``statistic`` and
        ``pvalue`` of the gap between them.
    """

    statistic: float
    pvalue: float
    not_applicable: dict[str, str]
    coefficients: pd.DataFrame
    _rows: pd.DataFrame
    _can_discount: bool
    _most_panels: ClassVar[int] = 12

    @property
    def findings(self) -> list[str]:
        """The verdict in words, and then what each row that alarms suggests."""
        rows = self._rows.dropna()
        has_prior = any(str(name).startswith("prior_") for name in rows.index)
        subject = "the model or its prior" if has_prior else "the model"
        first = verdict(subject, self.pvalue, bool(rows["is_bound"].any()))
        if self.pvalue > LEVEL:
            first += " A check can miss a fault that matters"
            robust = ": robust_posterior() shows what bad rows would change."
            first += robust if self._can_discount else "."
        return [first, *(f"{k}: {why}" for k, why in self._suspects(rows).items())]

    def summary_frame(self) -> pd.DataFrame:
        return self._rows[["statistic", "pvalue", "pvalue_adjusted"]].copy()

    def summary(self) -> Summary:
        rows = self._rows.dropna()
        is_bound = bool(rows["is_bound"].any())
        headline = {
            "Overall p-value": chance(self.pvalue, is_bound),
            "Harmonic mean p": chance(self.statistic, is_bound),
            "No. Checks": str(len(rows)),
        }
        body = [["", "statistic", "p-value", "adjusted", "reference"]] + [
            [
                str(row.Index),
                figure(row.statistic),
                chance(row.pvalue, row.is_bound),
                chance(row.pvalue_adjusted, row.is_bound),
                row.reference if row.Index in rows.index else "not applicable",
            ]
            for row in self._rows.itertuples()
        ]
        notes = [
            *self.findings,
            "The overall and adjusted p-values allow for making all these checks.",
            *(f"{k}: {n}" for k, some in rows["notes"].items() for n in some),
            *self._left_out(),
        ]
        bodies = [body]
        if "prior_coefficients" in rows.index and len(self.coefficients):
            bodies.append(self._priors_and_estimates())
            if self.coefficients["estimate"].isna().any():
                notes.append("An estimate is n/a where the data alone do not fix it.")
        return self._summary("Predictive Check", headline, bodies, notes)

    def _panels(self) -> dict[str, Panel]:
        rows = self._rows.dropna().sort_values("pvalue", kind="stable")
        return {str(row.Index): partial(_reference, row) for row in rows.itertuples()}

    def _priors_and_estimates(self) -> list[list[str]]:
        rows = [["", "prior mean", "prior sd", "estimate", "std err", "t", "p-value"]]
        for name, mean, sd, estimate, se, t, pvalue in self.coefficients.itertuples():
            pairs = figure(mean, sd), figure(sd, sd), figure(estimate, se)
            test = figure(se, se), figure(t, decimals=3), chance(pvalue)
            rows.append([str(name), *pairs, *test])
        return rows

    def _left_out(self) -> list[str]:
        return [
            f"{', '.join(names)} {'are' if names[1:] else 'is'} not applicable. {why}"
            for why, names in _by_reason(self.not_applicable).items()
        ]

    def _suspects(self, rows: pd.DataFrame) -> pd.Series:
        """The findings of the rows that alarm, or of those behind a joint alarm."""
        suspect = rows["pvalue_adjusted"] <= LEVEL
        if self.pvalue <= LEVEL and not suspect.any():
            suspect = rows["pvalue"] <= max(LEVEL, rows["pvalue"].min())
        return rows[suspect].sort_values("pvalue", kind="stable")["finding"]


def _reference(row: Any, canvas: Canvas) -> None:
    beyond = ", off the scale" if canvas.histogram(row.draws, row.statistic) else ""
    title = f"{row.Index}: {p_equals(row.pvalue, row.is_bound)}"
    canvas.finish(title, f"observed: {row.statistic:.3g}{beyond}", "if the model holds")


def predictive_check(
    fit: Conjugate,
    selection: Selection,
    simulation: Simulation,
    ordering: str,
    order_by: pd.Series | None,
    groups: pd.Series | None,
) -> PredictiveCheck:
    """Make the selected checks, and calibrate them together."""
    regression = fit.regression
    prior = prior_checks(fit, simulation, one_of("ordering", ordering, ORDERINGS))
    of_prior = {} if fit.prior.is_flat else _prior_checks(prior)
    standard = _residual_checks(regression, simulation, order_by, groups) | of_prior
    makers = select(selection, standard, regression)

    left_out: dict[str, str] = {}
    of_residuals = {k: maker for k, maker in makers.items() if k not in of_prior}
    rows, method = _of_residuals(regression, of_residuals, simulation, left_out)
    rows |= _attempt({k: of_prior[k] for k in makers if k in of_prior}, left_out)
    if not rows:
        reasons = (f"{', '.join(v)}: {why}" for why, v in _by_reason(left_out).items())
        raise NotApplicable(f"None of these checks applies. {' '.join(reasons)}")

    # Each draw, and the data as one more, gets a p-value in every row. They are
    # exchangeable under the model, so any summary of them can be ranked exactly.
    pvalues = np.array([row.pvalues for row in rows.values()])
    surprise = (1 / pvalues.clip(1e-300)).sum(axis=0)
    overall = np.mean(surprise >= surprise[0] * (1 - 1e-12))
    adjusted = np.mean(pvalues.min(axis=0) <= pvalues[:, :1], axis=1)

    # An exact row can be more extreme than draws can show. Bonferroni's bound is
    # then the sharper one.
    frame = pd.DataFrame(map(vars, rows.values()), list(rows)).drop(columns="pvalues")
    frame["statistic"] = [values[0] for values in frame["values"]]
    frame["draws"] = [_thinned(values[1:]) for values in frame.pop("values")]
    k, own = len(rows), frame["pvalue"].to_numpy()
    harmonic_mean = float(stats.hmean(np.maximum(own, 1e-305)))
    frame["pvalue_adjusted"] = np.clip(adjusted, own, k * own)
    return PredictiveCheck(
        _about=fit.about,
        method=method,
        statistic=harmonic_mean,
        pvalue=float(np.clip(overall, own.min(), k * harmonic_mean)),
        not_applicable=left_out,
        coefficients=prior.table,
        _rows=frame.reindex(list(makers)),
        _can_discount=can_discount(regression),
    )


def _attempt(makers: Makers, left_out: dict[str, str]) -> dict[str, Any]:
    """Call each maker, and put the reason in `left_out` if it does not apply."""
    made = {}
    for name, maker in makers.items():
        try:
            made[name] = maker()
        except NotApplicable as reason:
            left_out[name] = str(reason)
    return made


def _of_residuals(
    regression: Regression,
    makers: Makers,
    simulation: Simulation,
    left_out: dict[str, str],
) -> tuple[dict[str, Row], str]:
    """Make the checks of the residuals, all on the same draws, and say how."""
    try:
        regression.require_df(2, "A check of the residuals")
    except NotApplicable as reason:
        left_out |= dict.fromkeys(makers, str(reason))
        makers = {}
    rows = _attempt(makers, left_out)
    if not (checks := {k: x for k, x in rows.items() if isinstance(x, Check)}):
        return rows, simulation.method
    made, method = make(regression, list(checks.values()), simulation)
    rows |= zip(checks, made, strict=True)
    rows = {name: row for name, row in rows.items() if row}
    left_out |= {
        name: "The design fixes its value." for name in checks if name not in rows
    }
    return rows, method


def _thinned(draws: Array) -> Array:
    """Enough for a plot, so that thousands of results stay small."""
    step = 1 + len(draws) // 1000
    return np.sort(draws)[step // 2 :: step].copy()


def _by_reason(left_out: dict[str, str]) -> dict[str, list[str]]:
    return {
        why: [str(name) for name in left_out if left_out[name] == why]
        for why in left_out.values()
    }
