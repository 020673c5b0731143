"""A check that a formula codes its columns alike in two batches of data.

A formula codes each batch afresh: ``center(x)`` takes off that batch's mean, and a
factor's baseline is the first level in that batch. The names show neither. So the
later formula is run on both batches together, which must change neither's design.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.models.reading import formulas


@dataclass(frozen=True, eq=False)
class Coding:
    """The variables that a formula uses, and the design that it makes of them."""

    formula: str
    response: str
    data: pd.DataFrame
    design: pd.DataFrame

    @classmethod
    def of(cls, model: Any) -> "Coding | None":
        """Record a model's coding; None if it has no formula to run on new rows."""
        if not formulas.spec_of(model):
            return None
        formula = str(model.formula)
        data = pd.DataFrame(formulas.from_polars(model.data.frame))
        data = data.loc[:, [str(name) in formula for name in data]]
        data = data.reset_index(drop=True)
        with suppress(Exception):  # formulaic cannot run a local function again
            design = formulas.design_rows(model, data)
            return cls(formula, model.endog_names, data, design)
        return None

    def require_same(self, model: Any) -> None:
        """Refuse a later model whose response or columns mean something else."""
        if (later := Coding.of(model)) is None:
            return
        if later.response != self.response:
            raise ValueError(
                f"The earlier fit is of {self.response!r}, and this one is of "
                f"{later.response!r}. Use the same response, by the same name."
            )
        if absent := [name for name in self.design if name not in later.design]:
            raise _differs(f"{absent[0]!r}, which this model lacks,")
        data = pd.concat([self.data, later.data], ignore_index=True)
        added = later.data.columns.difference(self.data.columns)
        data[added] = data[added].bfill()
        try:
            together = formulas.design_rows(model, data)
        except Exception as error:  # the user's functions may raise anything
            raise _differs("the data") from error

        levels = [name for name in later.design if self._is_new_level(name)]
        earlier = self.design.assign(**dict.fromkeys(levels, 0.0))
        separate = pd.concat([earlier, later.design], ignore_index=True)
        for name, column in separate.items():
            if np.any(abs(together[name] - column) > 1e-9 * column.abs().max()):
                raise _differs(repr(name))

    def _is_new_level(self, name: str) -> bool:
        """Return whether the column is a new level of a fitted factor, so was zero."""
        factors = re.sub(r"\[.*?\]", "", name).replace(" ", "").split(":")
        terms = re.split(r"[~+*:]", self.formula.replace(" ", ""))
        return "[" in name and name not in self.design and set(factors) <= set(terms)


def _differs(what: str) -> ValueError:
    return ValueError(
        f"The formula codes {what} differently in the earlier fit, so the prior would "
        "not mean the same here. Keep the earlier terms, with their variables in the "
        "frame. Centre, scale or place knots with fixed numbers, and give a factor the "
        "same levels in both batches with pandas.Categorical."
    )
