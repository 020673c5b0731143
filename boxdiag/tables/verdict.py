"""The words for a p-value's outcome."""

from boxdiag.tables.cells import p_equals

LEVEL = 0.05  # the notes speak up below this


def verdict(assumption: str, pvalue: float, is_bound: bool = False) -> str:
    """Say whether the data call `assumption` into question."""
    if is_bound and pvalue > LEVEL:
        return (
            f"There are too few draws to judge {assumption} "
            f"({p_equals(pvalue, is_bound)}): raise n_resamples."
        )
    verb = "call" if pvalue <= LEVEL else "do not call"
    return f"The data {verb} {assumption} into question ({p_equals(pvalue, is_bound)})."
