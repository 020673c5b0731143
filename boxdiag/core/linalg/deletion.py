"""Case-deletion diagnostics and conditional predictive ordinates (CPO)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import TINY, Array, batches, log_sum_exp
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.semiconjugate import SemiConjugate
from boxdiag.core.linalg.regression import Regression

_MAX_EDGE_MASS = 1e-6  # mass at an end node that shows the quadrature is too narrow


@dataclass(frozen=True, eq=False)
class Deletion:
    """Leave-one-out statistics for each row; NaN where its leverage is one.

    Attributes
    ----------
    ssr : array
        The sum of squares without the row.
    t : array
        The externally studentised residual.
    log_cpo : array
        Geisser's log density of the response, given the other rows.
    kl : array
        The Kullback-Leibler divergence of the posterior without it from the full one.
    """

    ssr: Array
    t: Array
    log_cpo: Array
    kl: Array

    @classmethod
    def of(cls, fit: Conjugate) -> "Deletion":
        resid, others = fit.resid, fit.sigma.with_added_df(-1)
        if others.df <= 0:
            return cls(*np.full((4, fit.nobs), np.nan))
        one_minus_h = np.where(
            fit.one_minus_leverage > 0, fit.one_minus_leverage, np.nan
        )
        ssr = fit.ssr - resid**2 / one_minus_h
        # Recompute where the subtraction cancels.
        for i in np.flatnonzero(ssr < 1e-4 * fit.ssr):
            shift = fit.basis[i] * (-resid[i] / one_minus_h[i])
            rest = resid - fit.basis @ shift
            if absorbed := fit.regression.absorbed:
                row = (np.arange(fit.nobs) == i) * resid[i] / one_minus_h[i]
                rest += absorbed.expand(absorbed.effects_of(row))
            rest = np.delete(rest, i)
            ssr[i] = max(rest @ rest + fit.prior_ssr(shift), 1e-32)

        variance = others.estimate(ssr)
        t = resid / np.sqrt(variance * one_minus_h)
        # These two densities are of the whitened response, in units of the radius.
        if isinstance(fit, SemiConjugate):
            log_cpo, mean_loglike = _densities_by_quadrature(fit)
        else:
            log_cpo = stats.t.logpdf(t, others.df) - np.log(variance / one_minus_h) / 2
            misfit = resid**2 / fit.sigma.estimate(fit.ssr) + 1 - one_minus_h
            log_variance = np.log(2 * np.pi) + fit.sigma.mean_log(fit.ssr)
            mean_loglike = -(log_variance + misfit) / 2
        units = np.log(fit.regression.root_weights / fit.radius)
        return cls(ssr, t, log_cpo + units, mean_loglike - log_cpo)


def _densities_by_quadrature(fit: SemiConjugate) -> tuple[Array, Array]:
    """Return log CPO and mean log likelihood; 1 / CPO averages 1 / CPO(sigma)."""
    log_cpo, mean_loglike = np.full((2, fit.nobs), np.nan)
    if fit.sigma.df - len(fit.gaps) <= 1 and not fit.sigma.prior_df:
        return log_cpo, mean_loglike  # the other rows leave sigma's posterior improper
    rule, mixture = fit.sigma_quadrature, fit.mixture
    variances = np.exp(rule.log_variances)
    tested = np.flatnonzero(fit.one_minus_leverage > 0)
    leverage_drop = 1 - mixture.scales**2 / variances[:, None]
    constant = np.log(2 * np.pi * variances)
    log_weights = np.log(rule.weights.clip(TINY))
    for batch in batches(len(tested), len(variances) + fit.rank):
        rows = tested[batch]
        x = fit.basis[rows] @ rule.axes
        squares = (fit.resid[rows, None] - x @ mixture.shifts.T) ** 2 / variances
        one_minus_h = np.maximum(
            fit.one_minus_leverage[rows, None] + x**2 @ leverage_drop.T, TINY
        )
        mean_loglike[rows] = -(constant + squares + 1 - one_minus_h) @ rule.weights / 2
        deviance = constant - np.log(one_minus_h) + squares / one_minus_h
        logs = log_weights + deviance / 2
        log_cpo[rows] = -log_sum_exp(logs)
        # Deleting a gross outlier can move sigma outside the quadrature's nodes.
        edges = special.softmax(logs, axis=1)[:, [0, -1]].max(axis=1)
        for row in rows[edges > _MAX_EDGE_MASS]:
            log_cpo[row] = _log_cpo_by_refitting(fit, row)
    return log_cpo, mean_loglike


def _log_cpo_by_refitting(fit: SemiConjugate, row: int) -> float:
    """Return the log marginal likelihood with the row, less that without it."""
    others = _without(fit.regression, row)
    sigma = Conjugate.of(others, fit.prior.on_sigma_alone()).error_sd
    refit = SemiConjugate.of(others, fit.prior.matched(sigma))
    # Each puts a density of 1 on its flat basis, which the row lengthens.
    log_jacobian = np.log1p(-np.sum(fit.flat_basis[row] ** 2)) / 2
    units = np.log(fit.regression.root_weights[row] / fit.radius)
    return fit.log_evidence - refit.log_evidence + log_jacobian - units


def _without(regression: Regression, row: int) -> Regression:
    """Refit the regression without one row."""
    others = regression.without(np.array([row]))
    # If the other rows fit exactly, their rounding error stands in for sigma.
    radius = max(others.radius, 1e-16 * regression.radius)
    return replace(others, radius=radius, is_exact=not radius, defect=regression.defect)
