"""All the checks on one set of draws, with one calibrated verdict."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.validation import NotApplicable, one_of
from boxdiag.criticism import anscombe, boxcox, outlier, patterns, serial
from boxdiag.criticism.advice import can_discount
from boxdiag.criticism.check import Check, Row
from boxdiag.criticism.collinear import collinearity_notes
from boxdiag.criticism.culprit import find_culprit
from boxdiag.criticism.families import bootstrap
from boxdiag.criticism.families.base import DETAILS
from boxdiag.criticism.families.result import FAMILIES
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.prior import ORDERINGS, PriorChecks, prior_checks
from boxdiag.criticism.references import common_pvalues, make, verdict, weights_of
from boxdiag.criticism.selection import Makers, Selection, select
from boxdiag.criticism.shape import Shape
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note, by_reason


def _residual_checks(layout: Layout, simulation: Simulation) -> Makers:
    regression, shapes = layout.regression, Shape(layout).explain
    makers: Makers = {
        "boxcox": partial(boxcox.check, layout),
        "ar1": partial(serial.check, layout, simulation),
        "outlier": partial(outlier.check, regression, shapes),
        "nonadditivity": partial(anscombe.nonadditivity, layout),
        "heteroscedasticity": partial(anscombe.heteroscedasticity, layout),
        "skewness": partial(anscombe.skewness, regression, shapes),
        "kurtosis": partial(anscombe.kurtosis, regression, shapes),
    }
    if layout.outliers:
        makers["outlier_pattern"] = partial(patterns.check, *layout.outliers)
    return makers | {x: partial(_family_check, x, layout, simulation) for x in FAMILIES}


def _family_check(name: str, layout: Layout, simulation: Simulation) -> Check | Row:
    return bootstrap.check(FAMILIES[name](layout), simulation)


def _prior_checks(prior: PriorChecks) -> Makers:
    return {
        "prior_overall": prior.overall,
        "prior_coefficients": prior.coefficients,
        "prior_variance": prior.variance,
    }


def predictive_check(
    fit: Conjugate,
    selection: Selection,
    simulation: Simulation,
    ordering: str,
    layout: Layout,
    skipped: Sequence[str] = (),
) -> PredictiveCheck:
    """Make the selected checks, and calibrate them together.

    The `skipped` ones are made only if they are named.
    """

    def is_usual(name: str) -> bool:
        return name not in skipped and (
            name not in FAMILIES or FAMILIES[name].is_wanted(layout)
        )

    regression = fit.regression
    prior = prior_checks(fit, simulation, one_of("ordering", ordering, ORDERINGS))
    of_prior = {} if fit.prior.is_flat else _prior_checks(prior)
    standard = _residual_checks(layout, simulation) | of_prior
    makers = select(selection, standard, is_usual, regression)

    left_out: dict[str, Note] = {}
    of_residuals = {k: maker for k, maker in makers.items() if k not in of_prior}
    rows, method = _of_residuals(regression, of_residuals, simulation, left_out)
    rows |= _attempt({k: of_prior[k] for k in makers if k in of_prior}, left_out)
    if not rows:
        reasons = (f"{', '.join(v)}: {why}" for why, v in by_reason(left_out).items())
        raise NotApplicable(f"None of these checks applies. {' '.join(reasons)}")

    made = [*rows.values()]
    pvalues, weights, overall = common_pvalues(made), weights_of(made), verdict(made)
    adjusted = np.mean(pvalues.min(axis=0) <= pvalues[:, :1], axis=1)

    # An exact row can be more extreme than draws can show. Bonferroni's bound is
    # then the sharper one.
    frame = pd.DataFrame(map(_line, rows.values()), list(rows))
    k, own = len(rows), frame["pvalue"].to_numpy()
    harmonic_mean = float(stats.hmean(np.maximum(own, 1e-305), weights=weights))
    frame["pvalue_adjusted"] = np.clip(adjusted, own, k * own)
    pvalue = float(np.clip(overall, own.min(), k * harmonic_mean))
    culprit = find_culprit(rows if pvalue <= LEVEL else {}, layout)
    details = {name: x.details for name, x in rows.items() if x.details is not None}
    subject = "the model"
    if rows.keys() & of_prior:
        subject += " or its prior" if fit.prior.is_stated else " or its fixed scale"
    return PredictiveCheck(
        _about=fit.about.noting(*collinearity_notes(regression)),
        method=method,
        statistic=harmonic_mean,
        pvalue=pvalue,
        culprit=culprit.fault,
        evidence=culprit.evidence,
        details=pd.concat(details, names=["check"])
        if details
        else pd.DataFrame(columns=DETAILS),
        not_applicable={name: str(why) for name, why in left_out.items()},
        _reasons=left_out,
        _subject=subject,
        coefficients=prior.table,
        _rows=frame.reindex(list(makers)),
        _cause=culprit.note,
        _next=_next_calls(layout)
        if can_discount(regression) and not layout.allowed
        else None,
    )


def _line(row: Row) -> dict[str, Any]:
    """What the result keeps of a row."""
    own = ("pvalue", "is_bound", "reference", "notes", "where")
    return {name: getattr(row, name) for name in own} | {
        "statistic": row.values[0] if row.shown is None else row.shown,
        "observed": row.values[0],
        "is_family": row.details is not None,
        "draws": _thinned(row.values[1:]),
    }


def _next_calls(layout: Layout) -> tuple[str, str]:
    call = partial(layout.call, "robust_posterior")
    return call(), call('against="all"')


def _attempt(makers: Makers, left_out: dict[str, Note]) -> dict[str, Any]:
    """Call each maker, and put the reason in `left_out` if it does not apply."""
    made = {}
    for name, maker in makers.items():
        try:
            made[name] = maker()
        except NotApplicable as reason:
            left_out[name] = reason.note
    return made


def _of_residuals(
    regression: Regression,
    makers: Makers,
    simulation: Simulation,
    left_out: dict[str, Note],
) -> tuple[dict[str, Row], str]:
    """Make the checks of the residuals, all on the same draws, and say how."""
    try:
        regression.require_df(2, "A check of the residuals")
    except NotApplicable as reason:
        left_out |= dict.fromkeys(makers, reason.note)
        makers = {}
    rows = _attempt(makers, left_out)
    if not (checks := {k: x for k, x in rows.items() if isinstance(x, Check)}):
        return rows, simulation.method
    made, method = make(regression, list(checks.values()), simulation)
    rows |= zip(checks, made, strict=True)
    rows = {name: row for name, row in rows.items() if row}
    left_out |= {
        name: Note("The design fixes its value.") for name in checks if name not in rows
    }
    return rows, method


def _thinned(draws: Array) -> Array:
    """Enough for a plot, so that thousands of results stay small."""
    step = 1 + len(draws) // 1000
    return np.sort(draws)[step // 2 :: step].copy()
