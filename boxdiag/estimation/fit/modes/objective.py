"""The restricted log posterior of a composed model, and its derivatives."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import Array
from boxdiag.estimation.fit.modes import derivatives
from boxdiag.estimation.fit.modes.quadratic import Quadratic
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Data
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.random_intercept import Cluster

_NUDGE = 1e-6  # of a variable, for a first derivative
_PROBE = 0.1  # of a posterior SD, for a second
_DAMPING = 0.05  # of the mean's precision, since a level of one row has no score
_RIDGE = 1e-10  # of the diagonal, since one wild row's score can swamp all the rest
# Limits on the true curvatures, over those of the scores. Normal errors leave no flat
# direction, and as a working model their scores can vary far more than they should.
_FLATTEST, _FLATTEST_IF_NORMAL, _SHARPEST = 0.1, 1e-4, 1e9
_CHEAP_WORK = 1e5  # rows times variables squared
_MOST_PROBED = 80  # variables, whose second differences cost their number squared
# Limits on a group's curvature and on its step, in one refit of its level.
_LEVEL_CURVATURES, _LEVEL_STEP = (0.5, 4), 3


class Objective:
    """Adding the coefficients' log volume makes the mode nearly REML's.

    That volume has the leverages' share of the log SDs, and a term in phi.

    The groups' levels are integrated out by the normal law that fits each best. That
    is held as two points, `spreads` either side of the state's own `levels`.
    """

    def __init__(self, model: ErrorModel, n_groups: int) -> None:
        self.model, self.spreads = model, np.ones(n_groups)

    def heights(self, states: State) -> Array:
        """All but the switches' prior; minus infinity where it cannot be computed."""
        heights = self.model.log_prior(states) + self._log_volume(states.theta)
        for batch in self.model.batches(len(states)):
            heights[batch] += self._terms(states[batch]).sum(axis=1)
        return np.where(np.isfinite(heights), heights, -np.inf)

    def restriction(self, state: State) -> float:
        """What the coefficients' volume adds to the state's height."""
        of_sds = np.sum(self.model.leverage * self.model.data(state).log_sd)
        return float(of_sds + self._log_volume(state.theta)[0])

    def fit_levels(self, state: State) -> State:
        """Move each group's two points to suit the parabola through three."""
        model, cluster = self.model, self.model.find(Cluster)
        if not (cluster and self._has_levels(state)):
            return replace(state, levels=np.zeros(state.levels.shape))
        levels = state.levels + np.outer([-1, 0, 1], self.spreads)
        three = replace(state.at(state.theta.repeat(3, axis=0)), levels=levels)
        terms = np.vstack([model.log_terms(three[x]) for x in model.batches(3)])
        sums = cluster.sums(terms[:, : model.nobs]) + terms[:, model.nobs : -1]
        low, middle, high = np.nan_to_num(sums)
        curvature = np.clip(2 * middle - low - high, *_LEVEL_CURVATURES)
        steps = np.clip((high - low) / 2 / curvature, -_LEVEL_STEP, _LEVEL_STEP)
        state = replace(state, levels=state.levels + steps * self.spreads)
        self.spreads = self.spreads / np.sqrt(curvature)
        return state

    def scores(self, state: State, free: Array) -> tuple[float, Array, Array]:
        """The height; and its gradient and the rows' scores, in these variables."""
        model, rank, is_nudged = self.model, self.model.rank, free
        sizes = np.full(len(free), _NUDGE)
        sizes[:rank] *= np.exp(state.theta[0, rank]) * model.nobs**0.5
        theta = state.theta + np.vstack([0 * sizes, np.diag(sizes)])
        if is_rowwise := derivatives.applies(model, state):
            is_nudged = free & model.is_of_links
        # Switching a variable on at its null changes nothing, and lets it be nudged.
        on = np.vstack([state.on, state.on | model.owners[is_nudged]])
        nudged = replace(state.at(theta[np.r_[True, is_nudged]]), on=on)
        sums: list[Array] = []
        for batch in model.batches(len(nudged)):
            terms = self._terms(nudged[batch])[:, :-1]
            if not sums:
                own = terms[0].copy()
            changes = np.subtract(terms, own, out=terms)
            if self._has_levels(state):
                sums.append(self._by_group(changes))
            else:
                sums.append(_in_blocks(changes[:, : model.nobs]))
        if is_rowwise:
            scores = derivatives.scores(model, state, free)
        else:
            scores = np.zeros((len(free), sums[0].shape[1]))
        scores[is_nudged] = np.vstack(sums)[1:] / sizes[is_nudged, None]

        prior = model.log_base_prior(theta) + self._log_volume(theta)
        gradient = scores.sum(axis=1) + (prior[1:] - prior[0]) / sizes
        gradient[rank + 1 :] -= state.theta[0, rank + 1 :]
        height = float(own.sum() + prior[0] + model.log_prior(state)[0])
        return height, gradient[free], scores[free]

    def rough(self, state: State, free: Array) -> Quadratic | None:
        """The quadratic whose precision is the scores' outer product (BHHH)."""
        rank, gradient = self.model.rank, np.zeros(len(free))
        height, gradient[free], scores = self.scores(state, free)
        precision = self._prior_precision(state)
        precision[:rank, :rank] += np.eye(rank) * _DAMPING / self._level_variance(state)
        precision[np.ix_(free, free)] += scores @ scores.T
        precision += _RIDGE * np.diag(np.diag(precision))
        if not (np.isfinite(height) and np.isfinite(precision).all()):
            return None
        return Quadratic(self.model, state, height, gradient, precision)

    def close(self, state: State, free: Array) -> Quadratic | None:
        """The quadratic with true second derivatives, wherever those are cheap."""
        if not (rough := self.rough(state, free)):
            return None
        if derivatives.applies(self.model, state):
            return self.exact(rough, free & ~self.model.is_of_links)
        if free.sum() ** 2 * self.model.nobs <= _CHEAP_WORK:
            return self.exact(rough, free)
        return rough

    def exact(self, rough: Quadratic, free: Array) -> Quadratic:
        """With the true second derivatives in these variables.

        The scores' outer products match those only if the model is right. The other
        variables keep their regression on these.
        """
        if rough.is_exact:
            return rough
        size = int(free.sum())
        factor = np.linalg.cholesky(rough.precision[np.ix_(free, free)])
        axes = np.zeros((size, len(free)))
        axes[:, free] = linalg.solve_triangular(factor, np.eye(size), lower=True)
        curvature = self._curvature(rough.centre, free, axes)
        if not np.isfinite(curvature).all():
            return rough
        values, vectors = np.linalg.eigh(curvature)
        flattest = _FLATTEST_IF_NORMAL if self.model.has_normal_errors else _FLATTEST
        values = values.clip(flattest, _SHARPEST)
        change = (vectors * (values - 1)) @ vectors.T
        loadings = axes @ rough.precision
        precision = rough.precision + loadings.T @ change @ loadings
        return replace(rough, precision=precision, is_exact=True)

    def _curvature(self, state: State, free: Array, axes: Array) -> Array:
        """Minus the second derivatives along these axes; NaN if they are too many."""
        model = self.model
        if derivatives.applies(model, state) and not (free & model.is_of_links).any():
            whole = derivatives.curvature(model, state, free) + self._prior_precision(
                state
            )
            return axes @ whole @ axes.T
        if len(axes) > _MOST_PROBED:
            return np.array(np.nan)
        state = replace(state, on=state.on | model.owners[free].any(axis=0))

        def heights(steps: Array) -> Array:
            return self.heights(state.at(state.theta + steps))

        return -derivatives.differences(heights, _PROBE * axes)[1] / _PROBE**2

    def _log_volume(self, theta: Array) -> Array:
        if not (serial := self.model.find(Serial)):
            return np.zeros(len(theta))
        return serial.log_volume(theta[:, self.model.part(serial).variables])

    def _level_variance(self, state: State) -> float:
        """About n times that of the errors' mean, which links between rows enlarge."""
        model, zero = self.model, np.zeros(1)
        data = Data(zero, zero, zero, zero)
        for part in model.parts:
            if part.discrepancy.links_rows:
                data = part.discrepancy.apply(data, *part.of(state))
        phi, rows = abs(data.phi[0]), model.nobs / max(len(self.spreads), 1)
        ratio = (1 + phi) / (1 - phi) + rows * data.between[0] ** 2
        return float(ratio * np.exp(2 * state.theta[0, model.rank]))

    def _prior_precision(self, state: State) -> Array:
        model, rank = self.model, self.model.rank
        rows, _, sd = model.prior_rows(np.exp(state.theta[:, rank]))
        precision, sigma = np.eye(len(model.null)), model.pilot.base.sigma
        precision[:rank, :rank] = rows.T @ rows / sd**2
        precision[rank, rank] += 0 if sigma.is_known else 2 * sigma.prior_df
        return precision

    def _by_group(self, changes: Array) -> Array:
        """The groups' totals, which are what is independent, and the rows about them.

        The second part sums to zero, and keeps the precision's rank if groups are few.
        """
        cluster = self.model.find(Cluster)
        assert cluster
        rows, groups = np.split(changes, [self.model.nobs], axis=1)
        sums = cluster.sums(rows)
        rows -= (sums / np.bincount(cluster.groups)).take(cluster.groups, axis=1)
        share = min(len(self.model.null) / len(cluster.labels), 1)
        return np.hstack([_in_blocks(sums + groups), np.sqrt(share) * _in_blocks(rows)])

    def _has_levels(self, states: State) -> bool:
        cluster = self.model.find(Cluster)
        return bool(cluster and self.model.own(cluster, states)[1].all())

    def _terms(self, states: State) -> Array:
        model = self.model
        if not self._has_levels(states):
            return model.log_terms(states, model.leverage)
        sides = (
            model.log_terms(replace(states, levels=states.levels + x), model.leverage)
            for x in (self.spreads, -self.spreads)
        )
        terms = np.add(*sides) / 2
        terms[:, model.nobs : -1] += np.log(self.spreads) + 0.5
        return terms


def _in_blocks(terms: Array) -> Array:
    """Sum columns that are a block apart. Their outer product has the same mean."""
    if terms.shape[1] <= derivatives.BLOCK:
        return terms
    whole = terms.shape[1] // derivatives.BLOCK * derivatives.BLOCK
    sums = terms[:, :whole].reshape(len(terms), -1, derivatives.BLOCK).sum(axis=1)
    sums[:, : terms.shape[1] - whole] += terms[:, whole:]
    return sums
