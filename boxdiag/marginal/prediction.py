"""Predictions on the response's own scale, by smearing."""

from functools import partial

import numpy as np
from scipy import sparse, stats

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.structure.retransformation import Inverse, Smearing
from boxdiag.marginal.estimates import Quantities, widened
from boxdiag.marginal.linear_mean import LinearMean
from boxdiag.marginal.population import Scenario


def smeared_prediction(
    model: LinearMean,
    inverse: Inverse,
    design: Array,
    dummies: sparse.csc_array | None,
) -> tuple[list[Array], partial[Array]]:
    """Return the means, medians, both SDs, and a function for both kinds of quantile.

    A mean's interval is found on the fit's scale, and then taken back.
    """
    fit, smearing = model.regression, model.smearing(inverse)
    is_known = np.isfinite(design).all(axis=1)
    scenario = Scenario(design.shape[1], np.nan_to_num(design), [], dummies)
    locations = np.where(is_known, model.locations(scenario), np.nan)
    spline = smearing.responses(np.r_[locations, fit.fitted.mean()])
    means, slopes = (smearing.mean(spline)(locations, k) for k in (0, 1))

    # Each row's moments, as functions of its location.
    linear, roots = smearing.sampling_error(
        values := spline(knots := np.unique(spline.t))
    )
    spreads = np.sqrt((values - values @ smearing.probs[:, None]) ** 2 @ smearing.probs)
    linear, rest, spread = (
        np.interp(locations, knots, x)
        for x in (linear, np.linalg.norm(roots, axis=1), spreads)
    )
    slopes = np.where(np.abs(slopes) > TINY, slopes, TINY)
    centre, excess = model.centre[0], np.nan_to_num(linear / slopes - 1)
    rows, further = scenario.base, np.nan_to_num(np.abs(rest / slopes))
    assert rows is not None
    if dummies is not None and fit.absorbed:
        rows = fit.within_rows(rows, dummies)
        of_effects = model.sigma * np.sqrt(fit.absorbed.leverage_at(dummies))
        further = np.hypot(further, of_effects)
    else:
        rows = rows + np.outer(excess, centre)
    location = widened(model, locations, np.nan_to_num(rows), further**2)
    se_mean = np.abs(slopes) * location.sd
    median = inverse(locations + _error_quantile(smearing, 0.5))
    quantiles = partial(_quantiles, smearing, location, fit.nobs / fit.df_resid)
    return [means, median, se_mean, np.hypot(se_mean, spread)], quantiles


def _error_quantile(smearing: Smearing, probability: float) -> float:
    """Interpolate so that a new error is equally likely between any two residuals."""
    counts = smearing.probs * smearing.count
    ranks = (counts.cumsum() - (counts - 1) / 2) / (smearing.count + 1)
    # Beyond the residuals, the line through the median goes on along normal scores.
    scores, score = stats.norm.ppf(ranks), stats.norm.ppf(probability)
    inside, middle = (
        np.clip(score, scores[0], scores[-1]),
        np.interp(0, scores, smearing.errors),
    )
    error = np.interp(inside, scores, smearing.errors)
    return float(middle + (error - middle) * (score / inside if inside else 1))


def _quantiles(
    smearing: Smearing,
    location: Quantities,
    inflation: float,
    probs: Array,
    obs: bool,
) -> Array:
    if obs:
        # Residuals vary less than errors do, and the location is uncertain too.
        stretch = np.sqrt(inflation + (location.sd / smearing.sd) ** 2)
        errors = np.array([_error_quantile(smearing, x) for x in probs])
        ends = smearing.inverse(location.mean + np.outer(errors, stretch))
    else:
        ends = np.array([location.quantile(x) for x in probs])
        ends = smearing.mean(smearing.responses(ends))(ends)
    return np.sort(ends, axis=0)
