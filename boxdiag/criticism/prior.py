"""Whether the data call a conjugate prior into question (Box's 2.3, 3.7 and 3.9)."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import optimize, stats

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.sigma import Sigma, f_distribution
from boxdiag.core.sphere import Reference, Simulation, tail
from boxdiag.core.validation import NotApplicable
from boxdiag.criticism.check import Row
from boxdiag.tables.cells import figure, listing
from boxdiag.tables.verdict import LEVEL

ORDERINGS = ("tails", "density")


class PriorChecks:
    """Three exact F checks, from two sums of squares.

    S is of the residuals, and T of the gaps between the estimates and their priors.
    Neither changes with the residuals' direction, so they are simulated apart.
    """

    def __init__(self, fit: Conjugate, simulation: Simulation, ordering: str) -> None:
        self._fit, self._simulation, self._ordering = fit, simulation, ordering
        self._k, self._nu = len(fit.gaps), fit.regression.df_resid
        self._sigma = fit.sigma.with_more(-self._k)

    @cached_property
    def _sums(self) -> tuple[Array, Array]:
        """S and T: the data's first, and then draws from the prior predictive."""
        self._simulation.require_feasible(2)
        fit, rng = self._fit, self._simulation.rng
        variance, s = self._sigma.predict(self._simulation.draws, rng)
        t = variance * rng.gamma(self._k / 2, 2, len(s))
        return np.r_[fit.data_ssr, s], np.r_[fit.gaps @ fit.gaps, t]

    @cached_property
    def _beyond(self) -> Array:
        """A factor for the upper tail area of a draw that stands for all larger ones.

        On a tiny sigma_df many draws of sigma are too large for a float.
        """
        s, t = self._sums
        is_capped = s + t > 1e190 * self._sigma.guess
        is_capped[0] = False
        return np.where(is_capped, self._simulation.rng.random(len(s)), 1)

    def overall(self) -> Row:
        self._require_sigma_prior()
        if not (df := self._k + self._nu):
            raise NotApplicable("Coefficients with no prior fit every row exactly.")
        s, t = (sums / self._sigma.guess for sums in self._sums)
        note = (
            f"Box's g is {figure(t[0] + s[0])}: {figure(t[0])} from the coefficients "
            f"and {figure(s[0])} from the residuals."
        )
        finding = "The data are further from the prior's prediction than it allows."
        f, prior_df = (s + t) / df, self._sigma.prior_df
        pvalues = f_distribution(df, prior_df).sf(f) * self._beyond
        return Row(f, pvalues[0], False, _name(df, prior_df), pvalues, finding, [note])

    def coefficients(self) -> Row:
        if not self._k:
            raise NotApplicable(
                "The prior is flat on every coefficient that the data determine."
            )
        if not self._fit.can_judge_gaps:
            raise NotApplicable(
                "Neither the residuals nor the prior give an estimate of sigma to "
                "judge by. Give the prior sigma and sigma_df."
            )
        s, t = self._sums
        f, df = t / self._k / self._sigma.estimate(s), (self._k, self._sigma.df)
        pvalues = f_distribution(*df).sf(f)
        finding = (
            f"{self._culprits()} Revise the prior, or look for what has changed; the "
            "fit's sensitivity() shows how much it matters."
        )
        return Row(f, pvalues[0], False, _name(*df), pvalues, finding, [])

    def variance(self) -> Row:
        self._require_sigma_prior()
        if not (nu := self._nu):
            raise NotApplicable("There are no residuals with which to estimate sigma.")
        f, prior_df = self._sums[0] / nu / self._sigma.guess, self._sigma.prior_df
        reference, sigma = f_distribution(nu, prior_df), self._fit.prior.sigma
        above = reference.sf(f) * self._beyond
        below = np.where(above < 0.99, 1 - above, reference.cdf(f))
        pvalues = tail(below, above, "two-sided")
        pvalue, notes = pvalues[0], []
        if self._ordering == "density":
            pvalue, pvalues = _by_density(f, Sigma(1, prior_df, nu))
            notes.append("The p-value is the chance of an F with a lower density.")
        finding = (
            f"The residuals' SD is {figure(sigma * np.sqrt(f[0]))}, where the prior "
            f"expects {figure(sigma)}. Revise sigma, or lower sigma_df."
        )
        return Row(f, pvalue, False, _name(nu, prior_df), pvalues, finding, notes)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each coefficient's own prior, against its least-squares estimate."""
        fit, regression, prior = self._fit, self._fit.regression, self._fit.prior
        sigma = np.nan
        if fit.can_judge_gaps:
            sigma = fit.radius * float(self._sigma.estimate(fit.data_ssr)) ** 0.5
        estimable = regression.determines(np.eye(len(prior.mean)))
        estimate = np.where(estimable, regression.params, np.nan)
        spread = np.where(estimable, norms(regression.to_params), np.nan)
        t = (estimate - prior.mean) / sigma / np.hypot(spread, prior.spread)
        columns = {
            "prior_mean": prior.mean,
            "prior_sd": fit.prior_sd,
            "estimate": estimate,
            "se": spread * sigma,
            "statistic": t,
            "pvalue": 2 * stats.t.sf(np.abs(t), self._sigma.df),
        }
        return pd.DataFrame(columns, regression.names.copy())[np.isfinite(prior.spread)]

    def _require_sigma_prior(self) -> None:
        if not self._sigma.prior_df:
            raise NotApplicable("The prior says nothing of sigma.")

    def _culprits(self) -> str:
        pvalues = self.table["pvalue"].dropna().sort_values(kind="stable")
        if not len(names := pvalues.index[pvalues * len(pvalues) <= LEVEL]):
            return "The estimates conflict with the prior together, not one by one."
        return f"The estimate conflicts with the prior for {listing(names)}."


def _name(df_num: int, df_denom: float) -> str:
    return f"F({df_num}, {df_denom:.10g})"


def _by_density(f: Array, sigma: Sigma) -> tuple[float, Array]:
    """Box's (2.12) for the first F, and the rank of each one's density."""
    nu = sigma.data_df
    reference = f_distribution(nu, sigma.prior_df)
    if nu <= 2:  # the density only falls
        return reference.sf(f[0]), reference.sf(f)

    def height(log_f: Array | float) -> Array:
        return (nu / 2 - 1) * log_f + sigma.log_kernel(nu * np.exp(log_f))

    logs = np.log(f.clip(1e-280, 1e280))
    mode = np.log((1 - 2 / nu) / (1 + 2 / sigma.prior_df))
    far = np.copysign(650, mode - logs[0])
    level = np.clip(height(logs[0]), height(far), height(mode))
    other = optimize.brentq(lambda x: height(x) - level, mode, far, maxiter=999)
    low, high = np.exp(np.sort([logs[0], other]))
    pvalue = min(reference.cdf(low) + reference.sf(high), 1)
    return float(pvalue), Reference(height(logs), 0).pvalues("less")
