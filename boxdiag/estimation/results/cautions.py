"""What a table says when its model still does not fit, and of its intervals."""

import numpy as np
import pandas as pd

from boxdiag.estimation.compose import Request
from boxdiag.estimation.elaborate import NO_MAJORITY, Answer, is_kappa_on_its_floor
from boxdiag.estimation.joint import LIKELY
from boxdiag.estimation.rows.plane import LEAST_SQUARES
from boxdiag.estimation.scale_hint import suits_a_power
from boxdiag.wording import listing

MANY_BAD = 0.2  # of the rows
_MOST_PHI, _LEAST_DF = 0.99, 1.5  # beyond which each is on its limit
_WIDER = 1.05  # an SD over the model's own, that is worth a note
_VALUES_SHOWN = 5
_WHY = {
    "ties": "Many responses tie",
    "skew": "Skewed errors may stretch as well as shift",
    "weights": "Weighting the rows would move the estimates by more than chance",
}
_KINDS = {"hac-panel": "panel HAC", "hac-groupsum": "Driscoll-Kraay", "hac": "HAC"}


def caution(answer: Answer, request: Request, diagnosis: pd.DataFrame) -> str:
    """The gravest sign of misfit, with the next call; empty if there is none."""
    posterior = answer.weighed
    sizes = diagnosis["estimate"][diagnosis["prob"] > LIKELY]
    share = posterior.prob_bad.mean() if "sign" not in request.chances else 0
    has_weighed_all = {"boxcox", "curvature"} <= request.chances.keys()
    look = 'Call robust_posterior(against="all"), which also weighs a power and curves.'
    if has_weighed_all:
        look = "Look for a missing term, and call .sensitivity() to see what matters."

    if answer.reasons.get("outlier") == NO_MAJORITY:
        return f"The model does not fit: the errors fall into two halves. {look}"
    if share > MANY_BAD:
        return (
            f"The model may not fit: {share:.0%} of the rows count as bad, and may be "
            f"a second kind of row, not mistakes. {look}"
        )
    is_hinted = request.is_open and not has_weighed_all
    is_uneven = is_hinted and ("variance" in sizes or "skew" in sizes)
    if is_uneven and suits_a_power(posterior, posterior.prob_bad <= LIKELY):
        return f"The scale may be wrong, as a power leaves less misfit. {look}"
    if "outlier" in sizes and is_kappa_on_its_floor(posterior):
        return (
            "The model may not fit: the bad rows are as near the rest as it allows, "
            f"and may be only the errors' shape. {look}"
        )
    if "ar1" in sizes and diagnosis.loc["ar1", "upper"] > _MOST_PHI:
        return (
            "The model may not fit: phi is on its limit, so the errors wander. Fit the "
            "changes from one time to the next, and call predictive_check() on those."
        )
    if sizes.get("tails", np.inf) < _LEAST_DF:
        return f"The model may not fit: the tails are as heavy as it allows. {look}"
    if is_hinted and answer.working == "weights":
        return f"The model may not fit: the mean seems to have the wrong form. {look}"
    return ""


def interval_kind(answer: Answer, request: Request) -> str:
    """For the header."""
    if (asked := request.dependence) and asked.covariance:
        return _KINDS.get(asked.kind.lower(), "clustered")
    if answer.working and request.groups is not None:
        return "clustered"
    return "HC3" if asked or answer.working else "posterior"


def interval_notes(answer: Answer, request: Request) -> list[str]:
    """What the estimates and their intervals rest on, besides the model."""
    kind = interval_kind(answer, request)
    if answer.working:
        return [_working_note(answer, kind)]
    ratios = (answer.posterior.estimates.bse / answer.weighed.estimates.bse).dropna()
    most = f"most for {ratios.idxmax()}, by {ratios.max() - 1:.0%}"
    if request.dependence:
        return [
            f"The fit has {request.dependence.kind} standard errors, so the intervals "
            f"are widened to the {kind} sandwich wherever that is wider: {most}."
        ]
    if ratios.max() > _WIDER:
        return [
            "The data vary more than this model allows, so the intervals are widened "
            f"towards the sandwich: {most}."
        ]
    return []


def _working_note(answer: Answer, kind: str) -> str:
    is_bad = answer.weighed.prob_bad > LIKELY
    less = ", less the bad rows" if is_bad.any() else ""
    least = "" if answer.posterior.method == "least squares" else "at least "
    note = (
        f"{_WHY[answer.working]}, so the estimates are those of the mean{less}, with "
        f"{least}{kind} intervals, which need no law of the errors."
    )
    if answer.working != "ties":
        return note
    if not is_bad.any():
        return f"{note} Only a row far from all the rest could count as bad."
    values = np.unique(answer.weighed.base.regression.response[is_bad])
    shown = listing([f"{x:g}" for x in values], _VALUES_SHOWN)
    return f"{note} The bad rows hold {shown}; if that is real, use {LEAST_SQUARES}."
