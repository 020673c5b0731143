"""The checks and plots of a fit, before and after a posterior has adjusted its data."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from boxdiag.core.validation import NotApplicable, Seed, generator
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.residual_plots import KEY, ResidualPlots
from boxdiag.criticism.table import PredictiveCheck
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.models.methods.checks import Critic
from boxdiag.plots.figure import choose, draw, matplotlib
from boxdiag.tables.comparison import Column
from boxdiag.wording import Note, joined


class Stage(NamedTuple):
    """Some data; their check, if they can be checked; and what has been allowed for."""

    layout: Layout
    check: PredictiveCheck | None
    allowed: str = ""

    @property
    def findings(self) -> list[Note]:
        """The verdict and the culprit."""
        notes = self.check._gist if self.check else []
        return [note.without_advice() for note in notes]


@dataclass(frozen=True, eq=False)
class Reviewer(Critic):
    """Also plots the residuals, and holds the estimates as they were `fitted`."""

    fitted: Column

    def stage(
        self,
        post: RobustPosterior | None,
        n_resamples: int | None,
        rng: Seed,
        **keys: Any,
    ) -> Stage:
        """After this posterior; or, with none, as the model was fitted."""
        layout, skipped, allowed = self.layout, list[str](), ""
        if post is not None:
            layout, skipped = self.layout_after(post._adjusted(), **keys)
            *others, last = post._allowances.allowed or ["no fault"]
            allowed = f"{', '.join(others)} and {last}" if others else last
        try:
            check = self.check(layout, skipped, None, n_resamples, rng)
        except NotApplicable:
            check = None
        return Stage(layout, check, allowed)

    def plots(self, stage: Stage, rng: Seed) -> ResidualPlots:
        frame = self.columns.frame
        return ResidualPlots(stage.layout, stage.check, frame, generator(rng))

    def plot(
        self,
        post: RobustPosterior | None,
        ax: Any,
        panel: str | None,
        rng: Seed,
        **keys: Any,
    ) -> Any:
        """Under a heading that gives the verdict and the culprit."""
        matplotlib("figure")  # before any long work
        plots = self.plots(stage := self.stage(post, None, rng, **keys), rng)
        if panel is not None:
            return draw([choose(plots.panels, panel)], ax)
        after = f"After allowing for {stage.allowed}." if stage.layout.allowed else ""
        heading = joined(after, *map(str, stage.findings))
        return draw([*plots.shown.values()], ax, heading, KEY)
