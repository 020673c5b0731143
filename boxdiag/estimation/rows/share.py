"""The prior on alpha, the share of rows that are bad."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array

_GOOD_COUNT = 9  # so that about a tenth of the rows are expected to be bad
_MOST = 0.5  # or the bad rows would be the model
_TAIL = (1 - _MOST) ** _GOOD_COUNT  # the beta distribution's mass above that
_LOG_CONSTANT = np.log(_GOOD_COUNT / (1 - _TAIL))
_LEAST_CHANCE = 1e-250  # below which the incomplete beta function underflows


@dataclass(frozen=True)
class Share:
    """Alpha is Beta(1, 9) below one half, unless it is `held` at a value."""

    held: float | None = None

    def log_density(self, alpha: Array) -> Array:
        """Of logit alpha."""
        if self.held:
            return np.zeros(alpha.shape)
        logs = _LOG_CONSTANT + np.log(alpha) + _GOOD_COUNT * np.log1p(-alpha)
        return np.where(alpha < _MOST, logs, -np.inf)

    @staticmethod
    def quantile(x: Array) -> Array:
        """The share that lies where `x` does in the standard normal law."""
        return -np.expm1(np.log1p(-special.ndtr(x) * (1 - _TAIL)) / _GOOD_COUNT)

    @staticmethod
    def standard(alpha: Array | float) -> Array:
        """The inverse of `quantile`."""
        return special.ndtri(-np.expm1(_GOOD_COUNT * np.log1p(-alpha)) / (1 - _TAIL))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """From the prior."""
        if self.held:
            return np.full(count, self.held)
        return 1 - rng.uniform(_TAIL, 1, count) ** (1 / _GOOD_COUNT)

    def estimate(self, n_bad: Array, nobs: int) -> Array:
        """About the posterior mean, as a starting value."""
        if self.held:
            return np.full(len(n_bad), self.held)
        return ((1 + n_bad) / (1 + _GOOD_COUNT + nobs)).clip(max=0.98 * _MOST)

    def update(
        self, n_bad: Array, n_good: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw alpha given labels with these counts, and give their log chance.

        That chance is the prior mean of ``alpha^n_bad (1 - alpha)^n_good``.
        """
        if held := self.held:
            log_chance = n_bad * np.log(held) + n_good * np.log1p(-held)
            return np.full(len(n_bad), held), log_chance
        a, b = 1 + n_bad, _GOOD_COUNT + n_good
        alpha, below = rng.beta(a, b), special.betainc(a, b, _MOST)
        # Merely refusing a draw above the limit would stall chains with many bad rows.
        over = alpha > _MOST
        chances = below[over] * rng.random(over.sum())
        alpha[over] = special.betaincinv(a[over], b[over], chances)
        log_chance = special.betaln(a, b) + np.log(np.maximum(below, _LEAST_CHANCE))
        # Where that chance underflows, the density falls exponentially from one half.
        far = below < _LEAST_CHANCE
        rate = 2 * (a[far] - b[far])
        alpha[far] = _MOST - rng.exponential(1 / rate)
        log_chance[far] = (a[far] + b[far] - 2) * np.log(_MOST) - np.log(rate)
        return alpha, log_chance + _LOG_CONSTANT
