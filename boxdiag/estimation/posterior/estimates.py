"""The coefficients' posterior mean, covariance and marginal distributions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.t_mixture import TMixture


@dataclass(frozen=True, eq=False)
class Scale:
    """Takes values on a fit's `loadings`, in this unit, to the data's units."""

    fit: Conjugate
    origin: Array
    unit: float

    @classmethod
    def of(cls, fit: Conjugate) -> "Scale":
        """Build the scale of shifts from the fit itself."""
        return cls(fit, fit.params, fit.radius)

    def widths(self, values: Array | float) -> pd.Series:
        full = np.zeros(len(self.origin))
        full[~self.fit.redundant] = values
        return self.fit.by_name(full * self.unit * norms(self.fit.to_params))

    def places(self, values: Array) -> pd.Series:
        return self.origin + self.widths(values)


@dataclass(frozen=True, eq=False)
class Estimates:
    """A mixture of t distributions; its mean and covariance are in the fit's basis."""

    scale: Scale
    mean: Array
    cov: Array
    marginals: TMixture  # about the mean, with a row for each of the fit's loadings

    @classmethod
    def of(
        cls,
        scale: Scale,
        weights: Array,
        shifts: Array,
        variances: Array,
        within: Array,
        df: float,
    ) -> "Estimates":
        """Pool components with these `variances` and the mean covariance `within`."""
        mean = weights @ shifts
        deviations = shifts - mean
        cov = within + (deviations.T * weights) @ deviations
        means = scale.fit.loadings @ deviations.T
        return cls(scale, mean, cov, TMixture.merged(weights, means, variances.T, df))

    @classmethod
    def normal(cls, scale: Scale, mean: Array, root: Array) -> "Estimates":
        """One normal distribution, whose covariance is ``root @ root.T``."""
        variances = np.sum((scale.fit.loadings @ root) ** 2, axis=1)
        cov = root @ root.T
        return cls.of(scale, np.ones(1), mean[None], variances[None], cov, np.inf)

    def measured_from(self, other: Scale) -> tuple[Array, float]:
        """The mean on another scale, and this scale's unit in that one's."""
        offset = self.scale.fit.coordinates @ (self.scale.origin - other.origin)
        ratio = self.scale.unit / other.unit
        return offset / other.unit + ratio * self.mean, ratio

    @property
    def params(self) -> pd.Series:
        return self.scale.places(self.scale.fit.loadings @ self.mean)

    @property
    def bse(self) -> pd.Series:
        loadings = self.scale.fit.loadings
        return self.scale.widths(np.sqrt(np.vecdot(loadings @ self.cov, loadings)))
