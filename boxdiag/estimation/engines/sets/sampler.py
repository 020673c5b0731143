"""The posterior where there are too many sets of bad rows to sum over.

Chains from every mode give a proposal, and importance sampling gives the answer.
Even weights do not show that a proposal covers the posterior, so more chains then
test it: they wander into any part that the draws had little chance to find. Rival
sets test the parts that lie too far off for a chain.
"""

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import Array, batches, with_progress
from boxdiag.estimation.engines.sets import chains
from boxdiag.estimation.engines.sets.importance import Sample
from boxdiag.estimation.engines.sets.mixture import Components, Mixture
from boxdiag.estimation.monte_carlo import GOOD_ERROR, influence, systematic
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.contaminated import Contamination
from boxdiag.estimation.rows.plane import LEAST_SQUARES
from boxdiag.estimation.rows.search import box_modes, fit_cost

_BURN_IN = 12
_ATTEMPTS = 6
_MAX_ROUNDS = 24
_MAX_RIVALS = 32


def sample(model: Contamination, seed: int) -> Posterior:
    """Sample until the error is small."""
    rng = np.random.default_rng(seed)
    # Effort goes by size, never by the clock, so that a seed fixes the answer.
    cost = fit_cost(model.base.nobs, model.base.rank)
    starts = int(np.clip(1e7 / cost, 50, 3000))
    count = int(np.clip(2e7 / cost, 16, 200))
    draws = int(np.clip(round(5e8 / cost, -2), 200, 20_000))
    target = GOOD_ERROR / 2 if draws > 2000 else GOOD_ERROR

    modes = box_modes(model, starts, count, rng)
    explorers = chains.start(model, *modes, count, rng)
    explorers = chains.advance(model, explorers, _BURN_IN, rng)
    mixture = Sample(model, explorers).extend(max(draws // 8, 50), rng)
    explorers = scouts = explorers[::4]
    pilot = Sample(model, np.vstack([_centres(model, mixture, count, rng), explorers]))
    mixture = pilot.extend(max(draws // 8, 50), rng)

    for _ in range(_ATTEMPTS):
        best = mixture.components.sets[[mixture.components.log_weight.argmax()]]
        rare = _rivals(model, mixture, best.toarray(), 1e-4)
        centres = _centres(model, mixture, count, rng)
        found = Sample(model, np.vstack([centres, rare, explorers]))
        mixture = found.extend(draws, rng)
        testers = _testers(model, mixture, scouts, count, rng)
        missed = found.missed(sparse.csr_array(testers), mixture)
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
    mixture.error.warn_if_poor()
    return mixture.posterior(model, seed)


def _resample(
    mixture: Mixture, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    return mixture.components.sets[systematic(weights, count, rng)].toarray()


def _centres(
    model: Contamination, mixture: Mixture, count: int, rng: np.random.Generator
) -> Array:
    """Choose sets by how much they matter, and let half of them move on."""
    parts = mixture.components
    boost = influence(mixture.weights, parts.means, parts.variances)
    centres = _resample(mixture, mixture.weights * boost, count, rng)
    centres[::2] = chains.advance(model, centres[::2], 4, rng)
    return centres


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
        others = _rivals_of(model, bad)
        parts = Components.of(model, sparse.csr_array(np.vstack([bad, others])))
        ratios = (parts.variances + (parts.means - mean) ** 2) / variance
        own = max(parts.log_weight[0], floor)
        log_effect = parts.log_weight - own + np.log(ratios.max(axis=1))
        kept.append(others[log_effect[1:] > np.log(least)])
    return np.vstack(kept)


def _rivals_of(model: Contamination, bad: Array) -> Array:
    """The sets that would be bad if the fit went through one of the rows in `bad`.

    Such a mode can be too rare for chance to find and yet far enough away to set an
    SD, as when two rows of three are bad and the odd one out is good.
    """
    fit, fits = model.base, model.fit(sparse.csr_array(bad[None]))
    rows = np.flatnonzero(bad & (fit.leverage > 0.01))  # others move too many rows
    pull = fit.basis[rows] @ fits.inverse[0]
    steps = model.residuals(fits.shift[0], rows) / np.vecdot(pull, fit.basis[rows])
    shifts, variance = fits.shift + steps[:, None] * pull, fit.sigma.estimate(fits.ssr)
    heights = -fit.prior_ssr(shifts) / (2 * variance)
    for batch in batches(len(rows), fit.nobs):
        heights[batch] += model.log_likelihood(model.residuals(shifts[batch]), variance)
    best = shifts[np.argsort(-heights)[:_MAX_RIVALS]]
    return model.log_odds_given(model.residuals(best), variance) > 0
