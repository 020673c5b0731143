"""The exact sum over the sets of rows whose signs may be wrong (Box's 4.5).

With alpha the chance of a wrong sign, a set of b rows has the weight::

    alpha^b (1 - alpha)^(n - b) S^(-nu / 2)

for the sum of squares S that is left once those signs are put right.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.estimation.discrepancies.sign import Sign
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.joint import MOST_DRAWS, Joint
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.monte_carlo import MonteCarloError, systematic
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.share import Share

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
    logs = Share(sign.stated).update(wrong, n - wrong, rng)[1]
    weights = special.softmax(logs + base.sigma.log_kernel(ssr))
    variances, some = base.sigma.mean(ssr) / ratio, weights > _NEGLIGIBLE
    each = np.outer(variances[some], np.ones(model.rank))
    within = weights @ variances * np.eye(model.rank)
    estimates = Estimates.of(
        pilot.scale, weights[some], shifts[some], each, within, base.sigma.df
    )

    chosen = rng.permutation(systematic(weights, MOST_DRAWS, rng))
    sigmas = np.sqrt(base.sigma.draw(ssr[chosen], rng) / ratio)[:, None]
    draws = shifts[chosen] + sigmas * rng.standard_normal((MOST_DRAWS, model.rank))
    shares = Share(sign.stated).update(wrong[chosen], n - wrong[chosen], rng)[0]
    x = Share.standard(shares)[:, None][:, : sign.stated is None]
    on = np.ones((MOST_DRAWS, 1), dtype=bool)
    states = State(
        np.hstack([draws, np.log(sigmas), x]),
        on,
        np.empty((MOST_DRAWS, 0)),
        sets[chosen],
    )
    roots = sigmas[:, None] * np.eye(model.rank)
    joint = Joint(model, states, estimates.mean, on[:1], np.ones(1))
    found = Posterior.of_joint(
        joint, estimates, shifts[chosen], roots, MonteCarloError(), "exact", rng
    )
    return replace(found, prob_bad=weights @ sets)
