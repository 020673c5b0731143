"""The data with a posterior's faults taken out, so that they can be checked again.

The design stays as it was. Bad rows are dropped, the variances become weights, and each
error is replaced by the normal score of its independent part. All that is done at the
posterior's centre, so if the elaborated model is right, the plain one now nearly is.
"""

from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.regression import Regression
from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.joint import LIKELY, Joint
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.rows.laws import Shape
from boxdiag.estimation.unknowns import State

_LEAST_VARIANCE = 0.25  # of a tied response, over the mean variance


class Adjusted(NamedTuple):
    """A regression, the faults that it is rid of, and whether its responses tie."""

    regression: Regression
    faults: tuple[str, ...]
    is_tied: bool = False


def adjust(
    regression: Regression, prob_bad: Array, joint: Joint | None, is_tied: bool = False
) -> Adjusted:
    """With no `joint`, the faults are the bad rows alone."""
    response, roots = regression.response, regression.root_weights
    if not joint:
        return Adjusted(
            regression.refit(~_dropped(prob_bad, response), response, roots),
            ("outlier",),
        )
    model, state = joint.model, _centre(joint)
    faults = tuple(
        dict.fromkeys(
            x.fault for x, on in zip(model.switches, state.on[0], strict=True) if on
        )
    )
    is_bad = _dropped(prob_bad * bool({"outlier", "sign"} & {*faults}), response)
    plain = model.resid - model.basis @ state.theta[0, : model.rank]
    scores, sds = _scores(model, state, is_bad)
    response = response + (scores * sds - plain) * model.pilot.unit / roots
    fit = regression.refit(
        ~is_bad, response, roots / sds * np.exp(state.theta[0, model.rank])
    )
    return Adjusted(_weighted_by_level(fit) if is_tied else fit, faults, is_tied)


def _centre(joint: Joint) -> State:
    """The medians, under the likeliest switches that give just the likely faults."""
    states, faults = joint.states, np.array([x.fault for x in joint.model.switches])
    patterns, counts = np.unique(states.on, axis=0, return_counts=True)
    misses = np.zeros(len(patterns))
    for fault in set(faults):
        misses += patterns[:, faults == fault].any(axis=1) != (
            joint.chance(fault) > LIKELY
        )
    own = states[
        np.all(states.on == patterns[np.lexsort([-counts, misses])[0]], axis=1)
    ]
    theta = np.median(own.theta, axis=0, keepdims=True)
    return State(theta, own.on[:1], own.levels[:1], np.zeros_like(own.flipped[:1]))


def _dropped(chances: Array, keys: Array) -> Array:
    """A systematic sample. Dropping just the likely rows would cut off the tails."""
    order, is_dropped = (
        np.lexsort([keys, -chances.round(6)]),
        np.empty(len(keys), dtype=bool),
    )
    is_dropped[order] = np.diff(np.cumsum(chances[order]).round(), prepend=0) > 0
    return is_dropped


def _scores(model: ErrorModel, state: State, is_bad: Array) -> tuple[Array, Array]:
    """Errors that are independent and standard normal, and the rows' SDs."""
    data, serial = model.data(state), model.find(Serial)
    sds = np.broadcast_to(np.exp(data.log_sd), data.resid.shape)
    step = serial.links(data.phi, is_bad[None]) if serial and data.phi[0] else None

    def whiten(values: Array) -> Array:
        return np.where(
            is_bad, 0, step.innovations(values / sds) if step else values / sds
        )

    errors = whiten(data.resid)
    if data.between[0] and (cluster := model.find(Cluster)):
        # Taking off each group's whole mean would leave its rows correlated.
        loadings = (
            whiten(cluster.loadings) * data.between * np.exp(state.theta[0, model.rank])
        )
        root = np.sqrt(1 + cluster.sums(loadings**2))
        levels = cluster.sums(loadings * errors) / (root * (1 + root))
        errors -= loadings * levels[:, cluster.groups]
    if shape := model.find(Shape):
        errors = shape.laws(*model.own(shape, state)).normal_scores(errors)
    return errors[0], sds[0]


def _weighted_by_level(fit: Regression) -> Regression:
    """The variance of counts, ratings or zeros and ones is quadratic in their mean."""
    level = fit.level / (np.abs(fit.level).max() or 1)
    powers, squares = np.vander(level.round(9), 3), fit.direction**2 * fit.nobs
    variances = (powers @ np.linalg.lstsq(powers, squares)[0]).clip(_LEAST_VARIANCE)
    return fit.refit(
        np.ones(fit.nobs, dtype=bool),
        fit.response,
        fit.root_weights / np.sqrt(variances),
    )
