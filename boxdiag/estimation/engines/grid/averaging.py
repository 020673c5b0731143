"""Coefficients averaged over one parameter of discrepancy (Box's 5.1)."""

from typing import ClassVar, Protocol

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.quadrature import Parameter
from boxdiag.estimation.engines.grid.conditional import Conditional
from boxdiag.estimation.estimates import Estimates, Scale

_NEGLIGIBLE = 1e-18  # a component's weight


class Family(Protocol):
    """Models that differ in one parameter, which is `null` in the one fitted."""

    name: ClassVar[str]
    title: ClassVar[str]
    scale: Scale
    proviso: str  # follows the finding, if that rests on what was only assumed

    @property
    def null(self) -> float: ...

    def valid(self, value: object) -> float: ...

    def at(self, value: float) -> Conditional: ...

    def posterior(self) -> Parameter: ...

    def unbounded(self, posterior: Parameter) -> Array:
        """Mark the coefficients whose posterior variance is infinite."""

    def notes(self) -> list[str]: ...


def estimates_of(family: Family, posterior: Parameter) -> Estimates:
    """Average the coefficients over the parameter's posterior."""
    fit = family.scale.fit
    some = posterior.weights > _NEGLIGIBLE
    parts, within = [], np.zeros((fit.rank, fit.rank))
    for value, weight in zip(
        posterior.nodes[some], posterior.weights[some], strict=True
    ):
        given = family.at(value)
        parts.append(
            (weight * given.weights, given.shifts, given.variances(fit.loadings))
        )
        within += weight * given.within
    weights, shifts, variances = map(np.concatenate, zip(*parts, strict=True))
    some = weights > _NEGLIGIBLE
    return Estimates.of(
        family.scale,
        weights[some],
        shifts[some],
        variances[some],
        within,
        fit.mixture.df,
    )
