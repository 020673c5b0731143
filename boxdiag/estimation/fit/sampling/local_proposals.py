"""Local Metropolis-Hastings proposals, scaled by the nearest mode's curvature.

Each returns new states and the log Hastings ratio.
"""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.fit.modes.quadratic import restrict
from boxdiag.estimation.fit.modes.search import Mode
from boxdiag.estimation.fit.sampling.mixture_proposal import nearest_mode
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State

_STRIDE = 2.4  # a random walk's best, over the root of its dimension
_STRIDES = 0.25, 1.5  # the range of multiples of that


class LocalProposals:
    """Proposals in which the coefficients follow their regression on what moves."""

    def __init__(self, model: ErrorModel, modes: list[Mode]) -> None:
        self._model, self._modes = model, modes
        self._slopes = np.array([mode.quadratic.slopes for mode in modes])
        self._precision = np.array([x.quadratic.marginal_precision for x in modes])
        self._walk = np.linalg.cholesky(self._precision)

    def walk(self, state: State, rng: np.random.Generator) -> tuple[State, Array]:
        """Propose a random-walk step in sigma and the variables that are on."""
        mode = nearest_mode(self._model, self._modes, state.on)
        free = self._model.free(state.on)[:, self._model.rank :]
        noise = np.vecdot(self._walk[mode], rng.standard_normal(free.shape)[:, None])
        precision = restrict(self._precision[mode], free)
        steps = np.linalg.solve(precision, (free * noise)[..., None])[..., 0]
        shortest, longest = _STRIDES
        stride = _STRIDE * shortest * (longest / shortest) ** rng.random(len(state))
        steps *= (stride / np.sqrt(free.sum(axis=1).clip(1)))[:, None]
        return self._moved(state, mode, steps), np.zeros(len(state))

    def indicator(self, state: State, rng: np.random.Generator) -> tuple[State, Array]:
        """Propose a reversible jump: flip an indicator, or choose among rivals."""
        model, rank, on = self._model, self._model.rank, state.on.copy()
        redrawn = np.zeros(on.shape, dtype=bool)
        chosen = rng.integers(max(len(model.blocks), 1), size=len(state))
        for i, (discrepancy, _, indicators) in enumerate(model.blocks):
            some, count = chosen == i, len(discrepancy.indicators)
            choices = count + (not discrepancy.is_nested)
            one = rng.integers(choices, size=(some.sum(), 1)) == np.arange(count)
            if discrepancy.is_nested:
                on[some, indicators] ^= one
                redrawn[some, indicators] = one
            else:
                on[some, indicators], redrawn[some, indicators] = one, True

        # A nested variable starts as near its null as the data would have it.
        is_nested = model.free(model.is_nested[None])[0, rank:]
        sd = np.where(is_nested, np.diag(self._precision[0]) ** -0.5, 1.0)
        added, removed = (model.free(x & redrawn)[:, rank:] for x in (on, state.on))
        added[:, 0] = removed[:, 0] = False  # sigma
        old = (state.theta - model.null)[:, rank:] / sd * removed
        new = rng.standard_normal(old.shape) * added
        log_ratio = np.sum(new**2 - old**2, axis=1) / 2
        log_ratio += (1.0 * added - removed) @ np.log(sd)
        moved = self._moved(state, np.zeros(len(state), dtype=int), (new - old) * sd)
        return model.with_indicators(moved, on), log_ratio

    def _moved(self, state: State, mode: Array, steps: Array) -> State:
        shifts = np.vecdot(self._slopes[mode], steps[:, None])
        return replace(state, theta=state.theta + np.hstack([shifts, steps]))
