"""Good's Type II likelihood-ratio test of a multinomial's probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from boxdiag.core.arrays import Array, batches
from boxdiag.core.sphere import Reference, Simulation
from boxdiag.core.validation import LARGEST, SMALLEST, Seed, numbers
from boxdiag.counts.cells import about, cell_rows, read_counts
from boxdiag.plots.canvas import QUIET, Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import verdict


@dataclass(frozen=True, eq=False, repr=False)
class MultinomialTest(Result):
    """The result of `multinomial_test`.

    Attributes
    ----------
    statistic : float
        Good's G: the root of twice the log of the largest Bayes factor.
    pvalue : float
    weight : float
        The likeliest weight of the Dirichlet prior, in items. It is infinite if the
        counts vary no more than chance would make them.
    probabilities : pandas.Series
        The smoothed probabilities, under that prior.
    """

    statistic: float
    pvalue: float
    weight: float
    probabilities: pd.Series
    _counts: pd.Series
    _stated: Array
    _is_bound: bool

    def summary_frame(self) -> pd.DataFrame:
        shares = self._counts.to_numpy() / self._counts.sum()
        return self._counts.to_frame().assign(
            observed=shares, stated=self._stated, smoothed=self.probabilities.to_numpy()
        )

    def summary(self) -> Summary:
        headline = {
            "Good's G": figure(self.statistic),
            "P-value": chance(self.pvalue, self._is_bound),
            "Prior Weight": f"{self.weight:.4g}",
        }
        kind = "the stated" if np.ptp(self._stated) else "equal"
        notes = [
            f"{verdict(f'{kind} probabilities', self.pvalue, self._is_bound)} plot() "
            "shows which cells differ.",
            "The smoothed probabilities lie between the observed and the stated ones, "
            "as far as the data allow.",
        ]
        body = cell_rows(self.summary_frame())
        return self._summary("Multinomial Test", headline, [body], notes)

    def _panels(self) -> dict[str, Panel]:
        return {"cells": self._cells}

    def _cells(self, canvas: Canvas) -> None:
        counts, places = self._counts.to_numpy(), np.arange(len(self._counts)) + 1
        expected = self._stated * counts.sum()
        canvas.points(places, counts)
        canvas.curve(places, expected, "expected", QUIET, drawstyle="steps-mid")
        misfit = (counts - expected) ** 2 / expected
        most = np.argsort(-misfit)[: min(5, np.sum(misfit > 4))]
        canvas.name_points(places[most], counts[most], self._counts.index[most])
        canvas.finish(
            "Which cells differ from what was expected?", "cell, in order", "count"
        )


def multinomial_test(
    counts: Any,
    probabilities: Any = None,
    *,
    n_resamples: int | None = None,
    rng: Seed = None,
) -> MultinomialTest:
    """Test equal or stated cell probabilities, even when most cells are empty.

    Parameters
    ----------
    counts : array_like, dict or pandas.Series
        One for every cell, the empty ones too.
    probabilities : array_like, dict or pandas.Series, optional
        Positive, and in proportion to the cells' probabilities; equal by default. If
        they and the counts have labels, they are matched by label.
    n_resamples : int, optional
        The number of simulated draws; 9,999 by default.
    rng : int or numpy.random.Generator, optional
        By default the same call gives the same table.

    Returns
    -------
    MultinomialTest
        With Good's G as `statistic`, its `pvalue`, and the smoothed `probabilities`.

    Notes
    -----
    The alternative is a Dirichlet prior with means q and weight K. For N items, its
    Bayes factor and Good's G are::

        F(K) = Gamma(K) / Gamma(K + N) * prod(Gamma(K q + n) / (Gamma(K q) q^n))
        G = sqrt(2 log(max F))

    Examples
    --------
    >>> import boxdiag as bd
    >>> test = bd.counts.multinomial_test([4, 3, 0, 0, 0, 0, 0, 0, 0, 1])
    >>> test.pvalue < 0.01
    True
    """
    observed = read_counts(counts)
    stated = _read_probabilities(probabilities, observed, counts)
    simulation, total = Simulation.of(n_resamples, rng), int(observed.sum())
    simulation.require_feasible(len(stated))
    levels, level_of = np.unique(stated, return_inverse=True)

    def log_factors(tables: Array, log_weights: Array) -> Array:
        """One row for each table. Like cells are worked out once, and only if n > 1."""
        table, cell = np.nonzero(tables > 1)
        sizes, size_of = np.unique(tables[table, cell], return_inverse=True)
        keys, key_of = np.unique(
            size_of * len(levels) + level_of[cell], return_inverse=True
        )
        times = sparse.csr_array(
            (np.ones(len(cell)), (table, key_of)), (len(tables), len(keys))
        )
        size, level = np.divmod(keys[:, None], len(levels))
        weights = np.exp(log_weights)
        of_cells = _rise(weights * levels[level], sizes[size])
        return times @ of_cells - _rise(weights, total)

    grid, data = np.arange(-20, np.log(total) + 10, 0.25), observed.to_numpy()[None]
    heights = log_factors(data, grid)[0]
    values = [[heights.max()]]
    for batch in batches(simulation.draws, len(stated), progress="Simulating"):
        tables = simulation.rng.multinomial(total, stated, batch.stop - batch.start)
        values.append(log_factors(tables, grid).max(axis=1))
    pvalue, is_bound = Reference(np.concatenate(values).clip(0), 1e-7).pvalue("greater")

    near = grid[heights.argmax()]
    top = optimize.minimize_scalar(
        lambda x: -log_factors(data, np.array([x])).item(),
        bounds=(near - 0.25, near + 0.25),
    )
    is_flat = -top.fun < 1e-7
    weight = np.inf if is_flat else float(np.exp(top.x))
    smoothed = stated + (observed - total * stated) / (total + weight)
    return MultinomialTest(
        _about=about(observed),
        method=simulation.method,
        statistic=0.0 if is_flat else float(np.sqrt(-2 * top.fun)),
        pvalue=pvalue,
        weight=weight,
        probabilities=smoothed.rename("smoothed"),
        _counts=observed,
        _stated=stated,
        _is_bound=is_bound,
    )


def _rise(x: Array, n: Array | int) -> Array:
    """The log of x (x + 1) ... (x + n - 1) over x^n, which tends to 0 as x grows."""
    direct = special.gammaln(x + n) - special.gammaln(x) - n * np.log(x)
    # Stirling's series keeps the digits that the subtraction loses.
    series = (x + n - 0.5) * np.log1p(n / x) - n - n / (12 * x * (x + n))
    return np.where(x > 300, series, direct)


def _read_probabilities(given: Any, observed: pd.Series, counts: Any) -> Array:
    if len(observed) < 2:
        raise ValueError("counts has one cell. Give them all, the empty ones too.")
    if given is None:
        return np.full(len(observed), 1 / len(observed))
    remedy = f"Give a positive one for each of the {len(observed)} cells in counts."
    if isinstance(given, Mapping | pd.Series):
        given = pd.Series(given)
        if isinstance(counts, Mapping | pd.Series) and len(given) == len(observed):
            given = given.reindex(observed.index)
    values = numbers("probabilities", given, SMALLEST, LARGEST / len(observed), remedy)
    if len(values) != len(observed):
        raise ValueError(f"There are {len(values)} probabilities. {remedy}")
    return values / values.sum()
