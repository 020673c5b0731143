"""Whether a posterior is really two different fits, which its mean would hide."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from boxdiag.core.arrays import Array, norms
from boxdiag.estimation.members import Ensemble

_LEAST_CHANCE = 0.05
_LEAST_GAP = 3.0  # in SDs of the two fits; the halves of one normal are 2.65 apart


@dataclass(frozen=True, eq=False)
class Fit:
    """One of the different fits that the data support.

    Attributes
    ----------
    chance : float
        Its share of the posterior.
    params, bse : pandas.Series
    sigma : float
    far_rows : pandas.Index
        The rows that lie more than three sigmas from it.
    """

    chance: float
    params: pd.Series
    bse: pd.Series
    sigma: float
    far_rows: pd.Index


def two_fits(ensemble: Ensemble) -> tuple[Fit, ...]:
    """Return two fits, the likelier first, or none if there is only one."""
    weights, shifts, roots = ensemble.weights, ensemble.shifts, ensemble.roots
    within = np.tensordot(roots * weights[:, None, None], roots, ([0, 2], [0, 2]))
    axes = linalg.eigh((shifts.T * weights) @ shifts, within)[1].T[-3:]
    splits = (_split(weights, shifts @ a, norms(a @ roots) ** 2) for a in axes)
    gap, side = max(splits, key=lambda split: split[0])
    if gap < _LEAST_GAP:
        return ()
    fits = _fit(ensemble, weights * side), _fit(ensemble, weights * ~side)
    return tuple(sorted(fits, key=lambda fit: -fit.chance))


def _split(weights: Array, means: Array, variances: Array) -> tuple[float, Array]:
    """The widest gap between the members below a cut and those above, and its side."""
    order = np.argsort(means)
    powers = np.array([weights, weights * means, weights * (means**2 + variances)])
    below = np.cumsum(powers[:, order], axis=1)
    sides = np.array([below, below[:, -1:] - below])
    cuts = np.flatnonzero(sides[:, 0].min(axis=0) >= _LEAST_CHANCE)
    mean, square = (sides[:, k, cuts] / sides[:, 0, cuts] for k in (1, 2))
    spread = np.maximum(square - mean**2, 1e-16 * square)
    # The cut is that of two-means, which does not chase a long tail.
    best = np.argmin(np.sum(spread * sides[:, 0, cuts], axis=0))
    gap = np.ptp(mean[:, best]) / np.sqrt(spread[:, best].mean())
    return float(gap), means <= means[order[cuts[best]]]


def _fit(ensemble: Ensemble, weights: Array) -> Fit:
    estimates, chance = ensemble.estimates, float(weights.sum())
    scale, weights = estimates.scale, weights / chance
    loadings = scale.fit.loadings
    means = ensemble.shifts @ loadings.T
    squares = (means - weights @ means) ** 2 + norms(loadings @ ensemble.roots) ** 2
    params = estimates.params + scale.widths(weights @ means)
    sigma = float(weights @ ensemble.sigmas * scale.unit)
    regression = scale.fit.regression
    far = np.abs(regression.resid_at(params) * regression.root_weights) > 3 * sigma
    bse = scale.widths(np.sqrt(weights @ squares))
    return Fit(chance, params, bse, sigma, regression.labels[far])
