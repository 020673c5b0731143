"""The responses that a model and its prior predict, before the data are seen."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.validation import whole_number
from boxdiag.plots.canvas import ALERT, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import figure
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.wording import Note, listing

_MAX_NUMBERS = 10**8  # draws times rows, which is 800 MB
_DRAWS, _USUAL_NUMBERS = 1000, 2 * 10**7  # unasked; and the limit on those times rows
_CURVES, _POINTS = 40, 200  # draws in the picture, and quantiles of each
_MEASURES: dict[str, Any] = {
    "mean": np.mean,
    "SD": np.std,
    "least": np.min,
    "greatest": np.max,
}


@dataclass(frozen=True, eq=False, repr=False)
class PriorPredictive(Result):
    """The result of ``prior_predictive()``.

    Attributes
    ----------
    draws : pandas.DataFrame
        A row for each draw, and a column for each row of the data, by its label.
    observed : pandas.Series
        The response.
    """

    draws: pd.DataFrame
    observed: pd.Series
    _held: str

    def summary_frame(self) -> pd.DataFrame:
        rows = {
            name: [
                f(self.observed.to_numpy()),
                *np.quantile(self._drawn(name), [0.5, 0.025, 0.975]),
            ]
            for name, f in _MEASURES.items()
        }
        return pd.DataFrame(rows, ["observed", "median", "lower", "upper"]).T

    def summary(self) -> Summary:
        frame = self.summary_frame()
        body = [["", "observed", "predicted", "[0.025", "0.975]"]]
        body += [[name, *map(figure, row)] for name, *row in frame.itertuples()]
        # What is held at its estimate differs from it by rounding error.
        slack = 1e-9 * frame.loc["SD", "observed"]
        is_within = frame["observed"].between(
            frame["lower"] - slack, frame["upper"] + slack
        )
        finding = "Each of these lies within what the prior predicts."
        if not is_within.all():
            finding = (
                f"Outside what the prior predicts: {listing(frame.index[~is_within])}."
            )
        note = Note(finding, "predictive_check() gives a p-value.")
        headline = {"No. Draws": f"{len(self.draws):,}"}
        return self._summary("Prior Predictive", headline, [body], [note, self._held])

    def _drawn(self, measure: str) -> Array:
        return _MEASURES[measure](self.draws.to_numpy(), axis=1)

    def _panels(self) -> dict[str, Panel]:
        return {"responses": self._responses, "SD": partial(self._measure, "SD")}

    def _responses(self, canvas: Canvas) -> None:
        shares = np.linspace(0, 1, min(len(self.observed), _POINTS))
        drawn = np.quantile(self.draws[:_CURVES], shares, axis=1).T
        for i, values in enumerate(drawn):
            canvas.curve(
                values, shares, "" if i else "from the prior", alpha=0.3, lw=0.8
            )
        canvas.curve(
            np.quantile(self.observed, shares), shares, "observed", ALERT, lw=2
        )
        canvas.finish(
            "Does the prior predict data like these?",
            str(self.observed.name),
            "share of the rows below",
        )

    def _measure(self, name: str, canvas: Canvas) -> None:
        observed = _MEASURES[name](self.observed.to_numpy())
        beyond = (
            ", off the scale" if canvas.histogram(self._drawn(name), observed) else ""
        )
        canvas.finish(
            f"Does it predict the response's {name}?",
            f"observed: {observed:.3g}{beyond}",
            "from the prior",
        )


def prior_predictive(
    fit: Conjugate, size: int | None, rng: np.random.Generator
) -> PriorPredictive:
    """Whatever has a flat prior is held at its estimate."""
    data, prior = fit.regression, fit.prior
    if prior.is_flat:
        raise ValueError(
            "A flat prior predicts nothing. Give prior=boxdiag.Prior(...)."
        )
    if size is None:
        size = int(np.clip(_USUAL_NUMBERS / data.nobs, 1, _DRAWS))
    if (size := whole_number("size", size, 1)) > (most := _MAX_NUMBERS // data.nobs):
        raise ValueError(
            f"{size:,} draws of {data.nobs:,} rows would take too much memory. Ask for "
            f"size={most} or fewer."
        )
    sigmas = np.full((size, 1), prior.sigma)
    if not prior.sigma:
        data.require_df(1, "With no prior on sigma, the prior predictive")
        sigmas += data.radius / np.sqrt(data.df_resid)
    elif 0 < prior.sigma_df < np.inf:
        squares = rng.chisquare(prior.sigma_df, (size, 1)).clip(1e-200)
        sigmas *= np.sqrt(prior.sigma_df / squares)

    lengths = norms(prior.root.T)
    lengths[lengths == 0] = 1
    spread = np.linalg.pinv(prior.root / lengths) / lengths[:, None]
    scores = rng.standard_normal((size, len(prior.root))) * (prior.matched_at or sigmas)
    draws = (prior.mean + scores @ spread.T) @ data.coordinates.T @ data.basis.T
    draws += sigmas * rng.standard_normal(draws.shape)
    flat = fit.flat_basis
    draws += (data.response * data.root_weights @ flat - draws @ flat) @ flat.T
    draws /= data.root_weights

    held = [*data.names[np.isinf(prior.spread)]] if flat.size else []
    held += [] if prior.sigma_df else ["sigma"]
    note = f"With no prior, these are held where the data put them: {listing(held)}."
    return PriorPredictive(
        _about=fit.about,
        method="simulated",
        draws=pd.DataFrame(draws, columns=data.labels.copy(), copy=False),
        observed=pd.Series(data.response, data.labels.copy(), name=data.response_name),
        _held=note if held else "",
    )
