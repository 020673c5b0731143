"""The same fit again, with its kind of covariance, on fewer rows or more columns."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.models.reading.absorb import Absorb
from boxdiag.models.reading.covariance import cov_options
from boxdiag.models.reading.design import fitted_design


@dataclass(frozen=True, eq=False)
class Refitter:
    """Refits a least-squares result, whose solved form is `regression`."""

    fit: Any
    regression: Regression

    @cached_property
    def design(self) -> Array:
        return fitted_design(self.fit.model)

    def __call__(
        self,
        rows: Array | slice = np.s_[:],
        added: Array | None = None,
        response: Array | None = None,
    ) -> Any:
        """Fit some rows, with any `added` columns last, or another response."""
        # That module's results have the methods that call this one.
        from boxdiag.models.fits.least_squares import WLS

        fit, absorb = self.regression, None
        design = self.design if added is None else np.hstack([self.design, added])
        response = fit.response if response is None else response
        if fit.absorbed:
            absorb = Absorb([factor.take(rows) for factor in fit.absorbed.factors])
        options = cov_options(self.fit, fit, rows)
        with warnings.catch_warnings(action="ignore"):  # as of a level that is lost
            arrays = response[rows], design[rows], fit.root_weights[rows] ** 2
            model = WLS(*arrays, hasconst=fit.has_constant, absorb=absorb)
            return model.fit(**options)._results
