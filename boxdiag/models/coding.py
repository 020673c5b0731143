"""Whether a column's name means the same in two fits.

A formula codes each batch afresh: ``center(x)`` takes off that batch's mean, and a
factor's baseline is the first level in that batch. The names show neither.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from boxdiag.models import formulas
from boxdiag.models.adapter import Source


@dataclass(frozen=True, eq=False)
class Coding:
    """A few rows of the data that span a design, before and after its formula."""

    data: pd.DataFrame
    design: pd.DataFrame

    @classmethod
    def of(cls, model: Any, source: Source) -> "Coding | None":
        """None for a model whose columns the user made."""
        regression, frame = source.regression, source.columns.frame
        if not formulas.can_transform(model) or len(frame) != len(regression.used):
            return None
        rows = linalg.qr(regression.basis.T, mode="r", pivoting=True)[1]
        # Repeating one shows up a mean or a rank that is taken within the batch.
        rows = rows[[0, *range(regression.rank)]]
        data = frame.iloc[np.flatnonzero(regression.used)[rows]].reset_index(drop=True)
        design = model.exog[np.flatnonzero(regression.used[source.columns.kept])[rows]]
        return cls(data, pd.DataFrame(design, columns=regression.names))

    def require_same(self, model: Any) -> None:
        """Refuse a model whose formula codes these rows differently."""
        if not formulas.can_transform(model):
            return
        later = pd.DataFrame(model.data.frame)
        added = later[later.columns.difference(self.data.columns)].dropna().head(1)
        data = self.data.join(added.set_axis(added.index * 0))
        now = formulas.design_rows(model, data.ffill())
        terms = {_term(name) for name in self.design}
        for name in now.columns:
            # A new level of a known factor must be absent from the earlier rows.
            before = self.design.get(name, 0 if _term(name) in terms else now[name])
            if not np.allclose(now[name], before, 1e-9, 1e-9 * np.max(np.abs(before))):
                raise ValueError(
                    f"The formula codes {name!r} differently in the earlier fit, so "
                    "the prior would not mean the same here. Centre, scale or place "
                    "knots with fixed numbers, and give a factor the same levels in "
                    "both batches with pandas.Categorical."
                )


def _term(name: str) -> str:
    return re.sub(r"\[.*?\]", "", name)
