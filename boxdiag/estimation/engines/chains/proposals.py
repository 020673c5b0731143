"""Metropolis-Hastings proposals, made from the modes' normal approximations.

Each returns new states and the log ratio of the proposal's densities, back over forth.
The rows' labels and mixing variables are summed out of the target, so that one law of
the errors can give way to another in a single step.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.modes.quadratic import restrict
from boxdiag.estimation.modes.search import Mode

_DF = 8  # of the jumps' t distributions
_TEMPER = 0.7  # a power of each model's evidence, which may be off
_STRIDE = 2.4  # a random walk's best, over the root of its dimension
_STRIDES = 0.25, 1.5  # the range of multiples of that


class Proposals:
    """The modes' normal posteriors, in one list."""

    def __init__(self, model: ErrorModel, modes: list[Mode]) -> None:
        self._model, self._modes = model, modes
        self._mode = np.arange(len(modes)).repeat([len(mode.on) for mode in modes])
        self._on = np.concatenate([mode.on for mode in modes])
        self._mean = np.concatenate([mode.normal.mean for mode in modes])
        self._factor = np.concatenate([mode.normal.factor for mode in modes])
        self._spread = np.linalg.inv(self._factor)
        logs = np.concatenate([mode.log_evidence for mode in modes])
        self._weights = special.softmax(_TEMPER * logs) + 1e-12
        self._free = model.free(self._on)[:, model.rank :]

        quadratics = [mode.quadratic for mode in modes]
        self._root = np.array([x.root for x in quadratics])
        self._inverse_root = np.linalg.inv(self._root)
        self._slopes = np.array([x.slopes for x in quadratics])
        self._precision = np.array([x.marginal_precision for x in quadratics])
        self._walk = np.linalg.cholesky(self._precision)

        # The log density of each law at its mean, times the number of its twins.
        size, twins = self._free.sum(axis=1), _matches(self._on, self._on).sum(axis=1)
        self._peak = np.log(self._weights * twins) - size / 2 * np.log(_DF / 2)
        self._peak += special.gammaln((_DF + size) / 2)
        self._peak += np.concatenate([mode.normal.log_det for mode in modes])
        self._peak -= np.array([x.log_volume for x in quadratics])[self._mode]

    def start(self, count: int, rng: np.random.Generator) -> State:
        """States at the laws' means."""
        which = self._choose(count, rng)
        centres = State.joined([mode.quadratic.centre for mode in self._modes])
        own = {"theta": self._mean[which], "on": self._on[which]}
        return replace(centres[self._mode[which]], **own)

    def jump(self, state: State, rng: np.random.Generator) -> tuple[State, Array]:
        """To a fresh draw from any law. The coefficients keep their standard scores."""
        rank, matches = self._model.rank, _matches(state.on, self._on)
        here = np.argmax(matches * rng.random(matches.shape), axis=1)
        there = self._choose(len(state), rng)
        apart = state.theta - self._mean[here]
        old, mode = apart[:, rank:], self._mode[here]
        scores = apart[:, :rank] - np.vecdot(self._slopes[mode], old[:, None])
        scores = np.vecdot(self._inverse_root[mode], scores[:, None])

        noise = rng.standard_normal(old.shape) * self._free[there]
        noise /= np.sqrt(rng.chisquare(_DF, (len(state), 1)) / _DF)
        new, mode = (noise[:, None] @ self._spread[there])[:, 0], self._mode[there]
        scores *= np.exp(new[:, :1] - old[:, :1])  # as sigma grows
        shifts = np.vecdot(self._root[mode], scores[:, None])
        shifts += np.vecdot(self._slopes[mode], new[:, None])
        theta = self._mean[there] + np.hstack([shifts, new])
        ratio = self._log_density(here, old) - self._log_density(there, new)
        ratio[~matches.any(axis=1)] = -np.inf
        return replace(state, theta=theta, on=self._on[there]), ratio

    def walk(self, state: State, rng: np.random.Generator) -> tuple[State, Array]:
        """A random step in sigma and the variables that are on."""
        mode, free = self._nearest(state), self._model.free(state.on)
        free = free[:, self._model.rank :]
        noise = np.vecdot(self._walk[mode], rng.standard_normal(free.shape)[:, None])
        precision = restrict(self._precision[mode], free)
        steps = np.linalg.solve(precision, (free * noise)[..., None])[..., 0]
        stride = (
            _STRIDE
            * _STRIDES[0]
            * (_STRIDES[1] / _STRIDES[0]) ** rng.random(len(state))
        )
        steps *= (stride / np.sqrt(free.sum(axis=1).clip(1)))[:, None]
        return self._moved(state, mode, steps), np.zeros(len(state))

    def switch(self, state: State, rng: np.random.Generator) -> tuple[State, Array]:
        """Turn one switch over; or, among rival switches, choose afresh."""
        model, rank, on = self._model, self._model.rank, state.on.copy()
        redrawn = np.zeros(on.shape, dtype=bool)
        chosen = rng.integers(len(model.parts), size=len(state))
        for i, (each, _, switches) in enumerate(model.parts):
            some, count = chosen == i, len(each.switches)
            pick = rng.integers(count + (not each.is_nested), size=(some.sum(), 1))
            one = pick == np.arange(count)
            on[some, switches] = on[some, switches] ^ one if each.is_nested else one
            redrawn[some, switches] = one if each.is_nested else True

        # A nested variable starts as near its null as the data would have it.
        is_nested = model.free(model.is_nested[None])[0, rank:]
        sd = np.where(is_nested, np.diag(self._precision[0]) ** -0.5, 1.0)
        born, lost = (model.free(x & redrawn)[:, rank:] for x in (on, state.on))
        born[:, 0] = lost[:, 0] = False  # sigma
        old = (state.theta - model.null)[:, rank:] / sd * lost
        new = rng.standard_normal(old.shape) * born
        ratio = np.sum(new**2 - old**2, axis=1) / 2 + (1.0 * born - lost) @ np.log(sd)
        moved = self._moved(state, np.zeros(len(state), dtype=int), (new - old) * sd)
        return model.switched(moved, on), ratio

    def _moved(self, state: State, mode: Array, steps: Array) -> State:
        """The coefficients follow their regression on the other variables."""
        shifts = np.vecdot(self._slopes[mode], steps[:, None])
        return replace(state, theta=state.theta + np.hstack([shifts, steps]))

    def _nearest(self, state: State) -> Array:
        """The best mode with each state's law of the errors, or else the best."""
        laws = ~self._model.is_nested
        own = np.array([mode.quadratic.centre.on[0, laws] for mode in self._modes])
        return _matches(state.on[:, laws], own).argmax(axis=1)

    def _choose(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(
            len(self._weights), count, p=self._weights / self._weights.sum()
        )

    def _log_density(self, which: Array, apart: Array) -> Array:
        squares = np.sum((apart[:, None] @ self._factor[which]) ** 2, axis=(1, 2))
        power = (_DF + self._free[which].sum(axis=1)) / 2
        logs = self._peak[which] - power * np.log1p(squares / _DF)
        return logs - self._model.rank * apart[:, 0]


def _matches(a: Array, b: Array) -> Array:
    """Whether each row of switches in `a` is each in `b`."""
    return (2.0 * a - 1) @ (2.0 * b.T - 1) == a.shape[1]
