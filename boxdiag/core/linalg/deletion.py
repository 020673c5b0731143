"""How well the other rows predict each row, with little or no refitting."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import TINY, Array, batches, log_sum_exp
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.semiconjugate import SemiConjugate
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.solve import solve

_AT_THE_EDGE = 1e-6  # the mass at a last node that shows more beyond it


@dataclass(frozen=True, eq=False)
class Deletion:
    """One entry for each row; NaN where the others cannot predict it.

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
        resid, others = fit.resid, fit.sigma.with_more(-1)
        if others.df <= 0:
            return cls(*np.full((4, fit.nobs), np.nan))
        room = np.where(fit.room > 0, fit.room, np.nan)
        ssr = fit.ssr - resid**2 / room
        # There the subtraction loses its digits.
        for i in np.flatnonzero(ssr < 1e-4 * fit.ssr):
            shift = fit.basis[i] * (-resid[i] / room[i])
            rest = np.delete(resid - fit.basis @ shift, i)
            ssr[i] = max(rest @ rest + fit.prior_ssr(shift), 1e-32)

        variance = others.estimate(ssr)
        t = resid / np.sqrt(variance * room)
        # These two densities are of the whitened response, in units of the radius.
        if isinstance(fit, SemiConjugate):
            log_cpo, mean_loglike = _over_sigma(fit)
        else:
            log_cpo = stats.t.logpdf(t, others.df) - np.log(variance / room) / 2
            misfit = resid**2 / fit.sigma.estimate(fit.ssr) + 1 - room
            log_variance = np.log(2 * np.pi) + fit.sigma.mean_log(fit.ssr)
            mean_loglike = -(log_variance + misfit) / 2
        units = np.log(fit.regression.root_weights / fit.radius)
        return cls(ssr, t, log_cpo + units, mean_loglike - log_cpo)


def _over_sigma(fit: SemiConjugate) -> tuple[Array, Array]:
    """The same two densities, by quadrature: 1 / CPO is the mean of 1 / CPO(sigma)."""
    log_cpo, mean_loglike = np.full((2, fit.nobs), np.nan)
    if fit.sigma.df - len(fit.gaps) <= 1 and not fit.sigma.prior_df:
        return log_cpo, mean_loglike  # the other rows leave sigma's posterior improper
    rule, mixture = fit.over_sigma, fit.mixture
    variances, tested = np.exp(rule.log_variances), np.flatnonzero(fit.room > 0)
    lost = 1 - mixture.scales**2 / variances[:, None]
    normal = np.log(2 * np.pi * variances)
    log_weights = np.log(rule.weights.clip(TINY))
    for batch in batches(len(tested), len(variances) + fit.rank):
        rows = tested[batch]
        x = fit.basis[rows] @ rule.axes
        squares = (fit.resid[rows, None] - x @ mixture.shifts.T) ** 2 / variances
        room = np.maximum(fit.room[rows, None] + x**2 @ lost.T, TINY)
        mean_loglike[rows] = -(normal + squares + 1 - room) @ rule.weights / 2
        logs = log_weights + (normal - np.log(room) + squares / room) / 2
        log_cpo[rows] = -log_sum_exp(logs)
        # Without a wild row, sigma lies beyond the nodes that served with it.
        edges = special.softmax(logs, axis=1)[:, [0, -1]].max(axis=1)
        for row in rows[edges > _AT_THE_EDGE]:
            log_cpo[row] = _by_refitting(fit, row)
    return log_cpo, mean_loglike


def _by_refitting(fit: SemiConjugate, row: int) -> float:
    """The log marginal likelihood with the row, less that without it."""
    others = _without(fit.regression, row)
    sigma = Conjugate.of(others, fit.prior.on_sigma_alone()).error_sd
    refit = SemiConjugate.of(others, fit.prior.matched(sigma))
    # Each puts a density of 1 on its own flat basis, which the row lengthens.
    stretch = np.log1p(-np.sum(fit.flat_basis[row] ** 2)) / 2
    units = np.log(fit.regression.root_weights[row] / fit.radius)
    return fit.log_evidence - refit.log_evidence + stretch - units


def _without(regression: Regression, row: int) -> Regression:
    design = regression.basis @ regression.coordinates
    design, response, root = (
        np.delete(x, row, axis=0)
        for x in (design, regression.response, regression.root_weights)
    )
    solution = solve(design / root[:, None], response, root**2)
    # If the other rows fit exactly, their rounding error stands in for sigma.
    radius = max(solution.radius, 1e-16 * regression.radius)
    solution = replace(solution, radius=radius, is_exact=not radius)
    return replace(regression, **vars(solution), response=response, root_weights=root)
