"""Chains from every mode, run until they agree.

Gibbs steps explore a mode, and jumps between the chains' own past states weigh the
modes. The error is measured between chains, so any that are stuck apart show in it.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.core.arrays import with_progress
from boxdiag.estimation.engines.labels.bridge import log_bayes_factor
from boxdiag.estimation.engines.labels.chains import Chains, Run
from boxdiag.estimation.engines.labels.jumps import Jumps
from boxdiag.estimation.engines.labels.starts import ROLES, start
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.monte_carlo import GOOD_ERROR, resample
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.points import Point

_CENTRES = 64
_MAX_WORK = 4e7  # up to about half a minute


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
        method=f"sampled, {len(every):,} draws",
    )


def _run(model: Model, rng: np.random.Generator) -> Run:
    """Run the chains until the error is small, or the effort is spent."""
    # Effort goes by size, never by the clock, so that a seed fixes the answer.
    rank = model.base.rank
    cost = len(model.y) * (1 + rank**2 / 1000) + rank**2 + 50
    count = ROLES * int(np.clip(8000 / cost, 3, 48))
    chains = Chains(model, *start(model, count, rng), rng)
    for _ in range(5):
        chains.step()
    explored = chains.point, chains.conditional.size_sd

    # Chains leave the negligible modes sooner if the jumps favour the heavy ones.
    for _ in with_progress(range(3), "Searching"):
        centres = chains.point, chains.conditional.size_sd
        logs = Jumps(model, *centres).log_density(chains.point, chains.labels)
        weights = (
            special.softmax(chains.conditional.log_weight - logs) + 1 / count
        ) / 2
        run = chains.run(3, Jumps(model, *centres, weights))

    work = cost * count  # in one sweep
    sweeps, spent = int(np.clip(1.5e6 / work, 4, 24)), 0
    while True:
        jumps = _jumps(model, run, explored, rng)
        chains.run(2, jumps)
        run = chains.run(sweeps, jumps)
        error, spent = run.error(), spent + sweeps
        # Aim well inside the limits for as long as that is cheap.
        excess = error.largest / GOOD_ERROR if spent * work < 2.5e6 else error.excess
        if excess <= 1 or spent > max(_MAX_WORK / work, 60):
            return run
        # A run that falls short is only burn-in, in case it had not yet settled.
        sweeps = int(sweeps * np.clip(1.3 * excess**2, 1.5, 3))


def _jumps(
    model: Model, run: Run, explored: tuple[Point, np.ndarray], rng: np.random.Generator
) -> Jumps:
    """Centre them on the last run's points, and on a few from the first search."""
    record, count = run.record, min(2 * run.chains, _CENTRES)
    equal = np.full(len(record.means), 1 / len(record.means))
    recent = resample(equal, record.means, record.variances, count, rng)[0]
    early = rng.permutation(run.chains)[: count // 4]
    centres = Point.joined([run.points[recent], explored[0][early]])
    return Jumps(model, centres, np.r_[record.size_sd[recent], explored[1][early]])
