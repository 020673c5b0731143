"""Which discrepancies a composed model has, from the names and options given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pandas as pd

from boxdiag.core.conjugate import Conjugate
from boxdiag.core.dependence import Dependence
from boxdiag.core.ties import Ties, find_ties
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
from boxdiag.estimation.rows.gross import gross_errors
from boxdiag.estimation.rows.laws import Shape
from boxdiag.estimation.rows.learnt import Model

# The prior chance of each fault that the user did not name. It is lower for those that
# easily pass for others, or that clean data can hardly rule out.
CHANCES = {
    "outlier": 0.33,
    "tails": 0.1,
    "skew": 0.06,
    "variance": 0.2,
    "ar1": 0.2,
    "cluster": 0.15,
    "boxcox": 0.1,
    "curvature": 0.35,
}
FAULTS = (*CHANCES, "sign")
LAWS = ("outlier", "tails", "skew")
DEFAULT = ("outlier", "tails", "skew", "variance", "ar1", "cluster")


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
    is_open : bool
        Whether the user left the choice of faults to the data.
    dependence : Dependence or None
        What the fit's robust standard errors allow for.
    """

    chances: dict[str, float]
    order_by: pd.Series | None = None
    groups: pd.Series | None = None
    variance: dict[str, pd.Series] = field(default_factory=dict)
    shift: float = 0.0
    share: float | None = None
    kappa: float | None = None
    is_open: bool = False
    dependence: Dependence | None = None

    def without(self, fault: str) -> Self:
        """Less this fault, and any unnamed laws of the errors that could replace it."""
        rivals = [x for x in LAWS if fault in LAWS and self.chances.get(x, 1) < 1]
        chances = {x: p for x, p in self.chances.items() if x not in (fault, *rivals)}
        share = None if fault == "outlier" else self.share
        return replace(self, chances=chances, share=share)


class Composed(NamedTuple):
    """A model, the reason for each fault left out, and whether the responses tie."""

    model: ErrorModel
    reasons: dict[str, str]
    is_tied: bool


def compose(base: Conjugate, request: Request) -> Composed:
    """A fault that was named is not left out, but refused."""
    ties = _ties(base, request)
    reasons = _rivals(base, request) | _misled(ties, request.chances)
    chances = {name: x for name, x in request.chances.items() if name not in reasons}
    has_bad_rows = "outlier" in chances
    learnt = Model(base, request.kappa, request.share if has_bad_rows else None)
    used = base.regression.used
    others = {name: x.to_numpy()[used] for name, x in request.variance.items()}
    # Unless a law was named, ties leave only the codes to discount.
    codes = ties.codes if ties and not any(chances.get(x) == 1 for x in LAWS) else None
    is_robust = codes is None and chances.keys() & {*LAWS}
    pilot = Pilot.of(base, others, learnt if is_robust else None, codes)

    makers: dict[str, Callable[[float], Discrepancy]] = {
        "sign": lambda _: Sign.of(pilot, None if has_bad_rows else request.share),
        "boxcox": lambda chance: Power.of(pilot, chance, request.shift),
        "curvature": lambda chance: Curvature.of(pilot, chance),
        "variance": lambda chance: Variance.of(pilot, chance, request.variance),
        "cluster": lambda chance: Cluster.of(pilot, chance, request.groups),
        "ar1": lambda chance: Serial.of(
            pilot, chance, request.order_by, request.groups
        ),
        "outlier": lambda chance: (
            BadRows.of(learnt, chance, pilot.far)
            if codes is None
            else BadRows.settled(learnt, codes)
        ),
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
    return Composed(ErrorModel.of(pilot, found), reasons, codes is not None)


def _ties(base: Conjugate, request: Request) -> Ties | None:
    """Where the untied responses take many values, gross errors count as codes."""
    if not (request.is_open or "skew" in request.chances):
        return None
    ties = find_ties(base.regression.response)
    if not (ties and ties.is_fine):
        return ties
    return ties._replace(
        codes=ties.codes | gross_errors(Model(base, None), ~ties.codes)
    )


def _rivals(base: Conjugate, request: Request) -> dict[str, str]:
    """The faults that cannot be told from others."""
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
    return reasons


def _misled(ties: Ties | None, chances: dict[str, float]) -> dict[str, str]:
    """The faults that ties would mislead, of those that were not named."""
    if not ties:
        return {}
    # The skewed law would take a floor for its own edge, and then miss the mean.
    if ties.has_limit and chances.get("skew") == 1:
        raise NotApplicable(f"{ties.reason} The skewed law would miss their mean.")
    faults = [x for x in (*LAWS, "variance") if chances.get(x, 1) < 1]
    if ties.codes.any() and not any(chances.get(x) == 1 for x in LAWS):
        faults = [x for x in faults if x != "outlier"]
    return dict.fromkeys(faults, ties.reason)
