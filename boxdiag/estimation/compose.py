"""Which discrepancies a composed model has, from the names and options given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.discrepancies.base import Discrepancy
from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.curvature import Curvature
from boxdiag.estimation.discrepancies.power import Power
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.discrepancies.sign import Sign
from boxdiag.estimation.discrepancies.variance import Variance
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.pilot import Pilot
from boxdiag.estimation.rows.bad import BadRows
from boxdiag.estimation.rows.laws import Shape
from boxdiag.estimation.rows.learnt import Model

# The prior chance of each fault that the user did not name. It is lower for those that
# easily pass for others, or that clean data can hardly rule out.
CHANCES = {
    "outlier": 0.25,
    "tails": 0.1,
    "skew": 0.1,
    "variance": 0.2,
    "ar1": 0.2,
    "cluster": 0.15,
    "boxcox": 0.1,
    "curvature": 0.35,
}
FAULTS = (*CHANCES, "sign")
_LAWS = ("outlier", "tails", "skew")
_FEWEST_VALUES = 10  # of a response that is to have a continuous law
_ROWS_A_VALUE = 3  # on average, before so few values count as a scale
# The rows with one response that make it tied; their share; and that at a floor.
_FEWEST_TIES, _MOST_TIED, _AT_A_LIMIT = 5, 1 / 3, 0.03


@dataclass(frozen=True, eq=False)
class Request:
    """What to allow for.

    Attributes
    ----------
    chances : dict
        The prior chance of each fault; 1 for one that was named.
    order_by, groups, variance
        The user's columns, each with an entry for every row that was given.
    share, kappa : float or None
        Of the bad rows; or the share of wrong signs, if no rows can be bad.
    """

    chances: dict[str, float]
    order_by: pd.Series | None = None
    groups: pd.Series | None = None
    variance: dict[str, pd.Series] = field(default_factory=dict)
    shift: float = 0.0
    share: float | None = None
    kappa: float | None = None

    def without(self, fault: str) -> Self:
        """Less this fault, and any unnamed laws of the errors that could replace it."""
        rivals = [x for x in _LAWS if fault in _LAWS and self.chances.get(x, 1) < 1]
        chances = {x: p for x, p in self.chances.items() if x not in (fault, *rivals)}
        share = None if fault == "outlier" else self.share
        return replace(self, chances=chances, share=share)


def compose(base: Conjugate, request: Request) -> tuple[ErrorModel, dict[str, str]]:
    """The model, and the reason for each fault that it leaves out.

    A fault that was named is not left out, but refused.
    """
    chances, reasons = dict(request.chances), _left_out(base, request)
    chances = {name: x for name, x in chances.items() if name not in reasons}
    has_bad_rows = "outlier" in chances
    learnt = Model(base, request.kappa, request.share if has_bad_rows else None)
    used = base.regression.used
    others = {name: x.to_numpy()[used] for name, x in request.variance.items()}
    pilot = Pilot.of(base, others, learnt if chances.keys() & {*_LAWS} else None)

    makers: dict[str, Callable[[float], Discrepancy]] = {
        "sign": lambda _: Sign.of(pilot, None if has_bad_rows else request.share),
        "boxcox": lambda chance: Power.of(pilot, chance, request.shift),
        "curvature": lambda chance: Curvature.of(pilot, chance),
        "variance": lambda chance: Variance.of(pilot, chance, request.variance),
        "cluster": lambda chance: Cluster.of(pilot, chance, request.groups),
        "ar1": lambda chance: Serial.of(
            pilot, chance, request.order_by, request.groups
        ),
        "outlier": lambda chance: BadRows.of(learnt, chance),
    }
    found = []
    for name in [name for name in makers if name in chances]:
        try:
            found.append(makers[name](chances[name]))
        except NotApplicable as reason:
            if chances[name] == 1:
                raise
            reasons[name] = str(reason)
    if laws := {name: chances[name] for name in ("tails", "skew") if name in chances}:
        total = sum(laws.values())
        found.append(Shape(total, {name: x / total for name, x in laws.items()}))
    return ErrorModel.of(pilot, found), reasons


def _left_out(base: Conjugate, request: Request) -> dict[str, str]:
    """The faults that cannot be told from others, or that this response cannot show."""
    chances, reasons = request.chances, {}

    def rival(weaker: str, stronger: str, reason: str) -> None:
        if {weaker, stronger} <= chances.keys():
            if chances[weaker] == chances[stronger] == 1:
                raise NotApplicable(f"{reason} Name only one of the two.")
            reasons[min(weaker, stronger, key=chances.__getitem__)] = reason

    rival("boxcox", "sign", "A power needs a response that is surely positive.")
    groups, used = request.groups, base.regression.used
    if groups is not None and groups[used].value_counts().max() == 2:
        reason = "In pairs, serial correlation cannot be told from a shared level."
        rival("ar1", "cluster", reason)
    if chances.get("skew") == 1 and "tails" in chances:
        reasons["tails"] = "The skewed law has heavy tails of its own."
    elif chances.get("tails") == 1 and "skew" in chances:
        reasons["skew"] = "Student's tails were named, and they are symmetric."

    return reasons | _tied(base.regression.response, chances)


def _tied(response: Array, chances: dict[str, float]) -> dict[str, str]:
    """The laws of the errors that ties would mislead."""
    counts, n = np.unique(response, return_counts=True)[1], len(response)
    is_scale = len(counts) <= min(_FEWEST_VALUES, n / _ROWS_A_VALUE)
    # The skewed law would take a floor for its own edge, and then miss the mean.
    if counts[[0, -1]].max() >= max(_FEWEST_TIES, _AT_A_LIMIT * n):
        reason = "So many responses tie at a floor or a ceiling, as zeros do,"
        if chances.get("skew") == 1:
            raise NotApplicable(f"{reason} that the skewed law would miss their mean.")
    elif is_scale or counts.max() >= max(_FEWEST_TIES, _MOST_TIED * n):
        reason = "So many responses tie, as in a rating or a count,"
    else:
        return {}
    reason += " that no continuous law describes them."
    return {name: reason for name in _LAWS if chances.get(name, 1) < 1}
