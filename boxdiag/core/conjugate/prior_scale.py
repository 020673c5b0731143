"""A prior's F check and marginal likelihood at every scale, from one SVD.

As in ridge regression, gamma multiplies the prior's precision.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from boxdiag.core.arrays import Array, batches
from boxdiag.core.conjugate.sigma import Sigma, f_distribution
from boxdiag.core.reference.sphere import NullDistribution, Simulation


@dataclass(frozen=True, eq=False)
class PriorSpectrum:
    """Independent effects, each with variance sigma^2 (1 + singular^2 / gamma).

    Attributes
    ----------
    singular, effects : (k,) arrays
        Each effect is a least-squares estimate less its prior mean.
    ssr, sigma
        The least-squares sum of squares, and the error variance's posterior given it.
    """

    singular: Array
    effects: Array
    ssr: float
    sigma: Sigma

    @property
    def pooled(self) -> Sigma:
        """The error variance's posterior, to combine with `ssr` plus the `penalty`."""
        return self.sigma.with_added_df(len(self.effects))

    @property
    def has_sigma_estimate(self) -> bool:
        """Whether sigma can be estimated independently of the effects."""
        return bool(self.ssr or self.sigma.prior_df)

    def _ratios(self, gamma: float | Array) -> Array:
        """Return each effect's prior variance over its sampling variance."""
        with np.errstate(divide="ignore", over="ignore"):
            return self.singular**2 / np.asarray(gamma)[..., None]

    def shares(self, gamma: float | Array) -> Array:
        """Return the share of each effect's variance that is sampling error."""
        return 1 / (1 + self._ratios(gamma))

    def penalty(self, gamma: float | Array) -> Array:
        """Return Box's T: the rise in the penalised sum of squares above `ssr`."""
        return self.shares(gamma) @ self.effects**2

    def check(self, gamma: float) -> tuple[float, float]:
        """Return the F statistic and its p-value."""
        f, pvalue = self.checks(np.array([gamma]))
        return f.item(), pvalue.item()

    def checks(self, gammas: Array) -> tuple[Array, Array]:
        """Return F and its p-value at each gamma; NaN with no estimate of sigma."""
        if not self.has_sigma_estimate:
            return np.full(len(gammas), np.nan), np.full(len(gammas), np.nan)
        k = len(self.effects)
        f = self.penalty(gammas) / k / self.sigma.estimate(self.ssr)
        return f, f_distribution(k, self.sigma.df).sf(f)

    def log_ratio(self, gamma: float | Array) -> Array:
        """Return the log likelihood ratio of gamma against an infinite one."""
        return self._log_ratios(gamma, self.effects**2, self.ssr)

    def _log_ratios(
        self, gamma: float | Array, squares: Array, ssr: Array | float
    ) -> Array:
        """Return `log_ratio` for several sets of squared effects, one per row."""
        ratios, kernel = self._ratios(gamma), self.pooled.log_kernel
        ssrs = ssr + (1 / (1 + ratios)) @ squares.T
        gain = kernel(ssrs) - kernel(ssr + squares.sum(axis=-1))
        return gain.T - np.log1p(ratios).sum(axis=-1) / 2

    def log_gammas(self) -> Array:
        """Return a grid of log gamma from no shrinkage to complete shrinkage."""
        logs = 2 * np.log(self.singular[self.singular > 0])
        variance = self.sigma.estimate(self.ssr) if self.sigma.df else 0
        signal = np.log1p(self.effects @ self.effects / variance) if variance else 0
        return np.arange(logs.min() - signal - 10, logs.max() + 30, 0.25)

    def largest_compatible(self, level: float) -> float:
        """Return the gamma at which the p-value falls to `level`."""
        if not self.has_sigma_estimate:
            return np.nan
        k = len(self.effects)
        critical = f_distribution(k, self.sigma.df).isf(level) * k
        critical *= self.sigma.estimate(self.ssr)
        low, high = self.log_gammas()[[0, -1]]
        if self.penalty(np.exp(high)) <= critical:
            return np.inf
        root = optimize.brentq(lambda x: self.penalty(np.exp(x)) - critical, low, high)
        return float(np.exp(root))

    def max_likelihood_gamma(self) -> float:
        """Return the Type II maximum likelihood gamma; NaN for a flat likelihood."""

        def slope(log_gamma: float | Array) -> Array:
            gamma = np.exp(log_gamma)
            ratios = self._ratios(gamma)
            kept = ratios / (1 + ratios)
            rise = (kept / (1 + ratios)) @ self.effects**2
            variance = self.pooled.estimate(self.ssr + self.penalty(gamma))
            return kept.sum(axis=-1) - rise / variance

        grid = self.log_gammas()
        if np.ptp(self.log_ratio(np.exp(grid))) < 1e-9:
            return np.nan
        rising = slope(grid) > 0
        peaks = [
            optimize.brentq(slope, grid[i], grid[i + 1])
            for i in np.flatnonzero(rising[:-1] & ~rising[1:])
        ]
        best = max([np.inf, *peaks, grid[0]], key=lambda x: self.log_ratio(np.exp(x)))
        # With no residuals to hold sigma up, the likelihood can rise all the way.
        return 0.0 if best == grid[0] else float(np.exp(best))

    def null_ratios(self, simulation: Simulation) -> NullDistribution:
        """Simulate the largest `log_ratio` under an infinite gamma."""
        logs, k, rng = 2 * np.log(self.singular), len(self.effects), simulation.rng
        gammas = np.exp(np.arange(logs.min() - 12, logs.max() + 8, 0.5))
        simulation.require_feasible(k)

        def largest(squares: Array, ssr: Array | float) -> Array:
            return self._log_ratios(gammas, squares, ssr).max(axis=-1, initial=0)

        values = [largest(self.effects[None] ** 2, self.ssr)]
        for batch in batches(simulation.draws, k + len(gammas), progress="Simulating"):
            variance, ssr = self.sigma.predict(batch.stop - batch.start, rng)
            squares = variance[:, None] * rng.standard_normal((len(ssr), k)) ** 2
            values.append(largest(squares, ssr))
        return NullDistribution(np.concatenate(values), 1e-12)
