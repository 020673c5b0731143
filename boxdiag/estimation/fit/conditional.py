"""The block solver: the posterior of the linear parameters, given all the others.

Those are the coefficients of the design and of every `GaussianTerm`. For whitened
columns X of the smooth terms and the design, and Z of the sparse terms, with penalties
P and Q, they are jointly normal with the precision::

    [X'X + P    X'Z    ]
    [Z'X        Z'Z + Q]

The sparse terms' coefficients, or effects, are eliminated first, by `BlockSolver`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, covariance_root
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.errors import MixingVariables
from boxdiag.estimation.model.parameters import Stacked, State

_RIDGE = 1e-13  # of the diagonal, against rounding


@dataclass(frozen=True, eq=False)
class Conditional(Stacked):
    """The posterior of the smooth terms' coefficients and beta, in each state.

    Attributes
    ----------
    log_marginal : array
        The log posterior of all else, with those and the effects integrated out.
    step, root : arrays
        From their values in the state to their mean; and a root of their covariance.
    effects, slopes, noise : arrays
        The effects' means without that step; their slopes on it; and a draw about them.
    """

    log_marginal: Array
    step: Array
    root: Array
    effects: Array
    slopes: Array
    noise: Array

    @classmethod
    def of(
        cls,
        model: ErrorModel,
        state: State,
        mixing: MixingVariables,
        rng: np.random.Generator,
    ) -> Self:
        data, sigma = model.data(state), model.sigma(state)
        smooth, scale = _smooth_places(model), np.exp(-data.log_sd)
        k, size = len(smooth), len(smooth) + model.rank
        columns, start = np.empty((size + 1, *data.resid.shape)), 0
        for smooth_term in model.smooths:
            x, on = model.variables(smooth_term, state)
            sd = smooth_term.prior_sd(x, on, sigma).T[..., None]
            out = columns[start : start + len(sd)]
            np.multiply(smooth_term.columns[:, None], scale * sd, out=out)
            start += len(sd)
        np.multiply(model.basis.T[:, None], scale, out=columns[k:size])
        np.multiply(data.resid, scale, out=columns[size])
        columns, log_sd = model.whiten(state, columns, mixing.is_outlier)
        logs = model.log_prob(state.on) + model.log_prior(state)
        logs += model.log_base_prior(state.theta)
        logs += model.log_factors(state, data, 0.0).sum(axis=1) - log_sd.sum(axis=1)
        columns[size] -= mixing.mean
        columns /= mixing.sd
        dense = columns.transpose(1, 0, 2)
        gram = dense @ dense.mT
        gram *= 1 + _RIDGE * np.eye(size + 1)

        rows, resid, sd = model.prior_rows(sigma)
        resid = resid - state.theta[:, : model.rank] @ rows.T
        gram[:, k:size, k:size] += rows.T @ rows / sd[:, None, None] ** 2
        gram[:, k:size, size] += resid @ rows / sd[:, None] ** 2
        gram[:, :k, :k] += np.eye(k)
        gram[:, :k, size] -= state.theta[:, smooth]

        solved = np.zeros((size + 2, *state.effects.shape))
        solved[-1] = rng.standard_normal(state.effects.shape)
        if model.has_effects(state).any():
            effects = model.effects(state, data, mixing)
            solved[:-1] = effects.solver.forward(columns)
            gram -= (fitted := solved[:-1].transpose(1, 0, 2)) @ fitted.mT
            logs += effects.log_volume
            solved = effects.solver.backward(solved)

        root = _root(gram[:, :size, :size])
        scores = (gram[:, None, :size, size] @ root)[:, 0]
        logs += (np.vecdot(scores, scores) - gram[:, size, size]) / 2
        logs += np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        step = np.vecdot(root, scores[:, None])
        return cls(
            logs, step, root, solved[size], solved[:size].swapaxes(0, 1), solved[-1]
        )

    def mean_effects(self, step: Array) -> Array:
        """The effects' means, after this step in the other linear parameters."""
        return self.effects - (step[:, None] @ self.slopes)[:, 0]

    def draw(self, model: ErrorModel, state: State, rng: np.random.Generator) -> State:
        """Draw new linear parameters for each state."""
        scores = rng.standard_normal(self.step.shape)
        step = self.step + np.vecdot(self.root, scores[:, None])
        theta = state.theta.copy()
        theta[:, linear_places(model)] += step
        state = model.with_indicators(replace(state, theta=theta), state.on)
        values = self.mean_effects(step) + self.noise
        if model.has_effects(state).any():
            effects = model.effects(state, data := model.data(state))
            values = effects.solver.scores_of(values) - model.centres(
                state, data, effects
            )
        return replace(state, effects=values)


def linear_places(model: ErrorModel) -> Array:
    """The places in `theta` of the smooth terms' coefficients, and then of beta."""
    return np.r_[_smooth_places(model), : model.rank]


def _smooth_places(model: ErrorModel) -> Array:
    return np.r_[np.arange(0), *(model.block(x).variables for x in model.smooths)]


def _root(precision: Array) -> Array:
    """Upper triangular roots of the inverses; NaN for one that rounding has spoilt."""
    try:
        return covariance_root(precision)
    except np.linalg.LinAlgError:
        if len(precision) == 1:
            return np.full(precision.shape, np.nan)
        return np.vstack([_root(half) for half in np.array_split(precision, 2)])
