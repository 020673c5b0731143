"""The one fault that best explains a predictive check's alarms."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from boxdiag.criticism.check import Row

# Log prior odds. Without them, tails that show in a row or two are taken for bad rows.
_LOG_ODDS: dict[str | None, float] = {"tails": 0.7}


class Culprit(NamedTuple):
    """The likeliest fault, the same in words, and the evidence for every one."""

    fault: str | None
    words: str
    evidence: pd.DataFrame


def find_culprit(rows: Mapping[str, Row], allowed: tuple[str, ...]) -> Culprit:
    """Weigh what each row proposes, but for faults that are `allowed` for."""
    explains = dict.fromkeys(row.explain for row in rows.values())
    found = [x for explain in explains for x in explain() if x.fault not in allowed]
    found.sort(key=lambda x: -round(x.evidence + _LOG_ODDS.get(x.fault, 0), 6))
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
