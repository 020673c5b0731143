"""Least squares with the fit's prior, for a model with no discrepancy left."""

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, matrix_power
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.draws import Joint, opposite_pairs, paired_count
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import Members
from boxdiag.estimation.posterior.monte_carlo import MonteCarloError, midpoints
from boxdiag.estimation.posterior.posterior import Posterior

_STEPS = 4  # of sigma and the coefficients in turn, which a stated prior needs
_SIGMAS = 50  # quantiles, that stand for its posterior
_SEED = 0


def solve(model: ErrorModel) -> Posterior:
    """The normal posterior at sigma's estimate."""
    base, unit = model.pilot.base, model.pilot.unit
    gram, pull = model.basis.T @ model.basis, model.resid @ model.basis
    sigma, prior = 1.0, base.sigma
    df = max(prior.data_df, 1)
    for _ in range(_STEPS):
        rows, targets, sd = model.prior_rows(np.array([sigma]))
        cov = np.linalg.pinv(gram / sigma**2 + rows.T @ rows / sd**2, hermitian=True)
        mean = cov @ (pull / sigma**2 + targets @ rows / sd**2)
        resid = model.resid - model.basis @ mean
        share = 1 - df / (df + prior.prior_df)  # of the prior in sigma's estimate
        guess = (base.prior.sigma / unit) ** 2 if share else 0.0
        own = np.sqrt(share * guess + (1 - share) * (resid @ resid) / df)
        used, sigma = sigma, float(own)

    one, root = np.ones(1), matrix_power(cov, 0.5)[None]
    variances = np.vecdot(base.loadings @ cov, base.loadings)[None]
    estimates = Estimates.of(model.pilot.scale, one, mean[None], variances, cov, np.inf)
    states = _states(model, mean, root, used)
    joint = Joint(model, states, mean, states.on[:1], one)
    chances = midpoints(np.full(_SIGMAS, 1 / _SIGMAS))
    total = df + prior.prior_df
    ratios = (
        special.chdtri(total, chances) / total if total < np.inf else np.ones(_SIGMAS)
    )
    members = Members.normal(used / np.sqrt(ratios), root[0])
    rest = (
        np.zeros(model.nobs),
        np.ones(model.nobs),
        np.nan,
        MonteCarloError(),
        "least squares",
        joint,
    )
    return Posterior(estimates, {}, members, *rest)


def _states(model: ErrorModel, mean: Array, root: Array, sigma: float) -> State:
    rng, pairs = np.random.default_rng(_SEED), paired_count(0)
    theta = np.tile(model.null, (2 * pairs, 1))
    theta[:, : model.rank] = mean + opposite_pairs(root, np.zeros(pairs, int), rng)
    theta[:, model.rank] = np.log(sigma)
    none = theta[:, :0]
    return State(theta, none > 0, none, none > 0)
