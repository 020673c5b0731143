"""Chains from every mode, run until they agree.

Gibbs steps explore a mode, and jumps between the chains' own past states weigh the
modes. The error is measured between chains, so any that are stuck apart show in it.
"""

import numpy as np
from scipy import special

from boxdiag.core.arrays import with_progress
from boxdiag.estimation.engines.labels.chains import Chains, Run
from boxdiag.estimation.engines.labels.jumps import Jumps
from boxdiag.estimation.engines.labels.state import Point
from boxdiag.estimation.members import resample
from boxdiag.estimation.posterior import GOOD_ERROR
from boxdiag.estimation.rows.learnt import Model
from boxdiag.estimation.rows.search import start

_ANCHORS = 64
_MAX_WORK = 4e7  # up to about half a minute


def sample(model: Model, rng: np.random.Generator) -> Run:
    """Run the chains until the error is small, or the effort is spent."""
    # Effort goes by size, never by the clock, so that a seed fixes the answer.
    rank = model.base.rank
    cost = len(model.y) * (1 + rank**2 / 1000) + rank**2 + 50
    count = 6 * int(np.clip(8000 / cost, 3, 48))
    chains = Chains(model, *start(model, count, rng), rng)
    for _ in range(5):
        chains.step()
    explored = chains.point, chains.given.size_sd

    # Chains leave the negligible modes sooner if the jumps favour the heavy ones.
    for _ in with_progress(range(3), "Searching"):
        anchors = chains.point, chains.given.size_sd
        logs = Jumps(model, *anchors).log_density(chains.point, chains.labels)
        weights = (special.softmax(chains.given.log_weight - logs) + 1 / count) / 2
        run = chains.run(3, Jumps(model, *anchors, weights))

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
    """Anchor them at the last run's points, and at a few from the first search."""
    record, count = run.record, min(2 * run.chains, _ANCHORS)
    equal = np.full(len(record.means), 1 / len(record.means))
    recent = resample(equal, record.means, record.variances, count, rng)[0]
    early = rng.permutation(run.chains)[: count // 4]
    anchors = Point.joined([run.points[recent], explored[0][early]])
    return Jumps(model, anchors, np.r_[record.size_sd[recent], explored[1][early]])
