"""Absorbed factors, as terms whose coefficients have a flat prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.absorption import Absorption
from boxdiag.estimation.model.discrepancy import Indicator
from boxdiag.estimation.model.pilot import Rows
from boxdiag.estimation.model.terms import GroupedTerm, SparseTerm

FLAT_SD = 1e5  # of the effects about the pilot's, in its sigmas


@dataclass(frozen=True, eq=False)
class FixedEffects(GroupedTerm):
    """A factor's coefficients, which are always on.

    Attributes
    ----------
    is_kept : boolean array
        The levels whose effects the other factors leave free.
    """

    is_kept: Array

    @classmethod
    def each_of(cls, absorbed: Absorption, root_weight: float) -> list[Self]:
        terms, weights = [], absorbed.root_weights / root_weight
        for (name, labels, codes), place in zip(
            absorbed.factors, absorbed.places, strict=True
        ):
            is_kept = absorbed.is_kept[place]
            entries = codes[None], (weights * is_kept[codes])[None]
            terms.append(cls(1.0, *entries, root_weight, name, labels, is_kept))
        return terms

    @property
    def indicators(self) -> list[Indicator]:
        return [Indicator("effects", width=0)]

    def prior_sd(self, x: Array, on: Array, sigma: Array) -> Array:
        return np.full((len(x), 1), FLAT_SD)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {}

    def levels(self, effects: Array) -> Array:
        """What these standardised effects add to an unweighted row of each level."""
        return effects * self.is_kept * FLAT_SD / self.root_weight

    def _covariates(self, rows: Rows, groups: Array) -> Array:
        return 1.0 * self.is_kept[None, groups]


def with_every_level(is_bulk: Array, terms: Sequence[SparseTerm]) -> Array:
    """Add the rows of any fixed effect that would otherwise have none in the bulk."""
    for term in terms:
        if isinstance(term, FixedEffects):
            is_bulk = is_bulk | (np.bincount(term.groups, is_bulk) == 0)[term.groups]
    return is_bulk
