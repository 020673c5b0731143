"""Terms of the mean whose coefficients have normal priors, as mgcv's smooths.

A term adds ``basis @ b`` to the weighted mean, and b has a diagonal penalty. One block
solver, in ``fit/conditional.py``, integrates out the coefficients of all such terms.
They are stored in one of two ways, by whether they are few or many.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from boxdiag.core.arrays import Array, group_dummies, group_sums
from boxdiag.estimation.model.discrepancy import Data, Derivatives, Discrepancy, combine
from boxdiag.estimation.model.pilot import Rows


@dataclass(frozen=True, eq=False)
class GaussianTerm(Discrepancy):
    """A basis, a penalty, and the same term at new rows."""

    @property
    def basis(self) -> Any:
        """A dense or a sparse array, with a row for each coefficient."""
        raise NotImplementedError

    def prior_sd(self, x: Array, on: Array, sigma: Array) -> Array:
        """The penalty's inverse root, with a row for each state; zero if it is off."""
        raise NotImplementedError

    def at(self, rows: Rows) -> Self:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class SmoothTerm(GaussianTerm):
    """A few dense columns, scaled so that their coefficients are its variables `x`."""

    columns: Array
    per_row: ClassVar = ("columns",)

    @property
    def basis(self) -> Array:
        return self.columns

    def prior_sd(self, x: Array, on: Array, sigma: Array) -> Array:
        return on.repeat([indicator.width for indicator in self.indicators], axis=1)

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        return data._replace(resid=data.resid - combine(x, self.columns))

    def derivatives(self, x: Array, which: Array) -> Derivatives:
        return Derivatives(resid=-self.columns[which])


@dataclass(frozen=True, eq=False)
class GroupedTerm(GaussianTerm):
    """An effect for each group of rows, with one prior SD for them all.

    No two columns share a row, so the solver eliminates the effects at a cost that is
    linear in their number. They are kept in `State.effects`.

    Attributes
    ----------
    groups : (n,) integer array
        Positions in `labels`.
    loadings : (n,) array
        What its group's effect adds to each weighted row.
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

    @cached_property
    def basis(self) -> sparse.csc_array:
        return group_dummies(self.groups, self.loadings, len(self.labels))

    def take(self, rows: Array | slice) -> Self:
        kept, groups = np.unique(self.groups[rows], return_inverse=True)
        return replace(super().take(rows), labels=self.labels[kept], groups=groups)

    def expand(self, effects: Array) -> Array:
        """Give ``effects @ basis``, which is what they add to each row."""
        return self.loadings * effects.take(self.groups, axis=1)

    def sums(self, values: Array) -> Array:
        """Sum over each group's rows, along the last axis."""
        return group_sums(self._membership, values)

    def per_row_share(self, totals: Array) -> Array:
        """Share each group's total equally among its rows."""
        return (totals / np.bincount(self.groups)).take(self.groups, axis=1)

    @cached_property
    def _membership(self) -> sparse.csc_array:
        return group_dummies(self.groups, np.ones(len(self.groups)), len(self.labels))
