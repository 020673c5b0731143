"""What a fit's covariance type says of its errors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, RegressionResults

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.dependence import Dependence, t_factor
from boxdiag.core.regression import Regression

_CLASSICAL = ("nonrobust", "fixed scale", "fixed_scale")
_SETTINGS = ("maxlags", "weights_func", "use_correction")
_COLUMNS = ("groups", "time")
_FEWEST_BLOCKS = 8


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
    if not kind.startswith("cluster"):
        blocks = _blocks(kind, options, fit.nobs)
        return Dependence(kind, partial(_covariance, kind, options), None, (blocks,))
    sets = options["groups"].reshape(fit.nobs, -1).T
    # The jackknifed kinds would refit the stand-in.
    covariance = partial(_covariance, "cluster", options)
    return Dependence(
        kind, covariance, sets[0], tuple(pd.factorize(x)[0] for x in sets)
    )


def _blocks(kind: str, options: dict[str, Any], n: int) -> Array:
    """Runs of time that are long beside the lags, and about as many as long."""
    times = options["time"] if kind.lower().endswith("groupsum") else np.arange(n)
    steps = np.unique(times, return_inverse=True)[1]
    length = max(2 * (options.get("maxlags", 0) + 1), np.sqrt(count := steps.max() + 1))
    return steps * min(max(round(count / length), _FEWEST_BLOCKS), count) // count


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
