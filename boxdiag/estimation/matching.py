"""A prior in the data's units, for the models of bad rows, which need a conjugate one.

The two agree at one sigma. That must be the robust posterior's own, since a bad row can
make the other a million times too large.
"""

from collections.abc import Callable

import numpy as np

from boxdiag.core.conjugate import Conjugate
from boxdiag.core.semiconjugate import SemiConjugate
from boxdiag.estimation.bad_rows import RobustPosterior

_TOLERANCE = 0.02  # in log sigma, and so in the log of the prior's SDs
_MOST_ROUNDS = 8


def with_matched_prior(
    fit: Conjugate, find: Callable[[Conjugate], RobustPosterior]
) -> RobustPosterior:
    """Find the posterior again, until its sigma is the one at which the prior holds."""
    if not isinstance(fit, SemiConjugate):
        return find(fit)
    sigma = fit.error_sd
    for _ in range(_MOST_ROUNDS):
        fit = SemiConjugate.of(fit.regression, fit.prior.matched(sigma))
        posterior = find(fit)
        sigma = _from_the_data(fit, posterior)
        if abs(np.log(sigma / fit.prior.matched_at)) < _TOLERANCE:
            break
    return posterior


def _from_the_data(fit: Conjugate, posterior: RobustPosterior) -> float:
    """Its sigma, less what the prior's rows add to it only by being conjugate."""
    prior, df = fit.prior, fit.sigma.df
    misfit = prior.root @ (posterior.params.fillna(0).to_numpy() - fit.origin)
    ssr = df - np.sum((misfit / posterior._sigma) ** 2)
    prior_df = len(prior.root) - np.sum(fit.prior_basis**2)
    return posterior._sigma * np.sqrt(max(ssr, _TOLERANCE * df) / (df - prior_df))
