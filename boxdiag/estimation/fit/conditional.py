"""The block solver: the posterior of the linear parameters, given all the others.

Those are the coefficients of the design and of every `GaussianTerm`. For whitened
columns X of the smooth terms and the design, the groups' whitened dummies Z, and the
priors' rows P, they are jointly normal with the precision::

    [X'X + P'P    X'Z          ]
    [Z'X          Z'Z + I/tau^2]

Z'Z is diagonal, so the effects are eliminated at a cost that is linear in their number.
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
    effects, slopes, variances : arrays
        The effects' means without that step, their slopes on it, and their variances.
    """

    log_marginal: Array
    step: Array
    root: Array
    effects: Array
    slopes: Array
    variances: Array

    @classmethod
    def of(cls, model: ErrorModel, state: State, mixing: MixingVariables) -> Self:
        data, term, sigma = model.data(state), model.grouped, model.sigma(state)
        smooth, scale = _smooth_places(model), np.exp(-data.log_sd)
        k, size = len(smooth), len(smooth) + model.rank
        columns, start = np.empty((size + 1 + bool(term), *data.resid.shape)), 0
        for smooth_term in model.smooths:
            x, on = model.variables(smooth_term, state)
            sd = smooth_term.prior_sd(x, on, sigma).T[..., None]
            out = columns[start : start + len(sd)]
            np.multiply(smooth_term.basis[:, None], scale * sd, out=out)
            start += len(sd)
        np.multiply(model.basis.T[:, None], scale, out=columns[k:size])
        np.multiply(data.resid, scale, out=columns[size])
        if term:
            columns[-1] = term.loadings * scale
        columns, log_sd = model.whiten(state, columns, mixing.is_outlier)
        logs = model.log_prob(state.on) + model.log_prior(state)
        logs += model.log_base_prior(state.theta)
        logs += model.log_factors(state, data, 0.0).sum(axis=1) - log_sd.sum(axis=1)
        columns[size] -= mixing.mean
        columns /= mixing.sd
        dense = columns[: size + 1].transpose(1, 0, 2)
        gram = dense @ dense.mT
        gram *= 1 + _RIDGE * np.eye(size + 1)

        rows, resid, sd = model.prior_rows(sigma)
        resid = resid - state.theta[:, : model.rank] @ rows.T
        gram[:, k:size, k:size] += rows.T @ rows / sd[:, None, None] ** 2
        gram[:, k:size, size] += resid @ rows / sd[:, None] ** 2
        gram[:, :k, :k] += np.eye(k)
        gram[:, :k, size] -= state.theta[:, smooth]

        sums = np.zeros((len(state), size + 2, 0))
        if term:
            sums = term.sums(columns * columns[-1]).transpose(1, 0, 2)
        # A variance of zero holds the effects there, in a state that has none.
        between = model.effects_sd(state) ** 2
        variances = between / (1 + between * sums[:, -1])
        slopes = sums[:, :-1] * variances[:, None]
        gram -= slopes @ sums[:, :-1].mT
        logs -= np.log1p(between * sums[:, -1]).sum(axis=1) / 2

        root = _root(gram[:, :size, :size])
        scores = (gram[:, None, :size, size] @ root)[:, 0]
        logs += (np.vecdot(scores, scores) - gram[:, size, size]) / 2
        logs += np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        step = np.vecdot(root, scores[:, None])
        return cls(logs, step, root, slopes[:, size], slopes[:, :size], variances)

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
        noise = rng.standard_normal(self.effects.shape)
        if self.variances.any():
            effects = self.mean_effects(step) + np.sqrt(self.variances) * noise
            some, centre, spread = model.effect_scales(state, model.data(state))
            noise[some] = (effects[some] - centre) / spread
        return replace(state, effects=noise)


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
