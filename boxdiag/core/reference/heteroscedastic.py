"""Heteroscedasticity-robust and cluster-robust score tests of the mean and of lags."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.added_variables import (
    AddedVariables,
    ColumnFunction,
    CrossProducts,
)
from boxdiag.core.linalg.regression import Regression

_MIN_ONE_MINUS_H = 0.02


def robust_partial_r2(
    regression: Regression,
    columns: ColumnFunction,
    added: AddedVariables,
    sets: Sequence[Array],
    clusterings: Sequence[Array],
) -> tuple[Array, int]:
    """Return each set's robust partial R^2 for an F test, and its total df.

    This is Hotelling's test that the scores have mean zero (Wooldridge, 1991). Its
    units are the rows or the clusters. With two clusterings, their sandwiches add.

    Skewed scores that sum to less than their mean also understate their variance. So,
    as in Wilson's interval, that gains the shortfall times ``E[s^3] / E[s^2]``.
    """
    fit, products = regression, added.products
    errors = fit.direction / np.sqrt((1 - fit.leverage).clip(_MIN_ONE_MINUS_H))
    coefficients = np.array([added.coefficients(i) for i in range(len(sets))])
    width = len(products.along)
    parts, fitted_part = [*fit.row_batches(width + len(sets))], fit.as_raw(products.fit)

    def residualised(rows: Array | slice) -> Array:
        return (
            columns(rows) - fit.raw_values(fitted_part, rows).T * fit.root_weights[rows]
        )

    meat, cubes = np.zeros((width, width)), np.zeros(len(sets))
    for part in parts:
        fitted = coefficients @ (values := residualised(part))
        cubes += np.vecdot(fitted * fitted, fitted)
        if not clusterings:
            values *= errors[part]
            meat += values @ values.T
    for codes in clusterings:
        order = np.argsort(codes, kind="stable")
        rows = [order[part] for part in parts]
        scores = ((codes[x], residualised(x) * errors[x]) for x in rows)
        for sums in _cluster_sums(scores):
            meat += sums @ sums.T

    count = min([fit.df_resid, *(len(np.unique(codes)) for codes in clusterings)])
    robust = AddedVariables.of(
        CrossProducts(meat, np.empty((width, 0)), products.along), sets, count
    )
    squares = np.zeros(len(sets))
    squares[robust.kept] = robust.observed if robust.kept else []
    skew = -np.sum(fit.direction**3) * cubes / (added.observed**2 + TINY)
    return squares / (1 + squares * skew.clip(0)) / count, count


def _cluster_sums(parts: Iterable[tuple[Array, Array]]) -> Iterator[Array]:
    """Yield cluster sums, one per column, from batches sorted by cluster."""
    code, unfinished = None, None
    for codes, scores in parts:
        starts = np.flatnonzero(np.r_[True, np.diff(codes)])
        sums = np.add.reduceat(scores, starts, axis=1)
        if codes[0] == code:
            sums[:, :1] += unfinished
        elif unfinished is not None:
            yield unfinished
        yield sums[:, :-1]
        code, unfinished = codes[-1], sums[:, -1:]
    if unfinished is not None:
        yield unfinished


def robust_sd_ratio(regression: Regression, earlier: Array, later: Array) -> float:
    """Return the robust over the classical SD of a sum of products; at least 1."""
    squares, one_minus_h = regression.direction**2, 1 - regression.leverage
    expected = one_minus_h[earlier] @ one_minus_h[later] / regression.df_resid**2
    return float(np.sqrt(max(squares[earlier] @ squares[later] / (expected + TINY), 1)))
