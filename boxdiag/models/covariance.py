"""What a fit's covariance type says of its errors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from statsmodels.regression.linear_model import OLS, RegressionResults

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.dependence import Dependence, t_factor
from boxdiag.core.regression import Regression

_CLASSICAL = ("nonrobust", "fixed scale", "fixed_scale")
_SETTINGS = ("maxlags", "weights_func", "use_correction")
_COLUMNS = ("groups", "time")


def dependence_of(results: Any, fit: Regression) -> Dependence | None:
    """None for classical standard errors."""
    if (kind := getattr(results, "cov_type", "nonrobust")) in _CLASSICAL:
        return None
    if kind.upper().startswith("HC"):
        return Dependence(kind, None)
    given = {name: x for name, x in results.cov_kwds.items() if x is not None}
    options = {name: given[name] for name in _SETTINGS if name in given}
    for name in given.keys() & _COLUMNS:
        column = np.asarray(given[name])
        # statsmodels' own fits keep the rows that have no weight.
        is_whole = len(column) == fit.nobs
        options[name] = column if is_whole else column[results.model.weights > 0]
    # The jackknifed kinds would refit the stand-in.
    own = "cluster" if kind.startswith("cluster") else kind
    groups = options["groups"].reshape(fit.nobs, -1)[:, 0] if own == "cluster" else None
    return Dependence(kind, partial(_covariance, own, options), groups)


def _covariance(kind: str, options: dict[str, Any], influence: Array) -> Array:
    """That of the influences' sum, by statsmodels and with its corrections."""
    n, rank = influence.shape
    # In this stand-in for a fit, each row's score is its influence.
    model = OLS(np.ones(n), influence, hasconst=False)
    model.df_model, model.df_resid = rank, n - rank
    results = RegressionResults(model, np.zeros(rank), np.eye(rank))
    results = results.get_robustcov_results(kind, **options)
    return results.cov_params() * t_factor(
        getattr(results, "df_resid_inference", np.inf)
    )


def classical(
    fit: Conjugate, dependence: Dependence | None, advice: str = ""
) -> Conjugate:
    """The fit, with a note for the tables that take no account of robust errors."""
    if not dependence:
        return fit
    about = fit.regression.about.noting(
        f"The fit has {dependence.kind} standard errors, but this table concerns the "
        f"classical model, with independent errors of equal variance.{advice}"
    )
    return replace(fit, regression=replace(fit.regression, about=about))
