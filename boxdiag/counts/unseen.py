"""The Good-Turing estimate of the chance of a kind that has not yet been seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.counts.cells import about, cell_rows, read_counts
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import figure
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class GoodTuring(Result):
    """The result of `good_turing`.

    Attributes
    ----------
    prob_unseen, prob_unseen_se : float
        The chance that the next item is of a new kind, and its standard error.
    probabilities : pandas.Series
        The smoothed probability of each kind that was seen. With `prob_unseen`, they
        sum to one.
    """

    prob_unseen: float
    prob_unseen_se: float
    probabilities: pd.Series
    _counts: pd.Series

    def summary_frame(self) -> pd.DataFrame:
        shares = self._counts.to_numpy() / self._counts.sum()
        smoothed = self.probabilities.to_numpy()
        return self._counts.to_frame().assign(observed=shares, smoothed=smoothed)

    def summary(self) -> Summary:
        headline = {
            "P(unseen)": figure(self.prob_unseen),
            "Std. Error": figure(self.prob_unseen_se),
            "No. Seen Once": str((self._counts == 1).sum()),
        }
        finding = (
            f"About 1 in {1 / self.prob_unseen:.3g} future items will be of a new kind"
            if self.prob_unseen
            else "No kind was seen just once, so new ones are too rare to measure"
        )
        notes = [
            f"{finding}, if they are drawn as these were. plot() shows the smoothing."
        ]
        body = cell_rows(self.summary_frame())
        return self._summary("Good-Turing Estimate", headline, [body], notes)

    def _panels(self) -> dict[str, Panel]:
        return {"discounts": self._discounts}

    def _discounts(self, canvas: Canvas) -> None:
        frame = self.summary_frame().drop_duplicates("count")
        canvas.curve([1, frame["count"].max()], [1, 1], color=QUIET)
        canvas.points(frame["count"], frame["smoothed"] / frame["observed"])
        canvas.finish(
            "How much do the kinds give up to the unseen?",
            "times seen",
            "smoothed over observed",
            log_x=frame["count"].max() > 20,
        )


def good_turing(counts: Any) -> GoodTuring:
    """Estimate the chance that the next item is of a kind that has not been seen.

    Parameters
    ----------
    counts : array_like, dict or pandas.Series
        How often each kind was seen, such as a column's ``value_counts()``. A kind
        with a count of zero is among the unseen.

    Returns
    -------
    GoodTuring
        With `prob_unseen`, and smoothed `probabilities` for the other kinds.

    Notes
    -----
    If n[r] kinds were each seen r times among N items, then ``prob_unseen`` is
    ``n[1] / N``, and each of those kinds has a probability in proportion to::

        (r + 1) n[r + 1] / n[r]

    Where that ratio is no different from a power law's, the power law is used.

    Examples
    --------
    >>> import pandas as pd
    >>> import boxdiag as bd
    >>> letters = pd.Series(list("abracadabra"))
    >>> round(bd.counts.good_turing(letters.value_counts()).prob_unseen, 4)
    0.1818
    """
    counts = read_counts(counts)
    counts, total = counts[counts > 0], counts.sum()
    times, which, kinds = np.unique(counts, return_inverse=True, return_counts=True)
    once, twice = (np.count_nonzero(counts == r) for r in (1, 2))
    adjusted = _adjusted(times.astype(float), kinds)[which]
    smoothed = adjusted / adjusted.sum() * (1 - once / total)
    return GoodTuring(
        _about=about(counts),
        method="Good-Turing",
        prob_unseen=float(once / total),
        prob_unseen_se=float(np.sqrt(once * (1 - once / total) + 2 * twice) / total),
        probabilities=pd.Series(smoothed, counts.index, name="smoothed"),
        _counts=counts,
    )


def _adjusted(r: Array, n: Array) -> Array:
    """The adjusted count for each r, by the method known as Simple Good-Turing."""
    if len(r) == 1:
        return r
    # Each n is spread over the gap around its r, where no kind has that count.
    gaps = np.diff(r, prepend=0)
    density = 2 * n / (gaps + np.r_[gaps[1:], gaps[-1]])
    # A slope above -1 would add to the counts, as it does with a few common kinds.
    slope = min(np.polyfit(np.log(r), np.log(density), 1)[0], -1)
    smooth = (r + 1) * (1 + 1 / r) ** slope
    next_up = np.r_[np.where(gaps[1:] == 1, n[1:], 0), 0]
    raw = (r + 1) * next_up / n
    error = (r + 1) / n * np.sqrt(next_up * (1 + next_up / n))
    differs = (next_up > 0) & (np.abs(raw - smooth) > 1.96 * error)
    return np.where(np.logical_and.accumulate(differs), raw, smooth)
