"""What marginal effects need of a formula: its variables, and its terms at any rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, sample_rows
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.terms import Term
from boxdiag.core.structure.retransformation import Inverse
from boxdiag.wording import listing, nearest

_VERIFIED_ROWS, _TOLERANCE = 20, 1e-5


@dataclass(frozen=True, eq=False)
class Formula:
    """A fit's formula, with its data.

    Attributes
    ----------
    frame : pandas.DataFrame
        Its variables, and any absorbed factors, in the fitted rows.
    factors : frozenset of str
        The variables that it takes as categorical, whatever their type.
    evaluate : callable
        Gives some terms' columns at the rows of a frame.
    groupings : callable
        Gives the columns that ``by`` names, with a value for each row that was given.
    inverse : callable
        Gives the way back from the response, or says why there is none.
    """

    regression: Regression
    frame: pd.DataFrame
    design: Array
    factors: frozenset[str]
    evaluate: Callable[[Sequence[Term], pd.DataFrame], Array]
    groupings: Callable[[Any], dict[str, pd.Series]]
    inverse: Callable[[], Inverse]

    @cached_property
    def variables(self) -> list[str]:
        """Those of the right-hand side, and of the absorbed factors."""
        terms = *self.regression.terms, *self.regression.absorbed_terms
        return [x for x in self.frame if any(x in term.variables for term in terms)]

    def variable(self, name: object, option: str) -> str:
        """Return the name of a variable, or suggest the nearest."""
        if isinstance(name, str) and name in self.variables:
            return name
        near = nearest(str(name), self.variables, 0)
        raise ValueError(
            f"{option} names {name!r}, which is not a variable of the formula. "
            + (f"Did you mean {near!r}? " if near else "")
            + f"Its variables are: {listing(self.variables) or 'none'}."
        )

    def is_factor(self, name: str) -> bool:
        kind = self.frame[name].dtype.kind
        return name in self.factors or kind not in "iufmM"

    def numbers(self, names: Iterable[str]) -> dict[str, Array]:
        """The values of any of these variables that serve as finite numbers."""
        terms = (term for term in self.regression.terms if not term.is_factor)
        factors = self.factors.difference(*(term.variables for term in terms))
        values = {
            name: self.frame[name].to_numpy(float)
            for name in names
            if name in self.frame
            and name not in factors
            and self.frame[name].dtype.kind in "iuf"
        }
        return {name: x for name, x in values.items() if np.isfinite(x).all()}

    def given_columns(self, terms: Sequence[Term]) -> pd.DataFrame:
        """The columns that some terms mention, in every row that was given."""
        columns: dict[str, pd.Series] = {}
        for term in terms:  # whose variables omit the x of x.shift()
            for word in *sorted(term.variables), *re.findall(r"\w+", term.name):
                with suppress(ValueError):
                    columns |= self.groupings(word)
        return pd.DataFrame(columns)

    def levels(self, name: str) -> pd.Index:
        """The variable's distinct values, in the order of its categories or sorted."""
        return pd.Index([*self.frame[name].drop_duplicates().sort_values()], name=name)

    def reference(self, name: str, levels: pd.Index) -> int:
        """The position of the level that the formula codes as zero, or else 0."""
        texts = levels.map(str)
        for term in self.regression.terms:
            if term.variables == {name} and term.coding is not None:
                zeros = np.array(term.levels)[~term.coding.any(axis=1)]
                return int(texts.isin(zeros).argmax())
        return 0

    def columns(self, terms: Sequence[Term], frame: pd.DataFrame) -> Array:
        """Evaluate the terms, or say why the formula cannot run on these rows."""
        names = listing([term.name for term in terms])
        try:
            with np.errstate(all="ignore"):
                values = self.evaluate(terms, frame)
        except Exception as error:  # the user's functions may raise anything
            raise ValueError(
                f"The formula cannot compute {names} at these values: {error}"
            ) from error
        if len(values) != len(frame) or not np.isfinite(values).all():
            raise ValueError(
                f"The formula gives no finite {names} at these values. Keep at= within "
                "the data, and take every variable from the frame."
            )
        return values

    def verify(self, terms: Sequence[Term]) -> None:
        """Refuse terms whose value in one row depends on the other rows."""
        count = len(self.frame)
        rows = sample_rows(count, min(_VERIFIED_ROWS, count // 2))
        fitted = self.design[rows][:, np.concatenate([x.columns for x in terms])]
        errors = np.abs(self.columns(terms, self.frame.iloc[rows]) - fitted)
        if np.any(errors > _TOLERANCE * np.abs(fitted).max(axis=0)):
            raise ValueError(
                f"In {listing([term.name for term in terms])}, a row's value depends "
                "on the other rows, so it cannot be found at new values. Write "
                "center(x) or standardize(x), or put the result in a column of the "
                "data."
            )
