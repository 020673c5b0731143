"""Independent chains from every mode, run until they agree.

Their target is `ErrorModel.log_posterior`. The error is measured between chains, so any
that are stuck apart show in it. Effort goes by the problem's size and never by the
clock, so that a seed fixes the answer.
"""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array, with_progress
from boxdiag.core.settings import SETTINGS
from boxdiag.estimation.fit.modes.search import Mode
from boxdiag.estimation.fit.sampling import gibbs, importance
from boxdiag.estimation.fit.sampling.local_proposals import Steps
from boxdiag.estimation.fit.sampling.mixture_proposal import Jumps
from boxdiag.estimation.fit.sampling.small_groups import error_in_sds
from boxdiag.estimation.fit.sampling.trace import Record
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.posterior.posterior import Posterior

_WARM_UP, _WARM_RUN = 2, 6  # runs that are discarded, and the sweeps in each
_WARM_ROWS = 250  # or, in a small sample, this over its rows
# Sweeps between looks at the error: at least so many, and this share of all so far.
_RUN, _GROWTH = 20, 0.8
_MOST_PARTS = 64  # of the jumps' mixture, at the start
_CHAINS = 12, 200  # the fewest and the most
# Work is counted in rows swept. So many columns double a row's cost, and a chain's own
# upkeep costs as much as so many rows.
_DEAR_RANK, _UPKEEP = 25, 100
_SWEEP_WORK = 1.6e4
_SMALL_WORK = 4e7  # over the rows: small problems are the least normal, and get more
# Errors in a mean, an SD and a chance: what is sought while cheap, and what will do.
_TARGETS, _LIMITS = np.array([0.012, 0.014, 0.01]), np.array([0.05, 0.1, 0.05])
# Where faults are weighed in more than so many rows, the targets are eased by a factor.
_FEW_ROWS, _EASING = 20, 2
# In so few rows a rare state can set an SD, and a short run understates its own error.
_FEW_ROWS_SWEEPS = 70
_UNSETTLED = 1.7  # the error over its limit


def by_importance(
    model: ErrorModel, modes: list[Mode], rng: np.random.Generator
) -> Posterior | None:
    """With the same aims as the chains; None if the weights are too uneven."""
    if not SETTINGS.use_importance_sampling:
        return None
    return importance.sample(model, modes, _targets(model), _LIMITS, rng)


def _targets(model: ErrorModel) -> Array:
    is_weighing = any(x.chance < 1 for x in model.discrepancies)
    easing = _EASING if is_weighing and model.nobs > _FEW_ROWS else 1
    return _TARGETS * easing / SETTINGS.mcmc_precision


def by_chains(
    model: ErrorModel, modes: list[Mode], rng: np.random.Generator
) -> Posterior:
    """Run the chains until the error is small, or the effort is spent."""
    cost = model.nobs * (1 + (model.rank / _DEAR_RANK) ** 2) + _UPKEEP
    count = int(np.clip(_SWEEP_WORK / cost, *_CHAINS))
    jumps, steps = Jumps.of(model, modes, _MOST_PARTS), Steps(model, modes)
    chains = _with_outliers(model, jumps.start(count, rng))
    for _ in with_progress(range(_WARM_UP), "Searching"):
        record = Record(model, count)
        for _ in range(max(_WARM_RUN, _WARM_ROWS // model.nobs)):
            chains = _sweep(model, jumps, steps, *chains, record, rng)
        jumps = jumps.adapted(record.recent, may_split=False)
    record, sweeps = Record(model, count), 0
    cheap = max(SETTINGS.cheap_mcmc_work, _SMALL_WORK / model.nobs) / (cost * count)
    most = max(SETTINGS.most_mcmc_work / (cost * count), 2 * _RUN)
    while True:
        length = max(_RUN, int(_GROWTH * sweeps))
        for _ in with_progress(range(length), "Sampling"):
            chains = _sweep(model, jumps, steps, *chains, record, rng)
        sweeps, error = sweeps + length, record.error(_LIMITS)
        sought = _targets(model) if sweeps < cheap else _LIMITS
        errors = error.of_means, error.of_sds, error.of_chances
        is_long = (
            model.nobs > _FEW_ROWS
            or model.has_outliers_alone
            or sweeps >= _FEW_ROWS_SWEEPS
        )
        if (is_long and np.all(errors <= sought)) or sweeps >= most:
            break
        jumps = jumps.adapted(record.recent, may_split=True)
        if sweeps >= cheap and error.excess > _UNSETTLED:  # so the run was a warm-up
            record = Record(model, count)
    posterior = record.posterior(error, rng)
    of_sds = max(error.of_sds, error_in_sds(posterior))
    return replace(posterior, error=replace(error, of_sds=of_sds))


def _with_outliers(model: ErrorModel, state: State) -> tuple[State, Array]:
    """The plain outliers at each start; or none, where the guards refuse those."""
    is_bad = np.zeros((len(state), model.nobs), dtype=bool)
    if model.guards:
        data, errors, _ = model.standardised(state)
        is_bad = (
            model.labels(state, errors, data.phi, np.random.default_rng(0))[0] > LIKELY
        )
        is_bad[~model.guards.allow(is_bad)] = False
    return state, is_bad


def _sweep(
    model: ErrorModel,
    jumps: Jumps,
    steps: Steps,
    state: State,
    is_bad: Array,
    record: Record,
    rng: np.random.Generator,
) -> tuple[State, Array]:
    """A Gibbs sweep, which is recorded, and then Metropolis-Hastings steps.

    Those sum out the rows' labels and mixing variables, so that one law of the errors
    can give way to another in a single step. Any guards then judge a new draw of the
    labels, and the steps stand or fall together; a random order keeps that reversible.
    """
    state, drawn = gibbs.draw(model, state, rng, is_bad)
    record.add(state, drawn)
    start, heights = state, model.log_posterior(state)
    local = [steps.walk, steps.switch][:: rng.choice([1, -1]) if model.guards else 1]
    for propose in jumps.propose, *local, jumps.propose:
        new, ratio = propose(state, rng)
        tried = np.flatnonzero(ratio + model.log_chance(new.on) > -np.inf)
        own = model.log_posterior(new[tried])
        is_taken = own - heights[tried] + ratio[tried] > -rng.exponential(size=len(own))
        state = state.updated(tried[is_taken], new[tried[is_taken]])
        heights[tried[is_taken]] = own[is_taken]
    if not model.guards:
        return state, drawn.is_bad
    is_bad = model.draw_outliers(state, rng)
    refused = ~model.guards.allow(is_bad)
    is_bad[refused] = drawn.is_bad[refused]
    return state.updated(refused, start[refused]), is_bad
