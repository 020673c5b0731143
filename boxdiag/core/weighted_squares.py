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
    observed, rows = np.asarray(observed), np.atleast_2d(shares)
    # The sums of the weights' first three powers, as polynomials in the ratio.
    powers = [
        np.array(
            [
                comb(m, j) * np.sum(counts * (1 - rows) ** (m - j) * rows**j, axis=1)
                for j in range(m + 1)
            ]
        )
        for m in (1, 2, 3)
    ]

    def given_sigma(chance: Array, row: Array, total: Array) -> Array:
        chi2 = 2 * special.gammaincinv(df / 2, chance)
        ratio = df / chi2.clip(df / _MOST_RATIO, df * _MOST_RATIO)
        first, second, third = (
            polyval(ratio, x[:, row.astype(int)], tensor=False) for x in powers
        )
        scale = third / second
        own_df = second / scale**2
        return special.chdtrc(own_df, np.maximum((total - first) / scale + own_df, 0))

    # The tail can fall steeply where the sum's mean is the one observed, so cut there.
    fixed, varying = powers[0]
    excess = np.maximum(observed - fixed, 1 / _MOST_RATIO)
    cut = special.chdtr(df, df * varying / excess).clip(*_CUTS)
    parts = integrate.tanhsinh(
        given_sigma,
        [np.zeros_like(cut), cut],
        [cut, np.ones_like(cut)],
        args=(np.arange(len(rows)), observed),
        rtol=1e-7,
        atol=1e-300,
        minlevel=4,
        maxlevel=7,
    )
    return parts.integral.sum(axis=0).clip(0, 1).reshape(observed.shape)
