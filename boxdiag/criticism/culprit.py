"""The one fault that best explains a predictive check's alarms."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from boxdiag.core.validation import NotApplicable
from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.bounds import BENDS, Bounds
from boxdiag.criticism.check import Row
from boxdiag.criticism.families.result import FAMILIES
from boxdiag.criticism.layout import Layout
from boxdiag.criticism.shape import Shape
from boxdiag.wording import Note

# Log prior odds. Without them, tails that show in a row or two are taken for bad rows.
_LOG_ODDS: dict[str | None, float] = {"tails": 0.7}
_SUSPECT = 0.1  # a row's p-value, beyond which what it proposes needs strong evidence
_STRONG = 3.0
# One set of fits proposes these three, so each counts only beside a row that sees it.
_SEEN_BY: dict[str | None, str] = {
    "outlier": "outlier",
    "tails": "kurtosis",
    "skew": "skewness",
}
_OF_A_LIMIT = {*BENDS, "skew", "tails", "variance"}


class Culprit(NamedTuple):
    """The likeliest fault, the same in words, and the evidence for every one."""

    fault: str | None
    note: Note
    evidence: pd.DataFrame


def find_culprit(rows: Mapping[str, Row], layout: Layout) -> Culprit:
    """Weigh what each row proposes, but for faults that are allowed for."""
    suspects = {row.explain for row in rows.values() if row.pvalue <= _SUSPECT}
    found = [
        x
        for explain in dict.fromkeys(row.explain for row in rows.values())
        for x in explain()
        if (explain in suspects or x.evidence > _STRONG)
        and x.fault not in layout.allowed
        and (x.fault not in _SEEN_BY or _SEEN_BY[x.fault] in rows)
    ]
    displaced = {x.displaces for x in found if x.evidence > _STRONG}
    found = [x for x in found if x.fault not in displaced]
    bounds = Bounds(layout.regression)
    if not layout.allowed and any(x.fault in _OF_A_LIMIT for x in found):
        found += [x for x in bounds.logit() if x.evidence > 0]
    found.sort(key=_log_odds, reverse=True)
    # A check of the mean alone follows a posterior that has accepted the ties.
    if found and not layout.is_mean_only and _is_due_to_censoring(found[0], bounds):
        # It accounts for all that was seen, and so takes over that evidence.
        note = bounds.censoring(layout.call("robust_posterior"))
        where = layout.regression.response_name
        found.insert(
            0, Explanation("censoring", where, found[0].evidence, lambda: note)
        )
    frame = pd.DataFrame(
        [x[:3] for x in found if x.fault],
        columns=["fault", "where", "log_bayes_factor"],
    )
    frame = frame.drop_duplicates("fault").set_index("fault")
    if not found:
        return Culprit(None, Note(""), frame)
    fault, note = found[0].fault, found[0].describe().after("The likeliest cause is")
    return Culprit(fault, bounds.note.then(note) if fault in BENDS else note, frame)


def _is_due_to_censoring(explanation: Explanation, bounds: Bounds) -> bool:
    """Whether the fault goes, once the rows at a floor or a ceiling are let past it."""
    fault = explanation.fault
    if fault not in _OF_A_LIMIT or not bounds.sides.any():
        return False
    layout = Layout(bounds.uncensored())
    try:
        layout.regression.require_df(2, "A check")
        left = FAMILIES.get(str(fault), Shape)(layout).explain()
    except NotApplicable:
        return True
    sign = "skew" if fault == "boxcox" else fault  # a power needs a positive response
    return not any(x.fault == sign and x.evidence > _STRONG for x in left)


def _log_odds(explanation: Explanation) -> float:
    prior = _LOG_ODDS.get(explanation.fault, 0) if explanation.evidence > 0 else 0
    return round(explanation.evidence + prior, 6)
