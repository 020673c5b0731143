"""Chains from every mode, run until they agree.

Gibbs steps explore a mode, and jumps between the chains' own past states weigh the
modes. The error is measured between chains, so any that are stuck apart show in it.
The target's density is in `gibbs`.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, with_progress
from boxdiag.estimation.engines.labels.bridge import log_bayes_factor
from boxdiag.estimation.engines.labels.chains import Chains, Run
from boxdiag.estimation.engines.labels.jumps import Jumps
from boxdiag.estimation.engines.labels.starts import ROLES, start
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.monte_carlo import GOOD_ERROR, resample
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.points import Point

_CENTRES = 64  # at most, since each jump is scored against all of them
_EARLY = 4  # for every so many, one more is from the first search, lest a mode be lost
# Effort goes by size, never by the clock, so that a seed fixes the answer. A unit of
# work is one row in one sweep of one chain.
_ROLE_WORK, _CHAINS_A_ROLE = 8000, (3, 48)  # in one sweep
_FIRST_WORK, _FIRST_SWEEPS = 1.5e6, (4, 24)  # in the first run that counts
_CHEAP_WORK = 2.5e6  # until which to aim well inside the limits of error
_MAX_WORK, _LEAST_EFFORT = 4e7, 60  # about half a minute, or so many sweeps if more
_BURN_IN, _SETTLING = 5, 2  # sweeps: before any jump, and after each change of jumps
_SEARCHES, _SEARCH_SWEEPS = 3, 3  # short runs in which chains leave negligible modes
_MARGIN, _GROWTH = 1.3, (1.5, 3)  # on the length that a run needs, over the last one's


def sample(model: Model, seed: int) -> Posterior:
    """Run the chains, and average over their draws."""
    rng = np.random.default_rng(seed)
    run = _run(model, rng)
    record, (points, conditional) = run.record, run.thinned
    every, some = (np.full(len(x.sign), 1 / len(x.sign)) for x in (run.points, points))
    estimates = Estimates.of(
        model.scale, every, record.shifts, record.variances, run.within, np.inf
    )
    log_factor, log_error = log_bayes_factor(model, run, rng)
    error = replace(run.error(), log_total=log_error)
    error.warn_if_poor()
    roots = conditional.root * points.sigma[:, None, None]
    return Posterior(
        estimates=estimates,
        parameters=run.points.parameters(every),
        members=model.members(
            some, points, conditional.mean - estimates.mean, roots, rng
        ),
        prob_bad=run.prob_bad,
        weights=run.weights,
        log_bayes_factor=log_factor,
        error=error,
        method="sampled",
        detail=f"{len(every):,} draws",
    )


def _run(model: Model, rng: np.random.Generator) -> Run:
    """Run the chains until the error is small, or the effort is spent."""
    rank = model.base.rank
    cost = len(model.y) * (1 + rank**2 / 1000) + rank**2 + 50
    count = ROLES * int(np.clip(_ROLE_WORK / cost, *_CHAINS_A_ROLE))
    chains = Chains(model, *start(model, count, rng), rng)
    for _ in range(_BURN_IN):
        chains.step()
    explored = chains.point, chains.conditional.size_sd

    # Chains leave the negligible modes sooner if the jumps favour the heavy ones.
    for _ in with_progress(range(_SEARCHES), "Searching"):
        centres = chains.point, chains.conditional.size_sd
        logs = Jumps(model, *centres).log_density(chains.point, chains.labels)
        weights = (
            special.softmax(chains.conditional.log_weight - logs) + 1 / count
        ) / 2
        run = chains.run(_SEARCH_SWEEPS, Jumps(model, *centres, weights))

    work = cost * count  # in one sweep
    sweeps, spent = int(np.clip(_FIRST_WORK / work, *_FIRST_SWEEPS)), 0
    while True:
        jumps = _jumps(model, run, explored, rng)
        chains.run(_SETTLING, jumps)
        run = chains.run(sweeps, jumps)
        error, spent = run.error(), spent + sweeps
        is_cheap = spent * work < _CHEAP_WORK
        excess = error.largest / GOOD_ERROR if is_cheap else error.excess
        if excess <= 1 or spent > max(_MAX_WORK / work, _LEAST_EFFORT):
            return run
        # A run that falls short is only burn-in, in case it had not yet settled.
        sweeps = int(sweeps * np.clip(_MARGIN * excess**2, *_GROWTH))


def _jumps(
    model: Model, run: Run, explored: tuple[Point, Array], rng: np.random.Generator
) -> Jumps:
    """Centre them on the last run's points, and on a few from the first search."""
    record, count = run.record, min(2 * run.chains, _CENTRES)
    equal = np.full(len(record.means), 1 / len(record.means))
    recent = resample(equal, record.means, record.variances, count, rng)[0]
    early = rng.permutation(run.chains)[: count // _EARLY]
    centres = Point.joined([run.points[recent], explored[0][early]])
    return Jumps(model, centres, np.r_[record.size_sd[recent], explored[1][early]])
