"""The exact sum over the sets of rows whose signs may be wrong (Box's 4.5).

With alpha the chance of a wrong sign, a set of b rows has the weight::

    alpha^b (1 - alpha)^(n - b) S^(-nu / 2)

for the sum of squares S that is left once those signs are put right.
"""

import numpy as np
from scipy import special

from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.share import score_of, share_given
from boxdiag.estimation.model.signs import Sign
from boxdiag.estimation.posterior.draws import Joint, opposite_pairs, paired_count
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import Members
from boxdiag.estimation.posterior.monte_carlo import MonteCarloError, systematic
from boxdiag.estimation.posterior.posterior import Posterior

_MOST_ROWS = 16
_NEGLIGIBLE = 1e-16  # a set's weight
_SEED = 0  # for the draws, since nothing else here is random


def exact_sum(model: ErrorModel) -> Posterior | None:
    """None unless the signs are all that can be wrong, and the rows are few."""
    sign, pilot, n = model.find(Sign), model.pilot, model.nobs
    base = pilot.base
    if (
        not sign
        or len(model.parts) > 1
        or n > _MOST_ROWS
        or not base.prior.is_conjugate
    ):
        return None
    sets = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)
    rows, prior_resid, _ = model.prior_rows(np.ones(1))
    resid = model.resid + sets * sign.changes
    shifts = resid @ model.basis + prior_resid @ rows
    ssr = np.sum((resid - shifts @ model.basis.T) ** 2, axis=1)
    ssr += np.sum((prior_resid - shifts @ rows.T) ** 2, axis=1)
    ratio = (pilot.unit / base.radius) ** 2  # to the unit of the base fit's sigma
    ssr = np.maximum(ssr, _NEGLIGIBLE**2) * ratio

    rng, wrong = np.random.default_rng(_SEED), np.count_nonzero(sets, axis=1)
    if sign.stated is None:
        counts = np.arange(n + 1)
        logs = share_given(counts, n - counts, rng)[1][wrong]
    else:
        logs = wrong * special.logit(sign.stated)
    weights = special.softmax(logs + base.sigma.log_kernel(ssr))
    variances, some = base.sigma.mean(ssr) / ratio, weights > _NEGLIGIBLE
    each = np.outer(variances[some], np.ones(model.rank))
    within = weights @ variances * np.eye(model.rank)
    estimates = Estimates.of(
        pilot.scale, weights[some], shifts[some], each, within, base.sigma.df
    )

    chosen = rng.permutation(systematic(weights, paired_count(0), rng))
    sigmas = np.sqrt(base.sigma.draw(ssr[chosen], rng) / ratio)
    roots = sigmas[:, None, None] * np.eye(model.rank)
    members = Members.equal(sigmas, shifts[chosen] - estimates.mean, roots)
    columns = [shifts[chosen], np.log(sigmas)]
    if sign.stated is None:
        columns.append(score_of(share_given(wrong[chosen], n - wrong[chosen], rng)[0]))
    theta = np.column_stack(columns).repeat(2, axis=0)
    theta[:, : model.rank] += opposite_pairs(roots, np.arange(len(chosen)), rng)
    on, levels = np.ones((len(theta), 1), dtype=bool), np.empty((len(theta), 0))
    states = State(theta, on, levels, sets[chosen.repeat(2)])
    joint = Joint(model, states, estimates.mean, on[:1], np.ones(1))
    own = weights @ sets, np.ones(n), np.nan, MonteCarloError()
    return Posterior(estimates, {}, members, *own, "exact", joint)
