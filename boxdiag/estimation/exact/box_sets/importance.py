"""Importance sampling of sets of bad rows.

Each distinct set that is drawn is weighed exactly and divided by its chance of being
drawn at all (Horvitz and Thompson). So modes get their right shares with no mixing
between them, and a set that is sure to be drawn adds no error. With m draws expected
from a proposal q, a set's weight is ``p(set, y) / (1 - exp(-m q(set)))``.
"""

import numpy as np
from scipy import sparse, special

from boxdiag.core.arrays import Array, batches, log_sum_exp
from boxdiag.estimation.exact.box_sets.mixture import Components, Mixture
from boxdiag.estimation.exact.box_sets.proposal import Proposal
from boxdiag.estimation.model.contaminated import Contamination, Sets
from boxdiag.estimation.posterior.monte_carlo import MonteCarloError

_UPSET = 10  # standard errors of an even sample, that one missed set would have added


class Sample:
    """The distinct sets drawn so far from one proposal."""

    def __init__(self, model: Contamination, centres: Array) -> None:
        self._model, self._proposal = model, Proposal(model, centres)
        self._draws = 0
        self._seen: set[bytes] = set()
        self._components = Components.of(model, sparse.csr_array(centres[:0]))
        self._log_chance = np.empty(0)

    def extend(self, draws: int, rng: np.random.Generator) -> Mixture:
        """Draw about so many more, and return the posterior from all draws."""
        self._draws += draws
        packed = self._proposal.draw(draws, rng)
        new = {row.tobytes(): i for i, row in enumerate(packed)}
        packed = packed[[i for key, i in new.items() if key not in self._seen]]
        self._seen.update(new)
        if len(packed):
            sets = _unpack(packed, self._model.base.nobs)
            self._components += Components.of(self._model, sets)
            self._log_chance = np.r_[self._log_chance, self._proposal.log_chance(sets)]

        log_found = self._log_found(self._log_chance)
        log_weights = self._components.log_weight - log_found
        log_total = float(log_sum_exp(log_weights))
        weights = np.exp(log_weights - log_total)
        noise = -np.expm1(log_found).clip(max=0) * weights**2
        mean, squares = self._components.moments(weights)
        error = MonteCarloError.of(
            noise, weights, self._components.means - mean, squares
        )
        method = "sampled", f"{self._draws:,} draws"
        return Mixture(self._components, weights, log_total, *method, error)

    def missed(self, sets: Sets, mixture: Mixture) -> Array:
        """Mark the sets that would have upset the answer, had they been drawn."""
        log_found = self._log_found(self._proposal.log_chance(sets))
        log_share = Components.of(self._model, sets).log_weight - mixture.log_total
        would_upset = log_share - log_found > np.log(_UPSET / self._draws**0.5)
        return (log_found < -1) & would_upset

    def _log_found(self, log_chance: Array) -> Array:
        """The log chance that a set is among the draws: 1 - exp(-expected count)."""
        log_expected = log_chance + np.log(self._draws)
        return log_expected + np.log(special.exprel(-np.exp(log_expected)))


def _unpack(packed: Array, rows: int) -> Sets:
    """Unpack sets in order of size, since those of one size are fitted fastest."""
    packed = packed[np.argsort(np.bitwise_count(packed).sum(axis=1), kind="stable")]
    return sparse.vstack(
        [
            sparse.csr_array(np.unpackbits(packed[batch], 1, rows).view(bool))
            for batch in batches(len(packed), rows // 8)
        ],
        format="csr",
    )
