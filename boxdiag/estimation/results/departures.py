"""Each departure's probability, location and size, as a frame and in words."""

from collections import ChainMap
from collections.abc import Mapping
from textwrap import shorten
from typing import NamedTuple

import numpy as np
import pandas as pd

from boxdiag.core.arrays import TINY
from boxdiag.core.conjugate.box_cox import BoxCoxFamily
from boxdiag.core.structure.time_order import TimeOrder
from boxdiag.estimation.model.departures import CORRELATIONS, DEPARTURES
from boxdiag.estimation.model.discrepancy import Departure
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.posterior.draws import LIKELY, Draws
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.projection.second_component import SecondComponent
from boxdiag.plots.canvas import Canvas
from boxdiag.tables.cells import MISSING
from boxdiag.tables.paragraph import rows_named
from boxdiag.wording import Note, and_list, listing

DOUBTFUL = 0.25  # the probability above which a departure is mentioned
QUANTILES = [0.5, 0.025, 0.975]  # of a size
_PLACE_WIDTH = 36  # characters, in a plot


_MIXTURE = Departure(
    "mixture",
    noun="a mixture of two error distributions",
    term="a mixture of two error distributions",
    measure="smaller component",
    parameter="",
    size="{:.0%} of the observations in the smaller",
)
# The default's diagnosis can also have that row, which comes after the outliers'.
WORDS = ChainMap(DEPARTURES, {"outlier": DEPARTURES["outlier"], "mixture": _MIXTURE})
LEAST_MIXTURE = 0.005  # the probability of valid outliers that the diagnosis shows
FEWEST_DRAWS = 20  # with a departure, from which to give its size
# What the coefficients are, once these are allowed for.
MEANINGS = {
    "boxcox": (
        "effects in the response's original units, evaluated at its geometric mean"
    ),
    "censored": "those of the latent, uncensored response",
    "curvature": (
        "those of the linear part of the fit, to which the nonlinear terms are "
        "orthogonal"
    ),
}


class Finding(NamedTuple):
    """One row of a diagnosis."""

    prob: float = np.nan
    where: str = ""
    estimate: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    note: str = ""


def diagnosis(findings: Mapping[str, Finding]) -> pd.DataFrame:
    """The frame, with the departures in their usual order."""
    departures = [departure for departure in WORDS if departure in findings]
    rows = [findings[departure] for departure in departures]
    return pd.DataFrame(rows, pd.Index(departures, name="fault"), Finding._fields)


def with_mixture(
    frame: pd.DataFrame, second: SecondComponent, posterior: Posterior
) -> pd.DataFrame:
    """Reduce the probability of outliers by that of a valid second component."""
    found = {departure: Finding(*row) for departure, row in frame.iterrows()}
    both = found["outlier"]
    if second.prob_mixture > LEAST_MIXTURE:
        found["mixture"] = both._replace(prob=both.prob * second.prob_mixture, where="")
    prob = max(both.prob * (1 - second.probability), posterior.prob_bad.max())
    share = posterior.prob_bad.mean() / max(prob, TINY)
    found["outlier"] = Finding(prob, _outliers(posterior), share)
    return diagnosis(found)


def with_sure_outliers(frame: pd.DataFrame, prob_bad: pd.Series) -> pd.DataFrame:
    """Count the outliers that were left out before the model was fitted."""
    where = rows_named(prob_bad.index[prob_bad > LIKELY])
    found = {departure: Finding(*row) for departure, row in frame.iterrows()}
    return diagnosis(found | {"outlier": Finding(1.0, where, prob_bad.mean())})


def _outliers(posterior: Posterior) -> str:
    rows = posterior.base.regression.labels[posterior.prob_bad > LIKELY]
    return rows_named(rows) if len(rows) else ""


def place(departure: str, request: Request, posterior: Posterior) -> str:
    """Where a departure lies: its rows, its terms, or the column that shows it."""
    regression = posterior.base.regression
    if departure in ("outlier", "sign"):
        return _outliers(posterior)
    if departure == "boxcox":
        return regression.response_name
    if departure in CORRELATIONS and departure != "lags":
        if request.order_by is None:
            return "row order"
        return "" if request.order_by.name is None else str(request.order_by.name)
    return _likely_places(posterior.draws, departure)


def _likely_places(draws: Draws, departure: str) -> str:
    """List the departure's likely locations, or else the likeliest one."""
    places = dict.fromkeys(
        x.where for x in draws.model.indicators if x.departure == departure
    )
    probs = {where: draws.prob(departure, where) for where in places}
    least = LIKELY * draws.prob(departure)
    likely = [where for where, prob in probs.items() if prob > least]
    return listing(likely) or max(probs, key=probs.__getitem__)


def phrase(departure: str, row: pd.Series) -> str:
    """Word one departure, such as "nonlinearity in x (30% of the variance)"."""
    words, where = WORDS[departure], row["where"]
    text = words.noun + (words.place.format(where) if where else "")
    if words.size and not np.isnan(row["estimate"]):
        text += f" ({words.size.format(float(f'{row.estimate:.2g}'))})"
    return text


def sentence(frame: pd.DataFrame, named: list[str], is_discrete: bool = False) -> str:
    """What the data show, in words that can be quoted."""
    sentences, weighed = [], frame.drop(named).dropna(subset="prob")
    # Of those that are sure the scale comes first, as it changes what the rest mean.
    weighed = weighed.sort_index(
        key=lambda departures: departures != "boxcox", kind="stable"
    )
    weighed = weighed.sort_values("prob", key=lambda x: -x.round(1), kind="stable")
    if named:
        parts = [phrase(departure, frame.loc[departure]) for departure in named]
        sentences.append(f"The estimates allow for {_and(parts)}.")
    if len(likely := weighed[weighed["prob"] > LIKELY]):
        parts = [phrase(departure, row) for departure, row in likely.iterrows()]
        sentences.append(
            f"There is {'also ' if named else ''}evidence for {_and(parts)}."
        )
    elif len(weighed) and not is_discrete:
        others = "other " if named else ""
        sentences.append(
            f"No {others}departure from the model has a probability above 0.5."
        )
    if len(unsure := weighed["prob"][weighed["prob"].between(DOUBTFUL, LIKELY)]):
        unsure = unsure.sort_values(ascending=False)
        parts = [f"{WORDS[x].noun} (probability {p:.2f})" for x, p in unsure.items()]
        sentences.append(f"The evidence is inconclusive for {_and(parts)}.")
    if is_discrete and len(weighed):
        sentences.append(
            "The response has many ties, so the error model describes a latent "
            "response, and can miss some departures."
        )
    return " ".join(sentences)


def body(frame: pd.DataFrame, named: list[str]) -> list[list[str]]:
    """The diagnosis as a table. A size is shown only for a plausible departure."""
    lines = [["departure", "probability", "measure", "median", "[0.025", "0.975]"]]
    for departure, row in frame.iterrows():
        prob = MISSING if np.isnan(row["prob"]) else f"{row['prob']:.2f}"
        size = [""] * 4
        if row["prob"] >= DOUBTFUL:
            values = row[["estimate", "lower", "upper"]]
            size = [WORDS[departure].measure, *map(_size, values)]
        lines.append([departure, "assumed" if departure in named else prob, *size])
    return lines


def parameter_body(frame: pd.DataFrame) -> list[list[str]]:
    """Format the table of the variances and correlations."""
    rows = [[str(name), *map(_size, values)] for name, *values in frame.itertuples()]
    return [["parameter", "median", "[0.025", "0.975]"], *rows]


def _size(value: float) -> str:
    return "" if np.isnan(value) else f"{value:z#.3g}".rstrip(".")


def draw_probs(frame: pd.DataFrame, canvas: Canvas) -> None:
    """Plot each departure's probability, with its place if it may well be there."""
    frame = frame.dropna(subset="prob").sort_values(
        "prob", ascending=False, kind="stable"
    )
    names = []
    for departure, row in frame.iterrows():
        words = WORDS[departure]
        where = shorten(row["where"], _PLACE_WIDTH, placeholder="...")
        is_placed = where and words.size and row["prob"] >= DOUBTFUL
        names.append(words.noun + (words.place.format(where) if is_placed else ""))
    canvas.intervals(frame["prob"], np.outer(frame["prob"], [0, 1]), names)
    canvas.vline(LIKELY)
    canvas.xlim(0, 1)
    canvas.finish("Departures from the model", "posterior probability", "")


def serial_notes(neighbours: TimeOrder) -> list[Note | str]:
    """Note how the times were read."""
    notes: list[Note | str] = [*neighbours.clock_notes]
    if neighbours.step != 1:
        notes.append(
            "phi is the correlation across the most common time step, which is "
            f"{neighbours.step}."
        )
    if gaps := np.count_nonzero(neighbours.lags > 1):
        notes.append(
            f"The series has {gaps:,} gap{'' if gaps == 1 else 's'}, across which the "
            "correlation decays."
        )
    return notes


def power_notes(powers: BoxCoxFamily, response_name: str) -> list[Note | str]:
    """What the coefficients mean after a power."""
    with np.errstate(over="ignore"):
        at_g = f"equals its geometric mean g = {np.exp(powers.log_g):.6g}"
    if powers.logarithm:
        y, name = powers.logarithm.factor, response_name
        response = f"log(g) + (({y} / g)^lambda - 1) / lambda"
        if powers.slope != 1:
            response = f"{powers.slope:.6g} ({response})"
    else:
        y, name = f"(y + {powers.shift:g})" if powers.shift else "y", "the response y"
        response = f"g + g (({y} / g)^lambda - 1) / lambda"
        if powers.shift:
            response += f" - {powers.shift:g}"
    return [
        *powers.notes(),
        f"The coefficients are effects in the units of {name}, evaluated where {y} "
        f"{at_g}. The transformed response is {response}.",
    ]


def _and(parts: list[str]) -> str:
    if len(parts) > 2 or any(", " in part for part in parts[:-1]):
        return f"{'; '.join(parts[:-1])}; and {parts[-1]}"
    return and_list(parts)
