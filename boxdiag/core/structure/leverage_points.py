"""Detection of clusters of leverage points, by robust Mahalanobis distances.

Such a cluster masks itself by inflating the covariance. So each forward search starts
without a quarter of the rows, and readmits those that the rest predict. It is run on
each numeric column, and on all of them together.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.subsample import subsample

_SAMPLE_SIZE, _STARTS = 1000, 30  # rows that are searched, and starts of the search
_LEFT_OUT, _MAX_SHARE = 0.25, 0.4  # shares of the rows: at a start, and in all clusters
_TAILS = 5e-3, 1e-6  # probabilities that normal regressors exceed a cutoff
_ALPHA = 1e-3  # significance level for the number of rows beyond a cutoff
_ROWS_PER_COLUMN, _MAX_COLUMNS = 4, 20  # for the search in all columns at once
_STEPS = 8
_LONE_SHARE, _LONE_SDS = 1 / 3, 4  # of the range, and of the other rows
_GAP_RATIO = 0.5  # of the other rows' range, beyond which a few rows are distant
_NO_SPREAD = 1e-10  # a negligible interquartile range, relative to the range
_RIDGE = 1e-9  # of a column's variance, where the rows that are kept tie
_ROUNDING = 1e-12  # of a column's root mean square


def find_leverage_points(regression: Regression) -> Array:
    """Mark the rows in clusters of leverage points, whatever their responses."""
    n = regression.nobs
    rows = subsample(regression, _SAMPLE_SIZE / n)
    if not (is_candidate := numeric_candidates(regression)).any():
        return np.zeros(n, dtype=bool)
    coordinates = regression.raw_design[:, is_candidate]
    sample = regression.raw_values(coordinates, rows)
    lower, median, upper = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
    # A rare level's dummy is mere rounding error in a sample that misses the level.
    sizes = norms(coordinates.T) / norms(regression.root_weights)
    is_wide = upper - lower > np.maximum(
        _RIDGE * np.ptp(sample, axis=0), _ROUNDING * sizes
    )
    numeric = np.flatnonzero(_has_many_values(sample) & is_wide)
    sets = [[j] for j in numeric]
    if 1 < len(numeric) <= min(_MAX_COLUMNS, len(rows) / _ROWS_PER_COLUMN):
        sets.append([*numeric])

    far = np.zeros(n, dtype=bool)
    for columns in sets:
        scale = (upper - lower)[columns]
        x = (sample[:, columns] - median[columns]) / scale
        starts = _starts(x)
        for tail in _TAILS:
            if (kept := _forward_search(x, starts, tail)).all():
                continue
            full = regression.raw_values(coordinates[:, columns])
            full = (full - median[columns]) / scale
            ratios = _relative_distances(full, x, kept[None], tail)[0]
            if _is_cluster(ratios, tail) and np.mean(far | (ratios > 1)) <= _MAX_SHARE:
                far |= ratios > 1
                break
    # One row is no cluster, but a wide gap before it suggests a mistyped regressor.
    for values in regression.raw_values(coordinates[:, numeric]).T:
        far[_lone_extremes(values)] = True
    return far


def distant_sets(regression: Regression) -> Iterator[Array]:
    """Mark the clusters of leverage points, then the rows beyond each column's gaps.

    A few rows in a long table are too few for a significant cluster.
    """
    yield find_leverage_points(regression)
    for coordinates in regression.raw_design.T[numeric_candidates(regression)]:
        values = regression.raw_values(coordinates)
        low, high = bulk_limits(values, _GAP_RATIO)
        if (far := (values < low) | (values > high)).any():
            yield far


def numeric_candidates(regression: Regression) -> Array:
    """Mark the columns that have slopes and are not known to code a factor."""
    factors = [x.columns for x in regression.joined_terms if x.coding is not None]
    is_candidate = regression.is_slope
    is_candidate[np.concatenate([np.empty(0, int), *factors])] = False
    return is_candidate


def _lone_extremes(values: Array) -> list[int]:
    """Find any row that has a large part of the range to itself, without sorting."""
    found, margin = [], _LONE_SHARE * np.ptp(values)
    for is_near_end in values > values.max() - margin, values < values.min() + margin:
        if np.count_nonzero(is_near_end) == 1:
            row, others = int(is_near_end.argmax()), values[~is_near_end]
            if abs(values[row] - others.mean()) > _LONE_SDS * others.std():
                found.append(row)
    return found


def bulk_limits(values: Array, ratio: float = 1) -> tuple[float, float]:
    """Return the limits set by any gap over `ratio` times the majority's range."""
    ordered = np.sort(values)
    low, high = len(values) // 4, len(values) - 1 - len(values) // 4
    if ordered[high] - ordered[low] <= _NO_SPREAD * np.ptp(ordered):
        return -np.inf, np.inf
    gaps = np.diff(ordered)
    middles = ordered[:-1] + gaps / 2
    above = np.flatnonzero(gaps[high:] / ratio > ordered[high:-1] - ordered[0])
    below = np.flatnonzero(gaps[:low] / ratio > ordered[-1] - ordered[1 : low + 1])
    return (
        middles[below[-1]] if len(below) else -np.inf,
        middles[high + above[0]] if len(above) else np.inf,
    )


def _has_many_values(sample: Array) -> Array:
    """Mark the columns with more values than a factor's contrast has."""
    steps = np.diff(np.sort(sample, axis=0), axis=0)
    return np.sum(steps > _RIDGE * np.ptp(sample, axis=0), axis=0) > 2


def _forward_search(x: Array, kept: Array, tail: float) -> Array:
    """Mark the rows retained by the search that excludes the largest cluster."""
    for _ in range(_STEPS):
        ratios = _relative_distances(x, x, kept, tail)
        # Rows are never removed again, or a long tail would be peeled away.
        if not np.any(admitted := (ratios <= 1) & ~kept):
            break
        kept = kept | admitted
        kept = kept[np.sum(~kept, axis=1) >= _min_cluster_size(len(x), tail)]
        if not len(kept):
            return np.ones(len(x), dtype=bool)
    # With nearly collinear columns, rounding error can put every row beyond the cutoff.
    ratios = ratios[np.median(ratios, axis=1) <= 1]
    clusters = [row <= 1 for row in ratios if _is_cluster(row, tail)]
    return min(clusters, key=np.sum, default=np.ones(len(x), dtype=bool))


def _starts(x: Array) -> Array:
    """Mark the starting subsets: all but one tail, or all but one row's neighbours."""
    if x.shape[1] == 1:
        nearness = np.array([x[:, 0], -x[:, 0]])
    else:
        white = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[0]
        order = np.argsort(np.vecdot(white, white))
        centres = order[np.unique(np.linspace(0, len(x) - 1, _STARTS).astype(int))]
        nearness = white[centres] @ white.T
    rank = int((1 - _LEFT_OUT) * (len(x) - 1))
    return nearness <= np.partition(nearness, rank)[:, [rank]]


def _relative_distances(rows: Array, x: Array, kept: Array, tail: float) -> Array:
    """Return Mahalanobis distances from each subset of `x`, over their cutoff."""
    counts, p = kept.sum(axis=1), x.shape[1]
    means = (kept @ x / counts[:, None])[..., None]
    centred = (np.ascontiguousarray(x.T) - means) * kept[:, None]
    variances, axes = np.linalg.eigh(centred @ centred.mT / (counts - 1)[:, None, None])
    cutoffs = np.array([_cutoff(count, p, tail) for count in counts])
    axes /= np.sqrt((variances.clip(0) + _RIDGE) * cutoffs[:, None])[:, None]
    parts = (
        axes.mT @ (np.ascontiguousarray(rows[batch].T) - means)
        for batch in batches(len(rows), means.size)
    )
    return np.sqrt(np.hstack([np.einsum("spn,spn->sn", z, z) for z in parts]))


@cache
def _cutoff(count: int, p: int, tail: float) -> float:
    """Return the squared distance that a new row exceeds with probability `tail`."""
    quantile = special.fdtri(p, count - p, 1 - tail)
    return float(quantile * p * (count**2 - 1) / (count * (count - p)))


@cache
def _min_cluster_size(count: int, tail: float) -> int:
    """Return the smallest significant number of rows beyond a cutoff."""
    return max(int(stats.binom.isf(_ALPHA, count, tail)) + 1, 2)


def _is_cluster(ratios: Array, tail: float) -> bool:
    """Return whether too many rows exceed the cutoff, and are not just a tail."""
    beyond = ratios[ratios > 1] - 1
    if len(beyond) < _min_cluster_size(len(ratios), tail):
        return False
    quartile, median = np.quantile(beyond, [0.25, 0.5])
    return bool(quartile > median / 2)
