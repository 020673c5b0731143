"""Reading of a fit's ``cov_type`` and ``cov_kwds``."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, RegressionResults

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.covariance.cluster_robust import ClusterSandwich
from boxdiag.core.covariance.cov_types import (
    FIXED_SCALE,
    CovType,
    Dependence,
    cov_type_named,
)
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.validation import LARGEST, SMALLEST, number
from boxdiag.wording import caution

_SETTINGS = {"maxlags", "weights_func", "use_correction"}
COLUMNS = ("groups", "time")  # the options that have a value for each row
_MIN_BLOCKS = 8


def cov_type_of(results: Any) -> CovType:
    """Return the fit's covariance type. A Bayesian fit counts as classical."""
    return cov_type_named(getattr(results, "cov_type", "nonrobust"))


def known_sigma(results: Any, fit: Regression) -> PriorRows | None:
    """Return a fixed scale as a prior: sigma known, and flat coefficients."""
    if cov_type_of(results) != FIXED_SCALE:
        return None
    remedy = "It is the errors' known variance, so give a positive number."
    scale = number("scale", results.cov_kwds["scale"], SMALLEST, LARGEST, remedy)
    known = PriorRows.flat(len(fit.names), scale**0.5, np.inf)
    return replace(known, is_fixed_scale=True)


def dependence_of(results: Any, fit: Regression) -> Dependence | None:
    """Describe the fit's sandwich covariance, or return None if it has none."""
    kind = cov_type_of(results)
    if kind.rows in ("", "independent"):
        return Dependence(kind, None) if kind.rows else None
    options = _options(results, fit)
    order, arranged = arrange(kind, options)
    covariance = partial(_covariance, results.cov_type, arranged, order)
    if kind.rows == "clusters":
        sets = tuple(arranged["groups"].reshape(fit.nobs, -1).T)
        if kind.is_jackknife:
            covariance = partial(_jackknife, *sets)
        labels = options["groups"].reshape(fit.nobs, -1)[:, 0]
        return Dependence(kind, covariance, min(map(np.max, sets)), labels, sets)

    blocks = np.empty(fit.nobs, dtype=int)
    blocks[order] = _blocks(kind, arranged, fit.nobs)
    if not kind.is_panel:
        return Dependence(kind, covariance, blocks=(blocks,))
    df = len(np.unique(arranged["time"] if kind.rows == "periods" else blocks)) - 1
    panel = tuple(map(fit.to_input_rows, _panel(*map(options.get, COLUMNS))))
    return Dependence(kind, covariance, df, None, (blocks,), panel)


def _options(results: Any, fit: Regression) -> dict[str, Any]:
    options = {name: x for name, x in results.cov_kwds.items() if name in _SETTINGS}
    for name in COLUMNS:
        if (column := results.cov_kwds.get(name)) is not None:
            column = np.asarray(column)
            # statsmodels' fits keep the rows that have no weight.
            is_whole = len(column) == fit.nobs
            options[name] = column if is_whole else column[results.model.weights > 0]
    return options


def cov_options(results: Any, fit: Regression, rows: Array | slice) -> dict[str, Any]:
    """Return the arguments of ``fit`` that give some rows the same covariance type."""
    kind, options = cov_type_of(results), _options(results, fit)
    options |= {name: options[name][rows] for name in COLUMNS if name in options}
    if kind == FIXED_SCALE:
        options["scale"] = results.cov_kwds["scale"]
    elif kind.rows == "clusters" or kind.is_panel:
        options["df_correction"] = results.cov_kwds["adjust_df"]
    return {"cov_type": results.cov_type, "cov_kwds": options, "use_t": results.use_t}


def _panel(units: Any, times: Any) -> tuple[Array, ...]:
    """Return the times and the units, or () if times alone do not show the units."""
    if times is None:
        times = pd.Series(units).groupby(units).cumcount()
    times = _codes("time", times, sort=True)
    if units is not None:
        return times, units
    steps = np.diff(times)
    is_stacked = steps.all() and np.mean(steps < 0) <= 1 / 2
    return (times, np.r_[0, np.cumsum(steps < 0)]) if is_stacked else ()


def arrange(
    kind: CovType, options: dict[str, Any]
) -> tuple[Array | slice, dict[str, Any]]:
    """Return the row order and the options that statsmodels reads correctly.

    It needs a panel's units stacked, and groups and times as small whole numbers.
    """
    options = dict(options)
    order: Array | slice = np.s_[:]
    groups, time = (options.get(name) for name in COLUMNS)
    if groups is not None:
        sets = np.reshape(groups, (len(groups), -1)).T
        codes = [_codes("groups", x, sort=False) for x in sets]
        groups = options["groups"] = np.column_stack(codes).squeeze()
    # It keeps the gaps in such times, and numbers any others as they first appear.
    if time is not None and not (
        time.dtype.kind in "iu" and 0 <= time.min() <= time.max() <= 2 * len(time)
    ):
        time = options["time"] = _codes("time", time, sort=True)
    if kind.rows == "units" and groups is not None:
        order = np.lexsort([groups] if time is None else [time, groups])
        options |= {"groups": groups[order], "time": None}
    elif kind.rows == "units" and time is not None:
        if not (panel := _panel(None, time)):
            raise ValueError(
                "With time alone, cov_type='hac-panel' needs each unit's rows together "
                "and in time order, and these are not. Add groups to cov_kwds."
            )
        options["groups"] = panel[1]
    return order, options


def _codes(option: str, values: Array, sort: bool) -> Array:
    codes = pd.factorize(values, sort=sort)[0]
    if missing := np.count_nonzero(codes < 0):
        raise ValueError(
            f"The {option} in cov_kwds is missing in {missing:,} of the fitted rows. "
            "Fill it in, or drop those rows."
        )
    return codes


def _jackknife(codes: Array, basis: Array, influence: Array) -> Array:
    """Return the CR3 covariance, with no refitting."""
    return ClusterSandwich(basis, codes, np.arange(len(basis))).covariance(influence, 1)


def _blocks(kind: CovType, options: dict[str, Any], n: int) -> Array:
    """Cut each series into about sqrt(n) blocks that are long beside the lags."""
    times = options["time"] if kind.rows == "periods" else np.arange(n)
    steps = np.unique(times, return_inverse=True)[1]
    # An automatic lag is never as long as half the root of the count.
    count, lags = steps.max() + 1, options["maxlags"] or 0
    length = max(2 * (lags + 1), np.sqrt(count))
    if kind.rows == "units":
        sizes = np.bincount(units := options["groups"])
        parts = np.round(sizes / length).clip(1).astype(int)
        within = steps - (sizes.cumsum() - sizes)[units]
        return (parts.cumsum() - parts)[units] + within * parts[units] // sizes[units]
    return steps * min(max(round(count / length), _MIN_BLOCKS), count) // count


def _covariance(
    name: str,
    options: dict[str, Any],
    order: Array | slice,
    basis: Array,
    influence: Array,
) -> Array:
    """Return the covariance of the influences' sum, as statsmodels computes it."""
    n, rank = basis.shape
    # In this stand-in for a fit, each row's score is its influence.
    model = OLS(np.ones(n), influence[order], hasconst=False)
    model.df_model, model.df_resid = rank, n - rank
    results = RegressionResults(model, np.zeros(rank), np.eye(rank))
    return results.get_robustcov_results(name, **options).cov_params()


def classical(
    fit: Conjugate, dependence: Dependence | None, advice: str = ""
) -> Conjugate:
    """Add a caution to the fit, for tables that ignore its robust standard errors."""
    if not dependence:
        return fit
    finding = (
        f"The fit has {dependence.kind.label} standard errors, but this table concerns "
        "the classical model, with independent errors of equal variance."
    )
    about = fit.regression.about.noting(caution(finding, advice))
    return replace(fit, regression=replace(fit.regression, about=about))
