"""Hausman's test of whether a model estimates what least squares does."""

import numpy as np
import pandas as pd
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.projection.estimator import Projection

_LEVEL = 0.05  # for all the coefficients together
_LEAST_GAIN = 0.25  # in a variance, that the test assumes, since both are estimates


def significant_differences(
    modelled: Estimates, projection: Projection, is_shown: Array
) -> pd.Series:
    """The significant differences, in their SDs, with the largest first.

    If the model is right its estimate is efficient, and the variance of the gap is then
    the difference of the two variances.
    """
    least_squares = projection.estimates
    larger = np.fmax(least_squares.bse, modelled.bse)
    ratio = least_squares.bse / modelled.bse
    gain = np.maximum(1 - np.minimum(ratio, 1 / ratio) ** 2, _LEAST_GAIN)
    z = ((modelled.params - least_squares.params) / larger / np.sqrt(gain)).abs()
    # A large factor's levels would swamp the few coefficients that the table is about.
    count = np.sum(is_shown & projection.scale.fit.regression.varies) or 1
    counts = np.where(is_shown, count, z.count())
    limits = -special.stdtrit(projection.df, _LEVEL / 2 / counts)
    return z.reset_index(drop=True)[np.asarray(z > limits)].sort_values(ascending=False)
