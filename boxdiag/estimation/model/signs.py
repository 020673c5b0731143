"""A response that was recorded with the wrong sign (Barnard's case, Box's 4.5)."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.constraints import unit_leverage_rows
from boxdiag.estimation.model.discrepancy import Discrepancy, Indicator
from boxdiag.estimation.model.outlier_prior import share_at
from boxdiag.estimation.model.pilot import Pilot


@dataclass(frozen=True, eq=False)
class WrongSigns(Discrepancy):
    """Each row's sign is wrong with one probability, which is `stated` or learnt.

    Which rows those are is part of the model's state.

    Attributes
    ----------
    changes : (n,) array
        What putting a row's sign right adds to its residual.
    """

    stated: float | None
    changes: Array
    is_nested: ClassVar = False
    links_rows: ClassVar = True  # through the state
    per_row: ClassVar = ("changes",)

    @classmethod
    def of(cls, pilot: Pilot, prob: float, stated: float | None) -> Self:
        regression = pilot.base.regression
        weighted = regression.response * regression.root_weights
        weighted[unit_leverage_rows(pilot.base)] = 0  # whose signs no data could judge
        return cls(prob, stated, -2 * weighted / pilot.unit)

    @property
    def indicators(self) -> list[Indicator]:
        return [Indicator("sign", width=int(self.stated is None))]

    def share(self, x: Array) -> Array:
        if self.stated is None:
            return share_at(x[:, 0])
        return np.full(len(x), self.stated)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {"sign": self.share(x)}
