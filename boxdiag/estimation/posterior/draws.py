"""Joint draws of all an error model's parameters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, fixed_rng, matrix_power
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import (
    KEPT_NUMBERS,
    GaussianMixture,
    normal_noise,
)
from boxdiag.estimation.posterior.monte_carlo import antithetic, systematic

LIKELY = 0.5  # the probability above which a departure or outlier counts as present
_DRAWS = 100, 4000  # the fewest and the most
_STATES_A_COLUMN = 10


@dataclass(frozen=True, eq=False)
class Draws:
    """Equally likely states, in antithetic pairs and in a random order.

    Attributes
    ----------
    mean : (rank,) array
        The coefficients' mean, from all the algorithm's work.
    on, probs : arrays
        Rows of indicators and the posterior probability of each, likewise.
    tangent : (State, (rank, size) array), or None
        If the posterior is about normal: its mean, and the coefficients' covariance
        with all of `theta`.
    sigma_limits : (float, float)
        The limits on sigma for a new row of a series that is not a forecast.
    displacement : (rank,) array or None
        How far the coefficients were moved from those that the errors were fitted to.
    """

    model: ErrorModel
    states: State
    mean: Array
    on: Array
    probs: Array
    tangent: tuple[State, Array] | None = None
    sigma_limits: tuple[float, float] = (0.0, np.inf)
    displacement: Array | None = None

    @classmethod
    def from_mixture(
        cls,
        model: ErrorModel,
        mixture: GaussianMixture,
        estimates: Estimates,
        variables: Array,
        flipped: Array | None = None,
    ) -> Self:
        """Draw from an exact posterior, whose components have these `variables`."""
        rng, pilot = fixed_rng(), model.pilot
        chosen = rng.permutation(
            systematic(mixture.weights, paired_count(model.n_effects), rng)
        )
        noise = antithetic(normal_noise(mixture.roots, chosen, rng))
        chosen, (mean, ratio) = chosen.repeat(2), estimates.measured_from(pilot.scale)
        shifts = mean + ratio * (mixture.shifts[chosen] + noise)
        log_sigmas = np.log(ratio * mixture.sigmas[chosen])
        theta = np.column_stack([shifts, log_sigmas, variables[chosen]])
        on, none = np.ones((len(theta), len(model.indicators)), bool), theta[:, :0]
        flipped = none > 0 if flipped is None else flipped[chosen]
        effects = antithetic(rng.standard_normal((len(theta) // 2, model.n_effects)))
        states = State(theta, on, effects, flipped)
        return cls(model, states, mean, on[:1], np.ones(1))

    @property
    def shifts(self) -> Array:
        """The coefficients, less their mean."""
        return self.states.theta[:, : self.model.rank] - self.mean

    @property
    def cov(self) -> Array:
        """The coefficients' covariance in these states."""
        return np.atleast_2d(np.cov(self.shifts.T, ddof=0))

    def prob(self, departure: str, where: str | None = None) -> float:
        """The probability that a departure is present; with `where`, in that place."""
        indicators = self.model.indicators
        matches = [
            x.departure == departure and where in (None, x.where) for x in indicators
        ]
        return float(np.clip(self.probs @ self.on[:, matches].any(axis=1), 0, 1))

    def has(self, departure: str) -> Array:
        """Mark the states that have a departure."""
        return self.states.on @ (self.model.departures == departure)

    def sizes(self) -> dict[str, Array]:
        """The size of each departure, in the states that have it."""
        sizes = self.model.sizes(self.states)
        return {
            departure: values[self.has(departure)]
            for departure, values in sizes.items()
        }

    def first(self, count: float) -> Self:
        """Keep about so many states, moved so that their coefficients keep the mean."""
        states, rank = self.states[: int(count) // 2 * 2], self.model.rank
        theta = states.theta.copy()
        theta[:, :rank] += self.mean - theta[:, :rank].mean(axis=0)
        return replace(self, states=replace(states, theta=theta))

    def with_covariance(self, cov: Array) -> Self:
        """Remove the noise in the coefficients' spread, if there are enough states."""
        if len(self.states) < _STATES_A_COLUMN * len(cov):
            return self
        centred = self.first(len(self.states))
        stretch = matrix_power(cov, 0.5) @ matrix_power(centred.cov, -0.5)
        return replace(centred.moved(self.mean, stretch), tangent=self.tangent)

    def moved(self, mean: Array, stretch: Array) -> Self:
        """Centre the coefficients on this mean, and multiply their deviations."""
        theta = self.states.theta.copy()
        theta[:, : self.model.rank] = mean + self.shifts @ stretch.T
        states = replace(self.states, theta=theta)
        return replace(self, states=states, mean=mean, tangent=None)


def paired_count(width: int) -> int:
    """How many pairs of draws to keep, if each is so many numbers wide."""
    return int(np.clip(KEPT_NUMBERS / (width + 1), *_DRAWS)) // 2
