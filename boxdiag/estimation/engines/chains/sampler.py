"""Independent chains from every mode, run until they agree.

Their target is `ErrorModel.log_posterior`. The error is measured between chains, so any
that are stuck apart show in it. Effort goes by the problem's size and never by the
clock, so that a seed fixes the answer.
"""

from collections import deque

import numpy as np
from scipy import stats

from boxdiag.core.arrays import Array, batches, with_progress
from boxdiag.estimation.engines.chains import gibbs
from boxdiag.estimation.engines.chains.gibbs import Drawn
from boxdiag.estimation.engines.chains.proposals import Proposals
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.joint import MOST_DRAWS, Joint
from boxdiag.estimation.members import KEPT_NUMBERS, summed_covariance
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.modes.search import Mode
from boxdiag.estimation.monte_carlo import MonteCarloError
from boxdiag.estimation.posterior import Posterior

_WARM_UP, _RUN = 10, 20  # sweeps: discarded, and between looks at the error
_CHAINS = 12, 200  # the fewest and the most
# Work is counted in rows swept. So many columns double a row's cost, and a chain's own
# upkeep costs as much as so many rows.
_DEAR_RANK, _UPKEEP = 25, 100
_SWEEP_WORK, _CHEAP_WORK, _MOST_WORK = 1.6e4, 8e5, 2e7
_SMALL_WORK = 4e7  # over the rows: small problems are the least normal, and get more
# Errors in a mean, an SD and a chance: what is sought while cheap, and what will do.
_TARGETS, _LIMITS = np.array([0.01, 0.01, 0.008]), np.array([0.05, 0.1, 0.05])


def sample(model: ErrorModel, modes: list[Mode], seed: int) -> Posterior:
    """Run the chains until the error is small, or the effort is spent."""
    rng = np.random.default_rng(seed)
    cost = model.nobs * (1 + (model.rank / _DEAR_RANK) ** 2) + _UPKEEP
    count = int(np.clip(_SWEEP_WORK / cost, *_CHAINS))
    proposals = Proposals(model, modes)
    state, record = proposals.start(count, rng), _Record(model, count)
    for _ in with_progress(range(_WARM_UP), "Searching"):
        state = _sweep(model, proposals, state, rng)[0]
    cheap = max(_CHEAP_WORK, _SMALL_WORK / model.nobs)
    for i in with_progress(
        range(1, 2 + int(_MOST_WORK / cost / count / _RUN)), "Sampling"
    ):
        for _ in range(_RUN):
            state, drawn = _sweep(model, proposals, state, rng)
            record.add(drawn)
        error = record.error()
        sought = _TARGETS if i * _RUN * count * cost < cheap else _LIMITS
        if np.all([error.of_means, error.of_sds, error.of_chances] <= sought):
            break
    error.warn_if_poor()
    return record.posterior(error, rng)


def _sweep(
    model: ErrorModel, proposals: Proposals, state: State, rng: np.random.Generator
) -> tuple[State, Drawn]:
    """A Gibbs sweep, which is what is recorded, and then Metropolis-Hastings steps."""
    some = batches(len(state), model.nobs * (model.rank + 2))
    states, means, roots = zip(
        *(gibbs.draw(model, state[x], rng) for x in some), strict=True
    )
    drawn = Drawn(State.joined([*states]), np.vstack(means), np.vstack(roots))
    state, heights = drawn.state, model.log_posterior(drawn.state)
    for propose in (proposals.jump, proposals.walk, proposals.switch, proposals.jump):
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

    def error(self) -> MonteCarloError:
        shifts, variances, on = map(np.array, zip(*self._moments, strict=True))
        apart = (shifts - shifts.mean(axis=(0, 1))) @ self._loadings.T
        squares = np.mean(variances + apart**2, axis=0)
        variance, of_means = squares.mean(axis=0), stats.sem(apart.mean(axis=0))
        faults = np.array([switch.fault for switch in self._model.switches])
        chances = (on @ (faults[:, None] == np.unique(faults))).mean(axis=0)
        root = np.sqrt(len(chances) - 1)
        return MonteCarloError(
            means=of_means,
            of_means=float(np.max(of_means / np.sqrt(variance))),
            of_sds=float(np.max(squares.std(axis=0) / variance) / root / 2),
            of_chances=float(chances.std(axis=0).max() / root),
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
        states, means, roots = zip(*self._last, strict=True)
        chosen = rng.permutation(len(states) * len(states[0]))[:MOST_DRAWS]
        joint = Joint(
            model, State.joined([*states])[chosen], estimates.mean, on, weights
        )
        own = np.vstack(means)[chosen], np.vstack(roots)[chosen]
        method = f"sampled, {len(weights):,} draws"
        return Posterior.of_joint(joint, estimates, *own, error, method, rng)
