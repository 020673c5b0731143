"""What a fit's covariance type says of its errors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, RegressionResults

from boxdiag.core.arrays import Array
from boxdiag.core.clusters import Clusters
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.dependence import Dependence
from boxdiag.core.regression import Regression

_CLASSICAL = ("nonrobust", "fixed scale", "fixed_scale")
_SETTINGS = ("maxlags", "weights_func", "use_correction")
_COLUMNS = ("groups", "time")
_JACKKNIFES = ("cluster-crv3", "cluster-jk")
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
        units = options.get("groups", options.get("time"))
        df = np.inf if units is None else len(np.unique(units)) - 1
        blocks = _blocks(kind, options, fit.nobs)
        return Dependence(
            kind, partial(_covariance, kind, options), df, None, (blocks,)
        )
    sets = options["groups"].reshape(fit.nobs, -1).T
    codes = tuple(pd.factorize(x)[0] for x in sets)
    covariance = partial(_covariance, "cluster", options)
    if kind in _JACKKNIFES:
        covariance = partial(_jackknife, codes)
    return Dependence(kind, covariance, min(map(np.max, codes)), sets[0], codes)


def _jackknife(sets: tuple[Array, ...], basis: Array, influence: Array) -> Array:
    """CR3, with no refitting. For two sets of clusters, the sum of theirs."""
    rows = np.arange(len(basis))
    covs = [Clusters(basis, codes, rows).covariance(influence, 1) for codes in sets]
    return np.sum(covs, axis=0)


def _blocks(kind: str, options: dict[str, Any], n: int) -> Array:
    """Runs of time that are long beside the lags, and about as many as long."""
    times = options["time"] if kind.lower().endswith("groupsum") else np.arange(n)
    steps = np.unique(times, return_inverse=True)[1]
    length = max(2 * (options.get("maxlags", 0) + 1), np.sqrt(count := steps.max() + 1))
    return steps * min(max(round(count / length), _FEWEST_BLOCKS), count) // count


def _covariance(
    kind: str, options: dict[str, Any], basis: Array, influence: Array
) -> Array:
    """That of the influences' sum, by statsmodels and with its corrections."""
    n, rank = basis.shape
    # In this stand-in for a fit, each row's score is its influence.
    model = OLS(np.ones(n), influence, hasconst=False)
    model.df_model, model.df_resid = rank, n - rank
    results = RegressionResults(model, np.zeros(rank), np.eye(rank))
    return results.get_robustcov_results(kind, **options).cov_params()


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
