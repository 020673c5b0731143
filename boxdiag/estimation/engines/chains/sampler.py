"""Independent chains from every mode, run until they agree.

Their target is `ErrorModel.log_posterior`. The error is measured between chains, so any
that are stuck apart show in it. Effort goes by the problem's size and never by the
clock, so that a seed fixes the answer.
"""

from collections import deque

import numpy as np

from boxdiag.core.arrays import Array, batches, with_progress
from boxdiag.estimation.engines.chains import gibbs
from boxdiag.estimation.engines.chains.gibbs import Drawn
from boxdiag.estimation.engines.chains.jumps import Jumps
from boxdiag.estimation.engines.chains.steps import Steps
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.joint import Joint, opposite_pairs, paired_count
from boxdiag.estimation.members import (
    KEPT_NUMBERS,
    Members,
    member_count,
    summed_covariance,
)
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.modes.search import Mode
from boxdiag.estimation.monte_carlo import MonteCarloError
from boxdiag.estimation.posterior import Posterior

_WARM_UP, _WARM_RUN = 2, 6  # runs that are discarded, and the sweeps in each
_RUN, _GROWTH = (
    20,
    0.8,
)  # sweeps between looks at the error; or this share of all so far
_RECENT = 4000  # draws, to which the jumps adapt
_CHAINS = 12, 200  # the fewest and the most
# Work is counted in rows swept. So many columns double a row's cost, and a chain's own
# upkeep costs as much as so many rows.
_DEAR_RANK, _UPKEEP = 25, 100
_SWEEP_WORK, _CHEAP_WORK, _MOST_WORK = 1.6e4, 5e5, 1.5e7
_SMALL_WORK = 4e7  # over the rows: small problems are the least normal, and get more
# Errors in a mean, an SD and a chance: what is sought while cheap, and what will do.
_TARGETS, _LIMITS = np.array([0.01, 0.01, 0.008]), np.array([0.05, 0.1, 0.05])


def sample(model: ErrorModel, modes: list[Mode], seed: int) -> Posterior:
    """Run the chains until the error is small, or the effort is spent."""
    rng = np.random.default_rng(seed)
    cost = model.nobs * (1 + (model.rank / _DEAR_RANK) ** 2) + _UPKEEP
    count = int(np.clip(_SWEEP_WORK / cost, *_CHAINS))
    jumps, steps = Jumps.of(model, modes), Steps(model, modes)
    state = jumps.start(count, rng)
    for _ in with_progress(range(_WARM_UP), "Searching"):
        record = _Record(model, count)
        for _ in range(_WARM_RUN):
            state, drawn = _sweep(model, jumps, steps, state, rng)
            record.add(drawn)
        jumps = jumps.adapted(record.recent, may_split=False)
    record, sweeps = _Record(model, count), 0
    cheap = max(_CHEAP_WORK, _SMALL_WORK / model.nobs) / (cost * count)
    most = max(_MOST_WORK / (cost * count), 2 * _RUN)
    while True:
        length = max(_RUN, int(_GROWTH * sweeps))
        for _ in with_progress(range(length), "Sampling"):
            state, drawn = _sweep(model, jumps, steps, state, rng)
            record.add(drawn)
        sweeps, error = sweeps + length, record.error()
        sought = _TARGETS if sweeps < cheap else _LIMITS
        errors = error.of_means, error.of_sds, error.of_chances
        if np.all(errors <= sought) or sweeps >= most:
            break
        jumps = jumps.adapted(record.recent, may_split=True)
        if sweeps >= cheap:  # the chains may not have settled, so the run was a warm-up
            record = _Record(model, count)
    error.warn_if_poor()
    return record.posterior(error, rng)


def _sweep(
    model: ErrorModel,
    jumps: Jumps,
    steps: Steps,
    state: State,
    rng: np.random.Generator,
) -> tuple[State, Drawn]:
    """A Gibbs sweep, which is what is recorded, and then Metropolis-Hastings steps.

    Those sum out the rows' labels and mixing variables, so that one law of the errors
    can give way to another in a single step.
    """
    some = batches(len(state), model.nobs * (model.rank + 2))
    states, means, roots = zip(
        *(gibbs.draw(model, state[x], rng) for x in some), strict=True
    )
    drawn = Drawn(State.joined([*states]), np.vstack(means), np.vstack(roots))
    state, heights = drawn.state, model.log_posterior(drawn.state)
    for propose in (jumps, steps.walk, steps.switch, jumps):
        new, ratio = propose(state, rng)
        tried = np.flatnonzero(ratio + model.log_chance(new.on) > -np.inf)
        own = model.log_posterior(new[tried])
        is_taken = own - heights[tried] + ratio[tried] > -rng.exponential(size=len(own))
        state = state.updated(tried[is_taken], new[tried[is_taken]])
        heights[tried[is_taken]] = own[is_taken]
    return state, drawn


class _Record:
    """Every sweep's conditional moments, which vary far less than its draws do."""

    def __init__(self, model: ErrorModel, count: int) -> None:
        self._model, self._loadings = model, model.pilot.base.loadings
        self._within = np.zeros((model.rank, model.rank))
        self._moments: list[tuple[Array, Array, Array]] = []
        size = count * (model.rank**2 + model.nobs)
        self._last: deque[Drawn] = deque(maxlen=_RUN + KEPT_NUMBERS // size)

    def add(self, drawn: Drawn) -> None:
        variances = np.sum((self._loadings @ drawn.root) ** 2, axis=2)
        self._moments.append((drawn.mean, variances, drawn.state.on))
        self._within += summed_covariance(drawn.root, np.ones(len(variances)))
        self._last.append(drawn)

    @property
    def recent(self) -> State:
        count = 1 + _RECENT // len(self._last[0].state)
        return State.joined([drawn.state for drawn in self._last][-count:])

    def error(self) -> MonteCarloError:
        shifts, variances, on = map(np.array, zip(*self._moments, strict=True))
        apart = (shifts - shifts.mean(axis=(0, 1))) @ self._loadings.T
        squares = variances + apart**2
        variance, of_means = squares.mean(axis=(0, 1)), _error(apart)
        faults = np.array([switch.fault for switch in self._model.switches])
        chances = on @ (faults[:, None] == np.unique(faults))
        return MonteCarloError(
            means=of_means,
            of_means=float(np.max(of_means / np.sqrt(variance))),
            of_sds=float(np.max(_error(squares) / variance) / 2),
            of_chances=float(_error(chances).max(initial=0)),
            limits=tuple(_LIMITS),
        )

    def posterior(self, error: MonteCarloError, rng: np.random.Generator) -> Posterior:
        model = self._model
        shifts, variances, on = map(np.vstack, zip(*self._moments, strict=True))
        weights = np.full(len(shifts), 1 / len(shifts))
        within = self._within / len(shifts)
        estimates = Estimates.of(
            model.pilot.scale, weights, shifts, variances, within, np.inf
        )
        # Opposite pairs of fresh coefficients stretch a short run, and cancel noise.
        states, means, roots = zip(*self._last, strict=True)
        count = paired_count(states[0].levels.shape[1] + states[0].flipped.shape[1])
        chosen = np.resize(rng.permutation(len(states) * len(states[0])), count)
        mean, root = np.vstack(means), np.vstack(roots)
        state = State.joined([*states])[chosen.repeat(2)]
        noise = opposite_pairs(root, chosen, rng)
        state.theta[:, : model.rank] = mean[chosen.repeat(2)] + noise
        joint = Joint(model, state, estimates.mean, on, weights)
        some = np.unique(chosen[: member_count(model.pilot.base)])
        sigmas = np.exp(np.vstack([x.theta for x in states])[some, model.rank])
        members = Members.equal(sigmas, mean[some], root[some])
        method = f"sampled, {len(weights):,} draws"
        return Posterior.of_joint(joint, estimates, members, error, method, rng)


def _error(values: Array) -> Array:
    """Of a mean over sweeps and chains; more, if the chains are drifting together."""
    between = values.mean(axis=0).std(axis=0) / np.sqrt(values.shape[1] - 1)
    first, second = (x.mean(axis=(0, 1)) for x in np.array_split(values, 2))
    return np.maximum(between, np.abs(second - first) / 2 - between)
