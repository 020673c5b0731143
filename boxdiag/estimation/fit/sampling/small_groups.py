"""The error in an SD that comes from labels too rare for MCMC to have drawn.

A small group of rows decides some combination d of the coefficients. If kappa is
stated, all of those rows may be outliers, and so rare a state can set the SD of d.
Given everything else, the variance of d is a sum over the group's labels, and no
sampling is needed. A sampler that has missed such states disagrees with that sum.
"""

from itertools import product

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.posterior.posterior import Posterior

_STATES = 400


def error_in_sds(posterior: Posterior) -> float:
    """The largest relative error; zero if this sum does not apply to the model."""
    draws = posterior.draws
    model, outliers = draws.model, draws.model.outliers
    constraints = model.small_groups if model.has_outliers_alone else None
    if not (outliers and outliers.kappa and constraints):
        return 0.0
    states, errors = draws.states[:_STATES], [0.0]
    sigma = model.sigma(states)
    log_odds = special.logit(outliers.given(*model.variables(outliers, states)).share)
    for rows in constraints.groups:
        loadings, direction = constraints.determined_by(rows)
        basis, shifts = model.basis[rows], states.theta[:, : model.rank]
        # Each state's errors, as they would be if d were zero.
        resid = model.resid[rows] - shifts @ basis.T
        resid += np.outer(shifts @ direction, loadings)
        labels = np.array([*product([False, True], repeat=len(rows))])
        labels = labels[~labels[:, outliers.trusted[rows]].any(axis=1)]
        summed = _variance(resid, loadings, sigma, labels, log_odds, outliers.kappa)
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
    """The variance of d in ``resid = loadings d + errors``, over states and labels."""
    weights = np.where(labels, kappa**-2, 1)
    precision = weights @ loadings**2
    means = resid * loadings @ weights.T / precision
    squares = (resid**2 @ weights.T - precision * means**2) / sigma[:, None] ** 2
    log_prior = labels.sum(axis=1) * (log_odds - np.log(kappa))
    logs = log_prior - (squares + np.log(precision)) / 2
    probs = special.softmax(logs, axis=1) / len(resid)
    deviations = means - np.sum(probs * means)
    return float(np.sum(probs * (deviations**2 + sigma[:, None] ** 2 / precision)))
