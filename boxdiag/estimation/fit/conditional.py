"""The weighted regression that a model is, given its labels and mixing variables.

For whitened columns X of the curves and the design, the groups' whitened dummies Z, and
the priors' rows P, the linear unknowns are jointly normal with the precision::

    [X'X + P'P    X'Z          ]
    [Z'X          Z'Z + I/tau^2]

Z'Z is diagonal, so the levels are eliminated at a cost that is linear in their number.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, covariance_root
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.curves import Curvature
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.errors import Normals
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.model.stacked import Stacked

_RIDGE = 1e-13  # of the diagonal, against rounding


@dataclass(frozen=True, eq=False)
class Conditional(Stacked):
    """The linear unknowns' posterior in each state: the curves', then the coefficients.

    Attributes
    ----------
    log_marginal : array
        The log posterior of all else, with those and the levels integrated out.
    step, root : arrays
        From their values in the state to their mean; and a root of their covariance.
    levels, slopes, variances : arrays
        The levels' means without that step, their slopes on it, and their variances.
    """

    log_marginal: Array
    step: Array
    root: Array
    levels: Array
    slopes: Array
    variances: Array

    @classmethod
    def of(cls, model: ErrorModel, state: State, normals: Normals) -> Self:
        data, cluster, curves = model.data(state), model.find(Cluster), _curves(model)
        size, scale = len(curves) + model.rank, np.exp(-data.log_sd)
        columns = np.empty((size + 1 + bool(cluster), *data.resid.shape))
        if curvature := model.find(Curvature):
            is_on = model.free(state.on)[:, curves].T[..., None]
            np.multiply(
                curvature.columns[:, None], scale * is_on, out=columns[: len(curves)]
            )
        np.multiply(model.basis.T[:, None], scale, out=columns[len(curves) : size])
        np.multiply(data.resid, scale, out=columns[size])
        if cluster:
            columns[-1] = cluster.loadings * scale
        logs = (
            model.log_chance(state.on)
            + model.log_prior(state)
            + model.log_base_prior(state.theta)
        )
        logs += model.log_factors(state, data, 0.0).sum(axis=1)
        if (serial := model.find(Serial)) and data.phi.any():
            link = serial.links(data.phi, normals.is_bad)
            columns = link.innovations(columns)
            logs = logs - np.log(link.sd).sum(axis=1)
        columns[size] -= normals.mean
        columns /= normals.sd
        own = columns[: size + 1].transpose(1, 0, 2)
        gram = own @ own.mT
        gram *= 1 + _RIDGE * np.eye(size + 1)

        sigma, rank = np.exp(state.theta[:, model.rank]), np.s_[len(curves) : size]
        rows, resid, sd = model.prior_rows(sigma)
        resid = resid - state.theta[:, : model.rank] @ rows.T
        gram[:, rank, rank] += rows.T @ rows / sd[:, None, None] ** 2
        gram[:, rank, size] += resid @ rows / sd[:, None] ** 2
        gram[:, : len(curves), : len(curves)] += np.eye(len(curves))
        gram[:, : len(curves), size] -= state.theta[:, curves]

        sums = np.zeros((len(state), size + 2, 0))
        if cluster:
            sums = cluster.sums(columns * columns[-1]).transpose(1, 0, 2)
        # A variance of zero holds the levels there, in a state with no clusters.
        between = (data.between * sigma)[:, None] ** 2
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

    def draw(self, model: ErrorModel, state: State, rng: np.random.Generator) -> State:
        """The state with new linear unknowns."""
        step = self.step + np.vecdot(
            self.root, rng.standard_normal(self.step.shape)[:, None]
        )
        theta = state.theta.copy()
        theta[:, linear_places(model)] += step
        state = model.switched(replace(state, theta=theta), state.on)
        noise = rng.standard_normal(self.levels.shape)
        if self.variances.any():
            levels = self.levels - (step[:, None] @ self.slopes)[:, 0]
            levels += np.sqrt(self.variances) * noise
            sigma = np.exp(theta[:, model.rank])
            some, centre, spread = model.normal_levels(model.data(state), sigma)
            noise[some] = (levels[some] - centre) / spread
        return replace(state, levels=noise)


def linear_places(model: ErrorModel) -> Array:
    """The places in `theta` of the curves' multiples, and then of the coefficients."""
    return np.r_[_curves(model), : model.rank]


def _curves(model: ErrorModel) -> Array:
    """The places of the curves' multiples in `theta`."""
    curvature = model.find(Curvature)
    return np.r_[model.part(curvature).variables] if curvature else np.arange(0)


def _root(precision: Array) -> Array:
    """Upper triangular roots of the inverses; NaN for one that rounding has spoilt."""
    try:
        return covariance_root(precision)
    except np.linalg.LinAlgError:
        if len(precision) == 1:
            return np.full(precision.shape, np.nan)
        return np.vstack([_root(half) for half in np.array_split(precision, 2)])
