"""Rows with so much leverage that their labels are drawn, and not summed out.

Each is labelled in turn, by how well the bins and the rows before it predict it (Kong,
Liu and Wong, 1994). Given its label a row is normal, so it needs no approximation.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.points import Point

SAFE_LEVERAGE = 0.05  # a doubtful row's error is about its leverage^1.5 SDs
_RIDGE = 1e-8  # for a direction that only these rows decide
_LEAST_CHANCE = 0.15  # of either label, for a row on which the later ones have a say


class Labelled(NamedTuple):
    """At each point: the rows' weights, and their log density over the proposal's."""

    weights: Array
    log_ratio: Array


def lone_rows(model: Model, resid: Array) -> Array:
    """The nearest first. If kappa is learnt, only those that cannot be bad."""
    if not model.kappa:
        return model.alone
    rows = np.flatnonzero(model.base.leverage > SAFE_LEVERAGE)
    return rows[np.argsort(np.abs(resid[rows]))]


def label(
    model: Model,
    x: Array,
    z: Array,
    point: Point,
    others: tuple[Array, Array],
    rng: np.random.Generator,
) -> Labelled:
    """For these rows, whose residuals over each point's sigma are `z`.

    `others` has the precision and the pull of all the other rows.
    """
    weights, logs = np.ones(z.shape), np.zeros(len(z))
    if not (model.kappa and len(x)):
        return Labelled(weights, -np.vecdot(z, z) / 2 - len(x) * np.log1p(-point.alpha))
    cov = np.linalg.inv(others[0] + _RIDGE * np.eye(x.shape[1]))
    mean, variances = np.vecdot(cov, others[1][:, None]), np.c_[[1, model.kappa**2]]
    prior = special.logit(point.alpha)
    for i, row in enumerate(x):
        towards, error = cov @ row, z[:, i] - mean @ row
        spread = (towards @ row).clip(0)
        good, bad = -(np.log(spread + variances) + error**2 / (spread + variances)) / 2
        least = _LEAST_CHANCE * (spread > 1)
        chance = special.expit(prior + bad - good).clip(least, 1 - least)
        is_bad = (rng.permutation(len(z)) + rng.random()) / len(z) < chance
        logs += is_bad * (prior - np.log(model.kappa))
        logs -= np.log(np.where(is_bad, chance, 1 - chance))
        weights[is_bad, i] = model.kappa**-2
        gain = towards / (spread + 1 / weights[:, i])[:, None]
        mean += gain * error[:, None]
        cov -= gain[:, :, None] * towards[:, None]
    return Labelled(weights, logs - np.vecdot(weights, z**2) / 2)
