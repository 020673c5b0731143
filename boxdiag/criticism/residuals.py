"""The shape of the residuals, beside the normal one that the model assumes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.criticism.penalised_density import penalised_density
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import figure
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.wording import Note

_SHARES = [0.025, 0.25, 0.5, 0.75, 0.975]
_CELLS = 300
_REACH = 12  # of the picture, in robust SDs about the median


@dataclass(frozen=True, eq=False, repr=False)
class ResidualShape(Result):
    """The standardised residuals' quantiles and density, as shown in a report.

    Attributes
    ----------
    density : pandas.Series
        Good's estimate, on an even grid.
    """

    density: pd.Series
    _quantiles: Array
    _beyond: int

    def summary_frame(self) -> pd.DataFrame:
        rows = [self._quantiles, stats.norm.ppf(_SHARES)]
        return pd.DataFrame(rows, ["residuals", "normal"], _SHARES)

    def summary(self) -> Summary:
        body = [["quantile", *(f"{100 * share:g}%" for share in _SHARES)]] + [
            [name, *(figure(x, decimals=3) for x in values)]
            for name, *values in self.summary_frame().itertuples()
        ]
        notes = [
            Note(
                "Residuals are in their own SDs. The picture is Good's density "
                "estimate.",
                "predictive_check() says whether its shape could be chance.",
            )
        ]
        headline = {"Rows off the picture": f"{self._beyond:,}"}
        return self._summary("Shape of the Residuals", headline, [body], notes)

    def _panels(self) -> dict[str, Panel]:
        return {"density": self._draw}

    def _draw(self, canvas: Canvas) -> None:
        x = self.density.index
        canvas.density(x, self.density, "residuals")
        canvas.density(x, stats.norm.pdf(x), "normal", color=QUIET, linestyle="--")
        canvas.finish("Do the residuals look normal?", "residual, in SDs", "density")


def residual_shape(regression: Regression) -> ResidualShape:
    """Estimate the density of the standardised residuals."""
    regression.require_df(2, "The residuals' density")
    room = 1 - regression.leverage
    z = regression.direction[room > 0] * np.sqrt(regression.df_resid / room[room > 0])
    spread = np.clip(stats.iqr(z, scale="normal"), 0.05, 1)
    width = 0.7 * spread * len(z) ** (-1 / 9)  # the rate that suits this penalty
    near = z[np.abs(z - np.median(z)) <= _REACH * spread]
    ends = near.min() - 4 * width, near.max() + 4 * width
    counts, edges = np.histogram(near, _CELLS, ends)
    cell = edges[1] - edges[0]
    heights = penalised_density(counts, width / cell) * len(near) / len(z) / cell
    return ResidualShape(
        _about=regression.about,
        method="penalised likelihood",
        density=pd.Series(heights, edges[1:] - cell / 2),
        _quantiles=np.quantile(z, _SHARES),
        _beyond=len(z) - len(near),
    )
