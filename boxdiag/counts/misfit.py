"""Two measures of how far tables of counts lie from the stated probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from boxdiag.core.arrays import Array

ROUNDING = 1e-7  # in the log of a Bayes factor or a likelihood ratio

_LEAST_LOG_WEIGHT = -20.0
_MOST_LOG_WEIGHT = 10.0  # over the number of items
_STEP = 0.25  # between the logs of the weights that are tried
_STIRLING = 300  # beyond which the series is the more accurate
_TERM_COST = 30  # of a term in the search for the weight, over that of drawing a cell


class Clumping:
    """Good's Bayes factor F(K), for a Dirichlet prior of weight K.

    A cell with fewer than two items adds nothing to it, and cells with the same
    probability and count add the same, so each kind of term is worked out once.
    """

    def __init__(self, stated: Array, total: int) -> None:
        self._levels, self._level_of = np.unique(stated, return_inverse=True)
        self._total = total
        self._grid = np.arange(
            _LEAST_LOG_WEIGHT, np.log(total) + _MOST_LOG_WEIGHT, _STEP
        )

    @property
    def cost(self) -> int:
        """Roughly the work for one table, in draws of a cell."""
        cells, means = np.bincount(self._level_of), self._total * self._levels
        terms = np.minimum(cells * special.pdtrc(1, means), 6 * np.sqrt(means) + 1)
        return int(cells.sum() + _TERM_COST * terms.sum())

    def log_factors(self, tables: Array) -> Array:
        """For each table, the largest log F on a grid of weights, and at least 0."""
        terms = self._terms(tables)
        return terms.log_factors(self._search(terms)).clip(0)

    def likeliest(self, table: Array) -> tuple[float, float]:
        """One table's largest log F, and the weight that gives it."""
        terms = self._terms(table[None])
        near = self._search(terms).item()
        top = optimize.minimize_scalar(
            lambda x: -terms.log_factors(np.array([x])).item(),
            bounds=(near - _STEP, near + _STEP),
        )
        if -top.fun < ROUNDING:
            return 0.0, np.inf
        return float(-top.fun), float(np.exp(top.x))

    def _terms(self, tables: Array) -> "_Terms":
        table, cell = np.nonzero(tables > 1)
        sizes, size_of = np.unique(tables[table, cell], return_inverse=True)
        shape = len(tables), len(self._levels), max(len(sizes), 1)
        keys = np.ravel_multi_index((table, self._level_of[cell], size_of), shape)
        keys, times = np.unique(keys, return_counts=True)
        table, level, size = np.unravel_index(keys, shape)
        return _Terms(
            len(tables), self._total, table, self._levels[level], sizes[size], times
        )

    def _search(self, terms: "_Terms") -> Array:
        """Each table's best log weight on the grid, by bisection: F has one peak."""
        low = np.zeros(terms.tables, int)
        high = low + len(self._grid) - 1
        while np.any(low < high):
            middle = (low + high) // 2
            here, above = self._grid[[middle, np.minimum(middle + 1, high)]]
            is_rising = terms.log_factors(above) > terms.log_factors(here)
            low = np.where(is_rising, middle + 1, low)
            high = np.where(is_rising, high, middle)
        return self._grid[low]


@dataclass(frozen=True, eq=False)
class _Terms:
    """The terms of log F for some tables of `total` items. Each array has one each."""

    tables: int
    total: int
    table: Array
    probability: Array
    count: Array
    times: Array

    def log_factors(self, log_weights: Array) -> Array:
        """Each table's log F, at a weight of its own."""
        weights = np.exp(log_weights)
        rises = _rise(weights[self.table] * self.probability, self.count)
        of_cells = np.bincount(self.table, self.times * rises, self.tables)
        return of_cells - _rise(weights, np.full(self.tables, self.total))


def _rise(x: Array, n: Array) -> Array:
    """The log of x (x + 1) ... (x + n - 1) over x^n, which tends to 0 as x grows."""
    # Stirling's series keeps the digits that the subtraction of log gammas loses.
    is_small, large = x <= _STIRLING, np.maximum(x, _STIRLING)
    rise = (large + n - 0.5) * np.log1p(n / large) - n - n / (12 * large * (large + n))
    x, n = x[is_small], n[is_small]
    rise[is_small] = special.gammaln(x + n) - special.gammaln(x) - n * np.log(x)
    return rise


class RareCells:
    """The excess of items in the least probable cells, which F may not see.

    A cell is rare if it expects less than one item, and is less than half as probable
    as the average item's cell. So with equal probabilities there are none.
    """

    def __init__(self, stated: Array, total: int) -> None:
        rare = np.flatnonzero(stated < min(1 / total, stated @ stated / 2))
        self._cells, self._total = rare[np.argsort(stated[rare])], total
        # Each set holds all the cells up to some probability.
        self._ends = np.flatnonzero(np.diff(stated[self._cells], append=1))
        self._expected = total * np.cumsum(stated[self._cells])[self._ends]

    def log_ratios(self, tables: Array) -> Array:
        """For each table, the largest log likelihood ratio among the sets."""
        return self._by_set(tables)[1].max(axis=1, initial=0)

    def describe(self, table: Array) -> str:
        """Say what the set with the largest ratio holds, if it has an excess."""
        (seen,), (ratios,) = self._by_set(table[None])
        if not ratios.any():
            return ""
        worst = ratios.argmax()
        size = self._ends[worst] + 1
        cells = f"{size:,} rarest cells hold" if size > 1 else "rarest cell holds"
        return (
            f"The {cells} {seen[worst]:,} of the items, against "
            f"{self._expected[worst]:.3g} expected."
        )

    def _by_set(self, tables: Array) -> tuple[Array, Array]:
        """Each set's count, and the binomial log likelihood ratio for an excess."""
        seen = np.cumsum(tables[:, self._cells], axis=1)[:, self._ends]
        expected, total = self._expected, self._total
        excess = np.maximum(seen - expected, 0)
        inside = special.xlog1py(seen, excess / expected)
        outside = special.xlog1py(total - seen, -excess / (total - expected))
        return seen, inside + outside
