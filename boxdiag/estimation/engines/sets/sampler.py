"""The posterior where there are too many sets of bad rows to sum over.

Chains from every mode give a proposal, and importance sampling gives the answer.
Even weights do not show that a proposal covers the posterior, so more chains then
test it: they wander into any part that the draws had little chance to find. Rival
sets test the parts that lie too far off for a chain.
"""

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import Array, with_progress
from boxdiag.estimation.engines.sets import chains
from boxdiag.estimation.engines.sets.importance import Sample
from boxdiag.estimation.engines.sets.modes import find_modes, rivals
from boxdiag.estimation.members import reach_of
from boxdiag.estimation.posterior import GOOD_ERROR
from boxdiag.estimation.rows.contaminated import Contamination, Mixture
from boxdiag.estimation.rows.plane import LEAST_SQUARES

_BURN_IN = 12
_ATTEMPTS = 6
_MAX_ROUNDS = 24


def sample(model: Contamination, rng: np.random.Generator) -> Mixture:
    """Sample until the error is small."""
    n, rank = model.base.nobs, model.base.rank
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
    explorers = scouts = explorers[::4]
    pilot = Sample(model, np.vstack([_anchors(model, mixture, count, rng), explorers]))
    mixture = pilot.extend(max(draws // 8, 50), rng)

    for _ in range(_ATTEMPTS):
        best = mixture.components.sets[[mixture.components.log_weight.argmax()]]
        rare = _rivals(model, mixture, best.toarray(), 1e-4)
        anchors = _anchors(model, mixture, count, rng)
        found = Sample(model, np.vstack([anchors, rare, explorers]))
        mixture = found.extend(draws, rng)
        testers = _testers(model, mixture, scouts, count, rng)
        missed = found.out_of_reach(sparse.csr_array(testers), mixture)
        if missed.mean() <= 0.01:
            break
        beyond = rng.permutation(np.unique(testers[missed], axis=0))
        # Testing onwards from the new ground shows whether it has an end.
        explorers, scouts = np.vstack([explorers, beyond]), beyond[: count // 4]
    else:
        raise ValueError(
            "The posterior has more modes than the sampler can find, as when many "
            "groups of rows are each split in two. Look for a missing factor, or use "
            f"{LEAST_SQUARES}."
        )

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
    parts = mixture.components
    reach = reach_of(mixture.weights, parts.means, parts.variances)
    anchors = _resample(mixture, mixture.weights * reach, count, rng)
    anchors[::2] = chains.advance(model, anchors[::2], 4, rng)
    return anchors


def _testers(
    model: Contamination,
    mixture: Mixture,
    scouts: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Sets that the draws should be able to reach, from `mixture` and every mode."""
    drawn = _resample(mixture, mixture.weights, count, rng)
    moved = chains.advance(model, np.vstack([drawn, scouts]), _BURN_IN, rng)
    probed = np.unique(np.vstack([drawn[::25], scouts[::5]]), axis=0)
    return np.vstack([moved, _rivals(model, mixture, probed, 0.1)])


def _rivals(model: Contamination, mixture: Mixture, sets: Array, least: float) -> Array:
    """Each set's rivals that add to a variance at `least` this share of its own."""
    mean, squares = mixture.components.moments(mixture.weights)
    variance = mixture.weights @ squares
    floor = mixture.components.log_weight.max() - 10  # a negligible set is no yardstick
    kept = []
    for bad in sets:
        others = rivals(model, bad)
        parts = model.components(sparse.csr_array(np.vstack([bad, others])))
        reach = (parts.variances + (parts.means - mean) ** 2) / variance
        own = max(parts.log_weight[0], floor)
        log_effect = parts.log_weight - own + np.log(reach.max(axis=1))
        kept.append(others[log_effect[1:] > np.log(least)])
    return np.vstack(kept)
