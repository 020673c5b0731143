"""A sign of a wrong scale, for a posterior that did not weigh one."""

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, norms
from boxdiag.estimation.posterior.posterior import Posterior

_POWERS = 0.5, 0.0, -1.0
_CLOSER = 0.9  # the residuals' size after a power, over their size without
_LEAST_GAIN = 5  # in the log likelihood


def suits_a_power(posterior: Posterior, good: Array) -> bool:
    """Whether the good rows plainly fit better after one, by Box and Cox's measure."""
    regression = posterior.base.regression
    y, basis = regression.response[good], regression.basis[good]
    if regression.logarithm or len(y) <= regression.rank or y.min() <= 0:
        return False
    ratios = y / np.exp(np.log(y).mean())
    powers = np.array([1, *_POWERS])
    z = special.boxcox(ratios[:, None], powers) + 1
    z *= regression.root_weights[good, None]
    plain, *others = norms((z - basis @ np.linalg.lstsq(basis, z)[0]).T)
    return bool(min(others) < plain * min(_CLOSER, np.exp(-_LEAST_GAIN / len(y))))
