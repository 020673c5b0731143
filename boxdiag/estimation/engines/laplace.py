"""Laplace's approximation to a composed model, at each law of errors' best mode."""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.sign import Sign
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.joint import MOST_DRAWS, Joint
from boxdiag.estimation.members import KEPT_NUMBERS, member_count
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.modes.search import Mode, held_at
from boxdiag.estimation.monte_carlo import MonteCarloError, systematic
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.laws import Shape

_LEAST_ROWS, _ROWS_A_COLUMN = 4000, 100
_MOST_LEVERAGE = 0.3  # beyond which one row's law shows in a coefficient's
_LIMITS = 0.1, 0.1, 1.0  # on the error in a mean, an SD and a chance
_SEED = 0  # the draws' own, so that nothing here depends on the user's
_FEWEST_DRAWS = 100
# With fewer groups, their variance is summed over these steps, of so many of its SDs.
_MANY_GROUPS, _NODES, _SPACING = 300, range(-1, 4), 1.5
_NEGLIGIBLE = 4  # fall in the log evidence, beyond which a mode is not worth that


def approximate(model: ErrorModel, modes: list[Mode]) -> Posterior | None:
    """The posterior; None unless the sample is large."""
    if model.nobs < max(_LEAST_ROWS, _ROWS_A_COLUMN * model.rank) or model.find(Sign):
        return None
    modes, rng = _distinct(model, modes), np.random.default_rng(_SEED)
    error = _error(model, modes[0], rng)
    modes = [part for mode in modes for part in _by_variance(model, mode, modes[0])]
    weights = special.softmax(np.concatenate([mode.log_evidence for mode in modes]))
    which = np.arange(len(modes)).repeat([len(mode.on) for mode in modes])
    means = np.vstack([mode.normal.mean for mode in modes])
    on = np.vstack([mode.on for mode in modes])
    spreads = np.linalg.inv(np.vstack([mode.normal.factor for mode in modes]))
    spreads *= model.free(on)[:, None, model.rank :]

    rank, loadings = model.rank, model.pilot.base.loadings
    variances, within = np.empty((len(on), rank)), np.zeros((rank, rank))
    for i, quadratic in enumerate(modes[j].quadratic for j in which):
        root = np.hstack([quadratic.root, quadratic.slopes @ spreads[i].T])
        variances[i] = np.sum((loadings @ root) ** 2, axis=1)
        within += weights[i] * root @ root.T
    some = weights > 0
    moments = weights[some], means[some, :rank], variances[some]
    estimates = Estimates.of(model.pilot.scale, *moments, within, np.inf)

    # Opposite pairs of draws cancel most of the error in whatever is averaged.
    n_groups = modes[0].objective.spreads.size
    count = int(np.clip(KEPT_NUMBERS / (n_groups + 1), _FEWEST_DRAWS, MOST_DRAWS)) // 2
    chosen = rng.permutation(systematic(weights, count, rng)).repeat(2)
    noise = rng.standard_normal((count, 1, means.shape[1] + n_groups)) * [[1], [-1]]
    own, others, levels = np.split(
        noise.reshape(2 * count, -1), [rank, means.shape[1]], 1
    )
    theta = means[chosen]
    for i in np.unique(chosen):
        quadratic, rows = modes[which[i]].quadratic, chosen == i
        steps = others[rows] @ spreads[i]
        theta[rows] += np.hstack([steps @ quadratic.slopes.T, steps])
        own[rows] = own[rows] @ quadratic.root.T
        levels[rows] = (
            quadratic.centre.levels + levels[rows] * modes[which[i]].objective.spreads
        )
    centres = theta[:, :rank].copy()
    theta[:, :rank] += own
    states = State(theta, on[chosen], levels, np.zeros((2 * count, 0), dtype=bool))
    members = chosen[: member_count(model.pilot.base)]
    roots = np.array([modes[i].quadratic.root for i in which[members]])
    joint = Joint(model, states, estimates.mean, on, weights)
    return Posterior.of_joint(
        joint, estimates, centres, roots, error, "large-sample", rng
    )


def _distinct(model: ErrorModel, modes: list[Mode]) -> list[Mode]:
    """The best of each law, in order. Its quadratic covers any others nearby."""
    best: dict[bytes, Mode] = {}
    for mode in sorted(modes, key=lambda mode: -mode.log_evidence.max()):
        best.setdefault(mode.on[0, ~model.is_nested].tobytes(), mode)
    return list(best.values())


def _by_variance(model: ErrorModel, mode: Mode, best: Mode) -> list[Mode]:
    """Split a mode by the variance between its groups, if they are few."""
    cluster, centre = model.find(Cluster), mode.quadratic.centre
    if not cluster or len(cluster.labels) >= _MANY_GROUPS:
        return [mode]
    is_minor = mode.log_evidence.max() < best.log_evidence.max() - _NEGLIGIBLE
    if is_minor or not model.own(cluster, centre)[1].all():
        return [mode]
    j = model.part(cluster).variables.start
    step = _SPACING * np.linalg.norm(
        np.linalg.inv(mode.normal.factor[0])[:, j - model.rank]
    )
    return [held_at(mode, j, centre.theta[0, j] + k * step, step) for k in _NODES]


def _error(model: ErrorModel, mode: Mode, rng: np.random.Generator) -> MonteCarloError:
    """From the gradient at two opposite points, each one SD out in every variable.

    If the posterior were normal, Newton's step from each would end at the mode. The
    mean of the two misses estimates the error in the means, and half their difference
    twice that in the SDs.
    """
    quadratic, loadings = mode.quadratic, model.pilot.base.loadings
    centre, free = quadratic.centre, model.free(quadratic.centre.on)[0]
    if cluster := model.find(Cluster):  # its variance is summed over, or else is sharp
        free[model.part(cluster).variables] = False
    covariance = np.linalg.inv(quadratic.precision[np.ix_(free, free)])
    root = np.linalg.cholesky(covariance)
    step, misses = np.zeros(len(free)), []
    step[free] = root @ rng.choice([-1, 1], len(root))
    for way in (step, -step):
        gradient = mode.objective.scores(centre.at(centre.theta + way), free)[1]
        miss = way[free] + covariance @ (gradient - quadratic.gradient[free])
        misses.append(loadings @ miss[: model.rank])
    sds = np.sqrt(
        np.vecdot(loadings @ covariance[: model.rank, : model.rank], loadings)
    )
    of_means, of_sds = np.abs([misses[0] + misses[1], (misses[0] - misses[1]) / 2]) / 2
    error = MonteCarloError(
        of_means,
        float(np.max(of_means / sds)),
        float(np.max(of_sds / sds)),
        limits=_LIMITS,
    )
    shape = model.find(Shape)
    if (
        shape
        and model.own(shape, centre)[1].any()
        and model.leverage.max() > _MOST_LEVERAGE
    ):
        return replace(error, of_sds=max(error.of_sds, float(model.leverage.max())))
    return error
