"""Bad rows as one discrepancy among others.

A bad row's error takes the place of the one that it would have had. So in a series it
is a bad observation, and its good neighbours are linked across it.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.discrepancies.base import Discrepancy, Switch
from boxdiag.estimation.rows.laws import LOG_ROOT_2PI
from boxdiag.estimation.rows.learnt import (
    LEAST_KAPPA,
    SHIFT_CHANCE,
    WILD_RATE,
    WILD_SHAPE,
    Model,
)
from boxdiag.estimation.rows.search import CUT
from boxdiag.estimation.rows.share import Share

KINDS = {"scattered": 0, "shifted up": 1, "shifted down": -1}
_MOST_KAPPA = 1000 * LEAST_KAPPA  # beyond which a row is wild
_LOG_WILD = np.log(special.poch(WILD_SHAPE, 0.5) * WILD_RATE**WILD_SHAPE) - LOG_ROOT_2PI
_NEVER = 200  # a fall in the log density that rules a row out


class BadLaw(NamedTuple):
    """The law of a bad row's error over sigma. The arrays are columns of states."""

    share: Array
    shift: Array
    spread: Array
    rows: "BadRows"

    def log_chances(self, errors: Array) -> tuple[Array, Array]:
        """Of being good; and of being bad, and then having this error."""
        ordinary, wild = self._parts(errors)
        if wild is not None:
            ordinary = np.log(np.exp(np.maximum(ordinary, -_NEVER)) + np.exp(wild))
        good = np.log1p(-self.share) + np.log1p(-self.rows.wild_chance)
        if (alone := self.rows.alone).any():
            ordinary[:, alone] = -_NEVER - errors[:, alone] ** 2
            good = good * ~alone
        return good, ordinary

    def given(self, errors: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw which bad rows are wild, and return each one's mean and SD."""
        mean, sd = (np.tile(x, errors.shape[1]) for x in (self.shift, self.spread))
        ordinary, wild = self._parts(errors)
        if wild is not None:
            is_wild = wild - ordinary > rng.logistic(size=errors.shape)
            rate = WILD_RATE + errors[is_wild] ** 2 / 2
            mean[is_wild] = 0
            sd[is_wild] = (rng.gamma(WILD_SHAPE + 0.5, 1 / rate) + 1e-300) ** -0.5
        return mean, sd

    def _parts(self, errors: Array) -> tuple[Array, Array | None]:
        z, chance = (errors - self.shift) / self.spread, self.rows.wild_chance
        constant = np.log(self.share * (1 - chance) / self.spread) - LOG_ROOT_2PI
        ordinary = constant - 0.5 * z * z
        if self.rows.codes.any():
            ordinary[np.ix_(self.shift[:, 0] != 0, self.rows.codes)] = -np.inf
        if not chance:
            return ordinary, None
        fall = (WILD_SHAPE + 0.5) * np.log(WILD_RATE + 0.5 * errors * errors)
        return ordinary, np.log(chance) + _LOG_WILD - fall


@dataclass(frozen=True, eq=False)
class BadRows(Discrepancy):
    """The learnt model's rows, or Box's if `kappa` is stated, with the same priors.

    Attributes
    ----------
    share, kappa : float or None
        If they are stated.
    alone, codes : (n,) boolean arrays
        The rows that cannot be bad, and those that cannot be shifted.
    """

    share: float | None
    kappa: float | None
    can_shift: bool
    wild_chance: float
    alone: Array
    codes: Array
    is_nested: ClassVar = False
    per_row: ClassVar = ("alone", "codes")

    @classmethod
    def of(cls, model: Model, chance: float) -> Self:
        alone, codes = np.zeros((2, model.base.nobs), dtype=bool)
        alone[model.alone], codes[model.codes] = True, True
        own = model.alpha, model.kappa, model.can_shift, model.wild_chance
        return cls(chance, *own, alone, codes)

    @property
    def switches(self) -> list[Switch]:
        width = (self.share is None) + (self.kappa is None)
        kinds = [*KINDS][: 3 if self.can_shift else 1]
        return [Switch("outlier", kind, width) for kind in kinds]

    def log_prior(self, on: Array) -> Array:
        shares = [1 - SHIFT_CHANCE, SHIFT_CHANCE / 2, SHIFT_CHANCE / 2]
        return self._one_of(on, np.array(shares if self.can_shift else [1.0]))

    def law(self, x: Array, on: Array) -> BadLaw:
        """For states that have bad rows."""
        # Only the kind that is on has variables that are not zero.
        x = x.reshape(len(on), on.shape[1], x.shape[1] // on.shape[1]).sum(axis=1)
        ones = np.ones((len(on), 1))
        share = Share.quantile(x[:, :1]) if self.share is None else self.share * ones
        if self.kappa is None:
            floor = LEAST_KAPPA / _MOST_KAPPA
            kappa = LEAST_KAPPA / (floor + (1 - floor) * special.ndtr(-x[:, -1:]))
        else:
            kappa = self.kappa * ones
        direction = (on @ np.array([*KINDS.values()])[: on.shape[1]])[:, None]
        return BadLaw(share, direction * kappa, kappa ** (direction == 0), self)

    def start(self, kind: int, errors: Array) -> Array:
        """The variables of one kind that would suit the rows that are far out."""
        direction = [*KINDS.values()][kind]
        along = direction * errors if direction else np.abs(errors)
        far, x = along[along > CUT], []
        if self.share is None:
            share = min((len(far) + 0.5) / len(errors), 0.4)
            x.append(Share.standard(share))
        if self.kappa is None:
            size = np.median(far) * (1 if direction else 1.4) if len(far) else 0
            kappa = np.clip(size, 1.2 * LEAST_KAPPA, _MOST_KAPPA / 2)
            x.append(-special.ndtri(LEAST_KAPPA / kappa - LEAST_KAPPA / _MOST_KAPPA))
        return np.array(x)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {"outlier": self.law(x, on).share[:, 0]}
