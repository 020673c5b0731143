"""Least squares by a centred and scaled QR, with bounds on its rounding error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import Array, norms
from boxdiag.core.linalg.absorption import Absorption

_EPS = float(np.finfo(float).eps)
_MANY_COLUMNS = 30  # for which Gram-Schmidt is slow
_PROJECTION_ERROR = 1e-13  # of a column, from taking off its fixed effects
_DEPENDENCE_TOL = 1e-8  # a smaller part in a linear dependence is rounding error


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Fitted coefficients, and their link to an orthonormal basis of the design.

    Attributes
    ----------
    params : (p,) array
    to_params : (p, rank) array
        Maps coordinates in the basis to coefficients; zero for a redundant column.
    coordinates : (rank, p) array
        The design's columns in the basis.
    redundant : (p,) boolean array
        The columns that earlier ones determine.
    noise : (p,) array
        The length of the rounding error that each column may carry.
    """

    params: Array
    to_params: Array
    coordinates: Array
    redundant: Array
    noise: Array

    @classmethod
    def known(cls, params: Array) -> "Coefficients":
        """Wrap coefficients that are all estimable, except those that are NaN."""
        absent, noise = np.isnan(params), np.zeros(len(params))
        identity = np.eye(len(params))
        return cls(params, identity[:, ~absent], identity[~absent], absent, noise)

    @property
    def rank(self) -> int:
        return self.to_params.shape[1]

    @property
    def _null_space(self) -> Array:
        """The design's null space, with one vector for each redundant column."""
        identity = np.eye(len(self.params))[:, self.redundant]
        return identity - self.to_params @ self.coordinates[:, self.redundant]

    def is_estimable(self, rows: Array, error: float = 0.0) -> Array:
        """Mark the estimable combinations, if the rows have this relative `error`."""
        null = self._null_space
        tolerance = np.outer(norms(rows @ self.to_params), self.noise @ np.abs(null))
        tolerance = 10 * tolerance + error * np.abs(rows) @ np.abs(null)
        return ~np.any(np.abs(rows @ null) > tolerance, axis=1)

    def within(self, columns: Array) -> Array:
        """Return rows that span the estimable combinations of these coefficients."""
        rows = np.zeros((len(columns), len(self.params)))
        rows[np.arange(len(columns)), columns] = 1
        if (is_estimable := self.is_estimable(rows)).all():
            return rows
        sizes = norms(self.coordinates.T)
        sizes[sizes == 0] = 1
        null, others = self._null_space * sizes[:, None], columns[~is_estimable]
        left, singular, _ = linalg.svd((null / norms(null.T))[others])
        rank = np.count_nonzero(singular > _DEPENDENCE_TOL)
        combined = left.T[rank:] * sizes[others]
        return np.vstack([rows[is_estimable], combined @ rows[~is_estimable]])

    def alone(self) -> "Coefficients":
        """Return only these fields, without a subclass's arrays of n rows."""
        return Coefficients(*(getattr(self, x.name) for x in fields(Coefficients)))

    def minimum_norm(self) -> tuple[Array, Array]:
        """Return the minimum-norm `params` and `to_params`, as by pseudo-inverse."""
        null = linalg.qr(self._null_space, mode="economic")[0]
        project = np.eye(len(self.params)) - null @ null.T
        return project @ self.params, project @ self.to_params


@dataclass(frozen=True, eq=False)
class Solution(Coefficients):
    """A weighted least-squares fit. Every array with n rows is whitened.

    Centring is by weighted means, and only when the columns span a constant.

    Attributes
    ----------
    basis : (n, rank) array
        Q, an orthonormal basis of the design's columns.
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
        The columns that are not zero after centring.
    """

    basis: Array
    direction: Array
    radius: float
    is_exact: bool
    has_constant: bool
    constant: Array
    means: Array
    centred: Array
    varies: Array

    @property
    def ones(self) -> Array:
        """The coefficients that give a constant, from one column or from several."""
        ones = self.to_params @ self.constant * self.has_constant
        ones[np.abs(ones) * norms(self.coordinates.T) < 1e-9 * norms(self.constant)] = 0
        return ones

    @property
    def is_slope(self) -> Array:
        """Mark the columns that are neither constant nor redundant."""
        return self.varies & ~self.redundant


def solve(
    design: Array,
    response: Array,
    weights: Array,
    types: Sequence[Any] | None = None,
    inherited: Array | float = 0.0,
) -> Solution:
    """Fit finite data with positive weights, in any units and with any offsets.

    `types` are those in which the columns and, last, the response were stored; by
    default, float64. `inherited` is the length of any further rounding error in each.
    """
    n, p = design.shape
    if types is None:
        types = [np.dtype(float)] * (p + 1)
    # A constant is factored first whether or not the model has one, so that the
    # long QR sees centred columns and an offset such as a timestamp's costs no digits.
    work = np.ones((n, p + 2), order="F")
    work[:, 1:-1], work[:, -1] = design, response
    columns = work[:, 1:]
    top, bottom = columns.max(axis=0), columns.min(axis=0)
    units = np.ldexp(1.0, np.frexp(np.maximum(top, -bottom))[1])  # exact to divide by
    columns /= units
    sums = linalg.blas.dgemv(1, columns, weights, trans=1)
    means = np.where(top == bottom, top / units, sums / weights.sum())
    columns -= means
    work *= np.sqrt(weights)[:, None]
    times_q, triangle = _tall_qr(work)
    ones, centred = triangle[:, 0], triangle[:, 1:]
    uncentred = centred + np.outer(ones, means)

    # A column is known only to within the rounding of its storage and of the QR.
    rounding = np.array([*map(_rounding, types)])
    spread = linalg.norm(centred, axis=0)
    noise = rounding * linalg.norm(uncentred, axis=0) + 8 * _EPS * np.sqrt(n) * spread
    noise += inherited / units

    span = _Span(len(triangle))
    order = np.argsort(top[:p] != bottom[:p], kind="stable")  # a constant goes first
    kept = order[span.extend(uncentred[:, order], noise[order])]
    if not len(kept):
        raise ValueError("Every column of the design is zero. Add an intercept.")
    has_constant = span.contains(ones, 0.0)
    if not has_constant:
        means, centred = np.zeros(p + 1), uncentred
        spread = linalg.norm(uncentred, axis=0)

    to_params, params = np.zeros((p, len(kept))), np.zeros(p)
    to_params[kept] = linalg.solve_triangular(span.triangle, np.eye(len(kept)))
    effects = span.basis.T @ uncentred[:, p]
    params[kept] = linalg.solve_triangular(span.triangle, effects)
    resid = span.split(centred[:, p])[1]
    radius = linalg.norm(resid)
    return Solution(
        basis=times_q(span.basis),
        to_params=to_params / units[:p, None],
        coordinates=span.basis.T @ uncentred[:, :p] * units[:p],
        redundant=~np.isin(np.arange(p), kept),
        noise=(noise * units)[:p],
        params=params * (units[p] / units[:p]),
        direction=times_q(resid / (radius or 1.0)),
        radius=float(radius * units[p]),
        is_exact=span.contains(uncentred[:, p], noise[p]),
        has_constant=has_constant,
        constant=span.basis.T @ ones,
        means=means * units,
        centred=span.basis.T @ centred * units,
        varies=(spread > 2 * noise)[:p],
    )


def solve_within(
    absorbed: Absorption,
    design: Array,
    response: Array,
    types: Sequence[Any] | None = None,
) -> tuple[Solution, Array]:
    """Fit beside fixed effects, by the theorem of Frisch, Waugh and Lovell.

    Also return the effects that were taken off each column and, last, off the response,
    once their `means` had been.
    """
    roots = absorbed.root_weights
    columns = np.vstack([design.T, response], dtype=float)
    sizes = np.abs(columns).max(axis=1) * linalg.norm(roots)
    means = columns @ (roots / linalg.norm(roots)) ** 2
    columns -= means[:, None]
    columns *= roots
    types = types or [np.dtype(float)] * len(columns)
    noise = sizes * [*map(_rounding, types)]
    noise += _PROJECTION_ERROR * np.array([*map(linalg.norm, columns)])
    effects = np.zeros((len(columns), len(absorbed.lengths)))
    for _ in range(2):  # a second pass restores orthogonality
        effects += (change := absorbed.effects_of(columns))
        columns -= absorbed.expand(change)
    is_absorbed = [*map(linalg.norm, columns)] <= noise
    if is_absorbed[:-1].all():
        raise ValueError(
            "The fixed effects determine every column of the design, so no coefficient "
            "is left to estimate. Add a regressor that varies within their levels."
        )
    columns[is_absorbed] = 0
    columns /= roots
    within = solve(columns[:-1].T, columns[-1], roots**2, inherited=noise)
    return replace(within, means=means, constant=0 * within.constant), effects.T


def redundant_columns(columns: Array, noise: Array) -> list[bool]:
    """Mark the columns that earlier ones span, to within their rounding `noise`."""
    span, lengths = _Span(len(columns)), norms(columns.T)
    return [
        not (length and span.add(column / length, error / length))
        for column, length, error in zip(columns.T, lengths, noise, strict=True)
    ]


def _tall_qr(matrix: Array) -> tuple[Callable[[Array], Array], Array]:
    """Overwrite `matrix`, and return a function that multiplies by its Q, and its R.

    Q is kept as one block of reflectors, which is twice as quick as forming it. Long
    products use SciPy's BLAS, as the QR does, since NumPy's threads would compete.
    """
    size = min(matrix.shape)
    packed, block, _ = linalg.lapack.dgeqrt(size, matrix, overwrite_a=True)
    triangle, reflectors = np.triu(packed[:size]), packed[:, :size]
    reflectors[:size] = top = np.tril(reflectors[:size], -1) + np.eye(size)

    def times_q(short: Array) -> Array:
        factors = (block @ (top.T @ short)).reshape(size, -1)
        product = linalg.blas.dgemm(-1, factors.T, reflectors, trans_b=1).T
        product = product.reshape(-1, *short.shape[1:])
        product[:size] += short
        return product

    return times_q, triangle


def _rounding(dtype: Any) -> float:
    """Return the relative error that a number of this type may already carry."""
    dtype = getattr(dtype, "numpy_dtype", dtype)  # for nullable and Arrow types
    stored = np.finfo(dtype).eps if dtype.kind == "f" else 0.0
    return max(16 * _EPS, float(stored))


class _Span:
    """Gram-Schmidt that rejects any column that adds only rounding error."""

    def __init__(self, size: int) -> None:
        self.basis = np.empty((size, 0))
        self.triangle = np.empty((0, 0))
        self._noise: list[float] = []

    def split(self, column: Array) -> tuple[Array, Array]:
        """Return the column's coordinates and its residual."""
        first = self.basis.T @ column
        rest = column - self.basis @ first
        second = self.basis.T @ rest  # a second pass restores orthogonality
        return first + second, rest - self.basis @ second

    def contains(self, column: Array, noise: float) -> bool:
        coordinates, rest = self.split(column)
        coefficients = linalg.solve_triangular(self.triangle, coordinates)
        return bool(linalg.norm(rest) <= noise + np.abs(coefficients) @ self._noise)

    def extend(self, columns: Array, noise: Array) -> Array:
        """Add each column in turn to an empty span, and mark those that were added."""
        count = 0
        if len(noise) > _MANY_COLUMNS:  # one QR serves up to the first doubtful column
            basis, triangle = linalg.qr(columns, mode="economic")
            lengths = np.abs(np.diag(triangle))
            count = int(np.cumprod(lengths > noise[: len(lengths)]).sum())
            unit = triangle[:count, :count] / np.diag(triangle)[:count, None]
            inverse = linalg.solve_triangular(unit, np.eye(count))
            tolerance = noise[:count] @ np.abs(inverse)
            count = int(np.cumprod(lengths[:count] > tolerance).sum())
            self.basis, self.triangle = basis[:, :count], triangle[:count, :count]
            self._noise = [*noise[:count]]
        rest = map(self.add, columns.T[count:], noise[count:])
        return np.array([*[True] * count, *rest])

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
