"""A formula's terms: the groups of columns that stand or fall together."""

from dataclasses import dataclass

from boxdiag.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Term:
    """One term of a formula, or one column of a design that had no formula.

    Attributes
    ----------
    name : str
        As the formula writes it; the constant's is ``"Intercept"``.
    columns : integer array
        Its positions in the design.
    is_factor : bool
        Whether any categorical variable is in it.
    levels : tuple of str
        Empty unless the term is one factor by itself.
    coding : (levels, columns) array or None
        What the term's columns hold at each of those levels.
    """

    name: str
    columns: Array
    is_factor: bool = False
    levels: tuple[str, ...] = ()
    coding: Array | None = None
