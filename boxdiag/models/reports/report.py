"""A fit's residual plots and one-page report, before and after a posterior."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from boxdiag.core.conjugate.semiconjugate import combine
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.validation import NotApplicable, Refusal, Seed, generator
from boxdiag.criticism import boxcox, ridge
from boxdiag.criticism.collinear import collinearity_notes
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.residual_plots import ENVELOPE_CAPTION, ResidualPlots
from boxdiag.criticism.residuals import residual_shape
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.models.methods.checks import Critic
from boxdiag.models.methods.comparison import column_of
from boxdiag.models.reports import statements
from boxdiag.models.robustness.analyses import MIN_LOG_BAYES_FACTOR, robustness
from boxdiag.models.robustness.focus import Focus
from boxdiag.models.robustness.result import Robustness
from boxdiag.plots.figure import choose, draw, matplotlib
from boxdiag.tables.comparison import Comparison, FitColumn
from boxdiag.tables.report import Report, ReportBuilder
from boxdiag.tables.result import Result
from boxdiag.tables.verdict import ALPHA
from boxdiag.wording import Note, and_list, joined

_PANELS_AFTER = 3
_HEADINGS = (
    "Departures from the model",
    "Departures, with a transformation and nonlinearity considered",
)


class Stage(NamedTuple):
    """A data set, its check if it has one, and the departures allowed for so far."""

    layout: Layout
    check: PredictiveCheck | None
    allowed: str = ""


@dataclass(frozen=True, eq=False)
class Reporter(Critic):
    """A critic that also plots and reports, and holds the `fitted` estimates."""

    fitted: FitColumn
    formula: str

    def stage(
        self,
        post: RobustPosterior | None,
        n_resamples: int | None,
        rng: Seed,
        **keys: Any,
    ) -> Stage:
        """Check the data as adjusted by a posterior or, with none, as fitted."""
        layout, skipped, allowed = self.layout, list[str](), ""
        if post is not None:
            layout, skipped = self.layout_after(post._data_to_check(), **keys)
            allowed = and_list(post._allowances.allowed or ["no departure"])
        try:
            check = self.check(layout, skipped, None, n_resamples, rng)
        except NotApplicable:
            check = None
        return Stage(layout, check, allowed)

    def plots(
        self, stage: Stage, rng: Seed, stated: Sequence[str] = ()
    ) -> ResidualPlots:
        frame = self.columns.frame
        return ResidualPlots(stage.layout, stage.check, frame, generator(rng), stated)

    def plot(
        self,
        post: RobustPosterior | None,
        ax: Any,
        panel: str | None,
        rng: Seed,
        **keys: Any,
    ) -> Any:
        """Plot the residuals, under a heading with the verdict and the culprit."""
        matplotlib("figure")  # before any long work
        plots = self.plots(stage := self.stage(post, None, rng, **keys), rng)
        if panel is not None:
            return draw([choose(plots.panels, panel)], ax)
        after = f"After allowing for {stage.allowed}." if stage.layout.allowed else ""
        notes = statements.of_check(stage.check, []) if stage.check else []
        heading = joined(after, *map(str, notes))
        return draw([*plots.shown.values()], ax, heading, ENVELOPE_CAPTION)

    def report_on_fit(
        self, fit: Any, timing: dict[str, Any], n_resamples: int | None, rng: Seed
    ) -> Report:
        matplotlib("figure")  # before any long work
        before = self.stage(None, n_resamples, rng)
        evidence = before.check.evidence["log_bayes_factor"] if before.check else {}
        suspects = {x for x, log in evidence.items() if log > MIN_LOG_BAYES_FACTOR}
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
        focus, found = self.layout.focus, None
        if isinstance(focus, Focus):
            found = robustness(focus, self.layout, timing, rng, post)
        return self._report(
            before, post, n_resamples, rng, fuller, bayes, refusal, found
        )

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
        found: Robustness | None = None,
    ) -> Report:
        """Build the page. `fuller` adds a power and curves, and is checked again."""
        stated = [
            *statements.likely_departures(post),
            *statements.likely_departures(fuller),
        ]
        verdict = [statements.of_check(before.check, stated)]
        columns, after = {"original fit": self.fitted}, None
        if post:
            columns["robust"] = column_of(post)
            verdict.append(statements.of_posterior(post, before.check))
            if fuller:
                columns["all departures"] = column_of(fuller)
                verdict.append(statements.of_fuller(fuller, post))
            # A prior that was given only to be checked is checked again.
            again = replace((fuller or post)._critic, prior=self.prior)
            after = again.stage(fuller or post, n_resamples, rng)
            if not (after.layout.allowed or after.layout.is_mean_only):
                after = None
            left = statements.of_second_check(before.check, after and after.check)
            verdict += [left] if left else []
        elif before.check:
            verdict.append([Note(f"There is no robust estimate. {refusal}")])

        page = ReportBuilder([[Note(found.finding)], *verdict] if found else verdict)
        if found:
            page.add("Robustness of the conclusion", found, found._panels())
        page.add("Estimates", _Estimates.of(columns))
        with suppress(NotApplicable):
            self._add_pictures(page, before, after, stated, rng)
        if before.check:
            page.omit(before.check._main_notes[0])
            page.add("Predictive check", before.check)
        for heading, posterior in zip(_HEADINGS, (post, fuller), strict=True):
            if posterior and after:
                # This note refers to a column that the page lacks.
                page.omit(Note(posterior._beside()[1]))
                page.add(heading, posterior)
        if after and after.check and after.check.pvalue <= ALPHA:
            page.omit(after.check._main_notes[0])
            page.add("Predictive check after adjustment", after.check)
        if bayes:
            page.add("Prior and posterior", bayes)
        culprit = before.check and before.check.culprit
        departures = {culprit, *(after.layout.allowed if after else ())}
        with suppress(ValueError):
            simulation = Simulation.of(n_resamples, rng)
            for heading, result in self._optional_sections(departures, simulation):
                page.add(heading, result, result._panels())
        fit = self.layout.regression
        subtitle = f"{fit.about.subject['Model']}, on {fit.nobs:,} observations."
        if self.formula:
            subtitle = f"{self.formula}; {subtitle}"
        return page.report(f"Regression of {fit.response_name}", subtitle)

    def _add_pictures(
        self,
        page: ReportBuilder,
        before: Stage,
        after: Stage | None,
        stated: list[str],
        rng: Seed,
    ) -> None:
        panels = self.plots(before, rng, stated).shown
        page.add_pictures("Residual plots", panels, ENVELOPE_CAPTION)
        if after and after.check and after.layout.allowed:
            again = self.plots(after, rng).panels
            common = [x for x in panels if x in again]
            names = [*again] if after.check.culprit else common
            shown = {name: again[name] for name in names[:_PANELS_AFTER]}
            page.add_pictures(
                f"Residuals after allowing for {after.allowed}", shown, ""
            )

    def _optional_sections(
        self, departures: set[Any], simulation: Simulation
    ) -> Iterator[tuple[str, Result]]:
        """Yield the sections that apply only to some data."""
        regression = self.layout.regression
        fit = combine(regression, self.prior)
        if "boxcox" in departures:
            test = boxcox.score_test(fit, "two-sided", simulation)
            yield "Box-Cox transformation of the response", test
        elif departures & {"skew", "tails"}:
            yield "Distribution of the errors", residual_shape(regression)
        if collinearity_notes(regression):
            shrunk = ridge.ridge_compatibility(fit, None, simulation)
            yield "Ridge shrinkage compatible with the data", shrunk


class _Estimates(Comparison):
    """A comparison with a short footer, since the page's verdict says the rest."""

    def _footer(self) -> list[list[str]]:
        return [
            ["Covariance Type", *(x.allowances.errors for x in self._columns.values())]
        ]
