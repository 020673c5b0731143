"""The one fault that best explains a predictive check's alarms."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from boxdiag.criticism.bayes_factor import Explanation
from boxdiag.criticism.check import Row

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


class Culprit(NamedTuple):
    """The likeliest fault, the same in words, and the evidence for every one."""

    fault: str | None
    words: str
    evidence: pd.DataFrame


def find_culprit(rows: Mapping[str, Row], allowed: tuple[str, ...]) -> Culprit:
    """Weigh what each row proposes, but for faults that are `allowed` for."""
    suspects = {row.explain for row in rows.values() if row.pvalue <= _SUSPECT}
    found = [
        x
        for explain in dict.fromkeys(row.explain for row in rows.values())
        for x in explain()
        if (explain in suspects or x.evidence > _STRONG)
        and x.fault not in allowed
        and (x.fault not in _SEEN_BY or _SEEN_BY[x.fault] in rows)
    ]
    displaced = {x.displaces for x in found if x.evidence > _STRONG}
    found = [x for x in found if x.fault not in displaced]
    found.sort(key=_log_odds, reverse=True)
    frame = pd.DataFrame(
        [x[:3] for x in found if x.fault],
        columns=["fault", "where", "log_bayes_factor"],
    )
    frame = frame.drop_duplicates("fault").set_index("fault")
    if not found:
        return Culprit(None, "", frame)
    return Culprit(
        found[0].fault, f"The likeliest cause is {found[0].describe()}.", frame
    )


def _log_odds(explanation: Explanation) -> float:
    prior = _LOG_ODDS.get(explanation.fault, 0) if explanation.evidence > 0 else 0
    return round(explanation.evidence + prior, 6)
