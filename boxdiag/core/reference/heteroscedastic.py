"""Tests of the mean and of independence, for errors of any law and variances."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.linalg.added_variables import Added, Columns, Products
from boxdiag.core.linalg.regression import Regression

_LEAST_ROOM = 0.02  # one less a leverage


def robust_shares(
    regression: Regression,
    columns: Columns,
    added: Added,
    sets: Sequence[Array],
    clusterings: Sequence[Array],
) -> tuple[Array, int]:
    """Each set's share of some degrees of freedom, for an F test; and how many.

    This is Hotelling's test that the scores have mean zero (Wooldridge, 1991). Its
    units are the rows or the clusters. With two clusterings, their sandwiches add.

    Skewed scores that sum to less than their mean also understate their variance. So,
    as in Wilson's interval, that gains the shortfall times ``E[s^3] / E[s^2]``.
    """
    fit, products = regression, added.products
    errors = fit.direction / np.sqrt((1 - fit.leverage).clip(_LEAST_ROOM))
    coefficients = np.array([added.coefficients(i) for i in range(len(sets))])
    width = len(products.along)
    parts = [*batches(fit.nobs, width + len(sets))]

    def left(rows: Array | slice) -> Array:
        return columns(rows) - products.fit @ fit.basis[rows].T

    meat, cubes = np.zeros((width, width)), np.zeros(len(sets))
    for part in parts:
        fitted = coefficients @ (values := left(part))
        cubes += np.vecdot(fitted * fitted, fitted)
        if not clusterings:
            values *= errors[part]
            meat += values @ values.T
    for codes in clusterings:
        order = np.argsort(codes, kind="stable")
        rows = [order[part] for part in parts]
        for sums in _by_cluster((codes[x], left(x) * errors[x]) for x in rows):
            meat += sums @ sums.T

    count = min([fit.df_resid, *(len(np.unique(codes)) for codes in clusterings)])
    robust = Added.of(Products(meat, np.empty((width, 0)), products.along), sets, count)
    squares = np.zeros(len(sets))
    squares[robust.kept] = robust.observed if robust.kept else []
    skew = -np.sum(fit.direction**3) * cubes / (added.observed**2 + TINY)
    return squares / (1 + squares * skew.clip(0)) / count, count


def _by_cluster(parts: Iterable[tuple[Array, Array]]) -> Iterator[Array]:
    """Sums of scores that come in their clusters' order, one cluster a column."""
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


def pairs_widening(regression: Regression, earlier: Array, later: Array) -> float:
    """The SD of a sum of these pairs' products over the model's, or one if less."""
    squares, room = regression.direction**2, 1 - regression.leverage
    expected = room[earlier] @ room[later] / regression.df_resid**2
    return float(np.sqrt(max(squares[earlier] @ squares[later] / (expected + TINY), 1)))
