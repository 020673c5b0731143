"""What the user has asked a posterior to allow for."""

from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.covariance.cov_types import Dependence
from boxdiag.estimation.model.departures import CORRELATIONS, DISTRIBUTIONS


@dataclass(frozen=True, eq=False)
class Request:
    """The checked arguments of ``robust_posterior``.

    Attributes
    ----------
    probs : dict
        Each departure's prior probability: 1 if it was named, and 0 if ruled out.
    order_by, groups : pandas.Series or None
        The times and the units of the series, for every row that was given.
    variance, groupings, coords : dict
        The user's other columns, likewise, by name.
    slopes : list of int
        The columns whose slopes vary over the first grouping; empty for all that can.
    lags : list of int or None
    limits : (float, float) or None
    share, kappa : float or None
        Of the outliers; or the share of wrong signs, if no row can be an outlier.
    trusted : (n,) boolean array or None
        The rows that count and cannot be outliers.
    max_bad : int or None
        The most outliers in any set of Box's sum.
    is_default : bool
        Whether the user named no departure, and so asked for what their fit estimates.
    needs_estimates : bool
        Whether the model's coefficients are reported. If only its probabilities are,
        of the departures and of the rows, far fewer draws serve.
    dependence : Dependence or None
        What the fit's robust standard errors allow for.
    """

    probs: dict[str, float]
    order_by: pd.Series | None = None
    groups: pd.Series | None = None
    variance: dict[str, pd.Series] = field(default_factory=dict)
    shift: float = 0.0
    share: float | None = None
    kappa: float | None = None
    trusted: Array | None = None
    max_bad: int | None = None
    is_default: bool = False
    dependence: Dependence | None = None
    groupings: dict[str, pd.Series] = field(default_factory=dict)
    coords: dict[str, pd.Series] = field(default_factory=dict)
    slopes: list[int] = field(default_factory=list)
    lags: list[int] | None = None
    limits: tuple[float, float] | None = None
    needs_estimates: bool = True

    @property
    def is_open(self) -> bool:
        """Whether the user left the choice of some departures to the data."""
        return any(0 < prob < 1 for prob in self.probs.values())

    @property
    def is_serial(self) -> bool:
        """Whether the rows are known to form series."""
        return bool(self.probs.keys() & CORRELATIONS)

    def is_named(self, departure: str) -> bool:
        return self.probs.get(departure) == 1

    def is_only(self, departure: str) -> bool:
        return self.probs.keys() == {departure}

    def without(self, departure: str) -> Self:
        """Rule out this departure, and any unnamed distribution that could mimic it.

        The default keeps its outliers, or a gross error's effect would pass for skew's.
        """
        rivals = DISTRIBUTIONS if departure in DISTRIBUTIONS else ()
        spared = "outlier" if self.is_default else None
        left_out = [
            departure,
            *["slopes"] * (departure == "cluster" and "slopes" in self.probs),
        ]
        left_out += [x for x in rivals if not self.is_named(x) and x != spared]
        probs = self.probs | dict.fromkeys(left_out, 0.0)
        share = None if departure == "outlier" else self.share
        return replace(self, probs=probs, share=share)
