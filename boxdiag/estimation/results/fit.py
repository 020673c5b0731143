"""One of two different fits that a posterior supports."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.two_fits import part_moments, two_parts

_FAR = 3  # sigmas


@dataclass(frozen=True, eq=False)
class Fit:
    """One of the different fits that the data support.

    Attributes
    ----------
    chance : float
        Its share of the posterior.
    params, bse : pandas.Series
    sigma : float
    far_rows : pandas.Index
        The rows that lie more than three sigmas from it.
    """

    chance: float
    params: pd.Series
    bse: pd.Series
    sigma: float
    far_rows: pd.Index

    @classmethod
    def _of(cls, posterior: Posterior, weights: Array) -> Self:
        params, bse, sigma = part_moments(posterior, weights)
        regression = posterior.base.regression
        resid = (
            regression.response - regression.fitted_at(params)
        ) * regression.root_weights
        far_rows = regression.labels[np.abs(resid) > _FAR * sigma]
        return cls(float(weights.sum()), params, bse, sigma, far_rows)


def fits_of(posterior: Posterior) -> tuple[Fit, ...]:
    """Two, the likelier first; or none."""
    return tuple(Fit._of(posterior, x) for x in two_parts(posterior.members))
