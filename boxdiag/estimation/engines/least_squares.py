"""Least squares with the fit's prior, for a model whose bad rows are settled."""

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, matrix_power
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.joint import Joint, opposite_pairs, paired_count
from boxdiag.estimation.members import Members
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.monte_carlo import MonteCarloError, midpoints
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.bad import BadRows
from boxdiag.estimation.rows.share import Share
from boxdiag.estimation.unknowns import State

_STEPS = 4  # of sigma and the coefficients in turn, which a stated prior needs
_FAINT = 1e-6  # a bad row's weight times its square, so that no level is left with none
_SIGMAS = 50  # quantiles, that stand for its posterior
_SEED = 0


def solve(model: ErrorModel) -> Posterior:
    """The normal posterior at sigma's estimate."""
    bad, base, unit = model.find(BadRows), model.pilot.base, model.pilot.unit
    is_bad = np.zeros(model.nobs, dtype=bool)
    if bad and bad.known is not None:
        is_bad = bad.known
    weights = np.where(is_bad, _FAINT / (1 + model.resid**2), 1)
    weighted, sigma, prior = model.basis.T * weights, 1.0, base.sigma
    gram, pull = weighted @ model.basis, weighted @ model.resid
    df = max(prior.data_df - is_bad.sum(), 1)
    for _ in range(_STEPS):
        rows, targets, sd = model.prior_rows(np.array([sigma]))
        cov = np.linalg.pinv(gram / sigma**2 + rows.T @ rows / sd**2, hermitian=True)
        mean = cov @ (pull / sigma**2 + targets @ rows / sd**2)
        resid = model.resid - model.basis @ mean
        share = 1 - df / (df + prior.prior_df)  # of the prior in sigma's estimate
        guess = (base.prior.sigma / unit) ** 2 if share else 0.0
        own = np.sqrt(share * guess + (1 - share) * (weights @ resid**2) / df)
        used, sigma = sigma, float(own)

    one, root = np.ones(1), matrix_power(cov, 0.5)[None]
    variances = np.vecdot(base.loadings @ cov, base.loadings)[None]
    estimates = Estimates.of(model.pilot.scale, one, mean[None], variances, cov, np.inf)
    states = _states(model, mean, root, used, resid / used)
    joint = Joint(model, states, mean, states.on[:1], one)
    chances = midpoints(np.full(_SIGMAS, 1 / _SIGMAS))
    total = df + prior.prior_df
    ratios = (
        special.chdtri(total, chances) / total if total < np.inf else np.ones(_SIGMAS)
    )
    members = Members.normal(used / np.sqrt(ratios), root[0])
    rest = 1.0 * is_bad, weights, np.nan, MonteCarloError(), "least squares", joint
    return Posterior(estimates, {}, members, *rest)


def _states(
    model: ErrorModel, mean: Array, root: Array, sigma: float, errors: Array
) -> State:
    """Draws, in which any bad rows scatter as widely as they are seen to."""
    rng, pairs = np.random.default_rng(_SEED), paired_count(0)
    theta = np.tile(model.null, (2 * pairs, 1))
    theta[:, : model.rank] = mean + opposite_pairs(root, np.zeros(pairs, int), rng)
    theta[:, model.rank] = np.log(sigma)
    on, none = np.zeros((2 * pairs, len(model.switches)), dtype=bool), theta[:, :0]
    if (bad := model.find(BadRows)) and bad.known is not None:
        counts = np.tile([[bad.known.sum()], [np.sum(~bad.known)]], 2 * pairs)
        on[:, 0], theta[:, model.rank + 1 :] = True, bad.start(0, errors)
        theta[:, model.rank + 1] = Share.standard(
            Share().update(counts[0], counts[1], rng)[0]
        )
    return State(theta, on, none, none > 0)
