"""The coefficients' posterior as a mixture."""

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
        """For shifts from the fit itself."""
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
        """`variances` are on the loadings; `within` is the mean covariance."""
        mean = weights @ shifts
        apart = shifts - mean
        cov = within + (apart.T * weights) @ apart
        marginals = TMixture.merged(
            weights, scale.fit.loadings @ apart.T, variances.T, df
        )
        return cls(scale, mean, cov, marginals)

    @property
    def params(self) -> pd.Series:
        return self.scale.places(self.scale.fit.loadings @ self.mean)

    @property
    def bse(self) -> pd.Series:
        loadings = self.scale.fit.loadings
        return self.scale.widths(np.sqrt(np.vecdot(loadings @ self.cov, loadings)))
