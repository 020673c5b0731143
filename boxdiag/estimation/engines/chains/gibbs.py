"""Gibbs steps: the rows' labels and mixing variables, then the coefficients given them.

Given those, every model is a weighted regression with normal errors. For whitened rows
X and z, the groups' whitened dummies Z, and the prior's rows P, the coefficients and
the levels are jointly normal, with the precision::

    [X'X + P'P    X'Z          ]
    [Z'X          Z'Z + I/tau^2]

Z'Z is diagonal, so the levels are eliminated at a cost that is linear in their number.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.discrepancies.sign import Sign
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.rows.errors import Normals

_TURNS = 3  # so that no two rows that change sign together are linked in a series


class Drawn(NamedTuple):
    """The new state, and the coefficients' mean and covariance root given the rest."""

    state: State
    mean: Array
    root: Array


def draw(model: ErrorModel, state: State, rng: np.random.Generator) -> Drawn:
    """One sweep from each state."""
    rank, cluster = model.rank, model.find(Cluster)
    data, errors, levels = model.standardised(state)
    sigma, scale = np.exp(state.theta[:, rank]), np.exp(-data.log_sd)
    normals = model.normals(state, errors, data.phi, rng)
    if sign := model.find(Sign):
        state = _draw_signs(model, sign, state, errors, scale, normals, rng)

    columns = np.empty((rank + 1 + bool(cluster), *errors.shape))
    np.multiply(model.basis.T[:, None], scale, out=columns[:rank])
    columns[rank] = errors
    if cluster:
        columns[-1] = cluster.loadings * scale
    if normals.step:
        columns = normals.step.innovations(columns)
    columns[rank] -= normals.mean
    columns /= normals.sd
    own = columns[: rank + 1].transpose(1, 0, 2)
    gram = own @ own.mT

    rows, resid, sd = model.prior_rows(sigma)
    resid = resid - state.theta[:, :rank] @ rows.T
    precision = gram[:, :rank, :rank] + rows.T @ rows / sd[:, None, None] ** 2
    pull = gram[:, :rank, rank] + resid @ rows / sd[:, None] ** 2
    if cluster:
        # A variance of zero holds the levels there, in a state with no clusters.
        between = (data.between * sigma)[:, None] ** 2
        sums = cluster.sums(columns * columns[-1]).transpose(1, 0, 2)
        variances = between / (1 + between * sums[:, -1])
        own_step = variances * sums[:, rank] - levels / (1 + between * sums[:, -1])
        cross = sums[:, :rank]
        precision -= (cross * variances[:, None]) @ cross.mT
        pull -= np.vecdot(cross, own_step[:, None])

    precision += 1e-13 * np.eye(rank) * gram[:, :rank, :rank]  # against rounding
    root = np.linalg.inv(np.linalg.cholesky(precision)).mT
    step = np.vecdot(root, pull[:, None] @ root)
    mean = state.theta[:, :rank] + step
    step += np.vecdot(root, rng.standard_normal((len(state), 1, rank)))
    theta = state.theta.copy()
    theta[:, :rank] += step
    state = replace(state, theta=theta)
    if cluster:
        noise = rng.standard_normal(levels.shape)
        levels += own_step - variances * (step[:, None] @ cross)[:, 0]
        levels += np.sqrt(variances) * noise
        some, centre, spread = model.normal_levels(model.data(state), sigma)
        if len(some):
            noise[some] = (levels[some] - centre) / spread
        state = replace(state, levels=noise)
    return Drawn(state, mean, root)


def _draw_signs(
    model: ErrorModel,
    sign: Sign,
    state: State,
    errors: Array,
    scale: Array,
    normals: Normals,
    rng: np.random.Generator,
) -> State:
    """Draw which signs are wrong, and change `errors` to match."""
    share = sign.share(model.own(sign, state)[0])[:, None]
    step, serial, flipped = normals.step, model.find(Serial), state.flipped.copy()
    turns = serial.places % _TURNS if serial else np.zeros(model.nobs)
    for turn in np.unique(turns):
        is_up, way = turns == turn, np.where(flipped, -1, 1)
        change = way * sign.changes * is_up * scale
        now, moved = (step.innovations(x) if step else x for x in (errors, change))
        gains = -moved * (now - normals.mean + moved / 2) / normals.sd**2
        if step:  # a row answers for the next good row's innovation too
            np.add.at(gains, (np.c_[: len(gains)], step.earlier), gains * ~is_up)
        gains += way * np.log(share / (1 - share))
        changed = is_up & (gains > rng.logistic(size=gains.shape))
        errors += changed * change
        flipped ^= changed
    return replace(state, flipped=flipped)
