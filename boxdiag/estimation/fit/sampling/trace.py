"""What is kept of a run of the chains, its error, and the posterior that it gives."""

from collections import deque

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.fit.conditional import linear_places
from boxdiag.estimation.fit.sampling.gibbs import Drawn
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.posterior.draws import Joint, opposite_pairs, paired_count
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import (
    KEPT_NUMBERS,
    Members,
    member_count,
    summed_covariance,
)
from boxdiag.estimation.posterior.monte_carlo import MonteCarloError
from boxdiag.estimation.posterior.posterior import Posterior

_RECENT = 4000  # draws, to which the jumps adapt
_FEWEST_SWEEPS = 20  # that are kept whole


class Record:
    """Every sweep's conditional moments, which vary far less than its draws do."""

    def __init__(self, model: ErrorModel, count: int) -> None:
        self._model, self._loadings = model, model.pilot.base.loadings
        self._within = np.zeros((model.rank, model.rank))
        self._rows = np.zeros((2, model.nobs))
        self._moments: list[tuple[Array, Array, Array]] = []
        size = count * (len(linear_places(model)) ** 2 + model.nobs)
        self._last: deque[tuple[State, Array, Array]] = deque(
            maxlen=_FEWEST_SWEEPS + KEPT_NUMBERS // size
        )

    def add(self, state: State, drawn: Drawn) -> None:
        own = np.s_[-self._model.rank :]
        mean, root = drawn.mean[:, own], drawn.root[:, own, own]
        variances = np.sum((self._loadings @ root) ** 2, axis=2)
        self._moments.append((mean, variances, state.on))
        self._within += summed_covariance(root, np.ones(len(variances)))
        self._last.append((state, drawn.mean, drawn.root))
        self._rows += drawn.chance.sum(axis=0), drawn.weight.sum(axis=0)

    @property
    def recent(self) -> State:
        count = 1 + _RECENT // len(self._last[0][0])
        return State.joined([state for state, _, _ in self._last][-count:])

    def error(self, limits: Array) -> MonteCarloError:
        shifts, variances, on = map(np.array, zip(*self._moments, strict=True))
        apart = (shifts - shifts.mean(axis=(0, 1))) @ self._loadings.T
        squares = variances + apart**2
        variance, of_means = squares.mean(axis=(0, 1)), _error(apart)
        chances = self._model.faults_of(on)
        return MonteCarloError(
            means=of_means,
            of_means=float(np.max(of_means / np.sqrt(variance))),
            of_sds=float(np.max(_error(squares) / variance) / 2),
            of_chances=float(_error(chances).max(initial=0)),
            limits=tuple(limits),
        )

    def posterior(self, error: MonteCarloError, rng: np.random.Generator) -> Posterior:
        model = self._model
        shifts, variances, on = map(np.vstack, zip(*self._moments, strict=True))
        weights = np.full(len(shifts), 1 / len(shifts))
        within = self._within / len(shifts)
        estimates = Estimates.of(
            model.pilot.scale, weights, shifts, variances, within, np.inf
        )
        # Opposite pairs of fresh linear unknowns stretch a short run, and cancel noise.
        states, means, roots = zip(*self._last, strict=True)
        count = paired_count(states[0].levels.shape[1] + states[0].flipped.shape[1])
        chosen = np.resize(rng.permutation(len(states) * len(states[0])), count)
        mean, root = np.vstack(means), np.vstack(roots)
        state = State.joined([*states])[chosen.repeat(2)]
        noise = opposite_pairs(root, chosen, rng)
        state.theta[:, linear_places(model)] = mean[chosen.repeat(2)] + noise
        joint = Joint(
            model, model.switched(state, state.on), estimates.mean, on, weights
        )
        own = np.s_[-model.rank :]
        some = np.unique(chosen[: member_count(model.pilot.base)])
        sigmas = np.exp(np.vstack([x.theta for x in states])[some, model.rank])
        members = Members.equal(
            sigmas, mean[some, own] - estimates.mean, root[some, own, own]
        )
        detail = f"{len(weights):,} draws"
        bad, kept = (self._rows / len(weights)).clip(0, 1)
        return Posterior(
            estimates, {}, members, bad, kept, np.nan, error, "sampled", joint, detail
        )


def _error(values: Array) -> Array:
    """Of a mean over sweeps and chains; more, if the chains are drifting together."""
    between = values.mean(axis=0).std(axis=0) / np.sqrt(values.shape[1] - 1)
    first, second = (x.mean(axis=(0, 1)) for x in np.array_split(values, 2))
    return np.maximum(between, np.abs(second - first) / 2 - between)
