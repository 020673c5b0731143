"""Box's loop on one page: which results go in a report, and in what order."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from boxdiag.core.conjugate.semiconjugate import combine
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.validation import NotApplicable, Refusal, Seed
from boxdiag.criticism import boxcox, ridge
from boxdiag.criticism.collinear import collinearity_notes
from boxdiag.criticism.residual_plots import KEY
from boxdiag.criticism.residuals import residual_shape
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.models.methods.comparison import column_of
from boxdiag.models.reports.review import Reviewer, Stage
from boxdiag.plots.figure import matplotlib
from boxdiag.tables.cells import p_equals
from boxdiag.tables.comparison import Comparison
from boxdiag.tables.report import Page, Report
from boxdiag.tables.result import Result
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note

_PANELS_AFTER = 3
_SOME_EVIDENCE = 1.0  # for a fault that the default leaves out, to have it weighed
_ALL_FAULTS = (
    "A second model, under all faults, also weighs a power of the response and curves."
)
_HEADINGS = "Which faults are real?", "And with a power and curves too?"


@dataclass(frozen=True, eq=False)
class Reporter(Reviewer):
    """Criticises a fit, allows for what was found, and checks again."""

    def report_on_fit(
        self, fit: Any, timing: dict[str, Any], n_resamples: int | None, rng: Seed
    ) -> Report:
        matplotlib("figure")  # before any long work
        before = self.stage(None, n_resamples, rng)
        evidence = before.check.evidence["log_bayes_factor"] if before.check else {}
        suspects = {x for x, log in evidence.items() if log > _SOME_EVIDENCE}
        post, fuller, refusal = None, None, ""
        try:
            post = fit.robust_posterior(**timing, rng=rng)
            if suspects & {"boxcox", "curvature"}:
                fuller = fit.robust_posterior(against="all", **timing, rng=rng)
        except Refusal as reason:
            refusal = reason.note.finding
        except ValueError as reason:  # the options were all accepted above
            refusal = str(reason)
        bayes = fit if isinstance(fit, Result) and self.prior else None
        return self._report(before, post, n_resamples, rng, fuller, bayes, refusal)

    def report(
        self, post: RobustPosterior, n_resamples: int | None, rng: Seed
    ) -> Report:
        matplotlib("figure")
        return self._report(self.stage(None, n_resamples, rng), post, n_resamples, rng)

    def _report(
        self,
        before: Stage,
        post: RobustPosterior | None,
        n_resamples: int | None,
        rng: Seed,
        fuller: RobustPosterior | None = None,
        bayes: Result | None = None,
        refusal: str = "",
    ) -> Report:
        """`fuller` also weighs a power and curves, and is the one checked again."""
        verdict = [before.findings or [Note("The model cannot be checked.")]]
        columns, after = {"as fitted": self.fitted}, None
        if post:
            columns["robust"] = column_of(post)
            verdict.append([x.without_advice() for x in post._gist])
            if fuller:
                columns["all faults"] = column_of(fuller)
                verdict.append(
                    [Note(_ALL_FAULTS), *(x.without_advice() for x in fuller._gist)]
                )
            # A prior that was given only to be checked is checked again.
            again = replace((fuller or post)._critic, prior=self.prior)
            after = again.stage(fuller or post, n_resamples, rng)
            if not (after.layout.allowed or after.layout.is_mean_only):
                after = None
            verdict += filter(None, [_what_is_left(before, after)])
        elif before.check:
            verdict.append([Note(f"There is no robust estimate. {refusal}")])

        page = Page(verdict)
        page.add("What are the estimates?", _Estimates.of(columns))
        with suppress(NotApplicable):
            self._add_pictures(page, before, after, rng)
        if before.check:
            page.add("What was checked?", before.check)
        for heading, own in zip(_HEADINGS, (post, fuller), strict=True):
            if own and after:
                page.omit(
                    Note(own._beside()[1])
                )  # it is of a column that the page lacks
                page.add(heading, own)
        if after and after.check and after.check.pvalue <= LEVEL:
            page.omit(after.check._gist[0])
            page.add("What is left?", after.check)
        if bayes:
            page.add("What does the prior say?", bayes)
        faults = {
            before.check and before.check.culprit,
            *(after.layout.allowed if after else ()),
        }
        with suppress(ValueError):
            for heading, result in self._asides(
                faults, Simulation.of(n_resamples, rng)
            ):
                page.add(heading, result, result._panels())
        fit = self.layout.regression
        subtitle = f"{fit.about.subject['Model']}, on {fit.nobs:,} rows."
        return page.report(f"Regression of {fit.response_name}", subtitle)

    def _add_pictures(
        self, page: Page, before: Stage, after: Stage | None, rng: Seed
    ) -> None:
        panels = self.plots(before, rng).shown
        page.add_pictures("What do the residuals show?", panels, KEY)
        if after and after.check and after.layout.allowed:
            again = self.plots(after, rng).panels
            names = (
                [*again] if after.check.culprit else [x for x in panels if x in again]
            )
            own = {name: again[name] for name in names[:_PANELS_AFTER]}
            page.add_pictures(f"And after allowing for {after.allowed}?", own, "")

    def _asides(
        self, faults: set[Any], simulation: Simulation
    ) -> Iterator[tuple[str, Result]]:
        """The sections that bear only on some data."""
        regression = self.layout.regression
        fit = combine(regression, self.prior)
        if "boxcox" in faults:
            test = boxcox.score_test(fit, "two-sided", simulation)
            yield "Which scale would suit the response?", test
        elif faults & {"skew", "tails"}:
            yield "What shape have the errors?", residual_shape(regression)
        if collinearity_notes(regression):
            shrunk = ridge.ridge_compatibility(fit, None, simulation)
            yield "How much shrinkage do the data allow?", shrunk


class _Estimates(Comparison):
    """The page's title and verdict say all else that a footer would."""

    def _footer(self) -> list[list[str]]:
        return [["Std. errors", *(x.says.errors for x in self._columns.values())]]


def _what_is_left(before: Stage, after: Stage | None) -> list[Note]:
    if not (left := after and after.check):
        alarms = before.check and before.check.pvalue <= LEVEL
        return (
            [Note("So the robust estimates do not answer that alarm.")]
            if alarms
            else []
        )
    size = p_equals(left.pvalue, bool(left._rows["is_bound"].dropna().any()))
    if left.pvalue > LEVEL:
        return [
            Note(f"With that allowed for, a second check finds nothing left ({size}).")
        ]
    return [
        Note(f"With that allowed for, something is still wrong ({size})."),
        left._findings[1],
        *left._provisos,
    ]
