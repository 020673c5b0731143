"""A variance function of the fitted values, the model's terms, or other columns."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, sample_rows
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.discrepancy import (
    Data,
    Derivatives,
    Discrepancy,
    Indicator,
    combine,
)
from boxdiag.estimation.model.pilot import Pilot, Rows
from boxdiag.estimation.model.variance_predictors import (
    Predictor,
    columns_at,
    model_predictors,
    named_predictors,
)

_SD, _WIDE_SD = 0.5, 1.5  # of each column's effect on the log SD
_SAME = 0.999  # the correlation at which one column repeats another
_COMPARED, _SAMPLED = 4000, 1000  # rows: to compare columns, and to show the SDs' range
_ENDS = [0.975, 0.025]  # quantiles of the rows' SDs, whose ratio is reported


@dataclass(frozen=True, eq=False)
class VarianceFunction(Discrepancy):
    """The log SD is linear in centred columns, with effects that are normal about zero.

    So sigma is the geometric mean of the rows' SDs.

    Attributes
    ----------
    is_stated : bool
        Whether the user named the fault and its columns, so that all of those are on.
    """

    predictors: list[Predictor]
    columns: Array
    is_stated: bool
    per_row: ClassVar = ("columns",)

    @classmethod
    def of(cls, pilot: Pilot, prob: float, stated: dict[str, pd.Series]) -> Self:
        rows, kept = pilot.rows, []
        seen: list[Array] = []
        some = rows.take(sample_rows(len(rows.basis), _COMPARED))
        for predictor in (
            named_predictors(rows, stated) if stated else model_predictors(pilot)
        ):
            if len(columns := predictor.at(some)) == 1 and np.ptp(columns):
                column = (columns[0] - columns.mean()) / columns.std()
                if any(abs(column @ other) > _SAME * len(column) for other in seen):
                    continue
                seen.append(column)
            kept.append(predictor)
        if not kept:
            raise NotApplicable(
                "The model has no term on which the variance could depend.",
                "Name a column with variance=.",
            )
        return cls(prob, kept, np.empty(0), bool(stated) and prob == 1).at(rows)

    def at(self, rows: Rows) -> Self:
        """Evaluate the variance function's columns at other rows."""
        columns = [x.astype(np.float32) for x in columns_at(self.predictors, rows)]
        return replace(self, columns=np.vstack(columns))

    @property
    def indicators(self) -> list[Indicator]:
        return [Indicator("variance", x.name, x.width) for x in self.predictors]

    def log_prior(self, on: Array) -> Array:
        if not self.is_stated:
            return super().log_prior(on)
        # Whether a column's effect also bends is still left to the data.
        bends = np.array([x.is_bend for x in self.predictors])
        return np.where(on[:, ~bends].all(axis=1), -bends.sum() * np.log(2), -np.inf)

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        return data._replace(log_sd=data.log_sd + combine(x * self._sd, self.columns))

    def derivatives(self, x: Array, which: Array) -> Derivatives:
        return Derivatives(log_sd=self._sd * self.columns[which].astype(float))

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        some = self.columns[:, sample_rows(self.columns.shape[1], _SAMPLED)]
        logs = np.zeros(len(x))
        if (has := on.any(axis=1)).any():
            ends = np.quantile(combine(x[has], some), _ENDS, axis=1)
            logs[has] = np.ptp(ends, axis=0)
        return {"variance": np.exp(self._sd * logs)}

    @property
    def _sd(self) -> float:
        return _WIDE_SD if self.is_stated else _SD
