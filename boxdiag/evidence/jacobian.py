"""The Jacobian between two responses, of which one transforms the other."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, special

from boxdiag.core.arrays import Array

_TOLERANCE = 1e-4  # of a response's SD, since a stored logarithm may be rounded
_MAX_EXPONENT = 600  # the largest exponent over the range
_UPPER_LIMITS = 1, 100  # of a proportion, and of a percentage
_MIN_DISTINCT = 5  # some power could pass through fewer by accident


def log_jacobian(y: Array, z: Array) -> Array | None:
    """Return log |dz/dy| for each row; None if z is not a transformation of y.

    Every such pair has ``z = a + b exp(c u)`` one way round, where u is y, log y or a
    logit. The straight line is the limit as c tends to zero.
    """
    if np.abs(y - z).max() <= _TOLERANCE * y.std():
        return np.zeros(len(y))
    for sign, (base, other) in {1: (y, z), -1: (z, y)}.items():
        for u, log_du in _links(base):
            if (logs := _fit_exponential(u, other)) is not None:
                return sign * (logs + log_du)
    return None


def _links(y: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each u that is defined for y, with log |du/dy|."""
    yield y, np.zeros(len(y))
    if y.min() > 0:
        yield np.log(y), -np.log(y)
    for upper in _UPPER_LIMITS:
        if 0 < y.min() <= y.max() < upper:
            yield special.logit(y / upper), -np.log(y * (1 - y / upper))
        if y.max() < np.log(upper):  # y may be the logarithm of a proportion
            log_complement = np.log(-np.expm1(y - np.log(upper)))
            yield y - log_complement, -log_complement


def _fit_exponential(u: Array, z: Array) -> Array | None:
    """Return log |dz/du| if z = a + b exp(c u) in every row; otherwise None."""
    values, rows = np.unique(u, return_index=True)
    if len(values) < _MIN_DISTINCT or not (rise := z[rows[-1]] - z[rows[0]]):
        return None
    x, scaled_z = (u - values[0]) / np.ptp(values), (z - z[rows[0]]) / rise
    inner = rows[1:-1]
    middle = inner[np.abs(x[inner] + scaled_z[inner] - 1).argmin()]

    def curve(c: float, x: Array) -> Array:
        return x * special.exprel(c * x) / special.exprel(c)

    def residual(c: float) -> float:
        return float(curve(c, x[middle]) - scaled_z[middle])

    if not residual(-_MAX_EXPONENT) > 0 > residual(_MAX_EXPONENT):
        return None
    c = optimize.brentq(residual, -_MAX_EXPONENT, _MAX_EXPONENT)
    if np.abs(curve(c, x) - scaled_z).max() > _TOLERANCE * scaled_z.std():
        return None
    return c * x - np.log(special.exprel(c) * np.ptp(values) / abs(rise))
