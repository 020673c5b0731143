"""A table of estimates with a column for each value of a setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from boxdiag.tables.cells import figure
from boxdiag.tables.result import Result

_COLUMNS = 6  # to a block, to fit the page

_Lines = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Result):
    """Posterior means and SDs, with a column for each value of a setting."""

    params: pd.DataFrame
    bse: pd.DataFrame

    def summary_frame(self) -> pd.DataFrame:
        """One row for each coefficient; a ``coef`` and an ``sd`` for each value."""
        frame = pd.concat({"coef": self.params, "sd": self.bse}, axis=1)
        return frame.swaplevel(axis=1).sort_index(axis=1)

    def _largest_move(self, over: str, widths: Sequence[float] | None = None) -> str:
        ranges = self.params.max(axis=1) - self.params.min(axis=1)
        moves = (ranges if widths is None else widths) / self.bse.max(axis=1)
        return (
            f"Over {over} the estimate that moves most is {moves.idxmax()}, by "
            f"{moves.max():.2f} times its largest SD."
        )

    def _blocks(self, above: _Lines, below: _Lines) -> list[list[list[str]]]:
        """Print the means with SDs beneath, between these other lines."""
        grid = self.params.columns
        lines = [(str(grid.name), [f"{x:.4g}" for x in grid]), *above.items()]
        for (name, means), sds in zip(
            self.params.iterrows(), self.bse.to_numpy(), strict=True
        ):
            lines.append((str(name), [figure(x, sds.min(), 3) for x in means]))
            lines.append(("", [f"({figure(x, sds.min(), 3)})" for x in sds]))
        lines += below.items()
        return [
            [[name, *cells[i : i + _COLUMNS]] for name, cells in lines]
            for i in range(0, len(grid), _COLUMNS)
        ]
