"""Box's loop on one page; and the plots of residuals, led by what the checks find."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from boxdiag.core.semiconjugate import combine
from boxdiag.core.sphere import Simulation
from boxdiag.core.validation import NotApplicable, Seed, generator
from boxdiag.criticism import boxcox, ridge
from boxdiag.criticism.collinear import collinearity_notes
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.residual_plots import KEY, ResidualPlots
from boxdiag.criticism.residuals import residual_shape
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.estimation.results.mixture import RobustPosterior
from boxdiag.models.comparison import column_of
from boxdiag.models.criticise import Critic
from boxdiag.plots.figure import choose, draw, matplotlib
from boxdiag.tables.advice import sentences, without_advice
from boxdiag.tables.cells import p_equals
from boxdiag.tables.comparison import Column, Comparison
from boxdiag.tables.report import Page, Report
from boxdiag.tables.result import Result
from boxdiag.tables.verdict import LEVEL

_PANELS_AFTER = 3
_SOME_EVIDENCE = 1.0  # for a power or a curve, above which "all" faults are weighed


@dataclass(frozen=True, eq=False)
class Reviewer(Critic):
    """Also plots and reports on a posterior, beside the `fitted` estimates."""

    fitted: Column

    def first_check(self, n_resamples: int | None, rng: Seed) -> PredictiveCheck | None:
        """Of the model as it was fitted; None if it cannot be checked."""
        return _attempt(lambda: self.check(self.layout, [], None, n_resamples, rng))

    def plot(
        self, post: RobustPosterior, ax: Any, panel: str | None, rng: Seed, **keys: Any
    ) -> Any:
        layout, skipped = self.layout_after(post._adjusted(), **keys)
        check = _attempt(lambda: self.check(layout, skipped, None, None, rng))
        after = f"After allowing for {_nouns(post)}. " if layout.allowed else ""
        return plot_residuals(layout, check, ax, panel, rng, after)

    def report(
        self, post: RobustPosterior, n_resamples: int | None, rng: Seed
    ) -> Report:
        matplotlib("figure")  # before any long work
        check = self.first_check(n_resamples, rng)
        return _report(self, check, post, None, n_resamples, rng)


def plot_residuals(
    layout: Layout,
    check: PredictiveCheck | None,
    ax: Any,
    panel: str | None,
    rng: Seed,
    preface: str = "",
) -> Any:
    """Under a heading that gives the verdict and the culprit."""
    plots = ResidualPlots(layout, check, generator(rng))
    if panel is not None:
        return draw([choose(plots.panels, panel)], ax)
    finding = (
        " ".join(sentences(without_advice(" ".join(check.findings)))[:2])
        if check
        else ""
    )
    return draw([*plots.shown.values()], ax, preface + finding, KEY)


def report(
    fit: Any,
    reviewer: Reviewer,
    prior: Any,
    timing: dict[str, Any],
    n_resamples: int | None,
    rng: Seed,
) -> Report:
    """Criticise the fit, allow for what was found, and check again."""
    matplotlib("figure")  # before any long work
    draws = {"n_resamples": n_resamples, "rng": rng}
    check = _attempt(lambda: fit.predictive_check(prior=prior, **timing, **draws))
    evidence = check.evidence["log_bayes_factor"] if check else {}
    is_wide = any(evidence.get(x, 0) > _SOME_EVIDENCE for x in ("boxcox", "curvature"))
    if timing["order_by"] is None and evidence.get("ar1", 0) > _SOME_EVIDENCE:
        timing = timing | {"order_by": _counted_time(reviewer.layout)}
    post: RobustPosterior | str
    try:
        post = fit.robust_posterior(
            against="all" if is_wide else None, **timing, rng=rng
        )
    except ValueError as reason:  # the options were all accepted above
        post = str(reason)
    bayes = fit if isinstance(fit, Result) else None
    return _report(reviewer, check, post, bayes, n_resamples, rng)


def _counted_time(layout: Layout) -> Any:
    """A regressor that counts time, which a posterior does not take for it unasked."""
    clock = layout.clock
    if not (clock and clock.variable and clock.given.is_unique):
        return None
    return clock.given.to_numpy() if layout.regression.used.all() else None


def _report(
    reviewer: Reviewer,
    check: PredictiveCheck | None,
    post: RobustPosterior | str,
    bayes: Result | None,
    n_resamples: int | None,
    rng: Seed,
) -> Report:
    layout, regression = reviewer.layout, reviewer.layout.regression
    verdict = ["The model cannot be checked."]
    if check:
        verdict = [without_advice(" ".join(check.findings[:2]))]
    columns, after, left = {"as fitted": reviewer.fitted}, layout, None
    units = []
    if isinstance(post, RobustPosterior):
        critic = post._critic
        after, skipped = critic.layout_after(post._adjusted())
        if after.allowed or after.is_mean_only:
            left = _attempt(
                lambda: critic.check(after, skipped, None, n_resamples, rng)
            )
        verdict += [_finding(post), *_what_is_left(check, left)]
        columns["robust"] = column_of(post)
        units = [x for x in post.notes if x.startswith("Coefficients are in the units")]
    elif check:
        verdict.append(without_advice(f"There is no robust estimate. {post}"))

    page = Page(verdict)
    page.add("What are the estimates?", _Estimates.of(columns), notes=units)
    with suppress(NotApplicable):
        panels = ResidualPlots(layout, check, generator(rng)).shown
        page.add_pictures("What do the residuals show?", panels, KEY)
        if left and after.allowed and isinstance(post, RobustPosterior):
            again = ResidualPlots(after, left, generator(rng)).panels
            names = [*again] if left.culprit else [x for x in panels if x in again]
            own = {name: again[name] for name in names[:_PANELS_AFTER]}
            page.add_pictures(f"And after allowing for {_nouns(post)}?", own, "")
    if check:
        page.add("What was checked?", check)
    faults = {*after.allowed, check.culprit if check else None}
    if isinstance(post, RobustPosterior) and (after.allowed or after.is_mean_only):
        page.add("Which faults are real?", post)
    if left and left.pvalue <= LEVEL:
        page.add("What is left?", left)
    if bayes and reviewer.prior:
        page.add("What does the prior say?", bayes)
    fit, simulation = (
        combine(regression, reviewer.prior),
        Simulation.of(n_resamples, rng),
    )
    with suppress(ValueError):
        if "boxcox" in faults:
            test = boxcox.score_test(fit, "two-sided", simulation)
            page.add("Which scale would suit the response?", test, test._panels())
        elif faults & {"skew", "tails"}:
            page.add(
                "What shape have the errors?", residual_shape(regression), ["density"]
            )
        if collinearity_notes(regression):
            shrunk = ridge.ridge_compatibility(fit, None, simulation)
            page.add("How much shrinkage do the data allow?", shrunk, ["trace"])
    subtitle = f"{regression.about.subject['Model']}, on {regression.nobs:,} rows."
    return page.report(f"Regression of {regression.response_name}", subtitle)


class _Estimates(Comparison):
    """The page's title and verdict say all else that a footer would."""

    def _footer(self) -> list[list[str]]:
        return [line for line in super()._footer() if line[0] == "Std. errors"]


def _finding(post: RobustPosterior) -> str:
    """The first note, which has any caution; and any word of two fits."""
    return " ".join(post.notes[: 2 if post.fits else 1])


def _what_is_left(
    check: PredictiveCheck | None, left: PredictiveCheck | None
) -> list[str]:
    if not left:
        if check and check.pvalue <= LEVEL:
            return ["So the robust estimates do not answer that alarm."]
        return []
    size = p_equals(left.pvalue, bool(left._rows["is_bound"].dropna().any()))
    if left.pvalue > LEVEL:
        return [f"With that allowed for, a second check finds nothing left ({size})."]
    return [
        f"With that allowed for, something is still wrong ({size}). {left.findings[1]}"
    ]


def _nouns(post: RobustPosterior) -> str:
    *others, last = [x for x in post._allowances[1] if x != "a prior"] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def _attempt(call: Callable[[], PredictiveCheck]) -> PredictiveCheck | None:
    try:
        return call()
    except NotApplicable:
        return None
