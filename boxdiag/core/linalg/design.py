"""The design's own columns, recovered from its basis, in units that suit any data."""

import numpy as np

from boxdiag.core.arrays import Array, norms
from boxdiag.core.linalg.regression import Regression

_DECIMALS = 11  # beyond which a recovered value is rounding error


def column_sizes(regression: Regression) -> Array:
    """The weighted root mean square of each column; 1 for a column of zeros."""
    sizes = norms(regression.coordinates.T) / np.linalg.norm(regression.root_weights)
    return np.where(sizes > 0, sizes, 1)


def design_at(
    regression: Regression, rows: Array, columns: Array | slice = np.s_[:]
) -> Array:
    """Some rows of the raw design over `column_sizes`, rounded to restore ties."""
    coordinates = (regression.coordinates / column_sizes(regression))[:, columns]
    whitened = regression.basis[rows] @ coordinates
    return np.round(whitened / regression.root_weights[rows, None], _DECIMALS)
