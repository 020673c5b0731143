"""Importance sampling of sets of outliers, with Horvitz-Thompson weights.

Each distinct set that is drawn has its exact weight, divided by its inclusion
probability. So modes get their right shares with no mixing between them, and a set that
is sure to be drawn adds no error. With m draws expected from a proposal q, a set's
weight is ``p(set, y) / (1 - exp(-m q(set)))``.
"""

import numpy as np
from scipy import sparse, special

from boxdiag.core.arrays import Array, batches, log_sum_exp
from boxdiag.estimation.exact.box_sets.mixture import SetMixture, SetMoments
from boxdiag.estimation.exact.box_sets.proposal import SetProposal
from boxdiag.estimation.model.contaminated import Contamination, Sets
from boxdiag.estimation.posterior.monte_carlo import MonteCarloError

# A missed set matters if it would add so many standard errors of an even sample.
_INFLUENTIAL = 10


class DistinctSets:
    """The distinct sets drawn so far from one proposal."""

    def __init__(self, model: Contamination, centres: Array) -> None:
        self._model, self._proposal = model, SetProposal(model, centres)
        self._draws = 0
        self._seen: set[bytes] = set()
        self._components = SetMoments.of(model, sparse.csr_array(centres[:0]))
        self._log_proposal = np.empty(0)

    def extend(self, draws: int, rng: np.random.Generator) -> SetMixture:
        """Draw about so many more, and return the posterior from all draws."""
        self._draws += draws
        packed = self._proposal.draw(draws, rng)
        new = {row.tobytes(): i for i, row in enumerate(packed)}
        packed = packed[[i for key, i in new.items() if key not in self._seen]]
        self._seen.update(new)
        if len(packed):
            sets = _unpack(packed, self._model.base.nobs)
            self._components += SetMoments.of(self._model, sets)
            log_probs = self._proposal.log_prob(sets)
            self._log_proposal = np.r_[self._log_proposal, log_probs]

        log_inclusion = self._log_inclusion(self._log_proposal)
        log_weights = self._components.log_weight - log_inclusion
        log_total = float(log_sum_exp(log_weights))
        weights = np.exp(log_weights - log_total)
        noise = -np.expm1(log_inclusion).clip(max=0) * weights**2
        mean, squares = self._components.moments(weights)
        deviations = self._components.means - mean
        error = MonteCarloError.of(noise, weights, deviations, squares)
        method = "sampled", f"{self._draws:,} draws"
        return SetMixture(self._components, weights, log_total, *method, error)

    def missed(self, sets: Sets, mixture: SetMixture) -> Array:
        """Mark the sets that would have changed the estimates, had they been drawn."""
        log_inclusion = self._log_inclusion(self._proposal.log_prob(sets))
        log_share = SetMoments.of(self._model, sets).log_weight - mixture.log_total
        threshold = np.log(_INFLUENTIAL / self._draws**0.5)
        return (log_inclusion < -1) & (log_share - log_inclusion > threshold)

    def _log_inclusion(self, log_prob: Array) -> Array:
        """The log inclusion probability of a set, which is 1 - exp(-expected count)."""
        log_expected = log_prob + np.log(self._draws)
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
