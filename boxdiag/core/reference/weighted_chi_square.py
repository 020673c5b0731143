"""The tail of a sum of squared z's whose variances are in part the unknown sigma^2.

It is the F distribution when they are wholly so, chi-square when not at all, and
Behrens and Fisher's distribution for one z in between.
"""

from math import comb

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import integrate, special

from boxdiag.core.arrays import Array

_MOST_RATIO = 1e30  # beyond which the powers below would overflow
_CUTS = 1e-280, 1 - 1e-9  # which leave room for nodes on either side


def chance_above(
    observed: Array | float, shares: Array, df: float, counts: Array | float = 1.0
) -> Array:
    """P(sum((1 - shares + shares * df / chi2(df)) * chi2(counts)) > observed).

    The sum is over the last axis. Given sigma, it is taken as a shifted and scaled
    chi-square with the same three moments (Pearson's fit), which is exact where the
    shares are equal.
    """
    rows = np.atleast_2d(shares)
    powers = [
        np.array(
            [
                comb(m, j) * np.sum(counts * (1 - rows) ** (m - j) * rows**j, axis=1)
                for j in range(m + 1)
            ]
        )
        for m in (1, 2, 3)
    ]
    return chance_from_powers(np.asarray(observed), powers, df)


def chance_from_powers(observed: Array, powers: list[Array], df: float) -> Array:
    """The same for any weighted squares, from the sums of the weights' powers 1 to 3.

    Each is a polynomial in df / chi2(df), with a column of coefficients for each sum.
    """
    rows = np.arange(powers[0].shape[1])

    def given_ratio(ratio: Array, row: Array, total: Array) -> Array:
        first, second, third = (
            polyval(ratio, x[:, row.astype(int)], tensor=False) for x in powers
        )
        scale = third / second
        own_df = second / scale**2
        return special.chdtrc(own_df, np.maximum((total - first) / scale + own_df, 0))

    def given_sigma(chance: Array, row: Array, total: Array) -> Array:
        chi2 = 2 * special.gammaincinv(df / 2, chance)
        ratio = df / chi2.clip(df / _MOST_RATIO, df * _MOST_RATIO)
        return given_ratio(ratio, row, total)

    if np.isinf(df):
        return given_ratio(np.ones(1), rows, observed).reshape(observed.shape)
    # The tail can fall steeply where the sum's mean is the one observed, so cut there.
    fixed, varying = powers[0]
    excess = np.maximum(observed - fixed, 1 / _MOST_RATIO)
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
