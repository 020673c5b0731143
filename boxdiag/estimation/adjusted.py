"""The data with a posterior's faults taken out, so that they can be checked again.

The design stays as it was. Bad rows are dropped, the variances become weights, and each
error is replaced by the normal score of its independent part. All that is done at the
posterior's centre, so if the elaborated model is right, the plain one now nearly is.
"""

from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.distributions import Shape
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.posterior.draws import LIKELY, Joint


class Adjusted(NamedTuple):
    """A regression, the faults that it is rid of, and whether its errors are normal.

    `is_outlier` marks the likely outliers, among the rows before any were dropped.
    """

    regression: Regression
    faults: tuple[str, ...]
    is_outlier: Array
    is_normal: bool = True


def adjust(
    regression: Regression,
    prob_bad: Array,
    joint: Joint | None,
    is_mean_only: bool = False,
) -> Adjusted:
    """With no `joint`, the faults are the bad rows alone."""
    response, roots = regression.response, regression.root_weights
    if not joint:
        return Adjusted(
            regression.refit(~_dropped(prob_bad, response), response, roots),
            ("outlier",),
            prob_bad > LIKELY,
        )
    model, state = joint.model, _centre(joint)
    faults = tuple(
        dict.fromkeys(
            x.fault for x, on in zip(model.switches, state.on[0], strict=True) if on
        )
    )
    is_bad = _dropped(prob_bad * bool({"outlier", "sign"} & {*faults}), response)
    plain = model.resid - model.basis @ state.theta[0, : model.rank]
    # Scores under a skewed law would turn any error in the variances into a curve.
    has_law = not (is_mean_only or {"skew", "variance"} <= {*faults})
    scores, sds = _scores(model, state, is_bad, has_law)
    response = response + (scores * sds - plain) * model.pilot.unit / roots
    roots = roots / sds * np.exp(state.theta[0, model.rank])
    is_outlier = (prob_bad > LIKELY) & ("outlier" in faults)
    refitted = regression.refit(~is_bad, response, roots)
    return Adjusted(refitted, faults, is_outlier, has_law)


def _centre(joint: Joint) -> State:
    """The medians, under the likeliest switches that give just the likely faults."""
    states, faults = joint.states, np.array([x.fault for x in joint.model.switches])
    patterns, counts = np.unique(states.on, axis=0, return_counts=True)
    misses = np.zeros(len(patterns))
    for fault in set(faults):
        is_likely = joint.chance(fault) > LIKELY
        misses += patterns[:, faults == fault].any(axis=1) != is_likely
    best = patterns[np.lexsort([-counts, misses])[0]]
    own = states[np.all(states.on == best, axis=1)]
    theta = np.median(own.theta, axis=0, keepdims=True)
    return State(theta, own.on[:1], own.levels[:1], np.zeros_like(own.flipped[:1]))


def _dropped(chances: Array, keys: Array) -> Array:
    """A systematic sample. Dropping just the likely rows would cut off the tails."""
    order = np.lexsort([keys, -chances.round(6)])
    is_dropped = np.empty(len(keys), dtype=bool)
    is_dropped[order] = np.diff(np.cumsum(chances[order]).round(), prepend=0) > 0
    return is_dropped


def _scores(
    model: ErrorModel, state: State, is_bad: Array, has_law: bool
) -> tuple[Array, Array]:
    """Independent errors, made normal if they have a known law; and the SDs."""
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
    if has_law and (shape := model.find(Shape)):
        errors = shape.laws(*model.own(shape, state)).normal_scores(errors)
    return errors[0], sds[0]
