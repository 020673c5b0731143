"""The Jacobian between two responses, of which one transforms the other."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, special

from boxdiag.core.arrays import Array

_TOLERANCE = 1e-4  # of a response's SD, since a stored logarithm may be rounded
_STEEPEST = 600  # exponent over the range
_TOPS = 1, 100  # of a proportion, and of a percentage
_FEWEST_VALUES = 5  # through fewer, some power could pass by chance


def log_slopes(y: Array, z: Array) -> Array | None:
    """Of z on y, in each row; None if they are not transformations of one variable.

    Every such pair has ``z = a + b exp(c u)`` one way round, where u is y, log y or a
    logit. The straight line is the limit as c tends to zero.
    """
    if np.abs(y - z).max() <= _TOLERANCE * y.std():
        return np.zeros(len(y))
    for way, (base, other) in {1: (y, z), -1: (z, y)}.items():
        for u, of_base in _scales(base):
            if (logs := _exponential(u, other)) is not None:
                return way * (logs + of_base)
    return None


def _scales(y: Array) -> Iterator[tuple[Array, Array]]:
    """Each u that is defined, with its log slopes on y."""
    yield y, np.zeros(len(y))
    if y.min() > 0:
        yield np.log(y), -np.log(y)
    for top in _TOPS:
        if 0 < y.min() <= y.max() < top:
            yield special.logit(y / top), -np.log(y * (1 - y / top))
        if y.max() < np.log(top):  # y may be the logarithm of a proportion
            rest = np.log(-np.expm1(y - np.log(top)))
            yield y - rest, -rest


def _exponential(u: Array, z: Array) -> Array | None:
    """The log slopes of the curve through three of the points, if all lie on it."""
    values, rows = np.unique(u, return_index=True)
    if len(values) < _FEWEST_VALUES or not (rise := z[rows[-1]] - z[rows[0]]):
        return None
    x, heights = (u - values[0]) / np.ptp(values), (z - z[rows[0]]) / rise
    inner = rows[1:-1]
    middle = inner[np.abs(x[inner] + heights[inner] - 1).argmin()]

    def curve(c: float, x: Array) -> Array:
        return x * special.exprel(c * x) / special.exprel(c)

    def miss(c: float) -> float:
        return float(curve(c, x[middle]) - heights[middle])

    if not miss(-_STEEPEST) > 0 > miss(_STEEPEST):
        return None
    c = optimize.brentq(miss, -_STEEPEST, _STEEPEST)
    if np.abs(curve(c, x) - heights).max() > _TOLERANCE * heights.std():
        return None
    return c * x - np.log(special.exprel(c) * np.ptp(values) / abs(rise))
