"""Least squares by a centred and scaled QR that knows its own rounding error."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import Array

_EPS = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Solution:
    """A weighted least-squares fit. All that has one entry a row is whitened.

    Centring is by weighted means, and only when the columns span a constant.

    Attributes
    ----------
    basis : (n, rank) array
        Q, an orthonormal basis of the design's columns.
    to_params : (p, rank) array
        Takes coordinates in `basis` to coefficients; zero for a redundant column.
    redundant : (p,) boolean array
        The columns that earlier ones determine.
    params : (p,) array
    direction, radius : (n,) array, float
        The residuals as a unit vector and a length, since their squares may overflow.
    is_exact : bool
        Whether the residuals are no more than rounding error.
    has_constant : bool
    constant : (rank,) array
        The coordinates of a column of ones.
    means : (p + 1,) array
        What centring takes off each column and, last, off the response.
    centred : (rank, p + 1) array
        The coordinates of the centred columns and, last, of the centred response.
    varies : (p,) boolean array
        The columns of which centring leaves something.
    """

    basis: Array
    to_params: Array
    redundant: Array
    params: Array
    direction: Array
    radius: float
    is_exact: bool
    has_constant: bool
    constant: Array
    means: Array
    centred: Array
    varies: Array

    @property
    def coordinates(self) -> Array:
        """The design's columns in `basis`."""
        return self.centred[:, :-1] + np.outer(self.constant, self.means[:-1])

    def shortest(self) -> tuple[Array, Array]:
        """`params` and `to_params` of minimum norm, as a pseudo-inverse gives."""
        identity = np.eye(len(self.params))
        free = (identity - self.to_params @ self.coordinates)[:, self.redundant]
        null = linalg.qr(free, mode="economic")[0]
        project = identity - null @ null.T
        return project @ self.params, project @ self.to_params


def solve(design: Array, response: Array, weights: Array) -> Solution:
    """Fit finite data with positive weights, in any units and with any offsets."""
    n, p = design.shape
    # A constant is factored first whether or not the model has one, so that the
    # long QR sees centred columns and an offset such as a timestamp's costs no digits.
    work = np.ones((n, p + 2), order="F")
    work[:, 1:-1], work[:, -1] = design, response
    columns = work[:, 1:]
    top, bottom = columns.max(axis=0), columns.min(axis=0)
    units = np.ldexp(1.0, np.frexp(np.maximum(top, -bottom))[1])  # exact to divide by
    columns /= units
    means = np.where(top == bottom, top / units, weights @ columns / weights.sum())
    columns -= means
    work *= np.sqrt(weights)[:, None]
    long_basis, triangle = linalg.qr(
        work, mode="economic", overwrite_a=True, check_finite=False
    )
    ones, centred = triangle[:, 0], triangle[:, 1:]
    whole = centred + np.outer(ones, means)

    # A column is known only to within its own rounding and that of the QR.
    rounding = np.array([_rounding(design)] * p + [_rounding(response)])
    spread = linalg.norm(centred, axis=0)
    noise = rounding * linalg.norm(whole, axis=0) + 8 * _EPS * np.sqrt(n) * spread

    span = _Span(len(triangle))
    constant_first = np.argsort(top[:p] != bottom[:p], kind="stable")
    kept = [j for j in constant_first if span.add(whole[:, j], noise[j])]
    if not kept:
        raise ValueError("Every column of the design is zero. Add an intercept.")
    has_constant = span.contains(ones, 0.0)
    if not has_constant:
        means, centred, spread = np.zeros(p + 1), whole, linalg.norm(whole, axis=0)

    to_params, params = np.zeros((p, len(kept))), np.zeros(p)
    to_params[kept] = linalg.solve_triangular(span.triangle, np.eye(len(kept)))
    params[kept] = linalg.solve_triangular(span.triangle, span.basis.T @ whole[:, p])
    resid = span.split(centred[:, p])[1]
    radius = linalg.norm(resid)
    return Solution(
        basis=long_basis @ span.basis,
        to_params=to_params / units[:p, None],
        redundant=~np.isin(np.arange(p), kept),
        params=params * (units[p] / units[:p]),
        direction=long_basis @ (resid / (radius or 1.0)),
        radius=float(radius * units[p]),
        is_exact=span.contains(whole[:, p], noise[p]),
        has_constant=has_constant,
        constant=span.basis.T @ ones,
        means=means * units,
        centred=span.basis.T @ centred * units,
        varies=(spread > 2 * noise)[:p],
    )


def _rounding(values: Array) -> float:
    """The relative error that a number of this type may already carry."""
    stored = np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0.0
    return max(16 * _EPS, float(stored))


class _Span:
    """Gram-Schmidt on short columns, refusing any that adds only rounding error."""

    def __init__(self, size: int) -> None:
        self.basis = np.empty((size, 0))
        self.triangle = np.empty((0, 0))
        self._noise: list[float] = []

    def split(self, column: Array) -> tuple[Array, Array]:
        """Return the column's coordinates and what is left over."""
        first = self.basis.T @ column
        rest = column - self.basis @ first
        second = self.basis.T @ rest  # a second pass restores orthogonality
        return first + second, rest - self.basis @ second

    def contains(self, column: Array, noise: float) -> bool:
        coordinates, rest = self.split(column)
        coefficients = linalg.solve_triangular(self.triangle, coordinates)
        return bool(linalg.norm(rest) <= noise + np.abs(coefficients) @ self._noise)

    def add(self, column: Array, noise: float) -> bool:
        """Add the column unless the span contains it, and say whether it was added."""
        if self.contains(column, noise):
            return False
        coordinates, rest = self.split(column)
        length = linalg.norm(rest)
        self.basis = np.column_stack([self.basis, rest / length])
        self.triangle = np.pad(self.triangle, (0, 1))
        self.triangle[:, -1] = *coordinates, length
        self._noise.append(noise)
        return True
