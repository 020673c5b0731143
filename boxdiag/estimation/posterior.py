"""What either model of bad rows finds, whether by summing or by sampling."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.validation import warn
from boxdiag.estimation.members import Ensemble

GOOD_ERROR = 0.02  # of a posterior SD


@dataclass(frozen=True, eq=False)
class MonteCarloError:
    """Standard errors due to sampling; all zero for an exact sum."""

    means: Array | float = 0.0
    of_means: float = 0.0  # the largest, in SDs
    of_sds: float = 0.0
    log_total: float = 0.0
    limits: tuple[float, float] = (GOOD_ERROR, GOOD_ERROR)  # above which we warn

    @classmethod
    def of(
        cls, noise: Array, weights: Array, apart: Array, squares: Array
    ) -> "MonteCarloError":
        """For components whose weights have variance `noise`.

        `apart` and `squares` are their means and mean squares about the overall mean.
        """
        variance, of_means = weights @ squares, np.sqrt(noise @ apart**2)
        of_sds = np.sqrt(noise @ (squares - variance) ** 2 / variance) / 2
        of_mean, of_sd = np.max([of_means, of_sds] / np.sqrt(variance), axis=1)
        return cls(of_means, of_mean, of_sd, float(np.sqrt(noise.sum())))

    @property
    def largest(self) -> float:
        return max(self.of_means, self.of_sds)

    @property
    def excess(self) -> float:
        """Over the limits."""
        return max(self.of_means / self.limits[0], self.of_sds / self.limits[1])

    def __str__(self) -> str:
        return (
            f"{100 * self.of_means:.2g}% of an SD at most in any mean, and "
            f"{100 * self.of_sds:.2g}% in any SD"
        )

    def warn_if_poor(self) -> None:
        if self.excess > 1:
            warn(
                f"The sampler stopped with a Monte Carlo error of {self}. Compare the "
                "answers from several values of rng."
            )


@dataclass(frozen=True, eq=False)
class Findings:
    """The posterior; `prob_bad` and `weights` have one entry a row."""

    ensemble: Ensemble
    prob_bad: Array
    weights: Array
    log_bayes_factor: float
    error: MonteCarloError
    method: str

    @property
    def mean_bad(self) -> float:
        return float(self.prob_bad.sum())

    def moments(self) -> tuple[pd.Series, pd.Series, pd.Series]:
        """The means, the SDs, and the Monte Carlo errors of the means."""
        own = self.ensemble.estimates
        return own.params, own.bse, own.scale.widths(self.error.means)
