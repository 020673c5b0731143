"""All the residual checks on one set of draws, with one calibrated verdict."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.regression import Regression
from boxdiag.core.sphere import Reference, Simulation
from boxdiag.core.validation import NotApplicable, one_of
from boxdiag.criticism import anscombe, boxcox, outlier, serial
from boxdiag.criticism.check import LEVEL, Check, verdict
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary

OwnChecks = Mapping[str, Callable[[Array, Array], float]]
Selection = str | OwnChecks | Iterable[str | OwnChecks] | None
_Makers = dict[str, Callable[[Regression], Check]]


def _standard_checks(order_by: pd.Series | None, groups: pd.Series | None) -> _Makers:
    return {
        "boxcox": boxcox.check,
        "ar1": partial(serial.check, order_by=order_by, groups=groups),
        "outlier": outlier.check,
        "nonadditivity": anscombe.nonadditivity,
        "heteroscedasticity": anscombe.heteroscedasticity,
        "skewness": anscombe.skewness,
        "kurtosis": anscombe.kurtosis,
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
    """

    statistic: float
    pvalue: float
    not_applicable: dict[str, str]
    _rows: pd.DataFrame
    _notes: tuple[str, ...]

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
                row.reference,
            ]
            for row in self._rows.itertuples()
        ]
        notes = [
            verdict("the model", self.pvalue, is_bound),
            *(f"{name}: {why}" for name, why in self._suspects(rows).items()),
            "The overall and adjusted p-values allow for making all these checks.",
            *self._notes,
            *(
                f"{k} is not applicable. {why}"
                for k, why in self.not_applicable.items()
            ),
        ]
        if self.pvalue > LEVEL:
            notes[0] += (
                " A check can miss a fault that matters: robust_posterior(eps=0.01) "
                "shows what bad rows would change."
            )
        return self._summary("Predictive Check", headline, [body], notes)

    def _suspects(self, rows: pd.DataFrame) -> pd.Series:
        """The findings of the rows that alarm, or of those behind a joint alarm."""
        suspect = rows["pvalue_adjusted"] <= LEVEL
        if self.pvalue <= LEVEL and not suspect.any():
            suspect = rows["pvalue"] <= max(LEVEL, rows["pvalue"].min())
        return rows[suspect].sort_values("pvalue", kind="stable")["finding"]


def predictive_check(
    regression: Regression,
    selection: Selection,
    simulation: Simulation,
    order_by: pd.Series | None,
    groups: pd.Series | None,
) -> PredictiveCheck:
    """Make the selected checks, and calibrate them together."""
    makers = _select(selection, _standard_checks(order_by, groups))
    regression.require_df(2, "A predictive check")
    checks, left_out = {}, {}
    for name, make in makers.items():
        try:
            checks[name] = make(regression)
        except NotApplicable as reason:
            left_out[name] = str(reason)

    references = {}
    if checks:
        drawn = simulation.run(regression, [c.statistic for c in checks.values()])
        for name, reference in zip(checks, drawn, strict=True):
            if reference.is_constant:
                left_out[name] = "The design fixes its value."
            else:
                references[name] = reference
    if not references:
        reasons = " ".join(f"{name}: {why}" for name, why in left_out.items())
        raise ValueError(f"None of these checks applies, so choose others. {reasons}")

    rows = pd.DataFrame.from_dict(
        {name: _row(checks[name], ref) for name, ref in references.items()},
        orient="index",
    )
    # Each draw, and the data as one more, gets a p-value in every row. They are
    # exchangeable under the model, so any summary of them can be ranked exactly.
    pvalues = np.array(
        [ref.pvalues(checks[name].alternative) for name, ref in references.items()]
    )
    surprise = (1 / pvalues).sum(axis=0)
    overall = np.mean(surprise >= surprise[0] * (1 - 1e-12))
    adjusted = np.mean(pvalues.min(axis=0) <= pvalues[:, :1], axis=1)

    # An exact row can be more extreme than draws can show. Bonferroni's bound is
    # then the sharper one.
    k, own = len(rows), rows["pvalue"].to_numpy()
    harmonic_mean = float(stats.hmean(np.maximum(own, 1e-305)))
    rows["pvalue_adjusted"] = np.clip(adjusted, own, k * own)
    missing = {"is_bound": False, "reference": "not applicable"}
    return PredictiveCheck(
        _about=regression.about,
        method=simulation.method,
        statistic=harmonic_mean,
        pvalue=float(np.clip(overall, own.min(), k * harmonic_mean)),
        not_applicable=left_out,
        _rows=pd.DataFrame(
            [
                rows.loc[name].to_dict() if name in rows.index else missing
                for name in makers
            ],
            index=list(makers),
        ),
        _notes=tuple(f"{name}: {n}" for name in references for n in checks[name].notes),
    )


def _row(check: Check, reference: Reference) -> dict[str, object]:
    pvalue, is_bound = (
        (check.exact_pvalue(), False)
        if check.exact_pvalue
        else reference.pvalue(check.alternative)
    )
    return {
        "statistic": reference.observed,
        "pvalue": pvalue,
        "is_bound": is_bound,
        "reference": "exact" if check.exact_pvalue else "simulated",
        "finding": check.finding,
    }


def _select(selection: Selection, standard: _Makers) -> _Makers:
    if selection is None:
        return standard
    if isinstance(selection, str | Mapping) or not isinstance(selection, Iterable):
        selection = [selection]
    chosen: _Makers = {}
    for item in selection:
        if isinstance(item, Mapping):
            for name, function in item.items():
                if name in standard or not callable(function):
                    raise ValueError(
                        f"Cannot use {name!r} as a check. Map a new name to a "
                        "function of (resid, fitted)."
                    )
                chosen[name] = partial(_own_check, name=name, function=function)
        elif callable(item):
            raise ValueError('Give your function a name: checks={"name": function}.')
        elif one_of("check", item, [*standard, "all"]) == "all":
            chosen |= standard
        else:
            chosen[item] = standard[item]
    if not chosen:
        raise ValueError("checks is empty. Name at least one, or leave it out.")
    return chosen


def _own_check(
    regression: Regression, name: str, function: Callable[[Array, Array], float]
) -> Check:
    def evaluate(direction: Array) -> float:
        # New arrays each time, so that the function may sort them in place.
        value = function(regression.radius * direction, regression.fitted.copy())
        number = np.asarray(value).item() if np.size(value) == 1 else value
        if not (isinstance(number, Real) and np.isfinite(float(number))):
            raise ValueError(
                f"The check {name!r} returned {value!r}. It must return one finite "
                "number for any residuals, simulated ones too."
            )
        return float(number)

    return Check(
        lambda directions: np.array([evaluate(row) for row in directions]),
        "This function of the residuals is more extreme than the model expects.",
    )
