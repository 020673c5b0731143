"""Which results go in a report, and in what order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from boxdiag.core.validation import NotApplicable, Seed
from boxdiag.criticism.residuals import residual_shape
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.models.adapter import source_of
from boxdiag.models.comparison import compare
from boxdiag.plots.figure import matplotlib
from boxdiag.tables.report import Report
from boxdiag.tables.result import Result
from boxdiag.tables.verdict import LEVEL

_ROBUST = "What if some rows are bad, or the errors are uneven?"


def report(
    fit: Any, prior: Any, timing: dict[str, Any], n_resamples: int | None, rng: Seed
) -> Report:
    """Criticise the fit, and then estimate in ways that allow for what was found."""
    matplotlib("figure")  # before any long work
    draws = {"n_resamples": n_resamples, "rng": rng}
    check: PredictiveCheck | str
    try:
        check = made = fit.predictive_check(prior=prior, **timing, **draws)
        verdict = made.findings
        alarms = made.summary_frame()["pvalue_adjusted"] <= LEVEL
    except NotApplicable as reason:
        check, verdict, alarms = str(reason), ["The model cannot be checked."], {}
    test = partial(fit.score_test, **draws)
    robust = partial(fit.robust_posterior, rng=rng)
    ridge = partial(fit.ridge_compatibility, **draws)
    shape = partial(residual_shape, source_of(fit).regression)
    calls: dict[str, Callable[[], Result]] = {
        "What do the residuals look like?": shape,
        "Would another scale suit the response?": partial(test, "boxcox"),
        "Are neighbouring errors correlated?": partial(test, "ar1", **timing),
        "Is one row bad?": partial(test, "outlier"),
        "How much shrinkage do the data allow?": ridge,
        _ROBUST: partial(robust, **timing),
    }
    if alarms.get("boxcox"):
        calls["What if the scale is wrong?"] = partial(robust, against="boxcox")
    if alarms.get("ar1"):
        calls["What if errors are correlated?"] = partial(
            robust, against="ar1", **timing
        )

    sections: dict[str, Result | str] = {
        "Do the data call the model into question?": check
    }
    if isinstance(fit, Result):
        sections["What does the model say?"] = fit
    for heading, call in calls.items():
        try:
            sections[heading] = call()
        except ValueError as reason:  # the options were all accepted above
            sections[heading] = str(reason)
    columns = {
        "as fitted": fit,
        "ridge": sections["How much shrinkage do the data allow?"],
        "robust": sections[_ROBUST],
        "any power": sections.get("What if the scale is wrong?", ""),
        "correlated": sections.get("What if errors are correlated?", ""),
    }
    estimates = compare({k: x for k, x in columns.items() if not isinstance(x, str)})
    sections["How do the estimates compare?"] = estimates
    return Report.of(f"Regression of {fit.model.endog_names}", verdict, sections)
