"""The contaminated normal's posterior (Box's 5.1), summed or sampled, as numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.validation import MAX_KAPPA
from boxdiag.estimation.engines.bins.approximation import approximate, require_samplable
from boxdiag.estimation.engines.sets import enumeration, sampler
from boxdiag.estimation.estimates import Estimates, Scale
from boxdiag.estimation.members import Ensemble, ensemble_size, resample
from boxdiag.estimation.posterior import Findings
from boxdiag.estimation.rows.contaminated import Contamination, Mixture
from boxdiag.estimation.rows.learnt import Model


@dataclass(frozen=True, eq=False)
class Posterior:
    """A mixture over sets of bad rows, read in the data's units."""

    model: Contamination
    mixture: Mixture

    @property
    def method(self) -> str:
        return self.mixture.method

    def moments(self) -> tuple[pd.Series, pd.Series, pd.Series]:
        """The means, the SDs, and the Monte Carlo errors of the means."""
        weights, scale = self.mixture.weights, Scale.of(self.model.base)
        mean, squares = self.mixture.components.moments(weights)
        sd, mcse = np.sqrt(weights @ squares), self.mixture.error.means
        return scale.places(mean), scale.widths(sd), scale.widths(mcse)

    @property
    def log_bayes_factor(self) -> float:
        """Against no bad rows."""
        n = self.model.base.nobs
        return float(self.mixture.log_total + n * np.log1p(-self.model.alpha))

    @property
    def mean_bad(self) -> float:
        """The expected number of bad rows."""
        return self.mixture.weights @ np.diff(self.mixture.components.sets.indptr)

    def findings(self, seed: int) -> Findings:
        model, fit, mixture = self.model, self.model.base, self.mixture
        some = np.flatnonzero(mixture.weights > 1e-16)
        weights, parts = mixture.weights[some], mixture.components
        within, chances = np.zeros((fit.rank, fit.rank)), np.zeros(fit.nobs)
        shifts = np.empty((len(some), fit.rank))
        rows = fit.nobs if mixture.is_sampled else 0
        for batch, sets, fits in model.in_batches(parts.sets[some], rows, "Averaging"):
            shifts[batch], variances = fits.shift, fit.sigma.mean(fits.ssr)
            within += np.tensordot(weights[batch] * variances, fits.inverse, 1)
            if mixture.is_sampled:  # chances given the rest vary less than counts
                log_odds = model.log_odds(sets.toarray(), fits)
                chances += weights[batch] @ special.expit(log_odds)
        if not mixture.is_sampled:
            chances = mixture.weights @ parts.sets
        chances = chances.clip(max=1)

        moments = weights, parts.means[some], parts.variances[some]
        estimates = Estimates.of(
            Scale.of(fit), weights, shifts, moments[2], within, fit.sigma.df
        )
        chosen, weights = resample(
            *moments, ensemble_size(fit), np.random.default_rng(seed)
        )
        return Findings(
            ensemble=self._ensemble(estimates, some[chosen], weights),
            prob_bad=chances,
            weights=1 - model.q * chances,
            log_bayes_factor=self.log_bayes_factor,
            error=mixture.error,
            method=mixture.method,
        )

    def _ensemble(
        self, estimates: Estimates, chosen: Array, weights: Array
    ) -> Ensemble:
        model, sigma = self.model, self.model.base.sigma
        parts = [f for *_, f in model.in_batches(self.mixture.components.sets[chosen])]
        shifts, inverse, ssr = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("shift", "inverse", "ssr")
        )
        # The members are in random order, so each can take the next quantile of sigma.
        sigmas = np.sqrt(sigma.quantile(ssr, np.cumsum(weights) - weights / 2))
        roots = np.linalg.cholesky(inverse) * sigmas[:, None, None]
        kinds = [1 - model.alpha, model.alpha], [0, 0], [1, model.kappa]
        chances, means, spreads = (np.tile(x, (len(chosen), 1)) for x in kinds)
        shifts -= estimates.mean
        errors = chances, means, spreads
        return Ensemble(estimates, weights, sigmas, shifts, roots, errors)


def find(model: Contamination, max_bad: int | None, seed: int) -> Posterior | Findings:
    """Sum where that is quick or asked for, approximate if n allows, or else sample."""
    n, rank = model.base.nobs, model.base.rank
    if max_bad is not None or not model.eps or enumeration.is_quick(n, rank):
        return Posterior(
            model, enumeration.exact_sum(model, n if max_bad is None else max_bad)
        )
    if found := approximate(Model(model.base, model.kappa, model.alpha), seed):
        return found[0]
    require_samplable(model.base)
    mixture = sampler.sample(model, np.random.default_rng(seed))
    mixture.error.warn_if_poor()
    return Posterior(model, mixture)


def beyond_kappa(fit: Conjugate, kappa: float, bad: Array) -> pd.Index:
    """The rows, among `bad`, that are too far from the others even for bad rows."""
    others = fit.sigma.with_more(-int(bad.sum()))
    if others.df <= 0:
        return fit.regression.labels[:0]
    without = Contamination(fit, 1.0, MAX_KAPPA)
    fits = without.fit(sparse.csr_array(bad[None]))
    squares = without.residuals(fits.shift[0]) ** 2
    variance = others.estimate(squares[~bad].sum() + fit.prior_ssr(fits.shift[0]))
    variance = (variance + 1e-40) * (kappa**2 + without.leverages(fits, bad)[0])
    pvalues = 2 * stats.t.sf(np.sqrt(squares[bad] / variance), others.df)
    return fit.regression.labels[bad][pvalues * len(pvalues) < 0.001]
