"""The dependence between rows that the default's intervals allow for."""

from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.assumed_order import alike_neighbours, units_of
from boxdiag.core.structure.row_order import time_order
from boxdiag.core.structure.time_order import Neighbours
from boxdiag.core.structure.times import dates_in
from boxdiag.core.validation import NotApplicable
from boxdiag.estimation.model.compose import Request
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.density import ErrorModel

_NOTICEABLE = 0.03  # a correlation that widens an interval, if it lasts for many rows


class Structure(NamedTuple):
    """Either clusters or one series, or neither.

    Attributes
    ----------
    groupings : dict
        Maps the name of each way of clustering to the rows' codes.
    order : (n,) integer array or None
        The rows in time order, unless they are sorted by the response.
    series : Neighbours or None
    is_whitened : bool
        Whether the user gave that series, which then moves the estimates.
    root_weights : (n,) array
        The fit's own.
    """

    groupings: dict[str, Array]
    order: Array | None
    series: Neighbours | None
    is_whitened: bool
    root_weights: Array

    @classmethod
    def of(cls, model: ErrorModel, request: Request, resid: Array, kept: Array) -> Self:
        regression, serial = model.pilot.base.regression, model.find(Serial)
        groups, groupings = request.groups, _groupings(regression, request)
        neighbours = serial.neighbours if serial else None
        asked = request.dependence
        if asked and asked.kind.is_panel and not groupings:
            neighbours = None
        elif not (groupings or serial):
            neighbours = alike_neighbours(regression, resid, kept, None, _NOTICEABLE)
        elif not serial:
            with suppress(NotApplicable):
                neighbours = time_order(regression, request.order_by, groups)
        if neighbours and neighbours.n_groups > 1 and not groupings:
            units = units_of(regression)
            assert units is not None
            groupings = {str(units.name): pd.factorize(units[regression.used])[0]}

        dates = dates_in(regression.labels)
        is_told = request.order_by is not None or (
            dates is not None and dates.is_unique
        )
        series = None if groupings else neighbours
        is_whitened = bool(serial and series and is_told) and not (
            asked and asked.covariance
        )
        order = neighbours.order if neighbours else None
        return cls(groupings, order, series, is_whitened, regression.root_weights)


def _groupings(regression: Regression, request: Request) -> dict[str, Array]:
    """The user's groups and the fit's clusters, less any that repeat another."""
    found, asked = {}, request.dependence
    if (groups := request.groups) is not None:
        name = "group" if groups.name is None else str(groups.name)
        found[name] = pd.factorize(groups[regression.used])[0]
    for i, codes in enumerate(asked.clusters if asked else ()):
        if not any(np.array_equal(codes, other) for other in found.values()):
            found[f"the fit's {'second ' * i}clusters"] = codes
    return {name: codes for name, codes in found.items() if codes.any()}
