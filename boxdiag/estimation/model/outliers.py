"""Outliers as a discrepancy: a contaminating component of the errors.

An outlier's error replaces the one that the row would have had. In a series it is
therefore an additive outlier, and its valid neighbours are linked across it.

Independent indicators over-penalise a cluster of leverage points, so that a fit tilted
towards them would win at any n. Those rows may therefore have a separate share.

The prior on the share also makes a single outlier improbable in a large sample, though
one mistyped response is common. A long tail would stretch to cover it instead. So the
default has isolated outliers too, of which one is expected at any n.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.structure.leverage_points import bulk_limits
from boxdiag.core.structure.ties import find_codes
from boxdiag.estimation.model.constraints import most_outliers, unit_leverage_rows
from boxdiag.estimation.model.discrepancy import Discrepancy, Indicator
from boxdiag.estimation.model.distributions import LOG_ROOT_2PI
from boxdiag.estimation.model.outlier_prior import (
    DIRECTIONS,
    GROSS_CONSTANT,
    GROSS_RATE,
    GROSS_SHAPE,
    LEAST_KAPPA,
    MEAN_SHARE,
    SHIFT_PROB,
    OutlierSettings,
    score_of,
    share_at,
)
from boxdiag.estimation.model.pilot import Pilot
from boxdiag.estimation.model.trimmed_squares import CUT

_SD_PER_MEDIAN = 1.4  # of scattered errors' sizes
_FAR_PROB = 0.5  # that leverage points have a separate share, given outliers
# The odds of isolated outliers against all other kinds, and their least kappa. They are
# added to the prior, so that the odds between all other readings stay the same.
_ISOLATED_ODDS, _ISOLATED_KAPPA = 0.5, 15.0
_MOST_SHARE, _MOST_FAR_SHARE = 0.4, 1 - 1e-12  # at a start; and to keep a log finite
_MOST_KAPPA = 1000 * LEAST_KAPPA  # beyond which a row is a gross error
_LOG_GROSS = np.log(GROSS_CONSTANT) - LOG_ROOT_2PI
_NEVER = 200  # a fall in the log density that rules a row out


class Kind(NamedTuple):
    """A kind of outlier: its direction, whether it has high leverage, and its prior.

    If it `is_isolated`, about one row is expected, and that far out.
    """

    direction: int
    is_far: bool
    prob: float
    is_isolated: bool = False

    @property
    def name(self) -> str:
        if self.is_isolated:
            return "isolated"
        return DIRECTIONS[self.direction] + (", far out" if self.is_far else "")

    @property
    def rival(self) -> str:
        """The departure that it excludes, as a free variance lets a shift fit all."""
        return "variance" if self.direction and not self.is_far else ""


class OutlierDistribution(NamedTuple):
    """The distribution of an outlier's error over sigma, with a row for each state."""

    share: Array
    far_share: Array
    shift: Array
    spread: Array
    rows: "Outliers"

    @property
    def mean_share(self) -> Array:
        return self.share + (self.far_share - self.share) * self.rows.far_fraction

    @property
    def kappa(self) -> Array:
        """The outliers' size: their shift, or else their SD."""
        return np.maximum(np.abs(self.shift), self.spread)

    def log_probs(self, errors: Array) -> tuple[Array, Array]:
        """The log probability of being valid, and the log density as an outlier."""
        ordinary, gross = self._log_components(errors)
        if gross is not None:
            ordinary = np.log(np.exp(np.maximum(ordinary, -_NEVER)) + np.exp(gross))
        log_valid = self._by_row(np.log1p(-self.share), np.log1p(-self.far_share))
        log_valid = log_valid + np.log1p(-self.rows.gross_prob)
        if (trusted := self.rows.trusted).any():
            ordinary[:, trusted] = -_NEVER - errors[:, trusted] ** 2
        return log_valid, ordinary

    def log_mixture(self, errors: Array, log_valid: Array) -> Array:
        """The log density of independent rows. Its gross errors prevent underflow."""
        ordinary, gross = self._log_components(errors)
        assert gross is not None
        prob_valid = self._by_row(1 - self.share, 1 - self.far_share)
        prob_valid = prob_valid * (1 - self.rows.gross_prob)
        total = _exp(log_valid.copy()) * prob_valid
        total += _exp(ordinary)
        total += np.exp(gross, out=gross)
        np.log(total, out=total)
        if (trusted := self.rows.trusted).any():
            total[:, trusted] = (log_valid + np.log(prob_valid))[:, trusted]
        return total

    def given(self, errors: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw which outliers are gross errors, and return each one's mean and SD."""
        mean, sd = (np.tile(x, errors.shape[1]) for x in (self.shift, self.spread))
        ordinary, gross = self._log_components(errors)
        if gross is not None:
            is_gross = (
                rng.random(errors.shape)
                * (1 + _exp((ordinary - gross).clip(max=_NEVER)))
                < 1
            )
            rate = GROSS_RATE + errors[is_gross] ** 2 / 2
            mean[is_gross] = 0
            sd[is_gross] = (rng.gamma(GROSS_SHAPE + 0.5, 1 / rate) + TINY) ** -0.5
        return mean, sd

    def prob_gross(self, errors: Array) -> Array:
        """Each row's probability of being a gross error, if it is an outlier."""
        ordinary, gross = self._log_components(errors)
        return 0 * errors if gross is None else special.expit(gross - ordinary)

    def _log_components(self, errors: Array) -> tuple[Array, Array | None]:
        ordinary, prob = errors - self.shift, self.rows.gross_prob
        ordinary *= ordinary
        ordinary *= -0.5 / self.spread**2
        constant = np.log((1 - prob) / self.spread) - LOG_ROOT_2PI
        shares = np.log(self.share) + constant, np.log(self.far_share) + constant
        ordinary += self._by_row(*shares)
        if self.rows.codes.any():
            ordinary[np.ix_(self.shift[:, 0] != 0, self.rows.codes)] = -np.inf
        if not prob:
            return ordinary, None
        gross = errors * errors
        gross += 2 * GROSS_RATE
        np.log(gross, out=gross)
        gross *= -(GROSS_SHAPE + 0.5)
        gross += np.log(prob) + _LOG_GROSS + (GROSS_SHAPE + 0.5) * np.log(2)
        return ordinary, gross

    def _by_row(self, near: Array, far: Array) -> Array:
        return np.where(self.rows.far, far, near) if self.rows.far_fraction else near


@dataclass(frozen=True, eq=False)
class Outliers(Discrepancy):
    """Outliers of a learnt size and kind, or Box's if `kappa` is stated.

    Attributes
    ----------
    share, kappa : float or None
        If they are stated.
    isolated_scale : float
        Shrinks the share's prior to expect one row; zero, if none can be isolated.
    trusted, codes, far : (n,) boolean arrays
        The rows that are known to be valid; that cannot be shifted; and that lie far
        out, and whose separate share is Beta(1/2, 1/2).
    is_default : bool
        Whether it decides which rows the default keeps, and so has each kind's `rival`.
    """

    share: float | None
    kappa: float | None
    can_shift: bool
    gross_prob: float
    isolated_scale: float
    far_fraction: float
    trusted: Array
    codes: Array
    far: Array
    is_default: bool
    most: int
    is_nested: ClassVar = False
    per_row: ClassVar = ("trusted", "codes", "far")

    @classmethod
    def of(
        cls,
        pilot: Pilot,
        prob: float,
        settings: OutlierSettings,
        trusted: Array,
        is_default: bool,
    ) -> Self:
        base, trusted = settings.base, trusted.copy()
        if not settings.kappa:
            trusted[unit_leverage_rows(base)] = True
        is_learnt = settings.alpha is None and settings.kappa is None
        may_be_isolated = is_default and is_learnt and _has_gap(pilot.resid)
        return cls(
            prob,
            settings.alpha,
            settings.kappa,
            settings.can_shift,
            settings.gross_prob,
            isolated_scale=may_be_isolated * min(1 / (MEAN_SHARE * base.nobs), 1),
            far_fraction=float(pilot.far.mean()),
            trusted=trusted,
            codes=find_codes(base.regression.response),
            far=pilot.far,
            is_default=is_default,
            # The default counts a large second component in full, so it needs no limit.
            most=base.nobs if is_default else most_outliers(base),
        )

    @cached_property
    def kinds(self) -> list[Kind]:
        """The kinds of outlier, one for each indicator."""
        near = 1 - _FAR_PROB if self.far_fraction else 1.0
        shifted = near * SHIFT_PROB * self.can_shift
        kinds = [Kind(0, False, near - shifted)]
        kinds += [Kind(direction, False, shifted / 2) for direction in (1, -1)]
        kinds += [Kind(direction, True, (1 - near) / 3) for direction in (0, 1, -1)]
        if self.isolated_scale:
            kinds.append(Kind(0, False, _ISOLATED_ODDS, is_isolated=True))
        return [kind for kind in kinds if kind.prob]

    @cached_property
    def indicators(self) -> list[Indicator]:
        width = (self.share is None) + (self.kappa is None)
        return [
            Indicator("outlier", x.name, width + x.is_far, x.rival * self.is_default)
            for x in self.kinds
        ]

    def log_prior(self, on: Array) -> Array:
        return self._one_of(on, self._kind_table[:, 2])

    def given(self, x: Array, on: Array) -> OutlierDistribution:
        """Build the outliers' distribution, for states that have outliers."""
        # Only the kind that is on has variables that are not zero.
        share_score, kappa_score, far_score = (x @ self._roles).T[..., None]
        ones = np.ones((len(on), 1))
        share = share_at(share_score) if self.share is None else self.share * ones
        is_isolated = on @ self._kind_table[:, 3:]
        share = np.where(is_isolated, self.isolated_scale * share, share)
        if self.kappa is None:
            floor = LEAST_KAPPA / _MOST_KAPPA
            survival = floor + (1 - floor) * special.ndtr(-kappa_score)
            least = np.where(is_isolated, _ISOLATED_KAPPA, self.least_kappa(share))
            kappa = least / survival
        else:
            kappa = self.kappa * ones
        direction, is_far = self.kind_of(on)[..., None]
        far_share = share
        if self.far_fraction:
            arcsine = np.sin(np.pi / 2 * special.ndtr(far_score)) ** 2
            far_share = np.where(is_far, _MOST_FAR_SHARE * arcsine, share)
        shift, spread = direction * kappa, kappa ** (direction == 0)
        return OutlierDistribution(share, far_share, shift, spread, self)

    def kind_of(self, on: Array) -> Array:
        """Each state's `direction` and `is_far`, in two rows."""
        return (on @ self._kind_table[:, :2]).T

    def are_exchangeable(self, rows: Array) -> bool:
        """Whether these rows have the same prior."""
        masks = self.trusted, self.codes, self.far
        return not any(np.ptp(1 * mask[rows]) for mask in masks)

    def least_kappa(self, share: Array) -> Array:
        """The least kappa, which grows with the share if outliers are in doubt.

        Otherwise errors with short tails would pass for two halves, one of them
        outliers.
        """
        return LEAST_KAPPA / (1 - share * (self.prob < 1))

    def start(self, indicator: int, errors: Array) -> Array:
        """Give starting values for one kind's variables, from the large errors."""
        direction, is_far, _, is_isolated = self.kinds[indicator]
        along = direction * errors if direction else np.abs(errors)
        is_outlier = (along > CUT) & ~self.trusted
        far, x = self.far & is_far, np.zeros(3)
        count = np.sum(is_outlier & ~far) + 0.5
        share = np.minimum(count / np.sum(~far), _MOST_SHARE)
        x[0], least = score_of(share), self.least_kappa(share)
        size = np.median(along[is_outlier]) if is_outlier.any() else 0
        size *= 1 if direction else _SD_PER_MEDIAN
        if is_isolated:
            x[0], least = score_of(MEAN_SHARE), np.array(_ISOLATED_KAPPA)
            size = along[~self.trusted].max(initial=0)
        kappa = np.clip(size, 1.2 * least, _MOST_KAPPA / 2)
        x[1] = -special.ndtri(least / kappa - LEAST_KAPPA / _MOST_KAPPA)
        far_share = (np.sum(is_outlier & far) + 0.5) / (np.sum(far) + 1)
        x[2] = special.ndtri(2 / np.pi * np.arcsin(np.sqrt(far_share)))
        owners = np.arange(len(self.kinds)).repeat([s.width for s in self.indicators])
        return self._roles @ x * (owners == indicator)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {"outlier": self.given(x, on).mean_share[:, 0]}

    @cached_property
    def _kind_table(self) -> Array:
        return np.array(self.kinds)

    @cached_property
    def _roles(self) -> Array:
        """Marks whether each variable is a share, a kappa, or the far rows' share."""
        learnt = [self.share is None, self.kappa is None]
        return np.vstack([np.eye(3)[[*learnt, kind.is_far]] for kind in self.kinds])


def _has_gap(resid: Array) -> bool:
    """Whether some residuals lie beyond a gap wider than the range of the others."""
    return bool(np.isfinite(bulk_limits(resid)).any())


def _exp(logs: Array) -> Array:
    """Exponentiate in place, with a floor because underflow is slow."""
    return np.exp(np.maximum(logs, -_NEVER, out=logs), out=logs)
