"""A random intercept for each group of rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.discrepancy import Indicator
from boxdiag.estimation.model.pilot import Pilot, Rows
from boxdiag.estimation.model.terms import GroupedTerm

# The intercepts' SD over sigma is lognormal, with this median and this SD of its log.
_MEDIAN, _SD, _WIDE_SD = 0.7, 1.0, 1.5
_LEAST_DF = 0.5  # between the groups, that the design must leave


@dataclass(frozen=True, eq=False)
class RandomIntercept(GroupedTerm):
    """Each group's rows share an intercept, which is normal about zero.

    Its SD is relative to that of a row with the typical `root_weight`.
    """

    root_weight: float

    @classmethod
    def of(cls, pilot: Pilot, prob: float, groups: pd.Series) -> Self:
        regression = pilot.base.regression
        codes, labels = pd.factorize(groups[regression.used])
        if len(labels) == 1:
            raise NotApplicable(
                "There is only one group, whose level cannot be told from the mean.",
                "Give groups= with two or more.",
            )
        if len(labels) == len(codes):
            raise NotApplicable(
                "Every group has one row, so a group's level cannot be told from a "
                "row's error.",
                "Give groups= that rows share.",
            )
        loadings = regression.root_weights / pilot.root_weight
        raw = pd.Series(pilot.resid / loadings)
        within = (raw - raw.groupby(codes).transform("median")).to_numpy() * loadings
        trusted = pilot.trusts(within)
        term = cls(prob, pd.Index(labels), codes, loadings, trusted, pilot.root_weight)
        # The share of each group's dummy that the design fits, summed over groups.
        fitted = np.sum((term.basis @ pilot.base.basis) ** 2, axis=1)
        if np.sum(1 - fitted / term.sums(loadings**2)) < _LEAST_DF:
            raise NotApplicable(
                "The model already has a level for each group, so random levels cannot "
                "be told from its coefficients.",
                "Drop those terms to make them random.",
            )
        return term

    @property
    def indicators(self) -> list[Indicator]:
        return [Indicator("cluster")]

    def prior_sd(self, x: Array, on: Array, sigma: Array) -> Array:
        ratio = _MEDIAN * np.exp(x * (_SD if self.prob < 1 else _WIDE_SD))
        return ratio * on * sigma[:, None]

    def at(self, rows: Rows) -> Self:
        loadings = rows.root_weights / self.root_weight
        return replace(self, groups=rows.groups, loadings=loadings)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        variance = (self.prior_sd(x, on, sigma)[:, 0] / sigma) ** 2
        return {"cluster": variance / (1 + variance)}
