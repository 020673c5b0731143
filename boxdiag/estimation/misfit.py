"""Signs of a fault in the mean or the scale, where those were not weighed."""

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, norms
from boxdiag.estimation.posterior import Posterior

_POWERS = 0.5, 0.0, -1.0
_CLOSER = 0.9  # the residuals' size after a power, over their size without
_LEAST_GAIN = 5  # in the log likelihood
_FAR = 4  # HC3 standard errors


def suits_a_power(posterior: Posterior, good: Array) -> bool:
    """Whether the good rows plainly fit better after one, by Box and Cox's measure."""
    regression = posterior.base.regression
    y, basis = regression.response[good], regression.basis[good]
    if regression.logarithm or len(y) <= regression.rank or y.min() <= 0:
        return False
    ratios = y / np.exp(np.log(y).mean())
    powers = np.array([1, *_POWERS])
    z = (special.boxcox(ratios[:, None], powers) + 1) * regression.root_weights[
        good, None
    ]
    plain, *others = norms((z - basis @ np.linalg.lstsq(basis, z)[0]).T)
    return bool(min(others) < plain * min(_CLOSER, np.exp(-_LEAST_GAIN / len(y))))


def is_far_from_least_squares(posterior: Posterior) -> bool:
    """Hausman's sign: if the mean is right, weights only change its error."""
    base = posterior.base
    regression, kept = base.regression, ~base.redundant
    if not base.prior.is_flat:
        return False
    # A row's variance is at least the classical one, since its residual may be zero.
    resid = regression.direction / (1 - regression.leverage).clip(1 / regression.nobs)
    variances = np.maximum(resid**2, 1 / regression.df_resid)
    cov = (regression.basis.T * variances) @ regression.basis
    sds = np.sqrt(np.vecdot(base.loadings @ cov, base.loadings)) * regression.radius
    moves = (posterior.estimates.params.to_numpy() - base.params)[kept]
    return bool(np.any(np.abs(moves) > _FAR * sds * norms(base.to_params)[kept]))
