"""The ``absorb`` option: its columns, and their dummies at new rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.absorption import Absorption, Factor
from boxdiag.core.linalg.regression import Regression
from boxdiag.models.reading import formulas
from boxdiag.models.reading.columns import Columns, new_column
from boxdiag.models.reading.frames import WeakFrame


@dataclass(frozen=True, eq=False)
class Absorb:
    """The user's factors, with a code for each row that was given, or -1 if none."""

    factors: list[Factor]

    @classmethod
    def of(cls, keys: Any, data: Any) -> Self:
        """Read columns or their names. `data` is a formula's frame, or the response."""
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame()
        labels = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
        columns = Columns(frame, np.ones(len(data), dtype=bool), labels, WeakFrame())
        found = columns.several("absorb", keys, "factor")
        return cls([Factor.of(name, values) for name, values in found.items()])

    def as_arrays(self, missing: str) -> dict[str, Array]:
        """Give the codes as options, so that statsmodels drops their missing rows."""
        for name, _, codes in self.factors:
            if missing != "drop" and (count := np.count_nonzero(codes < 0)):
                raise ValueError(
                    f"The absorbed factor {name} is missing in {count:,} rows. "
                    'missing="drop" leaves those out.'
                )
        columns = (np.where(x.codes < 0, np.nan, x.codes) for x in self.factors)
        return {f"_absorbed_{i}": x for i, x in enumerate(columns)}

    def at(self, used: Array, root_weights: Array) -> Absorption:
        """Absorb the factors in the rows that were fitted."""
        factors = self.factors if used.all() else [x.take(used) for x in self.factors]
        return Absorption.of(factors, root_weights)


def without_constant(exog: Any) -> Any:
    """Drop an intercept's column, since the fixed effects take its place."""
    if np.ndim(exog) != 2:
        return exog
    values = np.asarray(exog)
    is_kept = ~(np.isnan(values) | (values == 1)).all(axis=0)
    if not is_kept.any():
        raise ValueError(
            "The fixed effects take the place of the intercept, so no coefficient is "
            "left to estimate. Add a regressor, or put the factor in the formula."
        )
    if is_kept.all():
        return exog
    return (
        exog.loc[:, is_kept] if isinstance(exog, pd.DataFrame) else values[:, is_kept]
    )


def new_dummies(
    regression: Regression, exog: Any, root_weights: Array
) -> sparse.csc_array:
    """Return the absorbed factors' dummies at new rows, or else at the fitted ones."""
    absorbed, levels = regression.absorbed, []
    assert absorbed
    if exog is None:
        return absorbed.dummies_with(root_weights)
    for factor in absorbed.factors:
        if (column := new_column(formulas.from_polars(exog), factor.name)) is None:
            raise ValueError(
                f"The fit absorbed {factor.name}, so the new rows need a column of "
                "that name. Pass a frame that has it."
            )
        levels.append(column if len(column) > 1 else column.repeat(len(root_weights)))
    return absorbed.dummies_at(levels, root_weights)
