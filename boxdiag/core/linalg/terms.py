"""A formula's terms: the groups of columns that are tested together."""

import re
from dataclasses import dataclass

from boxdiag.core.arrays import Array

_LOGARITHM = r"(\w+\.)?log(2|10|1p)?\(.*\)"
_LAGGED = r"\b(shift|diff|pct_change|rolling)\("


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
    variables : frozenset of str
        The data's columns that it is made from; empty if there is no formula.
    is_narrow : bool
        Whether one of those has an integer type in which the term's cube overflows.
    code : str
        Its name, as it must be written inside ``I()``; empty if there is no formula.
    codes : (n,) integer array or None
        Each row's level, if it is an absorbed factor. Its `columns` are then positions
        in `Regression.raw`.
    """

    name: str
    columns: Array
    is_factor: bool = False
    levels: tuple[str, ...] = ()
    coding: Array | None = None
    variables: frozenset[str] = frozenset()
    is_narrow: bool = False
    code: str = ""
    codes: Array | None = None

    @property
    def is_interaction(self) -> bool:
        return ":" in self.name and len(self.variables) > 1

    @property
    def is_lagged(self) -> bool:
        """Whether a row's value comes from its neighbours."""
        return bool(re.search(_LAGGED, self.name))

    @property
    def is_logarithm(self) -> bool:
        """Whether it is the logarithm of one variable, which has its own slope."""
        is_alone = self.is_numeric and len(self.variables) == 1
        return is_alone and bool(re.fullmatch(_LOGARITHM, self.name))

    @property
    def is_numeric(self) -> bool:
        """Whether it is one numeric regressor."""
        return len(self.columns) == 1 and not (self.is_factor or self.is_interaction)
