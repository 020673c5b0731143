"""Where the chains start."""

from dataclasses import replace

import numpy as np

from boxdiag.core.validation import DEFAULT_KAPPA
from boxdiag.estimation.engines.labels.gibbs import draw_kappa
from boxdiag.estimation.engines.labels.state import Labels
from boxdiag.estimation.rows.learnt import LEAST_KAPPA, Model
from boxdiag.estimation.rows.points import Point
from boxdiag.estimation.rows.search import CUT, best_fits

# Six chains start at each fit. They differ in which bad rows are wild: none, the far
# ones or the odd ones. And two count one side as shifted, since two close lines can
# pass for one.
ROLES = 6
_FAR, _ODD = 30, 10  # in sigmas; and in multiples of the median bad residual
_SIGNS = [0, 0, 0, 0, 1, -1]
_UNSHIFTED = 0.55, 0.9  # the range of the share of rows left good by such a start
_NEAR_KAPPA = LEAST_KAPPA + 0.2  # for lines that close


def start(model: Model, chains: int, rng: np.random.Generator) -> tuple[Point, Labels]:
    """Put six chains at each fit."""
    fit, (beta, sigma) = model.base, best_fits(model, chains // ROLES - 1, rng)
    which, role = np.divmod(np.arange(chains), ROLES)
    beta, sigma = beta[which % len(beta)], sigma[which % len(beta)]
    z = model.residuals(beta) / sigma[:, None]
    bad, sign = np.abs(z) > CUT, np.zeros(chains, dtype=int)
    cuts, kappa = np.full(chains, np.inf), np.full(chains, model.kappa or DEFAULT_KAPPA)

    if not model.kappa:
        typical = [
            np.median(a[b]) if b.any() else 0 for a, b in zip(abs(z), bad, strict=True)
        ]
        cuts = np.choose(
            role, [np.inf, np.inf, _FAR, _ODD * np.array(typical), _FAR, _FAR]
        )
        if model.can_shift:
            sign = np.choose(role, _SIGNS)
        for i in np.flatnonzero(sign):
            along = sign[i] * z[i]
            bad[i] |= along > np.quantile(along, rng.uniform(*_UNSHIFTED))
        bad = model.guards.trim(bad, np.abs(z))
        bad[~model.allow(bad)] = False
    labels = Labels(bad, (bad & (np.abs(z) > cuts[:, None])) / (1 + z**2))
    alpha = model.share.estimate(bad.sum(axis=1), fit.nobs)
    point = Point(beta, sigma, alpha, kappa, sign)
    if model.kappa:
        return point, labels
    close = replace(point, sigma=sigma / 2, kappa=np.full(chains, _NEAR_KAPPA))
    drawn = draw_kappa(model, point, z, labels.ordinary, rng)
    return drawn.updated(sign != 0, close[sign != 0]), labels
