"""The prior on the share of rows that are outliers: Beta(1, 9), below one half."""

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array

_GOOD_COUNT = 9  # so that about a tenth of the rows are expected to be bad
_MOST = 0.5  # or the bad rows would be the model
_TAIL = (1 - _MOST) ** _GOOD_COUNT  # the beta distribution's mass above that


def share_at(x: Array) -> Array:
    """The share that lies where `x` does in the standard normal distribution."""
    return -np.expm1(np.log1p(-special.ndtr(x) * (1 - _TAIL)) / _GOOD_COUNT)


def share_given(
    outliers: Array, others: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw the share given these small counts, and give their log prior probability.

    That is the mean of ``share^outliers (1 - share)^others``, up to a constant.
    """
    a, b = 1 + outliers, _GOOD_COUNT + others
    below = special.betainc(a, b, _MOST)
    shares = special.betaincinv(a, b, below * rng.random(len(below)))
    return shares, special.betaln(a, b) + np.log(below)


def score_of(share: Array | float) -> Array:
    """The inverse of `share_at`."""
    return special.ndtri(-np.expm1(_GOOD_COUNT * np.log1p(-share)) / (1 - _TAIL))
