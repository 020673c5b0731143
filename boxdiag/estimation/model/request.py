"""What the user has asked a posterior to allow for."""

from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.covariance.cov_types import Dependence
from boxdiag.estimation.model.faults import CORRELATIONS, DISTRIBUTIONS


@dataclass(frozen=True, eq=False)
class Request:
    """The checked arguments of ``robust_posterior``.

    Attributes
    ----------
    probs : dict
        Each fault's prior probability; 1 for one that was named, and 0 if ruled out.
    order_by, groups, variance
        The user's columns, each with an entry for every row that was given.
    share, kappa : float or None
        Of the outliers; or the share of wrong signs, if no row can be an outlier.
    trusted : (n,) boolean array or None
        The rows that count and cannot be outliers.
    max_bad : int or None
        The most outliers in any set of Box's sum.
    is_default : bool
        Whether the user named no fault, and so asked for what their fit estimates.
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

    @property
    def is_open(self) -> bool:
        """Whether the user left the choice of some faults to the data."""
        return any(0 < prob < 1 for prob in self.probs.values())

    @property
    def is_serial(self) -> bool:
        """Whether the rows are known to form series."""
        return bool(self.probs.keys() & CORRELATIONS)

    def is_named(self, fault: str) -> bool:
        return self.probs.get(fault) == 1

    def is_only(self, fault: str) -> bool:
        return self.probs.keys() == {fault}

    def without(self, fault: str) -> Self:
        """Rule out this fault, and any unnamed distribution that could replace it."""
        rivals = DISTRIBUTIONS if fault in DISTRIBUTIONS else ()
        left_out = [fault, *(x for x in rivals if not self.is_named(x))]
        probs = self.probs | dict.fromkeys(left_out, 0.0)
        share = None if fault == "outlier" else self.share
        return replace(self, probs=probs, share=share)
