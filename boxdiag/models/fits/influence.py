"""statsmodels' influence measures, without a refit for each row."""

from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.stats import outliers_influence

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.solve import Solution, solve

# A deletion formula that leaves less than this share has lost too many digits.
_CANCELLATION_TOL = 1e-6


class OLSInfluence(outliers_influence.OLSInfluence):
    """Influence measures by the case-deletion formulas.

    With residual e, leverage h and regressors x, leaving out a row takes
    ``e^2 / (1 - h)`` off the sum of squares and ``(X'X)^-1 x e / (1 - h)`` off the
    coefficients, and divides the determinant of ``(X'X)^-1`` by ``1 - h``.
    """

    def __init__(self, results: Any, regression: Regression) -> None:
        super().__init__(results)
        self._regression = regression
        self.k_vars += regression.full_rank - regression.rank
        if regression.absorbed:
            self._cache = {"hat_matrix_diag": regression.leverage}

    @property
    def params_not_obsi(self) -> Array:
        return self._leave_one_out[0]

    @property
    def sigma2_not_obsi(self) -> Array:
        return self._leave_one_out[1]

    @property
    def det_cov_params_not_obsi(self) -> Array:
        _, variance, log_det = self._leave_one_out
        with np.errstate(divide="ignore"):  # the other rows may fit exactly
            return np.exp(self.k_vars * np.log(variance) + log_det)

    @cached_property
    def _leave_one_out(self) -> tuple[Array, Array, Array]:
        """The coefficients, the variance and log det (X'X)^-1, for each row."""
        fit, results = self._regression, self.results
        one_minus_h = np.maximum(1 - fit.leverage, _CANCELLATION_TOL)
        press = fit.radius * fit.direction / one_minus_h
        params = results.params - results.model.pinv_wexog.T * press[:, None]
        share = 1 - fit.direction**2 / one_minus_h
        ssr, df = fit.radius**2 * share, np.full(fit.nobs, fit.df_resid - 1.0)
        full_log_det = np.linalg.slogdet(results.normalized_cov_params)[1]
        log_det = full_log_det - np.log(one_minus_h)
        types = [*[self.exog.dtype] * len(fit.params), self.endog.dtype]
        is_imprecise = np.minimum(one_minus_h, share) <= _CANCELLATION_TOL
        if fit.absorbed:  # a level's only row changes nothing else
            is_lone = fit.absorbed.leverage > 1 - _CANCELLATION_TOL
            is_imprecise[is_lone], df[is_lone] = False, fit.df_resid
        for row in np.flatnonzero(is_imprecise):
            others = np.arange(fit.nobs) != row
            ones = np.ones(fit.nobs - 1)
            if fit.absorbed:
                refit: Solution = (rest := fit.without(np.array([row])))
                df[row] = rest.df_resid
            else:
                refit = solve(self.exog[others], self.endog[others], ones, types)
                df[row] = fit.nobs - 1 - refit.rank
            (params[row], to_params), ssr[row] = refit.minimum_norm(), refit.radius**2
            log_det[row] = np.linalg.slogdet(to_params @ to_params.T)[1]
        return params, ssr / df, log_det
