"""Which discrepancies a composed model has, from the names and options given."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.covariance.cov_types import Dependence
from boxdiag.core.structure.assumed_order import alike_neighbours, units_of
from boxdiag.core.structure.ties import find_ties
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.curves import Curvature
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Discrepancy
from boxdiag.estimation.model.distributions import Shape
from boxdiag.estimation.model.imputation import Latent
from boxdiag.estimation.model.outlier_prior import Model
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.model.pilot import Pilot
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.model.signs import Sign
from boxdiag.estimation.model.transform import Power
from boxdiag.estimation.model.variance import Variance
from boxdiag.wording import Note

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
# The correlation of neighbours at which a run of valid rows could pass for outliers.
# The default then weighs serial correlation along the rows, with no order given.
_WANDERING = 0.5


@dataclass(frozen=True, eq=False)
class Request:
    """What to allow for.

    Attributes
    ----------
    chances : dict
        The prior chance of each fault; 1 for one that was named, and 0 if ruled out.
    order_by, groups, variance
        The user's columns, each with an entry for every row that was given.
    share, kappa : float or None
        Of the bad rows; or the share of wrong signs, if no rows can be bad.
    trusted : (n,) boolean array or None
        The rows that count and cannot be outliers.
    is_default : bool
        Whether the user named no fault, and so asked for what their fit estimates.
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
    trusted: Array | None = None
    is_default: bool = False
    dependence: Dependence | None = None

    @property
    def is_open(self) -> bool:
        """Whether the user left the choice of some faults to the data."""
        return any(0 < chance < 1 for chance in self.chances.values())

    def is_named(self, fault: str) -> bool:
        return self.chances.get(fault) == 1

    def without(self, fault: str) -> Self:
        """Less this fault, and any unnamed laws of the errors that could replace it."""
        rivals = [x for x in LAWS if fault in LAWS and not self.is_named(x)]
        left_out = dict.fromkeys([fault, *rivals], 0.0)
        share = None if fault == "outlier" else self.share
        return replace(self, chances=self.chances | left_out, share=share)


class Composed(NamedTuple):
    """A model, the reason for each fault left out, and any completed response."""

    model: ErrorModel
    reasons: dict[str, Note]
    latent: Latent | None


def compose(base: Conjugate, request: Request) -> Composed:
    """A fault that was named is not left out, but refused."""
    reasons, regression = _rivals(base, request), base.regression
    trusted = np.zeros(base.nobs, dtype=bool)
    if request.trusted is not None:
        trusted |= request.trusted
    if trusted.all() and "outlier" in request.chances:
        reasons["outlier"] = Note("Every row is trusted.")
    chances = {
        name: x for name, x in request.chances.items() if x and name not in reasons
    }
    has_bad_rows, is_robust = "outlier" in chances, chances.keys() & {*LAWS}

    latent, completed = None, base
    # Outliers alone are Box's model, which is of the response as it was recorded.
    is_outliers_alone = request.chances.keys() == {"outlier"}
    if is_robust and not is_outliers_alone and (ties := find_ties(regression.response)):
        latent = Latent.of(regression, ties)
        trusted |= latent.is_expected
        response = latent.response
        completed = replace(base, regression=replace(regression, response=response))
    learnt = Model(completed, request.kappa, request.share if has_bad_rows else None)
    used = regression.used
    others = {name: x.to_numpy()[used] for name, x in request.variance.items()}
    pilot = Pilot.of(completed, others, learnt if is_robust else None)
    pilot = replace(pilot, base=base)

    units = request.groups
    if request.is_default and "ar1" not in request.chances:
        kept = 1.0 * pilot.trusts(pilot.resid)
        if alike_neighbours(regression, pilot.resid, kept, units, _WANDERING):
            chances["ar1"] = CHANCES["ar1"]
            units = units_of(regression) if units is None else units
    makers: dict[str, Callable[[float], Discrepancy]] = {
        "sign": lambda _: Sign.of(pilot, None if has_bad_rows else request.share),
        "boxcox": lambda chance: Power.of(pilot, chance, request.shift),
        "curvature": lambda chance: Curvature.of(pilot, chance),
        "variance": lambda chance: Variance.of(pilot, chance, request.variance),
        "cluster": lambda chance: Cluster.of(pilot, chance, request.groups),
        "ar1": lambda chance: Serial.of(pilot, chance, request.order_by, units),
        "outlier": lambda chance: BadRows.of(
            learnt, chance, pilot.far, trusted, request.is_default
        ),
    }
    found = []
    for name in [name for name in makers if name in chances]:
        try:
            found.append(makers[name](chances[name]))
        except NotApplicable as reason:
            if chances[name] == 1:
                raise
            reasons[name] = reason.note
    if laws := {name: chances[name] for name in ("tails", "skew") if name in chances}:
        total = sum(laws.values())
        shares: dict[str, float] = {name: x / total for name, x in laws.items()}
        found.append(Shape(total, shares, request.is_default))
    return Composed(ErrorModel.of(pilot, found), reasons, latent)


def _rivals(base: Conjugate, request: Request) -> dict[str, Note]:
    """The faults that cannot be told from others."""
    chances, reasons = {name: x for name, x in request.chances.items() if x}, {}

    def rival(weaker: str, stronger: str, reason: str) -> None:
        if {weaker, stronger} <= chances.keys():
            if chances[weaker] == chances[stronger] == 1:
                raise NotApplicable(reason, "Name only one of the two.")
            reasons[min(weaker, stronger, key=chances.__getitem__)] = Note(reason)

    rival("boxcox", "sign", "A power needs a response that is surely positive.")
    groups, used = request.groups, base.regression.used
    if groups is not None and groups[used].value_counts().max() == 2:
        reason = "In pairs, serial correlation cannot be told from a shared level."
        rival("ar1", "cluster", reason)
    if chances.get("skew") == 1 and "tails" in chances:
        reasons["tails"] = Note("The skewed law has heavy tails of its own.")
    elif chances.get("tails") == 1 and "skew" in chances:
        reasons["skew"] = Note("Student's tails were named, and they are symmetric.")
    return reasons
