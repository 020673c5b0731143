"""Subsamples that depend on the rows' contents, and so not on their order.

They are systematic along the sorted residuals, so each also has about the right number
of rows from the tails.
"""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression

_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread most evenly between 0 and 1


def subsample(fit: Regression, probs: Array | float) -> Array:
    """Pick each row with its probability, and list them in order of their residuals."""
    order = fit.residual_order
    return order[_evenly_spread(fit.nobs) < np.broadcast_to(probs, fit.nobs)[order]]


def in_sampled_groups(fit: Regression, codes: Array, share: float) -> Array:
    """Mark the rows of about this share of the groups."""
    order, uniforms = fit.residual_order, np.empty(codes.max() + 1)
    uniforms[codes[order]] = _evenly_spread(fit.nobs)  # that of the largest residual
    return uniforms[codes] < share


def _evenly_spread(count: int) -> Array:
    multiples = _GOLDEN * np.arange(1, count + 1)
    return multiples - np.floor(multiples)
