"""What each discrepancy does to each coefficient."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import TINY
from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.summary import Summary
from boxdiag.tables.sweep import SideBySide
from boxdiag.wording import About

# A fault matters if leaving it out moves an estimate by so many SDs, or changes an SD
# by this factor.
_MOVE, _FACTOR = 0.5, 1.2


@dataclass(frozen=True, eq=False, repr=False)
class LeftOut(SideBySide):
    """The result of ``robust_posterior(against=[...]).sensitivity()``.

    Attributes
    ----------
    params, bse : pandas.DataFrame
        Posterior means and SDs. The first column is the posterior itself, the last
        allows for nothing, and each between leaves out one discrepancy.
    moves : pandas.DataFrame
        Each mean less the first column's, over the first column's SD.
    """

    moves: pd.DataFrame
    _faults: list[str]  # that the columns between leave out

    @classmethod
    def of(
        cls,
        about: About,
        method: str,
        columns: dict[str, tuple[pd.Series, pd.Series]],
        faults: list[str],
    ) -> Self:
        params, bse = (
            pd.concat(x, axis=1, keys=list(columns))
            for x in zip(*columns.values(), strict=True)
        )
        moves = params.sub(params.iloc[:, 0], axis=0).div(bse.iloc[:, 0], axis=0)
        return cls(about, method, params, bse, moves, faults)

    def summary(self) -> Summary:
        *singles, plain = self.params.columns[1:]
        notes = [
            self._effect(column, f"Leaving out {fault}")
            for column, fault in zip(singles, self._faults, strict=True)
        ]
        notes.append(self._effect(plain, "Allowing for nothing"))
        notes.append(
            "Posterior means, with SDs beneath. When one fault is left out, the others "
            "may take up its part."
        )
        headline = {"No. Left Out": str(self.params.shape[1] - 2)}
        return self._summary(
            "Sensitivity to Each Fault", headline, self._blocks({}, {}), notes
        )

    def _effect(self, column: str, subject: str) -> str:
        """The largest change in an estimate, and the largest in an SD."""
        known = self.moves[column].notna().to_numpy()
        own, other = (self.params[x][known] for x in (self.params.columns[0], column))
        moves = self.moves[column][known].abs()
        ratios = (self.bse[column] / self.bse.iloc[:, 0])[known]
        j, k = moves.argmax(), np.abs(np.log(ratios)).argmax()
        parts = []
        if moves.iloc[j] >= _MOVE:
            change = abs(other.iloc[j] - own.iloc[j]) / max(abs(own.iloc[j]), TINY)
            size = f", or {100 * change:.2g}% of its value" if change < 0.995 else ""
            parts.append(f"moves {moves.index[j]} by {moves.iloc[j]:.1f} SDs{size}")
        if abs(np.log(ratios.iloc[k])) >= np.log(_FACTOR):
            parts.append(
                f"multiplies the SD of {ratios.index[k]} by {ratios.iloc[k]:.2f}"
            )
        if not parts:
            return (
                f"{subject} hardly matters: no estimate moves by {_MOVE:g} "
                f"SDs, and no SD changes by {_FACTOR - 1:.0%}."
            )
        return f"{subject} {', and '.join(parts)}."

    def _panels(self) -> dict[str, Panel]:
        return {"estimates": self._estimates}

    def _estimates(self, canvas: Canvas) -> None:
        canvas.dots(
            self.moves.iloc[:, 1:].T.to_numpy(),
            [*self.moves.columns[1:]],
            self.moves.index,
        )
        canvas.rule(0)
        canvas.finish("Which faults matter?", "move from the posterior, in its SDs", "")
