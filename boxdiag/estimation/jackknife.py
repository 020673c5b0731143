"""A posterior's covariance, set beside the sandwich that needs no model.

Row i's influence on the posterior mean is the covariance, over the posterior, of the
coefficients and that row's log likelihood l[i]. This is the infinitesimal jackknife of
Giordano and Broderick (2023). For least squares it is ``(X'X)^-1 x[i] e[i]``.
"""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array, matrix_power
from boxdiag.core.covariance.cov_types import Dependence, t_ratio
from boxdiag.estimation.fit.modes import derivatives
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.posterior.posterior import Posterior

# Draws times rows; and the draws' lower limit, in all and for each coefficient.
_ROW_WORK, _FEWEST_DRAWS, _DRAWS_A_COLUMN = 4e5, 400, 40
_NUDGE = 1e-3  # of a posterior SD, for a derivative
_MOST_LEVERAGE = 0.99  # beyond which a residual says nothing of a row's variance


class Sandwich:
    """Covariances are held over the posterior's own, which is then the identity."""

    def __init__(self, posterior: Posterior) -> None:
        assert posterior.joint
        self._posterior, self._model = posterior, posterior.joint.model
        influence, cov = _influence(posterior)
        inverse = matrix_power(cov, -0.5)
        self._influence = influence @ inverse
        # A prior is no part of the scores, and keeps its share of the covariance.
        sigma = posterior.sigma / posterior.estimates.scale.unit
        rows, _, sd = self._model.prior_rows(np.array([sigma]))
        scaled = rows @ cov @ inverse / sd
        self._prior = scaled.T @ scaled

    def allowing_for(self, dependence: Dependence) -> Array:
        """The fit's kind of sandwich, widened to give the intervals of t."""
        if not dependence.covariance:
            return self._units.T @ self._units + self._prior
        cov = dependence.covariance(self._model.basis, self._influence)
        return cov * t_ratio(dependence.df) ** 2 + self._prior

    def beyond_chance(self, groups: Array | None) -> Array:
        """The identity, but where the rows or the groups plainly vary more than that.

        An eigenvalue's excess d over 1, with standard error s, counts as
        ``d (1 - (z s / d)^2)``. The largest of p is about z = 1 + sqrt(p / 2) of those.
        """
        units = self._units if groups is None else self._sums(groups)
        values, axes = np.linalg.eigh(units.T @ units + self._prior)
        errors = np.sqrt(len(units)) * np.std((units @ axes) ** 2, axis=0)
        noise = (1 + np.sqrt(len(values) / 2)) * errors
        is_plain = values - 1 > noise
        excess, axes = values[is_plain] - 1, axes[:, is_plain]
        excess -= noise[is_plain] ** 2 / excess
        return np.eye(len(values)) + (axes * excess) @ axes.T

    def _sums(self, groups: Array) -> Array:
        return np.array([np.bincount(groups, x) for x in self._influence.T]).T

    @property
    def _units(self) -> Array:
        leverage = self._model.leverage.clip(max=_MOST_LEVERAGE)
        return self._influence / (1 - leverage)[:, None]


def rescaled(posterior: Posterior, ratio: Array) -> Posterior:
    """With this covariance, over its own."""
    root = matrix_power(posterior.estimates.cov, 0.5)
    return posterior.moved(posterior.estimates.mean, root @ ratio @ root)


def _influence(posterior: Posterior) -> tuple[Array, Array]:
    """Each row's, and the coefficients' covariance that goes with it."""
    joint = posterior.joint
    assert joint
    model, rank = joint.model, joint.model.rank
    if joint.tangent:
        centre, directions = joint.tangent
        cov, free = directions[:, :rank], model.free(centre.on)[0]
        if derivatives.applies(model, centre) and not directions[:, ~free].any():
            blocks = derivatives.block_scores(model, centre, free)
            influence = np.vstack([x.T @ directions[:, free].T for x in blocks])
            return influence - influence.mean(axis=0), cov
        steps = _NUDGE * matrix_power(cov, -0.5) @ directions
        states = centre.at(centre.theta + np.vstack([steps, -steps]))
        loadings = np.vstack([root := matrix_power(cov, 0.5), -root]) / (2 * _NUDGE)
    elif model.pilot.base.regression.factor and not any(
        x.links_rows for x in model.discrepancies
    ):
        # Too many for a regression on the draws; but this holds to the first order.
        cov = posterior.estimates.cov
        slopes = _mean_slopes(model, joint.states[:_FEWEST_DRAWS])
        influence = model.basis @ cov * slopes[:, None]
        return influence - influence.mean(axis=0), cov
    else:
        count = max(_ROW_WORK / model.nobs, _FEWEST_DRAWS + _DRAWS_A_COLUMN * rank)
        states = joint.first(count).states
        # The groups' own noise would only blur the covariances.
        levels = np.broadcast_to(states.levels.mean(axis=0), states.levels.shape)
        states = replace(states, levels=levels)
        apart = states.theta[:, :rank] - states.theta[:, :rank].mean(axis=0)
        # A regression on the coefficients is free of the noise in their own spread.
        cov = posterior.estimates.cov
        loadings = np.linalg.pinv(apart).T @ cov
    influence = np.zeros((model.nobs, rank))
    for batch in model.batches(len(states)):
        influence += _log_likelihoods(model, states[batch]).T @ loadings[batch]
    return influence - influence.mean(axis=0), cov


def _mean_slopes(model: ErrorModel, states: State) -> Array:
    """Of each independent row's log likelihood, on its fitted value."""
    moved, total = replace(model, resid=model.resid - _NUDGE), np.zeros(model.nobs)
    for batch in model.batches(len(states)):
        after, before = (_log_likelihoods(x, states[batch]) for x in (moved, model))
        total += (after - before).sum(axis=0)
    return total / _NUDGE / len(states)


def _log_likelihoods(model: ErrorModel, states: State) -> Array:
    """Each row's, with its share of its group's level."""
    rows, levels = np.split(model.log_terms(states)[:, :-1], [model.nobs], axis=1)
    if cluster := model.find(Cluster):
        rows += (levels / np.bincount(cluster.groups)).take(cluster.groups, axis=1)
    return rows
