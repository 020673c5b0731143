"""What a robust posterior says of each row, and of two competing fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.estimation.results.fit import Fit
from boxdiag.estimation.results.predicting import Predicts
from boxdiag.plots.canvas import Canvas
from boxdiag.tables.cells import figure, probability, share
from boxdiag.tables.paragraph import rows_named
from boxdiag.wording import Note, caution, label

Body = list[list[str]]
_ROWS_SHOWN = 12
_MOST_SDS = 20  # of a plot of residuals


@dataclass(frozen=True, eq=False, repr=False)
class ByRow(Predicts):
    """`RobustPosterior` describes these attributes."""

    prob_bad: pd.Series
    n_bad: float
    weights: pd.Series
    fits: tuple[Fit, ...]
    _modes_heading: ClassVar[str] = "posterior mode"
    _two_fits: ClassVar[str] = (
        "The data support two different fits, and the posterior mean may describe "
        "neither."
    )

    @cached_property
    def fittedvalues(self) -> pd.Series:
        return self.predict()

    @cached_property
    def resid(self) -> pd.Series:
        return self._given.regression.response - self.fittedvalues

    def _two_fits_notes(self) -> list[Note]:
        if not self.fits:
            return []
        first, second = (fit.far_rows for fit in self.fits)
        own = {
            "first": first[~first.isin(second)],
            "second": second[~second.isin(first)],
        }
        differences = (
            f"Only the {name} fit has a large residual for {rows_named(rows)}."
            for name, rows in own.items()
            if len(rows)
        )
        finding = " ".join([self._two_fits, *differences])
        return [caution(finding, "Report both fits; they are in .fits.")]

    def _suspects(self) -> tuple[list[Body], Note]:
        if not (count := int((self.prob_bad > 0.5).sum())):
            if not self.n_bad:
                return [], Note("The model allows no outliers.")
            return [], Note(
                "No observation has an outlier probability above 0.5. The highest is "
                f"{probability(self.prob_bad.max())}, for row "
                f"{label(self.prob_bad.idxmax())}."
            )
        columns = self.prob_bad, self.resid, self.weights
        rows = pd.DataFrame(np.column_stack(columns), self.resid.index)
        order = np.lexsort([-np.abs(rows[1]), -rows[0].round(3)])
        shown = rows.iloc[np.sort(order[: min(count, _ROWS_SHOWN)])]
        body = [["observation", "P(outlier)", "residual", "weight"]] + [
            [label(name), share(p), figure(resid), share(weight)]
            for name, p, resid, weight in shown.itertuples()
        ]
        finding = f"{count:,} observations have" if count > 1 else "One observation has"
        advice = f"The table shows {_ROWS_SHOWN} of them; .prob_bad has them all."
        finding += " an outlier probability above 0.5."
        return [body], Note(finding, advice if count > _ROWS_SHOWN else "")

    def _both_fits(self) -> Body:
        frame = pd.concat(
            [x for fit in self.fits for x in (fit.params, fit.bse)], axis=1
        )
        body = [[self._modes_heading, "first", "sd", "second", "sd"]]
        for name, a, sd_a, b, sd_b in frame.itertuples():
            pairs = (a, sd_a), (sd_a, sd_a), (b, sd_b), (sd_b, sd_b)
            body.append([str(name), *(figure(*pair) for pair in pairs)])
        first, second = self.fits
        body.append(["sigma", figure(first.sigma), "", figure(second.sigma), ""])
        return [
            *body,
            ["probability", f"{first.chance:.2f}", "", f"{second.chance:.2f}", ""],
        ]

    def _probs(self, canvas: Canvas) -> None:
        positions = np.flatnonzero(self._given.regression.used) + 1
        self._by_row(canvas, positions, self.prob_bad)
        canvas.finish(
            "Outlier probabilities", "position in the data", "posterior probability"
        )

    def _weights(self, canvas: Canvas) -> None:
        """Plot each row's weight against its residual, as in Box's Fig. 4."""
        z = self.resid.to_numpy() * self._given.regression.root_weights
        z /= self._posterior.sigma
        self._by_row(canvas, z.clip(-_MOST_SDS, _MOST_SDS), self.weights)
        cut = f", cut off at {_MOST_SDS}" if np.any(np.abs(z) > _MOST_SDS) else ""
        canvas.finish("Weight of each observation", f"residual, in SDs{cut}", "weight")

    def _by_row(self, canvas: Canvas, x: Array, y: pd.Series) -> None:
        """Plot a share for each row, and name the suspect rows."""
        canvas.points(x, y)
        canvas.span(0, 1)
        probs = self.prob_bad.to_numpy()
        suspect = np.argsort(-probs)[: min(np.sum(probs > 0.5), _ROWS_SHOWN)]
        canvas.label_points(x[suspect], y.iloc[suspect], y.index[suspect])
