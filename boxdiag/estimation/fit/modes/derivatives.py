"""Derivatives for independent rows, at a cost that hardly grows with the variables.

A row's log density is ``f(e) - s``, for its log SD s and its error e = resid exp(-s).
Only f is dear, and it has few arguments: e, and the law's own variables. With a prime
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
_NUDGE, _PROBE = 1e-6, 1e-3  # for first and second derivatives


class _Block(NamedTuple):
    """Some rows' errors, with the derivatives of e, s and resid'' in what is free."""

    model: ErrorModel
    errors: Array
    slopes: Array
    log_sd_slopes: Array
    bends: Array
    rounding: Array | float  # its variance, over each row's own

    def log_densities(self, state: State, laws: Array, steps: Array) -> Array:
        """After each row of `steps`, in the errors and then in the laws' variables."""
        theta = np.tile(state.theta, (len(steps), 1))
        theta[:, laws] += steps[:, 1:]
        ((_, law),) = self.model.errors(state.at(theta), np.zeros(len(steps)))
        return law.log_densities(self.errors + steps[:, :1])


def applies(model: ErrorModel, state: State) -> bool:
    """Whether the rows are independent in this state."""
    linked = (x.of(state)[1].any() for x in model.parts if x.discrepancy.links_rows)
    return not any(linked)


def scores(model: ErrorModel, state: State, free: Array) -> Array:
    """The restricted log likelihood's, summed over the blocks row by row."""
    sums = np.zeros((free.sum(), min(BLOCK, model.nobs)))
    for own in block_scores(model, state, free):
        sums[:, : own.shape[1]] += own
    every = np.zeros((len(free), sums.shape[1]))
    every[free] = sums
    return every


def block_scores(model: ErrorModel, state: State, free: Array) -> Iterator[Array]:
    """For each block in turn, with a row for each free variable."""
    laws = np.flatnonzero(free & model.is_of_law)
    steps = _NUDGE * np.eye(len(laws) + 2, len(laws) + 1, -1)
    for block in _blocks(model, state, free):
        logs = block.log_densities(state, laws, steps)
        slopes = (logs[1:] - logs[0]) / _NUDGE
        own = slopes[0] * block.slopes
        own -= (1 - block.model.leverage - block.rounding) * block.log_sd_slopes
        own[model.is_of_law[free]] += slopes[1:]
        yield own


def curvature(model: ErrorModel, state: State, free: Array) -> Array:
    """Minus the log likelihood's second derivatives."""
    laws, own = np.flatnonzero(free & model.is_of_law), model.is_of_law[free]
    total, every = np.zeros((free.sum(),) * 2), np.zeros((len(free),) * 2)
    for block in _blocks(model, state, free):
        _, errors, of_errors, of_log_sd, bends, rounding = block
        function = partial(block.log_densities, state, laws)
        first, second = differences(function, _PROBE * np.eye(len(laws) + 1))
        slope, second = first[0] / _PROBE, second / _PROBE**2
        half = (of_errors * second[0, 0] / 2 - of_log_sd * slope) @ of_errors.T
        half -= (of_log_sd * (slope * errors / 2 + rounding)) @ of_log_sd.T
        half[own] += second[0, 1:] @ of_errors.T
        total += half + half.T + np.diag(bends @ slope)
        total[np.ix_(own, own)] += second[1:, 1:].sum(axis=-1)
    every[np.ix_(free, free)] = -total
    return every


def differences(function: Callable[[Array], Array], axes: Array) -> tuple[Array, Array]:
    """The first and the second, about zero, of a function of one point a row."""
    size, (i, j) = len(axes), np.triu_indices(len(axes), 1)
    values = function(np.vstack([0 * axes[:1], axes, -axes, axes[i] + axes[j]]))
    up, down, both = np.split(values[1:] - values[0], [size, 2 * size])
    second = np.empty((size, *up.shape))
    second[np.diag_indices(size)] = up + down
    second[i, j] = second[j, i] = both - up[i] - up[j]
    return (up - down) / 2, second


def _blocks(model: ErrorModel, state: State, free: Array) -> Iterator[_Block]:
    places = np.flatnonzero(free)
    for start in range(0, model.nobs, BLOCK):
        own = model.take(slice(start, start + BLOCK), links=False)
        data = own.data(state)
        slopes, log_sd_slopes, bends = np.zeros((3, free.sum(), own.nobs))
        slopes[places < own.rank] = -own.basis.T[free[: own.rank]]
        log_sd_slopes[places == own.rank] = 1
        for each, variables, _ in own.parts:
            if each.links_rows or not (each.is_nested and free[variables].any()):
                continue
            which = slice(*places.searchsorted([variables.start, variables.stop]))
            slopes[which], log_sd_slopes[which], bends[which] = each.derivatives(
                state.theta[:, variables], free[variables]
            )
        scale = np.exp(-data.log_sd[0])
        errors = data.resid[0] * scale
        slopes *= scale
        slopes -= errors * log_sd_slopes
        rounding = own.rounding * scale**2 if len(own.rounding) else 0.0
        yield _Block(own, errors, slopes, log_sd_slopes, bends * scale, rounding)
