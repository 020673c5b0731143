"""How well the other rows predict each row, with no refitting."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate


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
        log_cpo = stats.t.logpdf(t, others.df) - np.log(variance / room) / 2
        misfit = resid**2 / fit.sigma.estimate(fit.ssr) + 1 - room
        mean_loglike = -(np.log(2 * np.pi) + fit.sigma.mean_log(fit.ssr) + misfit) / 2
        units = np.log(fit.regression.root_weights / fit.radius)
        return cls(ssr, t, log_cpo + units, mean_loglike - log_cpo)
