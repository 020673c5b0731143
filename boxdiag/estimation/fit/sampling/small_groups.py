"""The error in an SD that comes from labels too rare for the chains to have drawn.

A small group of rows decides some combination d of the coefficients. If kappa is
stated, all of those rows may be outliers, and so rare a state can set the SD of d.
Given everything else, the variance of d is a sum over the group's labels, and no
sampling is needed. A sampler that has missed such states disagrees with that sum.
"""

from itertools import product

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.posterior.posterior import Posterior

_STATES = 400


def error_in_sds(posterior: Posterior) -> float:
    """The largest relative error; zero if this sum does not apply to the model."""
    joint = posterior.joint
    assert joint
    model, bad = joint.model, joint.model.find(BadRows)
    if not (bad and bad.kappa and model.has_outliers_alone and model.small_groups):
        return 0.0
    states, errors = joint.states[:_STATES], [0.0]
    sigma = np.exp(states.theta[:, model.rank])
    log_odds = special.logit(bad.law(*model.own(bad, states)).share)
    for rows in model.small_groups.groups:
        basis = model.basis[rows]
        loadings = np.linalg.eigh(basis @ basis.T)[1][:, -1]
        direction, shifts = loadings @ basis, states.theta[:, : model.rank]
        # Each state's errors, as they would be if d were zero.
        resid = (
            model.resid[rows]
            - shifts @ basis.T
            + np.outer(shifts @ direction, loadings)
        )
        labels = np.array([*product([False, True], repeat=len(rows))])
        labels = labels[~labels[:, bad.alone[rows]].any(axis=1)]
        summed = _variance(resid, loadings, sigma, labels, log_odds, bad.kappa)
        sampled = direction @ posterior.estimates.cov @ direction
        errors.append(abs(np.sqrt(sampled / summed) - 1))
    return float(max(errors))


def _variance(
    resid: Array,
    loadings: Array,
    sigma: Array,
    labels: Array,
    log_odds: Array,
    kappa: float,
) -> float:
    """Of d in ``resid = loadings d + errors``, over the states and these labels."""
    weights = np.where(labels, kappa**-2, 1)
    precision = weights @ loadings**2
    means = resid * loadings @ weights.T / precision
    squares = (resid**2 @ weights.T - precision * means**2) / sigma[:, None] ** 2
    logs = (
        labels.sum(axis=1) * (log_odds - np.log(kappa))
        - (squares + np.log(precision)) / 2
    )
    chances = special.softmax(logs, axis=1) / len(resid)
    apart = means - np.sum(chances * means)
    return float(np.sum(chances * (apart**2 + sigma[:, None] ** 2 / precision)))
