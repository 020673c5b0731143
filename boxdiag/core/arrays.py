"""Array types, small array routines, and work done in batches of bounded memory."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from tqdm import tqdm

from boxdiag.core.settings import SETTINGS

Array = NDArray[Any]

TINY = 1e-300  # stands for zero in a logarithm or a divisor
_DENSE_SHARE = 0.05  # of the entries, beyond which a dense product is the quicker
_NEGLIGIBLE_LOG = 100  # a floor for ratios, since underflow is slow
_QR_ROWS, _QR_SHRINKAGE = 2000, 50  # in a block: the fewest, and for each column
_QUIET_SECONDS = 2  # before a progress bar appears
# No user's simulation has this seed. One that shared it could put all its outliers in
# just the rows that are subsampled.
_FIXED_SEED = 0x9E3779B97F4A7C15


def fixed_rng() -> np.random.Generator:
    """Return a generator for work that must not depend on the user's seed."""
    return np.random.default_rng(_FIXED_SEED)


def batches(count: int, width: int, *, progress: str = "") -> Iterator[slice]:
    """Split `count` items of `width` numbers each into slices.

    With `progress`, a bar of that name appears if the work takes some seconds.
    """
    size = max(1, SETTINGS.batch_numbers // max(width, 1))
    starts = range(0, count, size)
    for start in with_progress(starts, progress) if progress else starts:
        yield slice(start, min(start + size, count))


def with_progress(steps: range, name: str) -> Iterator[int]:
    """Yield the steps, with a bar on a terminal once they have taken some seconds."""
    deadline = time.monotonic() + _QUIET_SECONDS
    for done, step in enumerate(steps):
        # Even a hidden bar starts a thread and fixes multiprocessing's start method.
        if time.monotonic() >= deadline and _is_terminal(sys.stderr):
            yield from tqdm(steps[done:], name, len(steps), leave=False, initial=done)
            return
        yield step


def _is_terminal(stream: Any) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # it is None, a bare writer, or closed
        return False


def sample_rows(count: int, size: int) -> Array:
    """Sample row positions. Evenly spaced ones could all be of one arm or season."""
    return fixed_rng().choice(count, min(count, size), replace=False)


def norms(matrix: Array) -> Array:
    """Return each row's Euclidean norm, avoiding squares that could overflow."""
    return np.hypot.reduce(matrix, axis=-1, initial=0.0)


def unit_rows(matrix: Array) -> Array:
    """Scale each row to unit length."""
    return matrix / np.sqrt(np.vecdot(matrix, matrix))[:, None]


def stack_by_length(values: Array, lengths: Array) -> list[Array]:
    """Cut `values` into consecutive runs, and stack the runs of each length."""
    starts = np.cumsum(lengths) - lengths
    return [
        values[starts[lengths == length, None] + np.arange(length)]
        for length in np.unique(lengths)
    ]


def log_sum_exp(logs: Array) -> Array:
    """Return log(sum(exp)) along the last axis. SciPy's is several times slower."""
    peak = logs.max(axis=-1, keepdims=True)
    ratios = np.exp(np.maximum(logs - peak, -_NEGLIGIBLE_LOG))
    return peak[..., 0] + np.log(ratios.sum(axis=-1))


def log_add_exp(first: Array, second: Array) -> Array:
    """Return log(exp(first) + exp(second)). NumPy's is several times slower."""
    gap = np.minimum(np.abs(first - second), _NEGLIGIBLE_LOG)
    return np.maximum(first, second) + np.log(1 + np.exp(-gap))


def matrix_power(cov: Array, exponent: float) -> Array:
    """Raise a covariance matrix to a power, allowing for rounding below zero."""
    eigenvalues, eigenvectors = np.linalg.eigh(cov)
    sizes = np.abs(eigenvalues)
    sizes = np.where(sizes, sizes, np.finfo(float).eps * sizes.max(initial=0))
    return (eigenvectors * sizes**exponent) @ eigenvectors.T


def max_covariance(first: Array, second: Array) -> Array:
    """Return the larger of two covariances along each generalised eigenvector.

    Only the second may be singular.
    """
    eigenvalues, axes = linalg.eigh(second, first)
    axes = first @ axes
    return (axes * eigenvalues.clip(1)) @ axes.T


def qr_triangle(matrix: Array) -> Array:
    """Return the R of a QR. Blocks of a long matrix stay in the processor's cache."""
    size = max(_QR_ROWS, _QR_SHRINKAGE * matrix.shape[1])
    if len(matrix) > size:
        blocks = np.array_split(matrix, len(matrix) // size + 1)
        matrix = np.vstack([np.linalg.qr(block, "r") for block in blocks])
    return np.asarray(np.linalg.qr(matrix, "r"))


def covariance_root(precision: Array) -> Array:
    """Return the upper triangular R for which ``R @ R.T`` inverts each matrix."""
    return np.linalg.inv(np.linalg.cholesky(precision)).mT


def group_dummies(codes: Array, entries: Array, count: int = 0) -> sparse.csc_array:
    """Return sparse dummies that hold `entries`, for at least `count` groups."""
    shape = max(count, codes.max() + 1), len(codes)
    return sparse.csc_array((entries, codes, np.arange(len(codes) + 1)), shape)


def sparse_gram(matrix: sparse.csr_array) -> Array:
    """Return ``matrix.T @ matrix`` as a dense array."""
    if matrix.nnz < _DENSE_SHARE * np.prod(matrix.shape):
        return (matrix.T.tocsr() @ matrix).toarray()
    dense = matrix.toarray()
    return dense.T @ dense


def group_sums(dummies: sparse.csc_array, values: Array) -> Array:
    """Return the inner products with each dummy, along the last axis."""
    count, n = dummies.shape
    sums = dummies @ values.reshape(-1, n).T
    return sums.T.reshape(*values.shape[:-1], count)
