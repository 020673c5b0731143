"""An error SD that is a power of the fitted value, as in nlme's varPower.

Where the SD is small, the fitted values must be known as closely. So the power and
the fit are found in turn, by iteratively reweighted least squares.
"""

from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array, sampled
from boxdiag.core.structure.variance_scores import Scores, log_sizes

_ROWS = 3000  # that are used
_REFITS, _MOST_COLUMNS = 3, 50  # with more, each would cost more than it is worth
_CAUCHY_SCALE = 3.5  # median absolute errors, at which a row's weight is halved


class LevelPower(NamedTuple):
    """The log SD is `slope` times `heights`, between `knots` of the fitted values.

    Those have these `coefficients` in the design's basis.
    """

    coefficients: Array
    knots: Array
    heights: Array
    slope: float

    @classmethod
    def of(
        cls, basis: Array, root_weights: Array, coefficients: Array, resid: Array
    ) -> Self | None:
        """From a first fit and its weighted residuals. None if the fit is level."""
        rows = sampled(len(resid), _ROWS)
        basis, roots, resid = basis[rows], root_weights[rows], resid[rows]
        for left in reversed(range(1 + _REFITS * (len(coefficients) <= _MOST_COLUMNS))):
            level = basis @ coefficients / roots
            if len((column := Scores.of(level)).knots) == 1:
                return None
            heights = column.power(level, resid)
            scores = np.interp(level, column.knots, heights)
            slope = np.polyfit(scores, log_sizes(resid), 1)[0]
            errors = resid * (scales := np.exp(-slope * scores))
            if not (left and (typical := np.median(np.abs(errors)))):
                break
            scales /= np.hypot(1, errors / (_CAUCHY_SCALE * typical))
            step = np.linalg.lstsq(basis * scales[:, None], resid * scales)[0]
            coefficients, resid = coefficients + step, resid - basis @ step
        return cls(coefficients, column.knots, heights, float(slope))

    def log_sds(self, basis: Array, root_weights: Array) -> Array:
        """At these rows, less a constant."""
        level = basis @ self.coefficients / root_weights
        return self.slope * np.interp(level, self.knots, self.heights)
