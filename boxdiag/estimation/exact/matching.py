"""Approximates a semiconjugate prior by a conjugate one, which Box's sum needs.

The two agree at one sigma. That must be the robust posterior's sigma, since an outlier
can make that of least squares a million times too large.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.semiconjugate import SemiConjugate
from boxdiag.estimation.posterior.posterior import Posterior

_TOLERANCE = 0.02  # in log sigma, and so in the log of the prior's SDs
_MOST_ROUNDS = 10  # each of which finds the posterior again
_LEAST_DATA_SHARE = 1e-4  # of the sum of squares, below which it is lost in error
_FEWEST_DF = 3  # that give the coefficients an SD


def with_matched_prior(
    fit: Conjugate, find: Callable[[Conjugate], Posterior]
) -> Posterior:
    """Iterate until the posterior's sigma is the one at which the prior is matched."""
    if not isinstance(fit, SemiConjugate):
        return find(fit)
    fit = matched(fit, fit.error_sd, fit.mixture.mean)
    for _ in range(_MOST_ROUNDS):
        posterior, before = find(fit), fit
        params = posterior.estimates.params.fillna(0).to_numpy()
        fit = matched(fit, _from_the_data(fit, posterior.sigma, params), params)
        sigmas = fit.prior.matched_at / before.prior.matched_at
        df = fit.sigma.df / before.sigma.df
        if np.abs(np.log([sigmas, np.sqrt(df)])).max() < _TOLERANCE:
            break
    return posterior


def matched(fit: SemiConjugate, sigma: float, params: Array) -> SemiConjugate:
    """The conjugate fit at this sigma, with the degrees of freedom that suit it.

    The prior's rows add their misfit q to the sum of squares, so q more degrees of
    freedom leave sigma's estimate as it was. The prior's pull also varies with sigma,
    which adds 2 pull^2 / df to the variance along it; fewer of them allow for that.
    """
    fit = SemiConjugate.of(fit.regression, fit.prior.matched(sigma))
    misfit, effective_df = _misfit(fit, params) / sigma, _effective_df(fit)
    pull = misfit @ fit.prior_basis
    inflation = 1 + 2 * pull @ pull / effective_df / len(misfit)
    df = (effective_df + misfit @ misfit) / inflation
    extra = max(float(df - fit.sigma.df), min(_FEWEST_DF - fit.data_df, 0))
    return replace(fit, prior=replace(fit.prior, extra_df=extra))


def _from_the_data(fit: Conjugate, sigma: float, params: Array) -> float:
    """Remove from sigma what the prior's rows add only by being conjugate."""
    df = fit.sigma.df
    share = 1 - np.sum((_misfit(fit, params) / sigma) ** 2) / df
    return sigma * np.sqrt(max(share, _LEAST_DATA_SHARE) * df / _effective_df(fit))


def _misfit(fit: Conjugate, params: Array) -> Array:
    """The residuals of the prior's rows, at these coefficients."""
    return fit.prior.root @ (fit.origin - params)


def _effective_df(fit: Conjugate) -> float:
    """Sigma's degrees of freedom, less the share that the prior's rows leave over."""
    of_rows = len(fit.prior.root) - np.sum(fit.prior_basis**2)
    return max(fit.data_df + fit.prior.sigma_df - of_rows, 1)
