"""Bad rows as one discrepancy among others.

A bad row's error takes the place of the one that it would have had. So in a series it
is a bad observation, and its good neighbours are linked across it.

If each row of a cluster far out in the regressors paid for being bad by itself, a fit
that tilts to suit them would win at any n. So those rows may have a share of their own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.structure.ties import find_codes
from boxdiag.estimation.model.constraints import most_bad
from boxdiag.estimation.model.discrepancy import Discrepancy, Switch
from boxdiag.estimation.model.distributions import LOG_ROOT_2PI
from boxdiag.estimation.model.outlier_prior import (
    DIRECTIONS,
    LEAST_KAPPA,
    SHIFT_CHANCE,
    WILD_CONSTANT,
    WILD_RATE,
    WILD_SHAPE,
    Model,
)
from boxdiag.estimation.model.share import score_of, share_at
from boxdiag.estimation.model.trimmed_squares import CUT

_SD_PER_MEDIAN = 1.4  # of scattered errors' sizes
_FAR_CHANCE = 0.5  # that far rows have their own share, if some rows are bad
_MOST_SHARE, _MOST_FAR_SHARE = 0.4, 1 - 1e-12  # at a start; and to keep a log finite
_MOST_KAPPA = 1000 * LEAST_KAPPA  # beyond which a row is wild
_LOG_WILD = np.log(WILD_CONSTANT) - LOG_ROOT_2PI
_NEVER = 200  # a fall in the log density that rules a row out


class Kind(NamedTuple):
    """Which way bad rows lie, whether far rows have their own share, and its chance."""

    direction: int
    is_far: bool
    chance: float

    @property
    def name(self) -> str:
        return DIRECTIONS[self.direction] + (", far out" if self.is_far else "")

    @property
    def rival(self) -> str:
        """A shift that grew with a free variance function could follow any rows."""
        return "variance" if self.direction and not self.is_far else ""


class BadLaw(NamedTuple):
    """The law of a bad row's error over sigma. The arrays are columns of states."""

    share: Array
    far_share: Array
    shift: Array
    spread: Array
    rows: "BadRows"

    @property
    def mean_share(self) -> Array:
        return self.share + (self.far_share - self.share) * self.rows.far_fraction

    @property
    def margin(self) -> Array:
        """Kappa over the least that it may be."""
        return np.maximum(np.abs(self.shift), self.spread) / self.rows.least_kappa(
            self.share
        )

    def log_chances(self, errors: Array) -> tuple[Array, Array]:
        """Of being good; and of being bad, and then having this error."""
        ordinary, wild = self._parts(errors)
        if wild is not None:
            ordinary = np.log(np.exp(np.maximum(ordinary, -_NEVER)) + np.exp(wild))
        good = self._by_row(np.log1p(-self.share), np.log1p(-self.far_share))
        good = good + np.log1p(-self.rows.wild_chance)
        if (alone := self.rows.alone).any():
            ordinary[:, alone] = -_NEVER - errors[:, alone] ** 2
        return good, ordinary

    def log_mixture(self, errors: Array, log_good: Array) -> Array:
        """The density of independent rows, which wild ones keep from underflowing."""
        ordinary, wild = self._parts(errors)
        assert wild is not None
        total = self._by_row(1 - self.share, 1 - self.far_share)
        good = total * (1 - self.rows.wild_chance)
        total = _exp(log_good.copy()) * good
        total += _exp(ordinary)
        total += np.exp(wild, out=wild)
        np.log(total, out=total)
        if (alone := self.rows.alone).any():
            total[:, alone] = (log_good + np.log(good))[:, alone]
        return total

    def given(self, errors: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw which bad rows are wild, and return each one's mean and SD."""
        mean, sd = (np.tile(x, errors.shape[1]) for x in (self.shift, self.spread))
        ordinary, wild = self._parts(errors)
        if wild is not None:
            is_wild = wild - ordinary > rng.logistic(size=errors.shape)
            rate = WILD_RATE + errors[is_wild] ** 2 / 2
            mean[is_wild] = 0
            sd[is_wild] = (rng.gamma(WILD_SHAPE + 0.5, 1 / rate) + TINY) ** -0.5
        return mean, sd

    def prob_wild(self, errors: Array) -> Array:
        """For each row, if it is bad."""
        ordinary, wild = self._parts(errors)
        return 0 * errors if wild is None else special.expit(wild - ordinary)

    def _parts(self, errors: Array) -> tuple[Array, Array | None]:
        ordinary, chance = errors - self.shift, self.rows.wild_chance
        ordinary *= ordinary
        ordinary *= -0.5 / self.spread**2
        constant = np.log((1 - chance) / self.spread) - LOG_ROOT_2PI
        shares = np.log(self.share) + constant, np.log(self.far_share) + constant
        ordinary += self._by_row(*shares)
        if self.rows.codes.any():
            ordinary[np.ix_(self.shift[:, 0] != 0, self.rows.codes)] = -np.inf
        if not chance:
            return ordinary, None
        wild = errors * errors
        wild += 2 * WILD_RATE
        np.log(wild, out=wild)
        wild *= -(WILD_SHAPE + 0.5)
        wild += np.log(chance) + _LOG_WILD + (WILD_SHAPE + 0.5) * np.log(2)
        return ordinary, wild

    def _by_row(self, near: Array, far: Array) -> Array:
        return np.where(self.rows.far, far, near) if self.rows.far_fraction else near


@dataclass(frozen=True, eq=False)
class BadRows(Discrepancy):
    """The learnt model's rows, or Box's if `kappa` is stated, with the same priors.

    Attributes
    ----------
    share, kappa : float or None
        If they are stated.
    alone, codes, far : (n,) boolean arrays
        The rows that are known to be good; that cannot be shifted; and that lie far
        out, and whose own share is Beta(1/2, 1/2).
    is_default : bool
        Whether it decides which rows the default keeps, and so has each kind's `rival`.
    """

    share: float | None
    kappa: float | None
    can_shift: bool
    wild_chance: float
    far_fraction: float
    alone: Array
    codes: Array
    far: Array
    is_default: bool
    most: int
    is_nested: ClassVar = False
    per_row: ClassVar = ("alone", "codes", "far")

    @classmethod
    def of(
        cls, model: Model, chance: float, far: Array, trusted: Array, is_default: bool
    ) -> Self:
        alone, codes = trusted.copy(), find_codes(model.base.regression.response)
        alone[model.alone] = True
        own = model.alpha, model.kappa, model.can_shift, model.wild_chance
        # The default counts a large second component in full, so it needs no limit.
        most = model.base.nobs if is_default else most_bad(model.base)
        return cls(chance, *own, float(far.mean()), alone, codes, far, is_default, most)

    @cached_property
    def kinds(self) -> list[Kind]:
        """One for each switch."""
        near = 1 - _FAR_CHANCE if self.far_fraction else 1.0
        shifted = near * SHIFT_CHANCE * self.can_shift
        kinds = [Kind(0, False, near - shifted)]
        kinds += [Kind(way, False, shifted / 2) for way in (1, -1)]
        kinds += [Kind(way, True, (1 - near) / 3) for way in (0, 1, -1)]
        return [kind for kind in kinds if kind.chance]

    @cached_property
    def switches(self) -> list[Switch]:
        width = (self.share is None) + (self.kappa is None)
        return [
            Switch("outlier", x.name, width + x.is_far, x.rival * self.is_default)
            for x in self.kinds
        ]

    def log_prior(self, on: Array) -> Array:
        return self._one_of(on, np.array([kind.chance for kind in self.kinds]))

    def law(self, x: Array, on: Array) -> BadLaw:
        """For states that have bad rows."""
        # Only the kind that is on has variables that are not zero.
        of_share, of_kappa, of_far = (x @ self._roles).T[..., None]
        ones = np.ones((len(on), 1))
        share = share_at(of_share) if self.share is None else self.share * ones
        if self.kappa is None:
            floor = LEAST_KAPPA / _MOST_KAPPA
            kappa = self.least_kappa(share) / (
                floor + (1 - floor) * special.ndtr(-of_kappa)
            )
        else:
            kappa = self.kappa * ones
        direction, is_far = self.kind_of(on)[..., None]
        shares = share, share
        if self.far_fraction:
            own = _MOST_FAR_SHARE * np.sin(np.pi / 2 * special.ndtr(of_far)) ** 2
            shares = share, np.where(is_far, own, share)
        return BadLaw(*shares, direction * kappa, kappa ** (direction == 0), self)

    def kind_of(self, on: Array) -> Array:
        """Each state's `direction` and `is_far`, in two rows."""
        return (on @ np.array(self.kinds)[:, :2]).T

    def are_exchangeable(self, rows: Array) -> bool:
        """Whether these rows have the same prior."""
        return not any(np.ptp(1 * x[rows]) for x in (self.alone, self.codes, self.far))

    def least_kappa(self, share: Array) -> Array:
        """If bad rows are in doubt, the more there are, the further out they must be.

        Otherwise errors with short tails would pass for two halves, one of them bad.
        """
        return LEAST_KAPPA / (1 - share * (self.chance < 1))

    def start(self, switch: int, errors: Array) -> Array:
        """The variables of one kind that would suit the rows with large errors."""
        direction, is_far, _ = self.kinds[switch]
        along = direction * errors if direction else np.abs(errors)
        is_bad = (along > CUT) & ~self.alone
        far, x = self.far & is_far, np.zeros(3)
        share = np.minimum((np.sum(is_bad & ~far) + 0.5) / np.sum(~far), _MOST_SHARE)
        x[0], least = score_of(share), self.least_kappa(share)
        size = np.median(along[is_bad]) if is_bad.any() else 0
        size *= 1 if direction else _SD_PER_MEDIAN
        kappa = np.clip(size, 1.2 * least, _MOST_KAPPA / 2)
        x[1] = -special.ndtri(least / kappa - LEAST_KAPPA / _MOST_KAPPA)
        far_share = (np.sum(is_bad & far) + 0.5) / (np.sum(far) + 1)
        x[2] = special.ndtri(2 / np.pi * np.arcsin(np.sqrt(far_share)))
        owners = np.arange(len(self.kinds)).repeat([s.width for s in self.switches])
        return self._roles @ x * (owners == switch)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {"outlier": self.law(x, on).mean_share[:, 0]}

    @cached_property
    def _roles(self) -> Array:
        """Marks whether each variable is a share, a kappa, or the far rows' share."""
        learnt = [self.share is None, self.kappa is None]
        return np.vstack([np.eye(3)[[*learnt, kind.is_far]] for kind in self.kinds])


def _exp(logs: Array) -> Array:
    """In place. Underflow is slow."""
    return np.exp(np.maximum(logs, -_NEVER, out=logs), out=logs)
