"""A random level for each group of rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from boxdiag.core.arrays import Array, group_dummies, group_sums
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.correlations.ar1 import Step
from boxdiag.estimation.model.discrepancy import Data, Discrepancy, Switch
from boxdiag.estimation.model.pilot import Pilot

# The levels' SD over sigma is lognormal, with this median and this SD of its log.
_MEDIAN, _SD, _WIDE_SD = 0.7, 1.0, 1.5
_LEAST_DF = 0.5  # between the groups, that the design must leave


@dataclass(frozen=True, eq=False)
class Cluster(Discrepancy):
    """Each group's rows share a level, which is normal about zero.

    Attributes
    ----------
    groups : (n,) integer array
        Positions in `labels`.
    loadings : (n,) array
        What a level adds to each weighted row.
    trusted : (n,) boolean array
        The rows that are not far from the rest of their group.
    """

    labels: pd.Index
    groups: Array
    loadings: Array
    trusted: Array
    is_nested: ClassVar = False
    links_rows: ClassVar = True
    per_row: ClassVar = ("groups", "loadings", "trusted")

    @classmethod
    def of(cls, pilot: Pilot, chance: float, groups: pd.Series) -> Self:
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
        own = cls(chance, pd.Index(labels), codes, loadings, pilot.trusts(within))
        # The share of each group's dummy that the design fits, summed over groups.
        fitted = sum(own.sums(loadings * column) ** 2 for column in pilot.base.basis.T)
        if np.sum(1 - fitted / own.sums(loadings**2)) < _LEAST_DF:
            raise NotApplicable(
                "The model already has a level for each group, so random levels cannot "
                "be told from its coefficients.",
                "Drop those terms to make them random.",
            )
        return own

    @property
    def switches(self) -> list[Switch]:
        return [Switch("cluster")]

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        return data._replace(between=self._ratio(x) * on[:, 0])

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        variance = self._ratio(x) ** 2 * on[:, 0]
        return {"cluster": variance / (1 + variance)}

    def take(self, rows: Array | slice) -> Self:
        kept, groups = np.unique(self.groups[rows], return_inverse=True)
        return replace(super().take(rows), labels=self.labels[kept], groups=groups)

    def sums(self, values: Array) -> Array:
        """Over each group's rows, along the last axis."""
        return group_sums(self._members, values)

    def normal_levels(
        self, errors: Array, loadings: Array, between: Array, step: Step | None
    ) -> tuple[Array, Array]:
        """The levels' posterior means and SDs, if the trusted rows' errors are normal.

        Measured from these, the levels hardly depend on the other parameters.
        """
        trusted = self.trusted
        if step:
            errors, loadings = step.innovations(errors), step.innovations(loadings)
            trusted = trusted & trusted[step.earlier]
        loadings = loadings * trusted
        variances = 1 / (self.sums(loadings**2) + between[:, None] ** -2)
        return self.sums(loadings * errors) * variances, np.sqrt(variances)

    @cached_property
    def _members(self) -> sparse.csc_array:
        return group_dummies(self.groups, np.ones(len(self.groups)), len(self.labels))

    def _ratio(self, x: Array) -> Array:
        return _MEDIAN * np.exp(x[:, 0] * (_SD if self.chance < 1 else _WIDE_SD))
