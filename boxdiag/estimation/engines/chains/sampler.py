"""Independent chains from every mode, run until they agree.

Their target is `ErrorModel.log_posterior`. The error is measured between chains, so any
that are stuck apart show in it. Effort goes by the problem's size and never by the
clock, so that a seed fixes the answer.
"""

import numpy as np

from boxdiag.core.arrays import with_progress
from boxdiag.estimation.engines.chains import gibbs, importance
from boxdiag.estimation.engines.chains.jumps import Jumps
from boxdiag.estimation.engines.chains.record import Record
from boxdiag.estimation.engines.chains.steps import Steps
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.modes.search import Mode
from boxdiag.estimation.posterior import Posterior
from boxdiag.estimation.unknowns import State

_WARM_UP, _WARM_RUN = 2, 6  # runs that are discarded, and the sweeps in each
_WARM_ROWS = 250  # or, in a small sample, this over its rows
# Sweeps between looks at the error: at least so many, and this share of all so far.
_RUN, _GROWTH = 20, 0.8
_MOST_PARTS = 64  # of the jumps' mixture, at the start
_CHAINS = 12, 200  # the fewest and the most
# Work is counted in rows swept. So many columns double a row's cost, and a chain's own
# upkeep costs as much as so many rows.
_DEAR_RANK, _UPKEEP = 25, 100
_SWEEP_WORK, _CHEAP_WORK, _MOST_WORK = 1.6e4, 5e5, 1.5e7
_SMALL_WORK = 4e7  # over the rows: small problems are the least normal, and get more
# Errors in a mean, an SD and a chance: what is sought while cheap, and what will do.
_TARGETS, _LIMITS = np.array([0.012, 0.014, 0.01]), np.array([0.05, 0.1, 0.05])
# Where faults are weighed in more than so many rows, the targets are eased by a factor.
_FEW_ROWS, _EASING = 20, 2
# In so few rows a rare state can set an SD, and a short run understates its own error.
_FEW_ROWS_SWEEPS = 70
_UNSETTLED = 1.7  # the error over its limit


def sample(model: ErrorModel, modes: list[Mode], seed: int) -> Posterior:
    """Run the chains until the error is small, or the effort is spent."""
    rng = np.random.default_rng(seed)
    is_weighing = any(x.chance < 1 for x in model.discrepancies)
    targets = _TARGETS * (_EASING if is_weighing and model.nobs > _FEW_ROWS else 1)
    if posterior := importance.sample(model, modes, targets, _LIMITS, rng):
        return posterior
    cost = model.nobs * (1 + (model.rank / _DEAR_RANK) ** 2) + _UPKEEP
    count = int(np.clip(_SWEEP_WORK / cost, *_CHAINS))
    jumps, steps = Jumps.of(model, modes, _MOST_PARTS), Steps(model, modes)
    state = jumps.start(count, rng)
    for _ in with_progress(range(_WARM_UP), "Searching"):
        record = Record(model, count)
        for _ in range(max(_WARM_RUN, _WARM_ROWS // model.nobs)):
            state = _sweep(model, jumps, steps, state, record, rng)
        jumps = jumps.adapted(record.recent, may_split=False)
    record, sweeps = Record(model, count), 0
    cheap = max(_CHEAP_WORK, _SMALL_WORK / model.nobs) / (cost * count)
    most = max(_MOST_WORK / (cost * count), 2 * _RUN)
    while True:
        length = max(_RUN, int(_GROWTH * sweeps))
        for _ in with_progress(range(length), "Sampling"):
            state = _sweep(model, jumps, steps, state, record, rng)
        sweeps, error = sweeps + length, record.error(_LIMITS)
        sought = targets if sweeps < cheap else _LIMITS
        errors = error.of_means, error.of_sds, error.of_chances
        is_long = model.nobs > _FEW_ROWS or sweeps >= _FEW_ROWS_SWEEPS
        if (is_long and np.all(errors <= sought)) or sweeps >= most:
            break
        jumps = jumps.adapted(record.recent, may_split=True)
        if sweeps >= cheap and error.excess > _UNSETTLED:  # so the run was a warm-up
            record = Record(model, count)
    return record.posterior(error, rng)


def _sweep(
    model: ErrorModel,
    jumps: Jumps,
    steps: Steps,
    state: State,
    record: Record,
    rng: np.random.Generator,
) -> State:
    """A Gibbs sweep, which is recorded, and then Metropolis-Hastings steps.

    Those sum out the rows' labels and mixing variables, so that one law of the errors
    can give way to another in a single step.
    """
    state, drawn = gibbs.draw(model, state, rng)
    record.add(state, drawn)
    heights = model.log_posterior(state)
    for propose in (jumps, steps.walk, steps.switch, jumps):
        new, ratio = propose(state, rng)
        tried = np.flatnonzero(ratio + model.log_chance(new.on) > -np.inf)
        own = model.log_posterior(new[tried])
        is_taken = own - heights[tried] + ratio[tried] > -rng.exponential(size=len(own))
        state = state.updated(tried[is_taken], new[tried[is_taken]])
        heights[tried[is_taken]] = own[is_taken]
    return state
