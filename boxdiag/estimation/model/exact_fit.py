"""Detects an exact fit: most rows on one plane, which leaves no error to model."""

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.structure.ties import find_ties
from boxdiag.estimation.model.constraints import most_outliers
from boxdiag.estimation.model.outlier_prior import OutlierSettings
from boxdiag.wording import Note, listing

LEAST_SQUARES = "least squares with robust errors, from fit(cov_type='HC3')"
_ROUNDING = 1e-13  # of a residual, relative to the response
_NEGLIGIBLE = 1e-11  # a coefficient's part in the fit, below which it prints as zero


def fallback_estimate(fit: Conjugate) -> str:
    """Name the estimate to recommend where no model of outliers suits."""
    ties = find_ties(fit.regression.response)
    return "robust_posterior()" if ties and ties.is_discrete else LEAST_SQUARES


def exact_without(outliers: pd.Index) -> Note:
    """Explain that the rows which are not outliers leave no residuals."""
    return Note(
        "Apart from the outliers, the observations lie exactly on one plane, so the "
        f"error variance cannot be estimated. Rows off it: {listing(outliers)}.",
        'See whether a regressor restates the response, or give trusted="all".',
    )


def exact_plane(settings: OutlierSettings, fits: Array) -> Note | None:
    """Describe the plane, if one of `fits` is exact but for possible outliers.

    The limits on small groups are not applied. They would only force a few more rows
    to count as valid, and sigma would then describe those few.
    """
    if settings.sigma.prior_df:
        return None
    off = np.abs(settings.residuals(fits)) > _ROUNDING * (1 + np.abs(settings.y))
    best, base = off.sum(axis=1).argmin(), settings.base
    rows = base.regression.labels[off[best]]
    if len(rows) > most_outliers(base):
        return None
    params = base.origin + base.to_params @ fits[best] * settings.unit
    size = _NEGLIGIBLE * settings.unit * (1 + norms(fits[best]))
    noise = size * norms(base.to_params)
    named = base.by_name(params)[np.abs(params) > noise].dropna()
    terms = listing([f"{name} = {value:.8g}" for name, value in named.items()])
    if len(named) < base.rank:
        terms = f"{terms}; the rest are 0" if terms else "every coefficient is 0"
    return Note(
        f"Most observations ({base.nobs - len(rows):,} of {base.nobs:,}) lie exactly "
        "on one plane, so the error variance cannot be estimated. On that plane, "
        f"{terms}. Rows off it: {listing(rows)}. If those are mistakes, the plane "
        "gives the coefficients.",
        "If they are valid, no outlier model is suitable: use "
        f"{fallback_estimate(base)}.",
    )
