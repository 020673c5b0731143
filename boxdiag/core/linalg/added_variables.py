"""Added-variable F tests for sets of new columns, from their cross products."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse, special

from boxdiag.core.arrays import TINY, Array, batches

# Maps rows of the data to the new columns' whitened values, one column per row.
ColumnFunction = Callable[[Array | slice], Array]

COLLINEAR_TOL = 1e-9  # relative residual sum of squares of a collinear column
_MIN_UNEXPLAINED = 1e-16  # floor on 1 - R^2, for an exact fit


class CrossProducts(NamedTuple):
    """Cross products of new columns with each other, the basis and the residuals."""

    gram: Array
    fit: Array
    along: Array

    @classmethod
    def of(
        cls,
        columns: ColumnFunction,
        coordinates_of: Callable[[Array, slice], Array],
        direction: Array,
        parts: Iterable[slice],
    ) -> Self:
        """Accumulate the products in batches, never holding the columns whole."""
        gram = fit = along = np.zeros(())
        for rows in parts:
            values = columns(rows)
            gram, along = gram + values @ values.T, along + values @ direction[rows]
            fit = fit + coordinates_of(values, rows)
        return cls(gram, fit, along)


@dataclass(frozen=True, eq=False)
class AddedVariables:
    """The sets of columns that raise the design's rank and leave a residual.

    Attributes
    ----------
    kept : list of int
        Their positions among the sets that were given.
    df : integer array
        How many dimensions each adds.
    independent : list of integer arrays
        For each set, linearly independent columns that span those dimensions.
    whitener : sparse array
        Maps products with the columns to orthonormal coordinates, set by set.
    """

    products: CrossProducts
    df_resid: int
    kept: list[int]
    df: Array
    independent: list[Array]
    whitener: sparse.csr_array

    @classmethod
    def of(cls, products: CrossProducts, sets: Sequence[Array], df_resid: int) -> Self:
        lengths, gram = _residual_gram(products)
        kept, independent, blocks = [], [], [np.empty((0, len(gram)))]
        for i, columns in enumerate(sets):
            eigenvalues, axes = np.linalg.eigh(gram[np.ix_(columns, columns)])
            is_new = eigenvalues > COLLINEAR_TOL
            if 0 < is_new.sum() < df_resid:
                kept.append(i)
                pivots = linalg.qr(axes[:, is_new].T, mode="r", pivoting=True)[1]
                independent.append(columns[pivots[: is_new.sum()]])
                blocks.append(np.zeros((is_new.sum(), len(gram))))
                sds = np.sqrt(eigenvalues[is_new])
                blocks[-1][:, columns] = (axes[:, is_new] / sds).T
        df = np.array([len(block) for block in blocks[1:]], dtype=int)
        whitener = sparse.csr_array(np.vstack(blocks) / lengths)
        return cls(products, df_resid, kept, df, independent, whitener)

    @cached_property
    def observed(self) -> Array:
        """Each set's partial R^2: its share of the residual sum of squares."""
        return self.shares(self.products.along[:, None])[:, 0]

    def shares(self, along: Array) -> Array:
        """Return each set's partial R^2 for other residuals, one draw per column."""
        return self._set_sums @ (self.whitener @ along) ** 2

    def shares_in(self, products: CrossProducts) -> Array:
        """Return each set's partial R^2 in other designs, one per column.

        The `products` are stacked by design, and then by equal blocks of columns. No
        set may span two blocks.
        """
        raw_gram, fit, along = products
        width = raw_gram.shape[-1]
        gram = raw_gram * (1 + COLLINEAR_TOL * np.eye(width)) - fit @ fit.mT
        shares = np.empty((len(self.df), len(gram)))
        for df in set(self.df):
            sets = [x for x in self.independent if len(x) == df]
            block, within = np.divmod(sets, width)
            blocks = gram[:, block[..., None], within[..., None], within[:, None]]
            solved = np.linalg.solve(blocks, along[:, block, within, None])[..., 0]
            shares[self.df == df] = np.vecdot(along[:, block, within], solved).T
        return shares

    def min_pvalues(self, shares: Array, weights: Array) -> Array:
        """Return each draw's smallest weighted p-value over the sets."""
        pvalues = []
        for df, weight in set(zip(self.df, weights, strict=True)):
            largest = shares[(self.df == df) & (weights == weight)].max(axis=0)
            pvalues.append(f_test(largest, df, self.df_resid)[1] / weight)
        return np.min(pvalues, axis=0)

    def coefficients(self, i: int) -> Array:
        """Return all the new columns' coefficients when the ith kept set is added."""
        whitener = self.whitener[self.df[:i].sum() : self.df[: i + 1].sum()]
        return whitener.T @ (whitener @ self.products.along)

    def draw(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield batches of partial R^2 from the exact null distribution, at any n."""
        root = self.root()
        for batch in batches(count, self.df.sum()):
            z = rng.standard_normal((root.shape[1], size := batch.stop - batch.start))
            rest = 2 * rng.standard_gamma(max(self.df_resid - len(z), 0) / 2, size)
            yield self.shares(root @ z) / (np.einsum("ij,ij->j", z, z) + rest)

    def root(self, without: Array | None = None) -> Array:
        """Factor the residualised columns' Gram matrix, `without` some rows."""
        lengths, gram = _residual_gram(self.products)
        if without is not None:
            gram -= without @ without.T / np.outer(lengths, lengths)
        eigenvalues, axes = np.linalg.eigh(gram)
        is_new = eigenvalues > COLLINEAR_TOL / len(eigenvalues)
        return lengths[:, None] * axes[:, is_new] * np.sqrt(eigenvalues[is_new])

    @cached_property
    def _set_sums(self) -> sparse.csr_array:
        total = self.df.sum()
        entries = np.ones(total), np.arange(total), np.r_[0, self.df.cumsum()]
        return sparse.csr_array(entries)


def _residual_gram(products: CrossProducts) -> tuple[Array, Array]:
    """Return the columns' norms, and the Gram matrix of their scaled residuals."""
    lengths = np.sqrt(np.diag(products.gram))
    lengths[lengths == 0] = 1
    gram = products.gram - products.fit @ products.fit.T
    return lengths, gram / np.outer(lengths, lengths)


def f_test(share: Array | float, df: Array | int, df_resid: int) -> tuple[Array, Array]:
    """Return F and its p-value for `df` columns whose partial R^2 is `share`."""
    f = share / np.maximum(1 - share, _MIN_UNEXPLAINED) * (df_resid - df) / df
    return f, np.maximum(special.fdtrc(df, df_resid - df, f), TINY)
