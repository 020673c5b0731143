"""The semi-conjugate posterior, for prior SDs that do not scale with sigma.

Given sigma such a prior is conjugate. So it is combined with the data once, as the
conjugate prior that matches it at one sigma, and then reweighted for every other.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.conjugate.quadrature import Parameter, uniform_quadrature
from boxdiag.core.conjugate.scale_mixture import ScaleMixture
from boxdiag.core.conjugate.sigma import Sigma
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.weighted_chi_square import weighted_chi2_sf

_MAX_LOG_SHIFT = 200  # how far a log variance may move, short of overflow
_ROUNDING = 1e-12  # of a sum of squares, which must not take it below zero


class SigmaQuadrature:
    """Integrates over sigma, from a fit whose coordinates have unit precision.

    The prior's k rows have singular values s, residuals r along their left singular
    vectors, and were matched at the variance `matched`. At another variance v their
    weight is ``g = v / matched``, and along each right singular vector::

        precision = 1 + (g - 1) s^2,    shift = (g - 1) s r / precision
        p(y | v) = p(y | v, conjugate) prod(g / precision)^(1/2)
                   exp(-(g - 1) sum(r^2 / precision) / (2 v))

    Attributes
    ----------
    axes : square array
        The right singular vectors, in columns.
    log_variances, weights : arrays
        The nodes, and the posterior's mass at each.
    log_ratio : float
        The log marginal likelihood, less that of the conjugate prior.
    """

    def __init__(
        self, rows: Array, resid: Array, ssr: float, sigma: Sigma, matched: float
    ) -> None:
        left, singular, right = linalg.svd(rows)
        self.axes, self._matched = right.T, matched
        self._singular, self._resid = singular.clip(max=1), left.T @ resid
        self._sigma, self._ssr = sigma, ssr

        # Sigma can lie far from its conjugate estimate, in either direction.
        centre = float(np.log(sigma.estimate(ssr)))
        step = 1 / np.sqrt(sigma.df + 8)  # under one SD of a log variance
        bounds = centre - _MAX_LOG_SHIFT, centre + _MAX_LOG_SHIFT
        self.log_variances, logs = uniform_quadrature(self._log_density, *bounds, step)
        masses = np.exp(logs - logs.max())
        width = np.ptp(self.log_variances) / (len(logs) - 1)
        self.weights, self._logs = masses / masses.sum(), logs
        self.log_ratio = float(logs.max() + np.log(masses.sum() * width))

    @property
    def sd(self) -> Parameter:
        """The posterior of sigma."""
        log_variance = Parameter.through(self.log_variances, self._logs)
        return log_variance.mapped(lambda x: np.exp(x / 2))

    def given(self, variances: Array) -> tuple[Array, Array]:
        """Return the coefficients' shifts and SDs along the axes, by variance."""
        weight, precision = self._precision(variances)
        shifts = (weight - 1) / precision * self._singular * self._resid
        flat = (0, 0), (0, len(self.axes) - len(self._singular))
        precision = np.pad(precision, flat, constant_values=1)
        return np.pad(shifts, flat), np.sqrt(variances[:, None] / precision)

    def _precision(self, variances: Array) -> tuple[Array, Array]:
        weight, share = variances[:, None] / self._matched, self._singular**2
        return weight, 1 - share + weight * share

    def _log_density(self, log_variances: Array) -> Array:
        variances = np.exp(log_variances)
        weight, precision = self._precision(variances)
        extra = np.sum((weight - 1) / precision * self._resid**2, axis=1)
        extra = np.maximum(extra, -self._ssr * (1 - _ROUNDING))
        logs = self._sigma.log_posterior(self._ssr, log_variances)
        return logs + (np.log(weight / precision).sum(axis=1) - extra / variances) / 2


@dataclass(frozen=True, eq=False)
class SemiConjugate(Conjugate):
    """The matching conjugate fit, which reports the posterior of the prior as stated.

    The fit's coordinates, `params`, `resid` and `ssr` stay those of the match,
    and the robust posteriors start from them.
    """

    @property
    def method(self) -> str:
        return "quadrature"

    def quadrature(self, rows: Array, resid: Array, ssr: float) -> SigmaQuadrature:
        """Integrate over sigma, for any fit with these prior rows and residuals."""
        matched = (self.prior.matched_at / self.radius) ** 2
        sigma = replace(self.sigma, data_df=self.data_df)
        return SigmaQuadrature(rows, resid, ssr, sigma, matched)

    @cached_property
    def sigma_quadrature(self) -> SigmaQuadrature:
        return self.quadrature(self.prior_basis, self.prior_resid, self.ssr)

    @cached_property
    def mixture(self) -> ScaleMixture:
        rule = self.sigma_quadrature
        variances = np.exp(rule.log_variances)
        shifts, scales = rule.given(variances)
        return ScaleMixture(
            origin=self.params,
            axes=self.radius * self.to_params @ rule.axes,
            weights=rule.weights,
            shifts=shifts,
            scales=scales,
            df=np.inf,
            sigmas=self.radius * np.sqrt(variances),
            unbounded=np.isinf(self.prior.spread) & (self.sigma.df <= 2),
        )

    @property
    def error_sd(self) -> float:
        """The estimate of sigma, from the mean of 1 / sigma^2 as if conjugate."""
        return float(self.radius / np.sqrt(self._precision_moments[0]))

    @property
    def error_df(self) -> float:
        """The df of the scaled chi-square with the moments of 1 / sigma^2."""
        return 2 / self._precision_moments[1]

    @property
    def _precision_moments(self) -> tuple[float, float]:
        """The mean of 1 / sigma^2, and its variance over its squared mean."""
        weights = self.sigma_quadrature.weights
        logs = self.sigma_quadrature.log_variances
        mean = weights @ np.exp(-logs)
        return float(mean), float(weights @ (np.exp(-logs) / mean - 1) ** 2)

    def error_quantile(self, probability: float) -> float:
        return self.radius * self.sigma_quadrature.sd.quantile(probability)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        sigmas = self.sigma_quadrature.sd.quantiles(rng.random(size))
        shifts, scales = self.sigma_quadrature.given(sigmas**2)
        shifts += scales * rng.standard_normal(scales.shape)
        return self.params + shifts @ self.mixture.axes.T, self.radius * sigmas

    @property
    def log_evidence(self) -> float:
        return super().log_evidence + self.sigma_quadrature.log_ratio

    def check_prior_conflict(self) -> tuple[float, float]:
        """Return Theil's statistic over k, and a p-value averaged over sigma."""
        spectrum = self.spectrum()
        statistic, k = spectrum.check(1.0)[0], len(self.gaps)
        pvalue = weighted_chi2_sf(
            k * statistic, spectrum.shares(1.0), spectrum.sigma.df
        )
        return statistic, float(pvalue)

    def as_prior_at(self, sigma: float) -> PriorRows:
        """Return the posterior as a conjugate prior, with the stated SDs at `sigma`."""
        match = Conjugate.of(self.regression, self.prior.matched(sigma))
        return replace(match.as_prior(), is_approximate=True)


def combine(regression: Regression, prior: PriorRows | None) -> Conjugate:
    """Return the posterior under a conjugate or a semi-conjugate prior."""
    if prior and not prior.is_conjugate:
        return SemiConjugate.of(regression, prior)
    return Conjugate.of(regression, prior)
