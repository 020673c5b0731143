"""The posterior where there are too many sets of bad rows to sum over.

A set of b rows has a chance in proportion to ``eps^b |X'WX|^(-1/2) S_W^(-nu/2)``, where
W is 1 / kappa^2 for those rows and S_W is the weighted sum of squares.

Chains from every mode give a proposal, and importance sampling gives the answer.
Even weights do not show that a proposal covers the posterior, so more chains then
test it: they wander into any part that the draws had little chance to find. Rival
sets test the parts that lie too far off for a chain.
"""

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import Array, batches, with_progress
from boxdiag.estimation.exact.box_sets import gibbs
from boxdiag.estimation.exact.box_sets.importance import Sample
from boxdiag.estimation.exact.box_sets.mixture import Components, Mixture
from boxdiag.estimation.model.contaminated import Contamination
from boxdiag.estimation.model.exact_fit import LEAST_SQUARES
from boxdiag.estimation.model.trimmed_squares import box_modes, fit_cost
from boxdiag.estimation.posterior.monte_carlo import GOOD_ERROR, influence, systematic
from boxdiag.estimation.posterior.posterior import Posterior

# Effort goes by size, never by the clock, so that a seed fixes the answer. Each of
# these is the work to spend, and then the least and the most to get for it.
_STARTS, _CHAINS, _DRAWS = (1e7, 50, 3000), (2e7, 16, 200), (5e8, 200, 20_000)
_ROWS_A_COLUMN, _THRIFT = 20, 5  # with so many, modes are few: the effort's divisor
_CHEAP_DRAWS = 2000  # in a round; with more, aim at half the usual error
_PILOT_DIVISOR, _FEWEST_PILOT = 8, 50  # for the draws that only place the centres
_BURN_IN, _SHORT_MOVE = 12, 4  # Gibbs steps: to reach new ground, and to vary a centre
_SCOUTS = 4  # one chain in so many is kept, to hold on to the minor modes
_ATTEMPTS, _MAX_ROUNDS = 6, 24  # at a proposal that passes the test; of draws from it
_MOST_MISSED = 0.01  # share of the testers, for a proposal to pass
_DRAWN_PROBED, _SCOUTS_PROBED = 25, 5  # one in so many has its rivals tested
_MAX_RIVALS = 32  # of one set
_CENTRE_EFFECT, _TESTER_EFFECT = 1e-4, 0.1  # on a variance, for a rival to become one
_NEGLIGIBLE = 10  # fall in log weight, beyond which a set is no yardstick for rivals
_LEAST_LEVERAGE = 0.01  # a fit through a row with less would move too many others


def sample(model: Contamination, seed: int) -> Posterior:
    """Sample until the error is small."""
    rng = np.random.default_rng(seed)
    cost = fit_cost(model.base.nobs, model.base.rank)
    starts, count, draws = (
        int(np.clip(work / cost, least, most))
        for work, least, most in (_STARTS, _CHAINS, _DRAWS)
    )
    if model.base.nobs >= _ROWS_A_COLUMN * model.base.rank:
        starts, draws = starts // _THRIFT, min(draws, _DRAWS[2] // _THRIFT)
        count = min(count, _CHAINS[2] // 2)
    draws = round(draws, -2)
    few = max(draws // _PILOT_DIVISOR, _FEWEST_PILOT)
    target = GOOD_ERROR / 2 if draws > _CHEAP_DRAWS else GOOD_ERROR

    modes = box_modes(model, starts, count, rng)
    explorers = gibbs.start(model, *modes, count, rng)
    explorers = gibbs.advance(model, explorers, _BURN_IN, rng)
    mixture = Sample(model, explorers).extend(few, rng)
    explorers = scouts = explorers[::_SCOUTS]
    pilot = Sample(model, np.vstack([_centres(model, mixture, count, rng), explorers]))
    mixture = pilot.extend(few, rng)

    for _ in range(_ATTEMPTS):
        best = mixture.components.sets[[mixture.components.log_weight.argmax()]]
        rare = _rivals(model, mixture, best.toarray(), _CENTRE_EFFECT)
        centres = _centres(model, mixture, count, rng)
        found = Sample(model, np.vstack([centres, rare, explorers]))
        mixture = found.extend(draws, rng)
        testers = _testers(model, mixture, scouts, count, rng)
        missed = found.missed(sparse.csr_array(testers), mixture)
        if missed.mean() <= _MOST_MISSED:
            break
        beyond = rng.permutation(np.unique(testers[missed], axis=0))
        # Testing onwards from the new ground shows whether it has an end.
        explorers, scouts = np.vstack([explorers, beyond]), beyond[: count // _SCOUTS]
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
    centres[::2] = gibbs.advance(model, centres[::2], _SHORT_MOVE, rng)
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
    moved = gibbs.advance(model, np.vstack([drawn, scouts]), _BURN_IN, rng)
    probed = np.unique(
        np.vstack([drawn[::_DRAWN_PROBED], scouts[::_SCOUTS_PROBED]]), axis=0
    )
    return np.vstack([moved, _rivals(model, mixture, probed, _TESTER_EFFECT)])


def _rivals(model: Contamination, mixture: Mixture, sets: Array, least: float) -> Array:
    """Each set's rivals that add to a variance at `least` this share of its own."""
    mean, squares = mixture.components.moments(mixture.weights)
    variance = mixture.weights @ squares
    floor = mixture.components.log_weight.max() - _NEGLIGIBLE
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
    rows = np.flatnonzero(bad & (fit.leverage > _LEAST_LEVERAGE))
    pull = fit.basis[rows] @ fits.inverse[0]
    steps = model.residuals(fits.shift[0], rows) / np.vecdot(pull, fit.basis[rows])
    shifts, variance = fits.shift + steps[:, None] * pull, fit.sigma.estimate(fits.ssr)
    heights = -fit.prior_ssr(shifts) / (2 * variance)
    for batch in batches(len(rows), fit.nobs):
        heights[batch] += model.log_likelihood(model.residuals(shifts[batch]), variance)
    best = shifts[np.argsort(-heights)[:_MAX_RIVALS]]
    return model.log_odds_given(model.residuals(best), variance) > 0
