"""The Cholesky factor of the precision of all the sparse terms' coefficients.

With whitened columns Z and a penalty P, that is ``Z'Z + P = L L'``. The first term's
groups share no row, so its blocks are factored one by one. The Schur complement of the
other terms is factored as a banded matrix. Its band is narrow for nested groups and for
a field on a lattice, and full for crossed groups.

The states are stacked along the diagonal of one sparse matrix, and solved together.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from boxdiag.core.arrays import Array, sparse_gram

_RIDGE = 1e-12  # of the diagonal, against rounding
_CROSSED = 5  # other columns that a group meets, beyond which the band is full
_LARGEST = 1e50  # entry; a state with more would spoil those stacked after it


class Entries(NamedTuple):
    """A sparse matrix for each state, all with as many entries in the same places.

    Attributes
    ----------
    codes : (entries, rows) integer array
        The columns, of which there are `size`.
    values : (entries, states, rows) array
    """

    codes: Array
    values: Array
    size: int

    @classmethod
    def side_by_side(cls, parts: list["Entries"]) -> "Entries":
        starts = np.cumsum([0, *(part.size for part in parts)])
        codes = [part.codes + x for part, x in zip(parts, starts, strict=False)]
        return cls(np.vstack(codes), np.vstack([x.values for x in parts]), starts[-1])

    def times(self, vectors: Array) -> Array:
        """Multiply each state's matrix by its vector."""
        pairs = zip(self.codes, self.values, strict=True)
        first, *others = (x * vectors.take(codes, axis=-1) for codes, x in pairs)
        return np.asarray(sum(others, first))

    def stacked(self, start: int = 0, size: int = 0) -> sparse.csr_array:
        """Stack the states along a diagonal; as columns from `start`, among `size`."""
        (width, count, n), size = self.values.shape, size or self.size
        columns = self.codes.T + (start + size * np.arange(count))[:, None, None]
        values = self.values.transpose(1, 2, 0).ravel()
        ends = np.arange(0, len(values) + 1, width)
        return sparse.csr_array(
            (values, columns.ravel(), ends), (count * n, count * size)
        )


class BlockSolver:
    """The factor L. Vectors have the states and the coefficients on their last axes.

    Parameters
    ----------
    first : Entries or None
        Each row's entries are one group's adjacent columns, whose penalty is I.
    others : Entries or None
    roots : list of Entries
        Of the penalty of each other term.
    """

    def __init__(
        self, first: Entries | None, others: Entries | None, roots: list[Entries]
    ) -> None:
        self._first = _Blocks(first) if first else None
        self._others = _Band(others, roots, self._first) if others else None
        self._parts = [x for x in (self._first, self._others) if x]
        self.first_size = first.size if first else 0
        self.log_diagonal = np.hstack([x.log_diagonal for x in self._parts])

    def forward(self, columns: Array) -> Array:
        """Return ``L^-1 Z'`` times these whitened columns."""
        return self._lower([_times(x.transposed, columns) for x in self._parts])

    def backward(self, scores: Array) -> Array:
        """Return ``L^-T`` times these scores, which makes them coefficients."""
        parts = self._split(scores)
        if self._others:
            parts[-1] = self._others.solve(parts[-1], "T")
        if self._first and self._others:
            parts[0] = parts[0] - _times(self._others.cross, parts[1])
        if self._first:
            parts[0] = self._first.solve(parts[0], "T")
        return np.concatenate(parts, axis=-1)

    def scores_of(self, coefficients: Array) -> Array:
        """Undo `backward`."""
        parts = self._split(coefficients)
        designs = (x.transposed.T for x in self._parts)
        fitted = reduce(np.add, map(_times, designs, parts))
        if self._others:
            parts[-1] = _times(self._others.penalty, parts[-1])
        pairs = zip(self._parts, parts, strict=True)
        return self._lower([_times(z.transposed, fitted) + x for z, x in pairs])

    def _split(self, vectors: Array) -> list[Array]:
        return np.split(vectors, [self.first_size][: len(self._parts) - 1], axis=-1)

    def _lower(self, parts: list[Array]) -> Array:
        if self._first:
            parts[0] = self._first.solve(parts[0], "N")
        if self._first and self._others:
            parts[1] = parts[1] - _times(self._others.cross.T, parts[0])
        if self._others:
            parts[-1] = self._others.solve(parts[-1], "N")
        return np.concatenate(parts, axis=-1)


class _Blocks:
    """The first term's part of L, which has a small block for each group."""

    def __init__(self, columns: Entries) -> None:
        width, count, _ = columns.values.shape
        self.transposed = columns.stacked().T
        gram = self.transposed @ columns.values.reshape(width, -1).T
        gram = _finite(gram).reshape(count, -1, width, width)
        gram += np.eye(width) * (1 + _RIDGE * gram)
        self._inverse = (
            gram**-0.5 if width == 1 else np.linalg.inv(np.linalg.cholesky(gram))
        )
        diagonal = np.diagonal(self._inverse, axis1=2, axis2=3)
        self.log_diagonal = -np.log(diagonal).reshape(count, -1)

    def solve(self, vectors: Array, transpose: str) -> Array:
        blocks = self._inverse.mT if transpose == "T" else self._inverse
        if blocks.shape[-1] == 1:
            return vectors * blocks[..., 0, 0]
        grouped = vectors.reshape(*vectors.shape[:-1], -1, 1, blocks.shape[-1])
        return np.vecdot(blocks, grouped).reshape(vectors.shape)

    @property
    def inverse(self) -> sparse.csr_array:
        blocks = np.concatenate(self._inverse)
        places = np.arange(len(blocks) + 1)
        return sparse.bsr_array((blocks, places[:-1], places)).tocsr()


class _Band:
    """The other terms' part of L, and the transpose of the `cross` part beside it."""

    def __init__(
        self, columns: Entries, roots: list[Entries], first: _Blocks | None
    ) -> None:
        z = columns._replace(values=_finite(columns.values)).stacked()
        starts = np.cumsum([0, *(root.size for root in roots)])
        stacked = (
            x.stacked(i, columns.size) for x, i in zip(roots, starts, strict=False)
        )
        root = sparse.vstack([*stacked], format="csr")
        self.transposed, self.penalty = z.T.tocsr(), root.T.tocsr() @ root
        gram, count = self.transposed @ z + self.penalty, columns.values.shape[1]
        ridge = _RIDGE * gram.diagonal()
        if not first:
            self._band = _banded_cholesky(gram, ridge)
        else:
            self.cross = first.inverse @ (self.transposed @ first.transposed.T).T
            self.cross.data = _finite(self.cross.data)
            if count == 1 and self.cross.nnz > _CROSSED * self.cross.shape[0]:
                self._band = _full_cholesky(gram, sparse_gram(self.cross), ridge)
            else:
                self._band = _banded_cholesky(gram - self.cross.T @ self.cross, ridge)
        self.log_diagonal = np.log(self._band[0]).reshape(count, -1)

    def solve(self, vectors: Array, transpose: str) -> Array:
        flat = _finite(vectors).reshape(-1, self._band.shape[1]).T
        solved = linalg.lapack.dtbtrs(self._band, flat, "L", transpose)[0]
        return solved.T.reshape(vectors.shape)


def _banded_cholesky(matrix: sparse.csr_array, ridge: Array) -> Array:
    rows = np.arange(len(ridge)).repeat(np.diff(matrix.indptr))
    offsets = np.abs(rows - matrix.indices)
    band = np.zeros((offsets.max() + 1, len(ridge)), order="F")
    band[offsets, np.minimum(rows, matrix.indices)] = matrix.data
    band[0] += ridge
    return np.asarray(linalg.lapack.dpbtrf(band, lower=True, overwrite_ab=True)[0])


def _full_cholesky(matrix: sparse.csr_array, less: Array, ridge: Array) -> Array:
    """Factor a dense difference. With one more row, the same memory is its band."""
    size = len(ridge)
    band = np.zeros((size + 1, size), order="F")
    square = band.ravel("F")[: size**2].reshape(size, size, order="F")
    matrix.toarray(out=square.T)
    np.subtract(square.T, less, out=square.T)
    band[0] += ridge
    linalg.lapack.dpotrf(square, lower=True, overwrite_a=True, clean=False)
    return band


def _times(matrix: sparse.sparray, vectors: Array) -> Array:
    """Apply a stacked matrix to vectors whose last two axes are states and entries."""
    flat = vectors.reshape(-1, matrix.shape[1])
    return (matrix @ flat.T).T.reshape(*vectors.shape[:-1], -1)


def _finite(values: Array) -> Array:
    return np.fmax(np.fmin(values, _LARGEST), -_LARGEST)
