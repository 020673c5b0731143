"""Derivatives for independent rows, at a cost that hardly grows with the variables.

A row's log density is ``f(e) - s``, for its log SD s and its error e = resid exp(-s).
Only f is costly, and it has few arguments: e, and its shape parameters. With a prime
for a derivative in any other variables, the chain rule gives::

    e'  = resid' exp(-s) - e s'
    e'' = resid'' exp(-s) - e's' - s'e' - e s's'

"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State

BLOCK = 4096  # rows, whose arrays stay in the processor's cache
_FIRST_STEP, _SECOND_STEP = 1e-6, 1e-3  # for first and second derivatives


class _RowBlock(NamedTuple):
    """Some rows' errors, with the derivatives e', s' and resid''."""

    model: ErrorModel
    errors: Array
    slopes: Array
    log_sd_slopes: Array
    resid_twice: Array
    rounding: Array | float  # its variance, relative to each row's error variance

    def log_densities(self, state: State, shapes: Array, steps: Array) -> Array:
        """Evaluate f after each row of `steps`, in the errors and then in `shapes`."""
        theta = np.tile(state.theta, (len(steps), 1))
        theta[:, shapes] += steps[:, 1:]
        ((_, density),) = self.model.errors(state.at(theta))
        return density.log_densities(self.errors + steps[:, :1])


def applies(model: ErrorModel, state: State) -> bool:
    """Whether the rows are independent in this state."""
    linked = (x.of(state)[1].any() for x in model.blocks if x.discrepancy.links_rows)
    return not any(linked)


def scores(model: ErrorModel, state: State, free: Array) -> Array:
    """The scores of the restricted log likelihood, summed over blocks row by row."""
    sums = np.zeros((free.sum(), min(BLOCK, model.nobs)))
    for block in block_scores(model, state, free):
        sums[:, : block.shape[1]] += block
    padded = np.zeros((len(free), sums.shape[1]))
    padded[free] = sums
    return padded


def block_scores(model: ErrorModel, state: State, free: Array) -> Iterator[Array]:
    """Yield each block's scores, with a row for each free variable."""
    shapes = np.flatnonzero(free & model.is_of_distribution)
    steps = _FIRST_STEP * np.eye(len(shapes) + 2, len(shapes) + 1, -1)
    for block in _blocks(model, state, free):
        logs = block.log_densities(state, shapes, steps)
        slopes = (logs[1:] - logs[0]) / _FIRST_STEP
        row_scores = slopes[0] * block.slopes
        row_scores -= (
            block.model.is_observed - block.model.leverage - block.rounding
        ) * block.log_sd_slopes
        row_scores[model.is_of_distribution[free]] += slopes[1:]
        yield row_scores


def curvature(model: ErrorModel, state: State, free: Array) -> Array:
    """The observed information: minus the Hessian of the log likelihood."""
    shapes = np.flatnonzero(free & model.is_of_distribution)
    is_shape = model.is_of_distribution[free]
    total, padded = np.zeros((free.sum(),) * 2), np.zeros((len(free),) * 2)
    for block in _blocks(model, state, free):
        _, errors, d_errors, d_log_sd, resid_twice, rounding = block
        function = partial(block.log_densities, state, shapes)
        first, second = differences(function, _SECOND_STEP * np.eye(len(shapes) + 1))
        slope, second = first[0] / _SECOND_STEP, second / _SECOND_STEP**2
        half = (d_errors * second[0, 0] / 2 - d_log_sd * slope) @ d_errors.T
        half -= (d_log_sd * (slope * errors / 2 + rounding)) @ d_log_sd.T
        half[is_shape] += second[0, 1:] @ d_errors.T
        total += half + half.T + np.diag(resid_twice @ slope)
        total[np.ix_(is_shape, is_shape)] += second[1:, 1:].sum(axis=-1)
    padded[np.ix_(free, free)] = -total
    return padded


def differences(function: Callable[[Array], Array], axes: Array) -> tuple[Array, Array]:
    """Take first and second differences at zero, of a function of one point a row."""
    size, (i, j) = len(axes), np.triu_indices(len(axes), 1)
    values = function(np.vstack([0 * axes[:1], axes, -axes, axes[i] + axes[j]]))
    up, down, both = np.split(values[1:] - values[0], [size, 2 * size])
    second = np.empty((size, *up.shape))
    second[np.diag_indices(size)] = up + down
    second[i, j] = second[j, i] = both - up[i] - up[j]
    return (up - down) / 2, second


def _blocks(model: ErrorModel, state: State, free: Array) -> Iterator[_RowBlock]:
    places = np.flatnonzero(free)
    for start in range(0, model.nobs, BLOCK):
        subset = model.take(slice(start, start + BLOCK), links=False)
        data = subset.data(state)
        slopes, log_sd_slopes, resid_twice = np.zeros((3, free.sum(), subset.nobs))
        slopes[places < subset.rank] = -subset.basis.T[free[: subset.rank]]
        log_sd_slopes[places == subset.rank] = 1
        for discrepancy, variables, _ in subset.blocks:
            if discrepancy.links_rows or not (
                discrepancy.is_nested and free[variables].any()
            ):
                continue
            which = slice(*places.searchsorted([variables.start, variables.stop]))
            found = discrepancy.derivatives(state.theta[:, variables], free[variables])
            slopes[which], log_sd_slopes[which], resid_twice[which] = found
        scale = np.exp(-data.log_sd[0])
        errors = data.resid[0] * scale
        slopes *= scale
        slopes -= errors * log_sd_slopes
        rounding = subset.rounding * scale**2 if len(subset.rounding) else 0.0
        resid_twice *= scale
        yield _RowBlock(subset, errors, slopes, log_sd_slopes, resid_twice, rounding)
