"""The posterior where there are too many sets of bad rows to sum over.

Chains from every mode give a proposal, and importance sampling gives the answer.
Even weights do not show that a proposal covers the posterior, so more chains then
test it: they wander into any part that the draws had little chance to find.
"""

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import Array, with_progress
from boxdiag.estimation import chains
from boxdiag.estimation.bad_sets import Contamination, Mixture, MonteCarloError
from boxdiag.estimation.importance import Sample
from boxdiag.estimation.modes import find_modes

GOOD_ERROR = 0.02  # of a posterior SD: the most that we return without a warning
_BURN_IN = 12
_ATTEMPTS = 4
_MAX_ROUNDS = 24


def sample(model: Contamination, rng: np.random.Generator) -> Mixture:
    """Sample until the error is small."""
    n, rank = model.regression.nobs, model.regression.rank
    # Effort goes by size, never by the clock, so that a seed fixes the answer.
    cost = n * (rank**2 + 100)
    starts = int(np.clip(1e7 / cost, 50, 3000))
    count = int(np.clip(2e7 / cost, 16, 200))
    draws = int(np.clip(round(5e8 / cost, -2), 200, 20_000))
    target = GOOD_ERROR / 2 if draws > 2000 else GOOD_ERROR

    modes = find_modes(model, starts, count, rng)
    explorers = chains.start(model, *modes, count, rng)
    explorers = chains.advance(model, explorers, _BURN_IN, rng)
    mixture = Sample(model, explorers).extend(max(draws // 8, 50), rng)
    explorers = explorers[::4]
    pilot = Sample(model, np.vstack([_anchors(model, mixture, count, rng), explorers]))
    mixture = pilot.extend(max(draws // 8, 50), rng)

    for _ in range(_ATTEMPTS):
        anchors = _anchors(model, mixture, count, rng)
        found = Sample(model, np.vstack([anchors, explorers]))
        mixture = found.extend(draws, rng)
        testers = _resample(mixture, mixture.weights, count, rng)
        testers = chains.advance(model, testers, _BURN_IN, rng)
        missed = found.out_of_reach(sparse.csr_array(testers), mixture)
        if missed.mean() <= 0.01:
            break
        explorers = np.vstack([explorers, testers[missed]])
    else:
        return _follow(model, testers, rng)

    for _ in with_progress(range(_MAX_ROUNDS), "Sampling"):
        if mixture.error.largest <= target:
            break
        mixture = found.extend(draws, rng)
    return mixture


def _resample(
    mixture: Mixture, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    points = (rng.random() + np.arange(count)) / count * weights.sum()
    chosen = np.cumsum(weights)[:-1].searchsorted(points)
    return mixture.components.sets[chosen].toarray()


def _anchors(
    model: Contamination, mixture: Mixture, count: int, rng: np.random.Generator
) -> Array:
    """Choose sets by how much they matter, and let half of them move on."""
    # A set far from the rest matters to the SDs by more than its weight.
    squares = mixture.components.moments(mixture.weights)[1]
    reach = 1 + (squares / (mixture.weights @ squares)).max(axis=1)
    anchors = _resample(mixture, mixture.weights * reach, count, rng)
    anchors[::2] = chains.advance(model, anchors[::2], 4, rng)
    return anchors


def _follow(model: Contamination, bad: Array, rng: np.random.Generator) -> Mixture:
    """Average over the chains themselves, with the error from their disagreement.

    This is for posteriors with more modes than any proposal could list, as when
    many small groups each hold a doubtful row. It gives no total weight.
    """
    count = len(bad)
    bad = chains.advance(model, bad, 4 * _BURN_IN, rng)
    components = model.components(sparse.csr_array(bad))
    for _ in with_progress(range(2 * _MAX_ROUNDS), "Sampling"):
        for _ in range(8):
            bad = chains.advance(model, bad, 3, rng)
            components += model.components(sparse.csr_array(bad))
        weights = np.full(len(components.means), 1 / len(components.means))
        mean, squares = components.moments(weights)
        by_chain = np.reshape([components.means, squares], (2, -1, count, len(mean)))
        errors = by_chain.mean(axis=1).std(axis=1, ddof=1) / np.sqrt(count)
        error = MonteCarloError.of(errors[0], errors[1], weights @ squares, np.nan)
        if error.largest <= GOOD_ERROR:
            break
    return Mixture(components, weights, np.nan, f"sampled, {count} chains", error)
