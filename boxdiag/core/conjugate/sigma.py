"""The scaled inverse chi-square posterior of the error variance."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array


@dataclass(frozen=True)
class Sigma:
    """A scaled inverse chi-square prior, updated by `ssr` on `data_df`.

    Attributes
    ----------
    guess : float
        The prior's guess at the variance, in the units of `ssr`.
    prior_df : float
        Zero for a flat prior on log sigma, and infinite when sigma is known.
    data_df : float
    """

    guess: float
    prior_df: float
    data_df: float

    @property
    def df(self) -> float:
        return self.prior_df + self.data_df

    @property
    def is_known(self) -> bool:
        return math.isinf(self.prior_df)

    def with_added_df(self, data_df: int) -> "Sigma":
        return replace(self, data_df=self.data_df + data_df)

    def estimate(self, ssr: Array | float) -> Array:
        """Return the pooled variance, which scales a t distribution on `df`."""
        return np.divide(ssr, self.df) + self.guess * (1 - self.data_df / self.df)

    def mean(self, ssr: Array | float) -> Array:
        """Return the posterior mean of the variance."""
        return self.estimate(ssr) * (1 / (1 - 2 / self.df) if self.df > 2 else np.inf)

    def mean_log(self, ssr: float) -> float:
        """Return the posterior mean of the log variance."""
        half = self.df / 2
        bias = 0 if self.is_known else np.log(half) - special.digamma(half)
        return float(np.log(self.estimate(ssr)) + bias)

    def quantile(self, ssr: Array | float, probability: Array | float) -> Array:
        """Return a posterior quantile of the variance."""
        ratio = 1 if self.is_known else stats.chi2.isf(probability, self.df) / self.df
        with np.errstate(divide="ignore", over="ignore"):  # on a tiny df
            return self.estimate(ssr) / ratio

    def draw(self, ssr: Array, rng: np.random.Generator) -> Array:
        """Draw one variance from the posterior for each sum of squares."""
        ratio = 1 if self.is_known else rng.chisquare(self.df, ssr.shape) / self.df
        return self.estimate(ssr) / np.maximum(ratio, 1e-200)  # a tiny df underflows

    def log_posterior(self, ssr: float, log_variance: Array) -> Array:
        """Return the log posterior density of the log variance, if it is unknown."""
        half, x = self.df / 2, log_variance - np.log(self.estimate(ssr))
        peak = half * (np.log(half) - 1) - special.gammaln(half)
        return peak - half * (x + np.expm1(-x))

    def predict(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw variances from the prior, and a sum of squares for each.

        Under a flat prior only ratios can be checked, and any variance serves.
        """
        prior = replace(self, data_df=0)
        variance = prior.draw(np.zeros(size), rng) if self.prior_df else np.ones(size)
        return variance, variance * rng.gamma(self.data_df / 2, 2, size)

    def log_kernel(self, ssr: Array | float) -> Array:
        """Return the part of `log_density` that depends on `ssr`."""
        if not self.prior_df:
            return -self.df / 2 * np.log(ssr)
        ratio = np.divide(ssr, self.guess)
        if self.is_known:
            return -ratio / 2
        return -self.df / 2 * np.log1p(ratio / self.prior_df)

    def log_density(self, ssr: Array | float) -> Array:
        """Return the log predictive density of `data_df` errors with this `ssr`.

        Under a flat prior it has an arbitrary factor, which is the same for all data.
        """
        half = self.data_df / 2
        if self.is_known or not half:
            constant = -half * np.log(2 * np.pi * self.guess)
        else:
            constant = special.gammaln(half) - half * np.log(np.pi)
            if self.prior_df:
                constant -= special.betaln(self.prior_df / 2, half)
                constant -= half * np.log(self.prior_df * self.guess)
        return constant + self.log_kernel(ssr)


def f_distribution(df_num: float, df_denom: float) -> stats.rv_continuous:
    """Return SciPy's F distribution, or its chi-square limit for infinite df."""
    if math.isinf(df_denom):
        return stats.chi2(df_num, scale=1 / df_num)
    return stats.f(df_num, df_denom)
