"""The density of the standardised errors, with the bad rows summed out.

In a series, a good row follows the last good one, unless two bad rows lie between: it
then starts afresh. Let h1, h2 and h0 be its density in those three cases, over its
density if it is bad. Given the rows so far, it is bad with chance p = 1 / (1 + G)::

    G[t] = (1 - p[t-1]) h1[t] + p[t-1] ((1 - p[t-2]) h2[t] + p[t-2] h0[t])

"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.correlations.ar1 import Serial, Step
from boxdiag.estimation.model.distributions import Laws
from boxdiag.estimation.model.outliers import BadLaw

# The recursion is run in all rows at once, so this is how far back it looks. A row
# that is plainly good or plainly bad cuts off all before it.
_MEMORY = 6
_MOST_LOG_ODDS = 300


class Normals(NamedTuple):
    """What each error is, given the labels and mixing variables that were drawn.

    The `step`'s innovations are normal with this `mean` and `sd`. Each row had the
    `chance` of being bad, and has a `weight` in the fit of at most 1.
    """

    step: Step | None
    mean: Array
    sd: Array
    chance: Array
    weight: Array
    is_bad: Array


@dataclass(frozen=True, eq=False)
class Errors:
    """The errors' law in some states, which all have bad rows or all have none."""

    laws: Laws
    bad: BadLaw | None
    serial: Serial | None
    phi: Array

    def log_densities(self, errors: Array) -> Array:
        """Of each row, given those before it."""
        if not self.bad:
            return self._good(errors, 1)
        if not self.serial and self.bad.rows.wild_chance:
            return self.bad.log_mixture(errors, self.laws.log_density(errors))
        log_bad, odds = self._filter(self.bad, errors)[:2]
        return log_bad + np.log(1 + odds)

    def draw(
        self, errors: Array, chance: Array, is_bad: Array, rng: np.random.Generator
    ) -> Normals:
        """Draw the mixing variables, given these labels."""
        step = self.serial.links(self.phi, is_bad) if self.serial else None
        mean, sd, weight = self.laws.given(
            step.innovations(errors) if step else errors, rng
        )
        if self.bad:
            bad_mean, bad_sd = self.bad.given(errors, rng)
            mean, sd = np.where(is_bad, bad_mean, mean), np.where(is_bad, bad_sd, sd)
            weight += chance * (np.where(bad_mean, 0, bad_sd**-2.0) - weight)
        return Normals(step, mean, sd, chance, weight, is_bad)

    def _good(self, errors: Array, back: int) -> Array:
        """The log density given the row so many places `back`; for 0, given none."""
        if not (self.serial and back):
            return self.laws.log_density(errors)
        step = self.serial.step(self.phi, back)
        return self.laws.log_density(step.innovations(errors)) - np.log(step.sd)

    def _filter(self, bad: BadLaw, errors: Array) -> tuple[Array, Array, list[Array]]:
        """The log density if bad, G, and the h's."""
        log_good, log_bad = bad.log_chances(errors)
        offset, ratios = log_good - log_bad, []
        for back in (1, 2, 0) if self.serial else (0,):
            logs = self._good(errors, back) + offset
            ratios.append(np.exp(logs.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS, out=logs)))
        odds = ratios[0]
        if self.serial:
            (h1, h2, h0), previous = ratios, self.serial.previous
            for _ in range(_MEMORY):
                last = (1 / (1 + odds)).take(previous, axis=1)
                before = last.take(previous, axis=1)
                odds = (1 - last) * h1 + last * ((1 - before) * h2 + before * h0)
        return log_bad, odds, ratios

    def labels(self, errors: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each row's chance of being bad given the labels after it, and its own."""
        if not self.bad:
            return np.zeros(errors.shape), np.zeros(errors.shape, dtype=bool)
        _, odds, ratios = self._filter(self.bad, errors)
        filtered, uniform = 1 / (1 + odds), rng.random(odds.shape)
        if not self.serial:
            return filtered, uniform < filtered
        (h1, h2, h0), following = ratios, self.serial.following
        second, good = following[following], odds * filtered
        has_next, has_second = following != np.arange(len(second)), second != following
        before = filtered.take(self.serial.previous, axis=1)

        def chance_by(if_good: Array, if_bad: Array) -> Array:
            return filtered * if_bad / (filtered * if_bad + good * if_good)

        skipped = (1 - before) * h2[:, following] + before * h0[:, following]
        next_is_good = chance_by(h1[:, following], skipped)
        second_is_good = chance_by(h2[:, second], h0[:, second])
        is_bad = np.zeros(odds.shape, dtype=bool)
        while True:  # each pass settles at least one more row, from the last one back
            chance = np.where(has_second & ~is_bad[:, second], second_is_good, filtered)
            chance = np.where(has_next & ~is_bad[:, following], next_is_good, chance)
            if np.array_equal(drawn := uniform < chance, is_bad):
                return chance, is_bad
            is_bad = drawn
