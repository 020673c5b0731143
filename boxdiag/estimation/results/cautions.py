"""What a table says when its model still does not fit, and of its intervals."""

import numpy as np
import pandas as pd

from boxdiag.core.dependence import Dependence
from boxdiag.estimation.elaborate import Elaborated
from boxdiag.estimation.joint import LIKELY, Joint
from boxdiag.estimation.rows.bad import BadRows
from boxdiag.estimation.scale_hint import suits_a_power

MANY_BAD = 0.2  # of the rows
_MOST_PHI, _LEAST_DF = 0.99, 1.5  # beyond which each is on its limit
_WIDER = 1.05  # an SD over the model's own, that is worth a note
_LEAST_MARGIN = 1.1  # kappa over its floor
_KINDS = {"hac-panel": "panel HAC", "hac-groupsum": "Driscoll-Kraay", "hac": "HAC"}


def caution(answer: Elaborated, diagnosis: pd.DataFrame, share: float) -> str:
    """The gravest sign of misfit, with the next call; empty if there is none.

    `share` is that of the rows which are outliers.
    """
    posterior, request = answer.posterior, answer.request
    sizes = diagnosis["estimate"][diagnosis["prob"] > LIKELY]
    has_weighed_all = {"boxcox", "curvature"} <= request.chances.keys()
    look = 'Call robust_posterior(against="all"), which also weighs a power and curves.'
    if has_weighed_all:
        look = "Look for a missing term, and call .sensitivity() to see what matters."

    if "mixture" in sizes:
        return "Both kinds count in full. Look for a missing term that parts them."
    if share > MANY_BAD and "sign" not in request.chances:
        return (
            f"The model may not fit: {share:.0%} of the rows count as bad, and may be "
            f"a second kind of row, not mistakes. {look}"
        )
    is_hinted = request.is_open and not has_weighed_all
    is_uneven = is_hinted and ("variance" in sizes or "skew" in sizes)
    if is_uneven and suits_a_power(posterior, posterior.prob_bad <= LIKELY):
        return f"The scale may be wrong, as a power leaves less misfit. {look}"
    if "outlier" in sizes and _is_kappa_on_its_floor(answer.joint):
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
    return ""


def dependence_kind(dependence: Dependence) -> str:
    """The name of a fit's kind of sandwich, for a header."""
    if not dependence.covariance:
        return "HC3"
    return _KINDS.get(dependence.kind.lower(), "clustered")


def interval_notes(answer: Elaborated) -> list[str]:
    """What the model's intervals rest on, besides the model."""
    ratios = (answer.widened.estimates.bse / answer.posterior.estimates.bse).dropna()
    most = f"most for {ratios.idxmax()}, by {ratios.max() - 1:.0%}"
    if asked := answer.request.dependence:
        return [
            f"The fit has {asked.kind} standard errors, so the intervals are widened "
            f"to the {dependence_kind(asked)} sandwich wherever that is wider: {most}."
        ]
    if ratios.max() > _WIDER:
        return [
            "The data vary more than this model allows, so the intervals are widened "
            f"towards the sandwich: {most}."
        ]
    return []


def _is_kappa_on_its_floor(joint: Joint) -> bool:
    """Whether the outliers are as near the rest as the model allows."""
    bad = joint.model.find(BadRows)
    if not bad or bad.kappa:
        return False
    x, on = joint.model.own(bad, joint.states)
    margins = bad.law(x, on).margin[on.any(axis=1)]
    return bool(np.quantile(margins, 0.9) < _LEAST_MARGIN)
