"""Least squares with the fit's prior, for a model with no discrepancy left."""

import numpy as np
from scipy import special

from boxdiag.core.arrays import matrix_power
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.posterior.draws import Draws
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import GaussianMixture
from boxdiag.estimation.posterior.monte_carlo import even_midpoints
from boxdiag.estimation.posterior.posterior import Posterior

_STEPS = 4  # of sigma and the coefficients in turn, which a stated prior needs
_SIGMAS = 50  # quantiles, that stand for its posterior


def solve(model: ErrorModel) -> Posterior:
    """Find the normal posterior at sigma's estimate."""
    base = model.pilot.base
    gram, pull = model.basis.T @ model.basis, model.resid @ model.basis
    df = max(base.sigma.data_df, 1)
    total = df + base.sigma.prior_df
    share = 1 - df / total  # of the prior in sigma's estimate
    guess = (base.prior.sigma / model.pilot.unit) ** 2 if share else 0.0
    sigma = 1.0
    for _ in range(_STEPS):
        rows, targets, sd = model.prior_rows(np.array([sigma]))
        cov = np.linalg.pinv(gram / sigma**2 + rows.T @ rows / sd**2, hermitian=True)
        mean = cov @ (pull / sigma**2 + targets @ rows / sd**2)
        resid = model.resid - model.basis @ mean
        used, sigma = sigma, np.sqrt(share * guess + (1 - share) * (resid @ resid) / df)

    root, ratios = matrix_power(cov, 0.5), np.ones(_SIGMAS)
    if total < np.inf:
        ratios = special.chdtri(total, even_midpoints(_SIGMAS)) / total
    estimates = Estimates.normal(model.pilot.scale, mean, root)
    mixture = GaussianMixture.normal(used / np.sqrt(ratios), root)
    draws = Draws.from_mixture(model, mixture, estimates, np.empty((_SIGMAS, 0)))
    return Posterior.without_outliers(estimates, mixture, draws, "least squares")
