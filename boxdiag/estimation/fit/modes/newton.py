"""A climb to one mode, which picks the nested switches on its way."""

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.fit.modes.objective import Objective
from boxdiag.estimation.fit.modes.quadratic import Quadratic
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State

_LENGTHS = (1, 2.5, 0.4), (0.1, 0.01, 1e-3, 1e-5)  # to try, of Newton's step
_LONGEST = 1.5  # step in any variable, in its prior SDs
_CLOSE = 0.1  # the rise still to come, at which a climb has arrived
_MANY_ROWS = 5e4  # beyond which that grows, as the mode's last Newton step is so good
_MOST_STEPS, _MOST_ROUNDS = 60, 5
_HOPE = 10  # times the rise that one step promises, which a whole climb might bring
_LEAST_CURVATURE = 0.2  # of that expected, which an update may learn (Powell, 1978)


class Climb:
    """Quasi-Newton steps from one state, which has reached this `height`."""

    def __init__(self, model: ErrorModel, state: State) -> None:
        self.model, self.objective = model, Objective(model, state.levels.shape[1])
        self.state = self.objective.fit_levels(state)
        self.height = -np.inf
        self._close = _CLOSE * max(model.nobs / _MANY_ROWS, 1)

    def run(self, floor: float, may_switch: bool) -> list[Quadratic]:
        """Choose the nested switches and climb, in turn, until they stay as they are.

        Return the summit of each choice. Stop if one plainly cannot pass `floor`.
        """
        model, summits = self.model, list[Quadratic]()
        for _ in range(_MOST_ROUNDS):
            every = model.free(self.state.on | model.is_nested)[0]
            if not (found := self.objective.close(self.state, every)):
                break
            is_worse = bool(summits) and found.log_mass <= summits[-1].log_mass
            if summits and (found.centre.on == summits[-1].centre.on).all():
                summits.pop()
            summits.append(found)
            on = found.likely_switches(1) if may_switch else self.state.on
            if is_worse or (
                (on == self.state.on).all() and found.promise < 2 * self._close
            ):
                break
            self.state = model.switched(self.state, on)
            if not self.maximise(model.free(on)[0], floor, found):
                break
        return summits

    def maximise(
        self, free: Array, floor: float, near: Quadratic | None = None
    ) -> bool:
        """Take BFGS steps in these variables. Say whether they pass `floor`."""
        objective = self.objective
        if not (near := near or objective.rough(self.state, free)):
            return False
        precision = near.precision[np.ix_(free, free)]
        self.height, gradient = near.height, near.gradient[free]
        if not np.array_equal(near.centre.on, self.state.on):
            self.height, gradient, _ = objective.scores(self.state, free)
        is_variable = np.flatnonzero(free) >= self.model.rank
        for _ in range(_MOST_STEPS):
            if not np.isfinite(gradient).all():
                return False
            try:
                step = np.linalg.solve(precision, gradient)
            except np.linalg.LinAlgError:  # the updates have flattened some direction
                break
            if (promise := step @ gradient / 2) < self._close:
                break
            step /= max(1, np.abs(step[is_variable]).max(initial=0) / _LONGEST)
            moved, rise = self._along(free, step)
            if not rise > 0:
                break
            if self.height + rise + _HOPE * max(promise, rise) < floor:
                return False
            step = (moved.theta - self.state.theta)[0, free]
            self.state, before = objective.fit_levels(moved), gradient
            self.height, gradient, _ = objective.scores(self.state, free)
            precision = _updated(precision, step, before - gradient)
        return self.height > floor

    def _along(self, free: Array, step: Array) -> tuple[State, float]:
        """The best of a few multiples of the step, and the rise that it brings."""
        for lengths in ((1,), *_LENGTHS) if self._close > _CLOSE else _LENGTHS:
            trials = np.tile(self.state.theta, (len(lengths), 1))
            trials[:, free] += np.outer(lengths, step)
            rises = self.objective.heights(self.state.at(trials)) - self.height
            if rises.max() > 0:
                break
        return self.state.at(trials[[rises.argmax()]]), rises.max()


def _updated(precision: Array, step: Array, change: Array) -> Array:
    """The BFGS update, damped to keep it positive definite."""
    expected = precision @ step
    curvature, seen = step @ expected, step @ change
    if seen < _LEAST_CURVATURE * curvature:
        share = (1 - _LEAST_CURVATURE) * curvature / (curvature - seen)
        change = share * change + (1 - share) * expected
    learnt = np.outer(change, change) / (step @ change)
    return precision + learnt - np.outer(expected, expected) / curvature
