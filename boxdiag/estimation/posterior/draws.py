"""Draws of all a composed model's unknowns at once."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, batches, matrix_power
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import KEPT_NUMBERS, Members
from boxdiag.estimation.posterior.monte_carlo import systematic, with_opposites

LIKELY = 0.5  # the chance above which a fault, or a bad row, is taken to be there
_DRAWS = 100, 4000  # the fewest and the most
_STATES_A_COLUMN = 10
_SEED = 0


@dataclass(frozen=True, eq=False)
class Joint:
    """Equally likely states. Any even number from the first on is a fair sample.

    Attributes
    ----------
    mean : (rank,) array
        Of the coefficients, from all the engine's work.
    on, chances : arrays
        Rows of switches and the posterior chance of each, likewise.
    tangent : (State, (rank, size) array), or None
        If the posterior is about normal: its mean, and the coefficients' covariance
        with all of `theta`.
    """

    model: ErrorModel
    states: State
    mean: Array
    on: Array
    chances: Array
    tangent: tuple[State, Array] | None = None

    @classmethod
    def of_members(
        cls, model: ErrorModel, members: Members, estimates: Estimates, x: Array
    ) -> Self:
        """For a model with one variable, which is `x` in each of these members."""
        rng, pilot = np.random.default_rng(_SEED), model.pilot
        ratio = estimates.scale.unit / pilot.unit
        chosen = rng.permutation(systematic(members.weights, paired_count(0), rng))
        noise, chosen = opposite_pairs(members.roots, chosen, rng), chosen.repeat(2)
        apart = estimates.scale.origin - pilot.scale.origin
        mean = pilot.base.coordinates @ apart / pilot.unit + ratio * estimates.mean
        shifts = mean + ratio * (members.shifts[chosen] + noise)
        theta = np.column_stack(
            [shifts, np.log(ratio * members.sigmas[chosen]), x[chosen]]
        )
        on, none = np.ones((len(theta), 1), dtype=bool), np.empty((len(theta), 0))
        return cls(model, State(theta, on, none, none > 0), mean, on[:1], np.ones(1))

    def chance(self, fault: str, where: str | None = None) -> float:
        """That the fault is present; with `where`, that it is so there."""
        own = [
            x.fault == fault and where in (None, x.where) for x in self.model.switches
        ]
        return float(np.clip(self.chances @ self.on[:, own].any(axis=1), 0, 1))

    def sizes(self) -> dict[str, Array]:
        """Of each fault, in the states that have it."""
        faults = np.array([switch.fault for switch in self.model.switches])
        return {
            fault: sizes[self.states.on[:, faults == fault].any(axis=1)]
            for fault, sizes in self.model.sizes(self.states).items()
        }

    def first(self, count: float) -> Self:
        """About so many states, moved so that their coefficients have the true mean."""
        states, rank = self.states[: int(count) // 2 * 2], self.model.rank
        theta = states.theta.copy()
        theta[:, :rank] += self.mean - theta[:, :rank].mean(axis=0)
        return replace(self, states=replace(states, theta=theta))

    def with_covariance(self, cov: Array) -> Self:
        """Without the noise in the coefficients' spread, if there are enough states."""
        shifts = self.states.theta[:, : self.model.rank] - self.mean
        if len(shifts) < _STATES_A_COLUMN * len(cov):
            return self
        stretch = matrix_power(cov, 0.5) @ matrix_power(
            shifts.T @ shifts / len(shifts), -0.5
        )
        return replace(self.moved(self.mean, stretch), tangent=self.tangent)

    def moved(self, mean: Array, stretch: Array) -> Self:
        """With the coefficients about this mean, and their deviations so multiplied."""
        theta, own = self.states.theta.copy(), np.s_[: self.model.rank]
        theta[:, own] = mean + (theta[:, own] - self.mean) @ stretch.T
        states = replace(self.states, theta=theta)
        return replace(self, states=states, mean=mean, tangent=None)


def paired_count(width: int) -> int:
    """How many pairs of draws to keep, if each is so many numbers wide."""
    return int(np.clip(KEPT_NUMBERS / (width + 1), *_DRAWS)) // 2


def opposite_pairs(roots: Array, chosen: Array, rng: np.random.Generator) -> Array:
    """A normal draw with each chosen covariance root, and then its negative."""
    noise = rng.standard_normal((len(chosen), roots.shape[1]))
    if len(roots) == 1:
        noise = noise @ roots[0].T
    else:
        for batch in batches(len(chosen), roots[0].size):
            noise[batch] = np.vecdot(roots[chosen[batch]], noise[batch, None])
    return with_opposites(noise)
