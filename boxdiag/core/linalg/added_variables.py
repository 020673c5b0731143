"""F tests for adding sets of columns to a regression, from their cross products."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse, special

from boxdiag.core.arrays import TINY, Array, batches

# Takes some rows of the data to the new columns' weighted values, one column a row.
Columns = Callable[[Array | slice], Array]

_IN_DESIGN = 1e-9  # of a column's sum of squares, if the design leaves less
_LEAST_LEFT = 1e-16  # of the residuals' sum of squares, after an exact fit


class Products(NamedTuple):
    """New columns' cross products with each other, the basis and the residuals."""

    own: Array
    fit: Array
    along: Array

    @classmethod
    def of(cls, columns: Columns, basis: Array, direction: Array) -> "Products":
        """In one pass, which never holds the columns whole."""
        width, rank = len(columns(np.s_[:1])), basis.shape[1]
        own = np.zeros((width, width))
        fit = np.zeros((width, rank))
        along = np.zeros(width)
        for rows in batches(len(basis), 2 * (width + rank)):
            values = columns(rows)
            own += values @ values.T
            fit += values @ basis[rows]
            along += values @ direction[rows]
        return cls(own, fit, along)


@dataclass(frozen=True, eq=False)
class Added:
    """The sets that add something to the design, and leave some residual.

    Attributes
    ----------
    kept : list of int
        Their places among those that were given.
    df : integer array
        How many dimensions each adds.
    independent : list of integer arrays
        As many of each one's columns, which span those dimensions.
    whitener : sparse array
        Takes products with the columns to orthonormal coordinates, set after set.
    """

    products: Products
    df_resid: int
    kept: list[int]
    df: Array
    independent: list[Array]
    whitener: sparse.csr_array

    @classmethod
    def of(cls, products: Products, sets: Sequence[Array], df_resid: int) -> Self:
        lengths, gram = _left(products)
        kept, independent, blocks = [], [], [np.empty((0, len(gram)))]
        for i, own in enumerate(sets):
            values, axes = np.linalg.eigh(gram[np.ix_(own, own)])
            is_new = values > _IN_DESIGN
            if 0 < is_new.sum() < df_resid:
                kept.append(i)
                pivots = linalg.qr(axes[:, is_new].T, mode="r", pivoting=True)[1]
                independent.append(own[pivots[: is_new.sum()]])
                blocks.append(np.zeros((is_new.sum(), len(gram))))
                blocks[-1][:, own] = (axes[:, is_new] / np.sqrt(values[is_new])).T
        df = np.array([len(block) for block in blocks[1:]], dtype=int)
        whitener = sparse.csr_array(np.vstack(blocks) / lengths)
        return cls(products, df_resid, kept, df, independent, whitener)

    @cached_property
    def observed(self) -> Array:
        """The share of the residuals' sum of squares that each set takes."""
        return self.shares(self.products.along[:, None])[:, 0]

    def shares(self, along: Array) -> Array:
        """The same for other products with the columns, which are one draw a column."""
        return self._sums @ (self.whitener @ along) ** 2

    def shares_in(self, products: Products) -> Array:
        """The same in other designs, one a column.

        The `products` are stacked by design, and then by runs of as many columns. No
        set may span two runs.
        """
        own, fit, along = products
        width = own.shape[-1]
        gram = own * (1 + _IN_DESIGN * np.eye(width)) - fit @ fit.mT
        shares = np.empty((len(self.df), len(gram)))
        for df in set(self.df):
            sets = [x for x in self.independent if len(x) == df]
            run, at = np.divmod(sets, width)
            blocks = gram[:, run[..., None], at[..., None], at[:, None]]
            solved = np.linalg.solve(blocks, along[:, run, at, None])[..., 0]
            shares[self.df == df] = np.vecdot(along[:, run, at], solved).T
        return shares

    def least_pvalues(self, shares: Array, weights: Array) -> Array:
        """Over the sets, each divided by its weight, in each draw."""
        pvalues = []
        for df, weight in set(zip(self.df, weights, strict=True)):
            most = shares[(self.df == df) & (weights == weight)].max(axis=0)
            pvalues.append(f_test(most, df, self.df_resid)[1] / weight)
        return np.min(pvalues, axis=0)

    def coefficients(self, i: int) -> Array:
        """Of all the columns, when the ith set that was kept is added."""
        own = self.whitener[self.df[:i].sum() : self.df[: i + 1].sum()]
        return own.T @ (own @ self.products.along)

    def draw(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Batches of the shares for uniform directions, exactly and at any n."""
        root = self.root()
        for batch in batches(count, self.df.sum()):
            z = rng.standard_normal((root.shape[1], size := batch.stop - batch.start))
            rest = 2 * rng.standard_gamma(max(self.df_resid - len(z), 0) / 2, size)
            yield self.shares(root @ z) / (np.einsum("ij,ij->j", z, z) + rest)

    def root(self, without: Array | None = None) -> Array:
        """Of the residual columns' cross products, `without` some of their rows."""
        lengths, gram = _left(self.products)
        if without is not None:
            gram -= without @ without.T / np.outer(lengths, lengths)
        values, axes = np.linalg.eigh(gram)
        is_new = values > _IN_DESIGN / len(values)
        return lengths[:, None] * axes[:, is_new] * np.sqrt(values[is_new])

    @cached_property
    def _sums(self) -> sparse.csr_array:
        total = self.df.sum()
        entries = np.ones(total), np.arange(total), np.r_[0, self.df.cumsum()]
        return sparse.csr_array(entries)


def _left(products: Products) -> tuple[Array, Array]:
    """The columns' lengths, and in those units what the design leaves of them."""
    lengths = np.sqrt(np.diag(products.own))
    lengths[lengths == 0] = 1
    gram = products.own - products.fit @ products.fit.T
    return lengths, gram / np.outer(lengths, lengths)


def f_test(share: Array | float, df: Array | int, df_resid: int) -> tuple[Array, Array]:
    """F and its p-value, if `df` columns take this share of the residuals."""
    f = share / np.maximum(1 - share, _LEAST_LEFT) * (df_resid - df) / df
    return f, np.maximum(special.fdtrc(df, df_resid - df, f), TINY)
