"""Adaptive importance sampling of sigma, alpha and kappa, for one kind of bad row.

The target is ``p(sigma) p(alpha) p(kappa, sign) p(y | sigma, alpha, kappa, sign)``. The
last factor has the labels summed out, and the coefficients integrated out by Laplace.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, log_sum_exp
from boxdiag.estimation.engines.bins.binning import Bins, Laplace
from boxdiag.estimation.rows.learnt import LEAST_KAPPA, Model
from boxdiag.estimation.rows.points import Point
from boxdiag.estimation.rows.search import CUT

_DF = 6  # of the proposal, whose tails must be heavier than the target's
_PILOT, _GENERATIONS = 120, 40  # draws in each step of adaptation, and the most steps
_LEAST_EFFECTIVE = _PILOT / 5  # draws; the weights are tempered until there are so many
_COOLING, _LEAST_POWER = 3, 1e-30  # of that tempering
_MEMORY = 0.2  # of the last proposal's spread, so that the next cannot collapse
_LONGEST_STEP, _MOST_ALPHA = 20, 0.9  # keep draws far outside the prior finite
# The first proposal: the range of its share; its kappa, over the median far residual if
# rows scatter, and at least; and its widths, for scattered and for shifted rows.
_FIRST_SHARES, _SCATTER, _FIRST_KAPPA = (1e-6, 0.4), 1.5, LEAST_KAPPA + 0.5
_SIGMA_WIDTH, _SHARE_WIDTH, _KAPPA_WIDTH, _SHIFT_WIDTH = 0.1, 1, 0.7, 0.5


@dataclass(frozen=True, eq=False)
class Draws:
    """Weighted points. The sum of the weights is the marginal likelihood."""

    bins: Bins
    points: Point
    fits: Laplace
    log_weights: Array

    @property
    def log_total(self) -> float:
        return float(log_sum_exp(self.log_weights))

    @property
    def weights(self) -> Array:
        return special.softmax(self.log_weights)


class Proposal:
    """A t distribution in log sigma, logit alpha and log(kappa sigma), where free."""

    def __init__(self, bins: Bins, sigma: float, sign: int) -> None:
        """Start from the rows that lie far out, on the side of `sign` if it has one."""
        model, alpha, self._sign = bins.model, bins.model.alpha, sign
        z = bins.centres / sigma * sign if sign else np.abs(bins.centres) / sigma
        counts = bins.grams[:, -2, -2] * (z > CUT)
        order = np.argsort(z)
        far = order[np.cumsum(counts[order]).searchsorted(counts.sum() / 2)]
        kappa = model.kappa or max(z[far] * (1 if sign else _SCATTER), _FIRST_KAPPA)
        share = alpha or np.clip(counts.sum() / len(model.y), *_FIRST_SHARES)
        sigma = model.sigma.guess**0.5 if model.sigma.is_known else sigma
        self._mean = np.log([sigma, share / (1 - share), kappa * sigma])
        self._free = np.array([not model.sigma.is_known, not alpha, not model.kappa])
        size_width = _SHIFT_WIDTH / kappa if sign else _KAPPA_WIDTH
        widths = np.array([_SIGMA_WIDTH, _SHARE_WIDTH, size_width])
        self._root = np.diag(widths[self._free])

    def settle(self, bins: Bins, rng: np.random.Generator) -> Draws:
        """Move to the posterior, by steps no larger than the draws can support."""
        settled = 0
        for _ in range(_GENERATIONS):
            draws, values = self._draw(bins, _PILOT, rng)
            logs = np.maximum(
                draws.log_weights - draws.log_weights.max(), -1 / _LEAST_POWER
            )
            power = 1.0
            while (
                power > _LEAST_POWER
                and np.sum(special.softmax(power * logs) ** 2) > 1 / _LEAST_EFFECTIVE
            ):
                power /= _COOLING
            weights, free = special.softmax(power * logs), self._free
            # Until it settles, spread about the old mean, which stretches it uphill.
            apart = values - (weights @ values if power == 1 else self._mean[free])
            self._mean[free] = weights @ values
            rows = np.vstack(
                [apart * np.sqrt(weights)[:, None], _MEMORY * self._root.T]
            )
            self._root = np.transpose(np.linalg.qr(rows, "r"))
            settled = settled + 1 if power == 1 else 0
            if settled == 2:
                break
        return draws

    def draw(self, bins: Bins, count: int, rng: np.random.Generator) -> Draws:
        return self._draw(bins, count, rng)[0]

    def _draw(
        self, bins: Bins, count: int, rng: np.random.Generator
    ) -> tuple[Draws, Array]:
        model, size = bins.model, len(self._root)
        t = rng.standard_normal((count // 2, size))
        t /= np.sqrt(rng.chisquare(_DF, (count // 2, 1)) / _DF)
        t = np.vstack([t, -t])  # opposite pairs cancel most of the error
        values = np.tile(self._mean, (count, 1))
        values[:, self._free] += (t @ self._root.T).clip(-_LONGEST_STEP, _LONGEST_STEP)
        sigma, odds, shift = np.exp(values).T
        kappa = np.full(count, model.kappa or shift / sigma)
        beta, sign = np.tile(bins.beta, (count, 1)), np.full(count, self._sign)
        points = Point(
            beta, sigma, (odds / (1 + odds)).clip(max=_MOST_ALPHA), kappa, sign
        )
        fits = bins.laplace(points, rng)

        logs = fits.log_likelihood + _log_prior(model, points)
        logs -= np.log(count)
        if size:
            logs -= stats.multivariate_t(np.zeros(size), df=_DF).logpdf(t)
            logs += np.log(np.abs(np.diag(self._root))).sum()
        draws = Draws(bins, points, fits, np.maximum(logs, -1e300))
        return draws, values[:, self._free]


def _log_prior(model: Model, point: Point) -> Array:
    logs, sigma = model.log_kappa_prior(point.kappa, point.sign), model.sigma
    logs += model.share.log_density(point.alpha)
    if sigma.is_known:
        return logs
    if half := sigma.prior_df / 2:
        ratio = sigma.guess / point.sigma**2
        constant = np.log(half) + stats.gamma.logpdf(half, half)
        logs += constant + half * (np.log(ratio) + 1 - ratio)
    return logs + np.log(2)  # on the same terms as Sigma.log_density
