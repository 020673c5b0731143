"""The upper tail of a weighted sum of chi-squares, averaged over an unknown sigma^2.

It is the F distribution if the weights are proportional to sigma^2, chi-square if they
are free of it, and Behrens and Fisher's distribution for a single term in between.
"""

from math import comb

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import integrate, special

from boxdiag.core.arrays import Array

_MAX_RATIO = 1e30  # beyond which the powers below would overflow
_CUTS = 1e-280, 1 - 1e-9  # so that there are nodes on either side


def weighted_chi2_sf(
    observed: Array | float, shares: Array, df: float, counts: Array | float = 1.0
) -> Array:
    """Return P(sum((1 - shares + shares df / chi2(df)) chi2(counts)) > observed).

    The sum is over the last axis. Given sigma, it is taken as a shifted and scaled
    chi-square with the same three moments (Pearson's fit), which is exact where the
    shares are equal.
    """
    rows = np.atleast_2d(shares)

    def coefficient(m: int, j: int) -> Array:
        return comb(m, j) * np.sum(counts * (1 - rows) ** (m - j) * rows**j, axis=1)

    powers = [np.array([coefficient(m, j) for j in range(m + 1)]) for m in (1, 2, 3)]
    return sf_from_power_sums(np.asarray(observed), powers, df)


def sf_from_power_sums(observed: Array, powers: list[Array], df: float) -> Array:
    """Return that tail for any weights, from the sums of their powers 1 to 3.

    Each is a polynomial in df / chi2(df), with a column of coefficients for each sum.
    """
    rows = np.arange(powers[0].shape[1])

    def given_ratio(ratio: Array, row: Array, total: Array) -> Array:
        columns = row.astype(int)
        sums = (polyval(ratio, x[:, columns], tensor=False) for x in powers)
        first, second, third = sums
        scale = third / second
        fitted_df = second / scale**2
        chi2 = np.maximum((total - first) / scale + fitted_df, 0)
        return special.chdtrc(fitted_df, chi2)

    def given_sigma(probability: Array, row: Array, total: Array) -> Array:
        chi2 = 2 * special.gammaincinv(df / 2, probability)
        ratio = df / chi2.clip(df / _MAX_RATIO, df * _MAX_RATIO)
        return given_ratio(ratio, row, total)

    if np.isinf(df):
        return given_ratio(np.ones(1), rows, observed).reshape(observed.shape)
    # The tail can fall steeply where the sum's mean is the one observed, so cut there.
    fixed, varying = powers[0]
    excess = np.maximum(observed - fixed, 1 / _MAX_RATIO)
    cut = special.chdtr(df, df * varying / excess).clip(*_CUTS)
    parts = integrate.tanhsinh(
        given_sigma,
        [np.zeros_like(cut), cut],
        [cut, np.ones_like(cut)],
        args=(rows, observed),
        rtol=1e-7,
        atol=1e-300,
        minlevel=4,
        maxlevel=7,
    )
    return parts.integral.sum(axis=0).clip(0, 1).reshape(observed.shape)
