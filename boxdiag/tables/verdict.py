"""The significance level, and the sentence that reports a test's outcome."""

from boxdiag.tables.cells import p_equals
from boxdiag.wording import Note

ALPHA = 0.05  # the significance level at which the notes report a finding


def verdict(assumption: str, pvalue: float, is_bound: bool = False) -> Note:
    """Say whether the data call `assumption` into question."""
    p = p_equals(pvalue, is_bound)
    if is_bound and pvalue > ALPHA:
        finding = f"There are too few draws to judge {assumption} ({p})."
        return Note(finding, "Raise n_resamples.")
    verb = "call" if pvalue <= ALPHA else "do not call"
    return Note(f"The data {verb} {assumption} into question ({p}).")
