"""The dependence between rows that the default's intervals allow for."""

from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.absorption import Factor
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.assumed_order import correlated_row_order, panel_units
from boxdiag.core.structure.dynamics import Dynamics
from boxdiag.core.structure.lagged_response import find_dynamics
from boxdiag.core.structure.row_order import time_order
from boxdiag.core.structure.time_order import TimeOrder, find_time_order
from boxdiag.core.structure.times import dates_in
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.correlations.lags import Lags
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.request import Request

_LEAST_RHO = 0.03  # a correlation that widens an interval, if it lasts for many rows


class Structure(NamedTuple):
    """Either clusters or one series, or neither.

    Attributes
    ----------
    groupings : dict
        Maps the name of each way of clustering to the rows' codes. They are crossed.
    order : (n,) integer array or None
        The rows in time order, unless they are sorted by the response.
    series : TimeOrder or None
    is_whitened : bool
        Whether that series is fitted by GLS.
    root_weights : (n,) array
        The fit's own.
    process : str
        What to call the errors, if they are whitened.
    lagged : (lags, rank) array
        The coefficients of any lagged responses in that series, in the fit's basis.
    has_first_lag : bool
        Whether one of them is the previous response.
    is_sorted : bool
        Whether neighbours are correlated, but only as in a sorted table.
    """

    groupings: dict[str, Array]
    order: Array | None
    series: TimeOrder | None
    is_whitened: bool
    root_weights: Array
    process: str
    lagged: Array
    has_first_lag: bool
    is_sorted: bool

    @classmethod
    def of(cls, model: ErrorModel, request: Request, resid: Array, kept: Array) -> Self:
        regression, correlation = model.pilot.base.regression, model.correlation
        groups, groupings = request.groups, _groupings(regression, request)
        neighbours = correlation.time_order if correlation else None
        dependence, is_sorted = request.dependence, False
        if dependence and dependence.kind.is_panel and not groupings:
            neighbours = None
        elif not (groupings or correlation):
            found = correlated_row_order(regression, resid, kept, None, _LEAST_RHO)
            neighbours, is_sorted = found
            if is_sorted and dependence and dependence.kind.rows == "series":
                neighbours = find_time_order(regression.used, None, None)
                is_sorted = False  # since the fit's HAC errors say that it is a series
        elif not correlation:
            with suppress(NotApplicable):
                neighbours = time_order(regression, request.order_by, groups)
        if neighbours and neighbours.n_groups > 1 and not groupings:
            units = panel_units(regression)
            assert units is not None
            groupings = {str(units.name): pd.factorize(units[regression.used])[0]}

        dates = dates_in(regression.labels)
        is_dated = dates is not None and dates.is_unique
        has_order = request.order_by is not None or is_dated
        series = None if groupings else neighbours
        has_sandwich = dependence and dependence.covariance
        dynamics = series and find_dynamics(regression, series)
        has_first_lag = bool(series and dynamics and _has_first_lag(dynamics, series))
        # GLS could pass that lag's persistence to the errors.
        is_plain = has_sandwich or has_first_lag
        is_whitened = bool(correlation and series and has_order and not is_plain)
        order = neighbours.order if neighbours else None
        process = "autoregressive" if isinstance(correlation, Lags) else "AR(1)"
        lagged = model.pilot.base.to_params[dynamics.columns if dynamics else []]
        root_weights = regression.root_weights
        fields = is_whitened, root_weights, process, lagged, has_first_lag, is_sorted
        return cls(groupings, order, series, *fields)


def _has_first_lag(dynamics: Dynamics, series: TimeOrder) -> bool:
    is_forwards = dynamics.neighbours.order[0] == series.order[0]
    return bool(is_forwards and any(lag.steps == 1 for lag in dynamics.lags))


def _groupings(regression: Regression, request: Request) -> dict[str, Array]:
    """The user's groups and the fit's clusters, less any that lie within another.

    The outer clusters allow for all that the inner ones would.
    """
    found, dependence = {}, request.dependence
    for name, groups in request.groupings.items():
        found[name] = pd.factorize(groups[regression.used])[0]
    for i, codes in enumerate(dependence.clusters if dependence else ()):
        if not any(np.array_equal(codes, other) for other in found.values()):
            found[f"the fit's {'second ' * i}clusters"] = codes
    factors = [
        Factor(k, pd.RangeIndex(x.max() + 1), x) for k, x in found.items() if x.any()
    ]
    return {
        x.name: x.codes
        for x in factors
        if not any(x.is_within(y.codes) for y in factors if y is not x)
    }
