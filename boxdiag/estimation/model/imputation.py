"""Imputation of tied responses, by an interval regression.

A tied row says only that its exact response lies between two limits. Its likelihood is
``F((upper - x'b) / sigma) - F((lower - x'b) / sigma)``, where F is the skewed error
distribution mixed with two kinds of outlier. At the maximum, each such row gets one
draw from within its interval. The imputed response is continuous, so that the error
model can take it as it takes any other.

The share and scale of remote outliers are learnt. Otherwise a long tail would have to
explain them, and draws from below a floor would be wide enough to hide them.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy import interpolate, optimize, special, stats

from boxdiag.core.arrays import Array, fixed_rng, norms
from boxdiag.core.linalg.absorption import weighted_fit
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.subsample import subsample
from boxdiag.core.structure.leverage_points import bulk_limits, distant_sets
from boxdiag.core.structure.ties import Ties
from boxdiag.estimation.model.distributions import (
    GRID,
    LEAST_SYMMETRIC_ZETA,
    Distributions,
    Skewed,
    tabulated_cdf,
)

_NEAR_SHARE, _NEAR_SCALE = 0.02, 5  # of the first Cauchy component
_MOST_REMOTE_SHARE, _LEAST_REMOTE_SCALE = 0.5, 20  # of the second
_EXACT_WIDTH = 1e-3  # of an untied row's interval, in the first fit's SDs
_LEAST_PROBABILITY = 1e-12
_TRIMMED = 0.25  # of the responses at each end, that are winsorised for the first fit
_HIGH_LEVERAGE = 5  # times the median, beyond which a row is given less weight
_ALIKE = 3  # standard errors, between leverage points' mean response and the others'
_FITTED_ROWS, _ROWS_A_COLUMN = 4000, 50  # of a long table
# Normal priors, which decide what two or three values cannot. They are for log sigma;
# two shape variables, which start near the normal; and the remote outliers' log odds
# and log excess scale.
_PRIOR_MEANS, _PRIOR_SDS = (0, 2, 0, -5, 0), (1, 1.5, 1, 2, 2)
_COEFFICIENT_SD = 10  # of each one's shift from the first fit
_MOST_DEVIATIONS = 5  # from any prior mean, in SDs
_DIGITS = 6  # of the inputs, so that the rows' order cannot choose between two optima
_STEP, _TOLERANCE = 1e-6, 1e-4  # for derivatives; and on the mean gradient
_EXPECTED = 0.2  # an interval's probability, above which its row cannot be an outlier
_FEW_VALUES = 7  # on a scale so short that none of them can be an outlier either
# Beside a value with this share of the rows, others are ordinary up to so many times
# their upper quartile. An exponential distribution exceeds that once in a thousand.
_MOSTLY, _ORDINARY_QUARTILES = 2 / 3, 5
_SHARE_BELOW = 0.25  # of those values; a gap that has fewer below it must be wider
_NODES = (np.arange(5) + 0.5) / 5  # quantiles that give the variance in an interval
_MOST_MISSING = 0.95  # of a row's information


class Imputation(NamedTuple):
    """The imputed response.

    Attributes
    ----------
    ties : Ties
    response : (n,) array
    is_expected : (n,) boolean array
        The rows whose values are too probable for them to be outliers.
    missing : (n,) array
        The share of each row's information that was drawn, and not observed.
    """

    ties: Ties
    response: Array
    is_expected: Array
    missing: Array

    @classmethod
    def of(cls, regression: Regression, ties: Ties) -> Self:
        ratios = _HIGH_LEVERAGE * np.median(regression.leverage)
        weights = (ratios / regression.leverage.clip(ratios or 1)) ** 2
        is_tied, roots = ties.upper > ties.lower, regression.root_weights
        fitted, sigma, skewed = _fit(regression, ties, weights * ~ties.is_off_scale)

        # A mistyped regressor would otherwise pass for a response far over a ceiling.
        low, high = bulk_limits(fitted)
        bulk = fitted[(low < fitted) & (fitted < high)]
        fitted = np.where(ties.is_censored, fitted.clip(bulk.min(), bulk.max()), fitted)
        limits = np.array([ties.lower, ties.upper])
        distribution = Distributions([(np.arange(1), skewed)])
        below, above = _cdf_of(skewed)((limits - fitted) * roots / sigma)

        def quantiles(shares: Array) -> Array:
            probabilities = below + shares * (above - below)
            errors = distribution.quantiles(probabilities.reshape(1, -1))
            errors = errors.reshape(probabilities.shape)
            return np.clip(fitted + errors * sigma / roots, *limits)

        spread = quantiles(_NODES[:, None]).std(axis=0) * roots / sigma
        full = distribution.quantiles(_NODES[None]).std()
        missing = np.minimum(spread / full, _MOST_MISSING**0.5) ** 2
        response = _with_gaps_kept(quantiles(_stratified(regression)), regression, ties)
        is_expected = is_tied & (above - below > _EXPECTED)
        is_expected |= _are_ordinary(regression.response, ~ties.is_off_scale)
        is_expected &= ~_may_be_mistyped(regression, weights < 1, ~ties.is_off_scale)
        return cls(ties, response, is_expected, missing * is_tied)

    def variance_ratio(self, basis: Array) -> Array:
        """The factor by which imputation inflates the coefficients' covariance.

        The information that is missing enlarges it, and so does the draws' own noise.
        """
        lost = (basis.T * self.missing) @ basis
        return np.linalg.inv(np.eye(len(lost)) - lost) + lost


def _are_ordinary(response: Array, on_scale: Array) -> Array:
    """Mark the values that cannot be outliers, whatever the regression predicts.

    These are all those on a short scale. And if most of a response is zero, its other
    values are a population, and an outlier must be extreme among them.
    """
    if len(np.unique(response[on_scale])) <= _FEW_VALUES:
        return on_scale
    sizes = np.abs(response - np.median(response))
    if np.mean(sizes == 0) <= _MOSTLY:
        return np.zeros_like(on_scale)
    others = np.sort(sizes[on_scale & (sizes > 0)])
    # Errors may be many of those values, so any that lie beyond a gap set no scale.
    shares = np.arange(1, len(others)) / len(others)
    least_ratios = _ORDINARY_QUARTILES * np.maximum(_SHARE_BELOW / shares, 1)
    is_gap = others[1:] > least_ratios * others[:-1]
    quartile = np.quantile(others[: np.r_[is_gap, True].argmax() + 1], 0.75)
    return on_scale & (sizes <= _ORDINARY_QUARTILES * quartile)


def _may_be_mistyped(
    regression: Regression, has_leverage: Array, on_scale: Array
) -> Array:
    """Mark each set of distant leverage points whose responses are like the others'.

    A mistyped regressor leaves the response alone. So a small factor level, or a long
    tail in which events are frequent, is valid.
    """
    found = np.zeros_like(has_leverage)
    for far in distant_sets(regression) if has_leverage.any() else ():
        far &= has_leverage
        theirs, others = (regression.response[x & on_scale] for x in (far, ~far))
        if len(theirs):
            std_err = norms(others - others.mean()) / np.sqrt(len(others) * len(theirs))
            found |= far & (abs(theirs.mean() - others.mean()) <= _ALIKE * std_err)
    return found


def _with_gaps_kept(imputed: Array, regression: Regression, ties: Ties) -> Array:
    """Move the rows that are off the scale, so that no drawn value nears them."""
    y, on_scale = regression.response, ~ties.is_off_scale
    below, above = y < y[on_scale].min(), y > y[on_scale].max()
    imputed[below] += imputed[on_scale].min() - y[on_scale].min()
    imputed[above] += imputed[on_scale].max() - y[on_scale].max()
    return imputed


def _fit(
    regression: Regression, ties: Ties, weights: Array
) -> tuple[Array, float, Skewed]:
    """The fitted values, sigma and the error distribution, at the posterior mode."""
    basis, roots, n = regression.within_basis, regression.root_weights, regression.nobs
    start, unit = _first_fit(regression, weights)
    if regression.large_factors:
        # Their effects change only by a multiple and a constant.
        basis = np.linalg.qr(np.c_[basis, roots, start * roots])[0]
    shares = _FITTED_ROWS / n + _ROWS_A_COLUMN * np.vecdot(basis, basis)
    rows = subsample(regression, shares * (weights > 0))
    limits = (np.array([ties.lower, ties.upper]) - start) * roots / unit
    limits = limits[:, rows].round(_DIGITS) + np.c_[[-_EXACT_WIDTH, _EXACT_WIDTH]]
    x, weights = (basis[rows] * np.sqrt(n)).round(_DIGITS), weights[rows].round(_DIGITS)
    sds = np.r_[_PRIOR_SDS, np.full(basis.shape[1], _COEFFICIENT_SD)]
    is_censored = ties.is_censored[rows]
    k, valid_cdf = len(_PRIOR_SDS), cache(lambda *shape: _cdf_of(_skewed(shape)))

    def log_likelihoods(fitted: Array, deviations: Array) -> Array:
        log_sigma, *shape, log_odds, log_excess = _PRIOR_MEANS + deviations
        z = (limits - fitted) * np.exp(-log_sigma)
        cdf = _with_cauchy(valid_cdf(*shape)(z), _NEAR_SHARE, z / _NEAR_SCALE)
        share = _MOST_REMOTE_SHARE * special.expit(log_odds)
        scale = _LEAST_REMOTE_SCALE * (1 + np.exp(log_excess))
        # A pile at a floor or a ceiling is part of the scale, so it is never remote.
        cdf = _with_cauchy(cdf, share, np.where(is_censored, 0, z / scale))
        return weights * np.log(cdf[1] - cdf[0] + _LEAST_PROBABILITY)

    def loss(theta: Array) -> tuple[float, Array]:
        deviations, fitted = theta[:k], x @ theta[k:]
        logs = log_likelihoods(fitted, deviations)
        changes = [
            np.sum(log_likelihoods(fitted, deviations + step) - logs)
            for step in _STEP * np.eye(k)
        ]
        fitted_changes = log_likelihoods(fitted + _STEP, deviations) - logs
        gradient = np.r_[changes, fitted_changes @ x] / _STEP - theta / sds**2
        total = logs.sum() - np.sum((theta / sds) ** 2) / 2
        return -total / len(x), -gradient / len(x)

    bounds = np.c_[-sds, sds] * _MOST_DEVIATIONS
    if np.all(ties.is_censored | ties.is_off_scale):
        bounds[:k] = 0  # two values show neither a scale nor a shape, as in a probit
    theta = optimize.minimize(
        loss, 0 * sds, jac=True, bounds=bounds, options={"gtol": _TOLERANCE}
    ).x
    log_sigma, *shape, _, _ = _PRIOR_MEANS + theta[:k]
    fitted = start + basis @ theta[k:] * np.sqrt(n) * unit / roots
    return fitted, unit * np.exp(log_sigma), _skewed(shape)


def _first_fit(regression: Regression, weights: Array) -> tuple[Array, float]:
    """Give starting fitted values and an SD, from the winsorised response."""
    y = regression.response
    basis = regression.within_basis
    roots = regression.root_weights
    middle = np.median(y[weights > 0])
    others = y[(weights > 0) & (y != middle)]
    ends = np.quantile(others, [_TRIMMED, 1 - _TRIMMED], method="nearest")
    winsorised = y.clip(min(ends[0], middle), max(ends[1], middle)) * roots
    if factors := regression.large_factors:
        fitted = weighted_fit(factors, basis, winsorised, weights)
    else:
        root = np.sqrt(weights)
        fitted = basis @ np.linalg.lstsq(basis * root[:, None], winsorised * root)[0]
    spread = np.ptp(winsorised / roots) * roots.mean()
    sd = np.sqrt(np.average(((winsorised - fitted) / spread) ** 2, weights=weights))
    return fitted / roots, float(spread * max(sd, _EXACT_WIDTH))


def _skewed(shape: Sequence[float]) -> Skewed:
    """The default's skewed distribution, which must fit the imputed response."""
    return Skewed.of(np.array([shape]), LEAST_SYMMETRIC_ZETA)


def _cdf_of(skewed: Skewed) -> Callable[[Array], Array]:
    with np.errstate(over="ignore"):  # in the slopes of tails that have underflowed
        curve = interpolate.PchipInterpolator(GRID, tabulated_cdf(skewed)[0])
    return lambda z: curve(np.arcsinh(z).clip(GRID[0], GRID[-1]))


def _with_cauchy(cdf: Array, share: float, z: Array) -> Array:
    """Mix a standard Cauchy into a distribution function, up to a constant."""
    return (1 - share) * cdf + share * np.arctan(z) / np.pi


def _stratified(regression: Regression) -> Array:
    """Draw probabilities that are stratified among the rows of each value.

    They depend on the rows' contents, so that shuffled data get the same ones.
    """
    y, fitted = regression.response, regression.level
    order = np.lexsort([(fitted / (np.abs(fitted).max() or 1)).round(9), y])
    keys = np.empty(len(y))
    keys[order] = fixed_rng().random(len(y))
    _, which, counts = np.unique(y, return_inverse=True, return_counts=True)
    ranks = stats.rankdata(which + keys) - (np.cumsum(counts) - counts)[which]
    return (ranks - 0.5) / counts[which]
