"""Several sets of estimates, side by side."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.summary import Summary
from boxdiag.tables.sweep import SideBySide


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SideBySide):
    """The result of `compare`.

    Attributes
    ----------
    params, bse : pandas.DataFrame
        A column for each fit; NaN where a fit lacks the coefficient.
    """

    _limits: list[pd.DataFrame]
    _lines: dict[str, list[str]]

    def summary(self) -> Summary:
        notes = [
            f"{self._largest_move('these fits')} .plot() shows their intervals.",
            "Beneath each estimate is its standard error, or its posterior SD.",
        ]
        if (self.bse == 0).any(axis=None):
            notes.append("An SD is zero where a fit holds it so, as gamma = inf does.")
        if (self.bse == float("inf")).any(axis=None):
            notes.append("Where an SD is inf, the interval in .plot() still holds.")
        blocks = self._blocks({}, self._lines)
        headline = {"No. Fits": str(len(self._limits))}
        return self._summary("Comparison of Estimates", headline, blocks, notes)

    def _panels(self) -> dict[str, Panel]:
        order = self._moves().sort_values(ascending=False, kind="stable").index
        return {str(name): partial(self._intervals, name) for name in order}

    def _intervals(self, name: object, canvas: Canvas) -> None:
        ends = [limits.reindex([name]).to_numpy()[0] for limits in self._limits]
        canvas.intervals(
            self.params.loc[[name]].iloc[0], ends, [*map(str, self.params)]
        )
        canvas.finish(str(name), "estimate and 95% interval", "")
