"""The contaminated normal's posterior (Box's 5.1), summed or sampled, as numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special, stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.mixture import TMixture
from boxdiag.core.validation import warn
from boxdiag.estimation import enumeration, sampler
from boxdiag.estimation.bad_sets import Contamination, Mixture


def in_units(fit: Conjugate, values: ArrayLike) -> pd.Series:
    """Take a shift or an SD for each identified coefficient to the data's units."""
    full = np.zeros(len(fit.params))
    full[~fit.redundant] = values
    return fit.by_name(full * fit.param_units)


@dataclass(frozen=True, eq=False)
class Posterior:
    """A mixture over sets of bad rows, read in the data's units."""

    model: Contamination
    mixture: Mixture

    @classmethod
    def of(cls, model: Contamination, max_bad: int | None, seed: int) -> "Posterior":
        """Sum where that is quick or asked for, and sample elsewhere."""
        n, rank = model.base.nobs, model.base.rank
        if max_bad is not None or not model.eps or enumeration.is_quick(n, rank):
            most = n if max_bad is None else max_bad
            return cls(model, enumeration.exact_sum(model, most))
        mixture = sampler.sample(model, np.random.default_rng(seed))
        if (error := mixture.error.largest) > sampler.GOOD_ERROR:
            warn(
                f"The sampler stopped with a Monte Carlo error of {error:.1%} of a "
                "posterior SD. Compare the answers from several values of rng."
            )
        return cls(model, mixture)

    def estimates(self) -> tuple[pd.Series, pd.Series, pd.Series]:
        """The means, the SDs, and the Monte Carlo errors of the means."""
        weights = self.mixture.weights
        mean, squares = self.mixture.components.moments(weights)
        sd = np.sqrt(weights @ squares)
        fit = self.model.base
        shift, sd, mcse = (
            in_units(fit, x) for x in (mean, sd, self.mixture.error.means)
        )
        return fit.params + shift, sd, mcse

    @property
    def log_bayes_factor(self) -> float:
        """Against no bad rows."""
        n = self.model.base.nobs
        return float(self.mixture.log_total + n * np.log1p(-self.model.alpha))

    @property
    def mean_bad(self) -> float:
        """The expected number of bad rows."""
        return self.mixture.weights @ np.diff(self.mixture.components.sets.indptr)

    def marginals(self) -> list[TMixture]:
        """The posterior of each identified coefficient's shift."""
        parts, weights = self.mixture.components, self.mixture.weights
        some, df = weights > 1e-16, self.model.base.sigma.df
        return [
            TMixture(weights[some], means, variances, df).merged()
            for means, variances in zip(
                parts.means[some].T, parts.variances[some].T, strict=True
            )
        ]

    def correlation_and_chances(self) -> tuple[Array, Array]:
        """The coefficients' correlations, and each row's chance of being bad."""
        model, fit, parts = self.model, self.model.base, self.mixture.components
        some = np.flatnonzero(self.mixture.weights > 1e-16)
        weights = self.mixture.weights[some]
        within, chances = np.zeros((fit.rank, fit.rank)), np.zeros(fit.nobs)
        rows = fit.nobs if self.mixture.is_sampled else 0
        for batch, sets, fits in model.in_batches(parts.sets[some], rows, "Averaging"):
            variances = fit.sigma.mean(fits.ssr)
            within += np.tensordot(weights[batch] * variances, fits.inverse, 1)
            if self.mixture.is_sampled:  # chances given the rest vary less than counts
                log_odds = model.log_odds(sets.toarray(), fits)
                chances += weights[batch] @ special.expit(log_odds)
        if not self.mixture.is_sampled:
            chances = self.mixture.weights @ parts.sets

        apart = parts.means[some] - weights @ parts.means[some]
        cov = model.loadings @ within @ model.loadings.T
        cov += (apart.T * weights) @ apart
        sd = np.sqrt(np.diag(cov))
        correlation = np.full((len(fit.params),) * 2, np.nan)
        correlation[np.ix_(~fit.redundant, ~fit.redundant)] = cov / np.outer(sd, sd)
        return correlation, chances.clip(max=1)

    def beyond_kappa(self, bad: Array) -> pd.Index:
        """The rows, among `bad`, whose residuals are extreme even for bad rows."""
        model, fit = self.model, self.model.base
        fits = model.fit(sparse.csr_array(bad[None]))
        leverage = model.leverages(fits, bad)[0]
        squares = model.residuals(fits.shift[0], bad) ** 2
        drop = squares / np.maximum(model.kappa**2 - leverage, 1e-9)
        others = fit.sigma.with_more(-1)
        variance = others.estimate(np.maximum(fits.ssr - drop, 1e-32))
        pvalues = 2 * stats.t.sf(np.sqrt(drop / variance), others.df)
        return fit.regression.labels[bad][pvalues * len(pvalues) < 0.001]
