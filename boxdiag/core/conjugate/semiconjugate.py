"""The posterior when a prior's SDs are in the data's units, whatever sigma is.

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
from boxdiag.core.conjugate.quadrature import Parameter, even_rule
from boxdiag.core.conjugate.scale_mixture import ScaleMixture
from boxdiag.core.conjugate.sigma import Sigma
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.weighted_chi_square import chance_above

_LOG_REACH = 200  # the most that a log variance may stray, short of overflow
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

        # The prior's rows can take back what they gave to sigma, or give far more.
        centre = float(np.log(sigma.estimate(ssr)))
        step = 1 / np.sqrt(sigma.df + 8)  # under one SD of a log variance
        self.log_variances, logs = even_rule(
            self._log_density, centre - _LOG_REACH, centre + _LOG_REACH, step
        )
        masses = np.exp(logs - logs.max())
        width = np.ptp(self.log_variances) / (len(logs) - 1)
        self.weights, self._logs = masses / masses.sum(), logs
        self.log_ratio = float(logs.max() + np.log(masses.sum() * width))

    @property
    def sd(self) -> Parameter:
        """The posterior of sigma."""
        own = Parameter.through(self.log_variances, self._logs)
        return own.mapped(lambda x: np.exp(x / 2))

    def given(self, variances: Array) -> tuple[Array, Array]:
        """The coefficients' shifts and SDs along the axes, one variance a row."""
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

    The fit's own coordinates, `params`, `resid` and `ssr` stay those of the match,
    and the robust posteriors start from them.
    """

    @property
    def method(self) -> str:
        return "quadrature"

    def quadrature(self, rows: Array, resid: Array, ssr: float) -> SigmaQuadrature:
        """For any fit with this prior, whose own rows and residuals are these."""
        matched = (self.prior.matched_at / self.radius) ** 2
        sigma = replace(self.sigma, data_df=self.data_df)
        return SigmaQuadrature(rows, resid, ssr, sigma, matched)

    @cached_property
    def over_sigma(self) -> SigmaQuadrature:
        return self.quadrature(self.prior_basis, self.prior_resid, self.ssr)

    @cached_property
    def mixture(self) -> ScaleMixture:
        rule = self.over_sigma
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
        """From the mean of 1 / sigma^2, as for a conjugate prior."""
        return float(self.radius / np.sqrt(self._precision_moments[0]))

    @property
    def error_df(self) -> float:
        """Those of the chi-square that has the mean and variance of 1 / sigma^2."""
        return 2 / self._precision_moments[1]

    @property
    def _precision_moments(self) -> tuple[float, float]:
        """The mean of 1 / sigma^2, and its variance over its squared mean."""
        weights, logs = self.over_sigma.weights, self.over_sigma.log_variances
        mean = weights @ np.exp(-logs)
        return float(mean), float(weights @ (np.exp(-logs) / mean - 1) ** 2)

    def error_quantile(self, chance: float) -> float:
        return self.radius * self.over_sigma.sd.quantile(chance)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        sigmas = self.over_sigma.sd.quantiles(rng.random(size))
        shifts, scales = self.over_sigma.given(sigmas**2)
        shifts += scales * rng.standard_normal(scales.shape)
        return self.params + shifts @ self.mixture.axes.T, self.radius * sigmas

    @property
    def log_evidence(self) -> float:
        return super().log_evidence + self.over_sigma.log_ratio

    def check_gaps(self) -> tuple[float, float]:
        """Theil's statistic over k; the p-value averages over sigma, given S."""
        spectrum = self.spectrum()
        statistic, k = spectrum.check(1.0)[0], len(self.gaps)
        pvalue = chance_above(k * statistic, spectrum.shares(1.0), spectrum.sigma.df)
        return statistic, float(pvalue)

    def as_prior_at(self, sigma: float) -> PriorRows:
        """The posterior as a conjugate prior, with the stated SDs at this sigma."""
        match = Conjugate.of(self.regression, self.prior.matched(sigma))
        return replace(match.as_prior(), is_approximate=True)


def combine(regression: Regression, prior: PriorRows | None) -> Conjugate:
    """The posterior under either kind of prior."""
    if prior and not prior.is_conjugate:
        return SemiConjugate.of(regression, prior)
    return Conjugate.of(regression, prior)
