"""The words for a p-value's outcome."""

from boxdiag.tables.cells import p_equals
from boxdiag.wording import Note

LEVEL = 0.05  # the notes speak up below this


def verdict(assumption: str, pvalue: float, is_bound: bool = False) -> Note:
    """Say whether the data call `assumption` into question."""
    p = p_equals(pvalue, is_bound)
    if is_bound and pvalue > LEVEL:
        finding = f"There are too few draws to judge {assumption} ({p})."
        return Note(finding, "Raise n_resamples.")
    verb = "call" if pvalue <= LEVEL else "do not call"
    return Note(f"The data {verb} {assumption} into question ({p}).")
