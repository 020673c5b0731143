"""A variance function of the fitted values, the model's terms, or other columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, groupby
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, sample_rows
from boxdiag.core.linalg.subsample import subsample
from boxdiag.core.structure.variance_scores import log_abs_resid
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.discrepancy import (
    Data,
    Derivatives,
    Discrepancy,
    Indicator,
    combine,
    strongest,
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
_ENDS = np.array([0.025, 0.975])  # quantiles of the rows' SDs, whose ratio is reported


@dataclass(frozen=True, eq=False)
class VarianceFunction(Discrepancy):
    """The log SD is linear in centred columns, with effects that are normal about zero.

    So sigma is the geometric mean of the rows' SDs.

    Attributes
    ----------
    is_stated : bool
        Whether the user named the departure and its columns, so that all are included.
    """

    predictors: list[Predictor]
    columns: Array
    is_stated: bool
    per_row: ClassVar = ("columns",)

    @classmethod
    def of(cls, pilot: Pilot, prob: float, stated: dict[str, pd.Series]) -> Self:
        rows = pilot.rows
        some = subsample(pilot.base.regression, _COMPARED / pilot.base.nobs)
        found = [
            *(named_predictors(rows, stated) if stated else model_predictors(pilot))
        ]
        kept = _distinct(found, rows.take(some))
        if not kept:
            raise NotApplicable(
                "The model has no term on which the variance could depend.",
                "Name a column with variance=.",
            )
        fitted = [*kept] if stated else _strongest(kept, pilot.resid[some])
        is_stated, screened = bool(stated) and prob == 1, len(kept) - len(fitted)
        return cls(prob, fitted, np.empty(0), is_stated, screened=screened).at(rows)

    def at(self, rows: Rows) -> Self:
        """Evaluate the variance function's columns at other rows."""
        columns = [x.astype(np.float32) for x in columns_at(self.predictors, rows)]
        return replace(self, columns=np.vstack(columns))

    @cached_property
    def indicators(self) -> list[Indicator]:
        return [Indicator("variance", x.name, x.width) for x in self.predictors]

    def log_prior(self, on: Array) -> Array:
        if not self.is_stated:
            return super().log_prior(on)
        # Whether a column's effect also bends is still left to the data.
        bends = np.array([x.is_bend for x in self.predictors])
        return np.where(on[:, ~bends].all(axis=1), -bends.sum() * np.log(2), -np.inf)

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        return data._replace(log_sd=data.log_sd + self.log_sds(x))

    def log_sds(self, x: Array) -> Array:
        """Each row's log SD, less log sigma."""
        return combine(x * self._sd, self.columns)

    def derivatives(self, x: Array, which: Array) -> Derivatives:
        return Derivatives(log_sd=self._sd * self.columns[which].astype(float))

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        some = self.columns[:, sample_rows(self.columns.shape[1], _SAMPLED)]
        logs = np.zeros(len(x))
        if (has := on.any(axis=1)).any():
            ordered = np.sort(x[has].astype(np.float32) @ some)  # quicker than quantile
            ends = ordered[:, np.round(_ENDS * (some.shape[1] - 1)).astype(int)]
            logs[has] = np.ptp(ends, axis=1)
        return {"variance": np.exp(self._sd * logs)}

    @property
    def _sd(self) -> float:
        return _WIDE_SD if self.is_stated else _SD


def _distinct(predictors: list[Predictor], rows: Rows) -> dict[Predictor, Array]:
    """Evaluate the predictors, but for any that repeats an earlier one."""
    kept: dict[Predictor, Array] = {}
    seen = np.empty((len(predictors), len(rows.basis)))
    for predictor, columns in zip(
        predictors, columns_at(predictors, rows), strict=True
    ):
        column = columns[0] - columns[0].mean()
        size = np.sqrt(column @ column) if len(columns) == 1 else 0
        seen[len(kept)] = column / (size or np.inf)
        if not np.any(np.abs(seen[: len(kept)] @ seen[len(kept)]) > _SAME):
            kept[predictor] = columns
    return kept


def _strongest(predictors: dict[Predictor, Array], resid: Array) -> list[Predictor]:
    """Keep the predictors of the terms that best explain the residuals' sizes."""
    by_source = [[*group] for _, group in groupby(predictors, lambda x: x.source)]
    columns = [np.vstack([predictors[x] for x in group]) for group in by_source]
    return [*chain(*compress(by_source, strongest(columns, log_abs_resid(resid))))]
