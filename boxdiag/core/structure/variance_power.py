"""An error SD that is a power of the fitted value, as in nlme's varPower.

Where the SD is small, the fitted values must be just as precise. So the power and the
fit are found in turn, by iteratively reweighted least squares.
"""

from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.structure.variance_scores import VarianceScores, log_abs_resid

_REFITS, _MAX_COLUMNS = 3, 50  # with more columns, refits cost too much
_CAUCHY_SCALE = 3.5  # median absolute errors, at which a row's weight is halved


class VariancePower(NamedTuple):
    """A log SD of `slope` times `heights`, interpolated at `knots` of the fit.

    The fitted values have these `coefficients` in the design's basis.
    """

    coefficients: Array
    knots: Array
    heights: Array
    slope: float

    @classmethod
    def of(
        cls,
        basis: Array,
        root_weights: Array,
        coefficients: Array,
        resid: Array,
        rows: Array,
    ) -> Self | None:
        """Estimate it from some `rows` of a weighted fit; None for a constant fit."""
        basis, roots, resid = basis[rows], root_weights[rows], resid[rows]
        refits = _REFITS if len(coefficients) <= _MAX_COLUMNS else 0
        for remaining in range(refits, -1, -1):
            fitted = basis @ coefficients / roots
            if len((column := VarianceScores.of(fitted)).knots) == 1:
                return None
            heights = column.power(fitted, resid)
            scores = np.interp(fitted, column.knots, heights)
            slope = np.polyfit(scores, log_abs_resid(resid), 1)[0]
            errors = resid * (scales := np.exp(-slope * scores))
            if not (remaining and (typical := np.median(np.abs(errors)))):
                break
            scales /= np.hypot(1, errors / (_CAUCHY_SCALE * typical))
            step = np.linalg.lstsq(basis * scales[:, None], resid * scales)[0]
            coefficients, resid = coefficients + step, resid - basis @ step
        return cls(coefficients, column.knots, heights, float(slope))

    def log_sds(self, basis: Array, root_weights: Array) -> Array:
        """Return the log SDs at these rows, up to a constant."""
        fitted = basis @ self.coefficients / root_weights
        return self.slope * np.interp(fitted, self.knots, self.heights)
