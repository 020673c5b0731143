"""Clusters of rows that lie far out in the regressors.

Such a cluster inflates the covariance enough to hide in it. So each search starts with
a quarter of the rows left out, and lets back those that the rest would predict. It is
made in each numeric column, and in all at once.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, batches, sampled
from boxdiag.core.linalg.regression import Regression

_SAMPLE, _STARTS = 1000, 30  # rows in which to search, and about which to start
_LEFT_OUT, _MOST = 0.25, 0.4  # shares of the rows: at a start, and in all clusters
_TAILS = 5e-3, 1e-6  # chances that a row of normal regressors lies beyond a cut
_SURPRISE = 1e-3  # the chance of so many rows beyond a cut, below which they count
_ROWS_A_COLUMN, _MOST_COLUMNS = 4, 20  # for the search in all columns at once
_STEPS = 8
_NO_SPREAD = 1e-6  # of a column's range, between its quartiles
_RIDGE = 1e-9  # of a column's variance, where the rows that are kept tie


def far_out(regression: Regression) -> Array:
    """Mark the rows of such clusters, whatever their responses are."""
    n = regression.nobs
    some = np.sort(sampled(n, _SAMPLE))
    factors = [x.columns for x in regression.terms if x.levels]
    is_own = regression.varies & ~regression.redundant
    is_own[np.concatenate([np.empty(0, int), *factors])] = False
    if not is_own.any():
        return np.zeros(n, dtype=bool)
    coordinates = regression.coordinates[:, is_own]
    sample = _columns(regression, some, coordinates)
    lower, middle, upper = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
    is_wide = upper - lower > _RIDGE * np.ptp(sample, axis=0)
    numeric = np.flatnonzero(_is_spread(sample) & is_wide)
    sets = [[j] for j in numeric]
    if 1 < len(numeric) <= min(_MOST_COLUMNS, len(some) / _ROWS_A_COLUMN):
        sets.append([*numeric])

    far = np.zeros(n, dtype=bool)
    for own in sets:
        scale = (upper - lower)[own]
        x = (sample[:, own] - middle[own]) / scale
        for tail in _TAILS:
            if (kept := _kept(x, tail)).all():
                continue
            every = _columns(regression, np.s_[:], coordinates[:, own])
            ratios = _over_cut((every - middle[own]) / scale, x, kept[None], tail)[0]
            if _is_cluster(ratios, tail) and np.mean(far | (ratios > 1)) <= _MOST:
                far |= ratios > 1
                break
    # One row is no cluster, but a wide gap before it suggests a mistyped regressor.
    for values in _columns(regression, np.s_[:], coordinates[:, numeric]).T:
        low, high = bulk_limits(values)
        is_beyond = (values < low) | (values > high)
        far |= is_beyond & (is_beyond.sum() == 1)
    return far


def bulk_limits(values: Array) -> tuple[float, float]:
    """The limits set by any gap that is wider than all the rows on its fuller side."""
    ordered = np.sort(values)
    low, high = len(values) // 4, len(values) - 1 - len(values) // 4
    if ordered[high] - ordered[low] <= _NO_SPREAD * np.ptp(ordered):
        return -np.inf, np.inf
    gaps = np.diff(ordered)
    middles = ordered[:-1] + gaps / 2
    above = np.flatnonzero(gaps[high:] > ordered[high:-1] - ordered[0])
    below = np.flatnonzero(gaps[:low] > ordered[-1] - ordered[1 : low + 1])
    return (
        middles[below[-1]] if len(below) else -np.inf,
        middles[high + above[0]] if len(above) else np.inf,
    )


def _columns(regression: Regression, rows: Array | slice, coordinates: Array) -> Array:
    return regression.basis[rows] @ coordinates / regression.root_weights[rows, None]


def _is_spread(sample: Array) -> Array:
    """Mark the columns with more values than a factor's contrast has."""
    steps = np.diff(np.sort(sample, axis=0), axis=0)
    return np.sum(steps > _RIDGE * np.ptp(sample, axis=0), axis=0) > 2


def _kept(x: Array, tail: float) -> Array:
    """The rows that remain, from the start that leaves the largest cluster out."""
    kept = np.array([*_starts(x)])
    for _ in range(_STEPS):
        ratios = _over_cut(x, x, kept, tail)
        # No row is put out again, or a long tail would be peeled away.
        if not np.any(admitted := (ratios <= 1) & ~kept):
            break
        kept = kept | admitted
        kept = kept[np.sum(~kept, axis=1) >= _fewest(len(x), tail)]
        if not len(kept):
            return np.ones(len(x), dtype=bool)
    clusters = [own <= 1 for own in ratios if _is_cluster(own, tail)]
    return min(clusters, key=np.sum, default=np.ones(len(x), dtype=bool))


def _starts(x: Array) -> Iterator[Array]:
    """All but one end of a single column; or all but the rows nearest to one row."""
    if x.shape[1] == 1:
        nearness = np.array([x[:, 0], -x[:, 0]])
    else:
        white = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[0]
        order = np.argsort(np.vecdot(white, white))
        centres = order[np.unique(np.linspace(0, len(x) - 1, _STARTS).astype(int))]
        nearness = white[centres] @ white.T
    yield from nearness <= np.quantile(nearness, 1 - _LEFT_OUT, axis=1, keepdims=True)


def _over_cut(rows: Array, x: Array, kept: Array, tail: float) -> Array:
    """Mahalanobis distances from each kept set of `x`, over Hotelling's cut."""
    counts, p = kept.sum(axis=1), x.shape[1]
    means = (kept @ x / counts[:, None])[..., None]
    centred = (np.ascontiguousarray(x.T) - means) * kept[:, None]
    variances, axes = np.linalg.eigh(centred @ centred.mT / (counts - 1)[:, None, None])
    cuts = np.array([_cut(count, p, tail) for count in counts])
    axes /= np.sqrt((variances.clip(0) + _RIDGE) * cuts[:, None])[:, None]
    parts = (
        axes.mT @ (np.ascontiguousarray(rows[batch].T) - means)
        for batch in batches(len(rows), means.size)
    )
    return np.sqrt(np.hstack([np.einsum("spn,spn->sn", z, z) for z in parts]))


@cache
def _cut(count: int, p: int, tail: float) -> float:
    """The squared distance beyond which a new row falls with this chance."""
    quantile = special.fdtri(p, count - p, 1 - tail)
    return float(quantile * p * (count**2 - 1) / (count * (count - p)))


@cache
def _fewest(count: int, tail: float) -> int:
    """Rows beyond a cut, among so many, that are too many for chance."""
    return max(int(stats.binom.isf(_SURPRISE, count, tail)) + 1, 2)


def _is_cluster(ratios: Array, tail: float) -> bool:
    """Whether too many rows are beyond the cut, and they do not thin out from it."""
    beyond = ratios[ratios > 1] - 1
    if len(beyond) < _fewest(len(ratios), tail):
        return False
    quartile, median = np.quantile(beyond, [0.25, 0.5])
    return bool(quartile > median / 2)
