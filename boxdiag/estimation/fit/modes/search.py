"""The modes of a composed model: one for each likely law of the errors, or more."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.fit.modes import starts
from boxdiag.estimation.fit.modes.newton import Climb
from boxdiag.estimation.fit.modes.objective import Objective
from boxdiag.estimation.fit.modes.quadratic import Normal, Quadratic
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State

# Falls in the log evidence: within which a mode's neighbours are tried, and it is kept.
_EXPLORED, _KEPT = 2, 7
# Falls in the height that a climb's later rounds may make up, beside one a coefficient;
# and more, for a start that has yet to choose its nested switches.
_SLACK, _START_SLACK = 12, 20
# The samples of a long table: their rows in all, and for each coefficient.
_SMALL, _LARGE = (1500, 20), (20_000, 200)
_FAR = 6  # SDs, between two modes' coefficients
_MOST_TRIED, _MOST_MODES = 40, 16
_MOST_SWITCHINGS = 48  # of the nested switches, at each mode


@dataclass(frozen=True, eq=False)
class Mode:
    """A mode, and the normal posteriors of the likeliest nested switches there."""

    objective: Objective
    quadratic: Quadratic
    on: Array
    normal: Normal
    log_evidence: Array

    def is_far_from(self, other: "Mode") -> bool:
        """Whether their coefficients are many of this one's SDs apart."""
        own = np.s_[: self.quadratic.model.rank]
        apart = (other.normal.mean[0] - self.normal.mean[0])[own]
        return bool(apart @ self.quadratic.precision[own, own] @ apart > _FAR**2)

    @property
    def tangent(self) -> tuple[State, Array]:
        """As in `Joint`."""
        model, centre = self.quadratic.model, self.quadratic.centre
        spread = self.quadratic.spread(centre.on)[0] * model.free(centre.on)
        theta, own = centre.theta.copy(), np.s_[: model.rank]
        theta[:, own] = self.normal.mean[0, own]
        return replace(centre, theta=theta), spread[own] @ spread.T


class _Summit(NamedTuple):
    climb: Climb
    quadratic: Quadratic
    log_evidence: float


def find_modes(model: ErrorModel) -> list[Mode]:
    """Search from the pilot's fits. Nothing here depends on the user's seed."""
    with np.errstate(all="ignore"):
        modes = []
        for climb, near, _ in _summits(model):
            exact = climb.objective.exact(near, model.free(near.centre.on)[0])
            modes.append(_mode(climb.objective, exact))
        return modes


def _summits(model: ErrorModel) -> list[_Summit]:
    """Search everywhere in a small sample, and among the laws in a larger one."""

    def sample(size: tuple[int, int]) -> ErrorModel:
        rows = starts.sampled_rows(model, size[0] + size[1] * model.rank)
        return model if len(rows) == model.nobs else model.take(rows)

    def best(summits: list[_Summit], own: ErrorModel) -> list[State]:
        centre = summits[0].quadratic.centre
        state = starts.state_at(own, centre.theta[0], centre.on[0])
        return [state, *starts.rivals(own, state)]

    first = _Search(small := sample(_SMALL))
    summits = first.run(starts.starts(small))
    if small is model:
        return summits
    large = sample(_LARGE)
    summits = _Search(large, True, guide=first).run(best(summits, large))
    if large is model:
        return summits
    return _Search(model, True, starts.rare_bad_rows).run(best(summits, model))


def held_at(mode: Mode, j: int, value: float, width: float) -> Mode:
    """The slice of a mode, of this width, in which the jth variable has this value."""
    model, centre = mode.objective.model, mode.quadratic.centre
    is_held = np.arange(centre.theta.shape[1]) == j
    climb = Climb(model, centre.at(np.where(is_held, value, centre.theta)))
    with np.errstate(all="ignore"):
        climb.maximise(model.free(centre.on)[0] & ~is_held, -np.inf)
        free = model.free(centre.on | model.is_nested)[0] & ~is_held
        found = climb.objective.rough(climb.state, free) or mode.quadratic
        found = climb.objective.exact(found, model.free(centre.on)[0] & ~is_held)
        found.precision[j, j] = 2 * np.pi / width**2
        return _mode(climb.objective, found)


class _Search:
    """Climbs from each start, and then from the likely summits' neighbours.

    If the table `is_long`, one quadratic serves for all of a law's nested switches.
    `laws` gives the other laws of the errors to try from a summit.
    A `guide` is the same search in fewer rows.
    """

    def __init__(
        self,
        model: ErrorModel,
        is_long: bool = False,
        laws: Callable[[ErrorModel, State], Iterable[State]] = starts.neighbours,
        guide: "_Search | None" = None,
    ) -> None:
        self._laws, self._guide = laws, guide
        self._failed: set[bytes] = set()
        self._model, self._is_long, self._slack = model, is_long, _SLACK + model.rank
        self._summits: list[_Summit] = []
        self._tried: set[bytes] = set()

    def run(self, states: Iterable[State]) -> list[_Summit]:
        """The distinct summits, the best first."""
        self._start(states)
        explored: set[Quadratic] = set()
        while parents := [
            x for x in self._within(_EXPLORED) if x.quadratic not in explored
        ]:
            explored.add(parent := parents[0].quadratic)
            for state in self._laws(self._model, parent.centre):
                self._visit(state, is_new_law=True)
            if not self._is_long:
                for state in starts.toggles(parent):
                    self._visit(state, is_new_law=False)
        distinct: list[_Summit] = []
        for summit in self._within(_KEPT):
            if not any(_is_same(summit.quadratic, x.quadratic) for x in distinct):
                distinct.append(summit)
        return distinct[:_MOST_MODES]

    def _advice(self, state: State) -> State | None:
        """The state with its law as fitted here; None if that fell hopelessly short."""
        for summit in self._summits:
            if self._law(centre := summit.quadratic.centre) == self._law(state):
                is_own = self._model.is_of_law.copy()
                is_own[self._model.rank] = True
                return state.at(np.where(is_own, centre.theta, state.theta))
        return None if self._law(state) in self._failed else state

    def _start(self, states: Iterable[State]) -> None:
        climbs, floor = [Climb(self._model, state) for state in states], -np.inf
        for climb in sorted(climbs, key=lambda x: -x.objective.heights(x.state)[0]):
            climb.maximise(self._model.free(climb.state.on)[0], floor)
            if not starts.has_too_many_outliers(self._model, climb.state):
                floor = np.fmax(floor, climb.height - _START_SLACK - self._slack)
        for climb in climbs:
            if climb.height > floor:
                self._finish(climb, -np.inf, may_switch=True)
        if not self._summits:
            raise ValueError("No fit has a finite likelihood. Check the data's range.")
        self._tried = {self._key(x.quadratic.centre) for x in self._within(_EXPLORED)}

    def _visit(self, state: State, is_new_law: bool) -> None:
        if self._key(state) in self._tried or len(self._tried) >= _MOST_TRIED:
            return
        advised = self._guide._advice(state) if self._guide else state
        if advised is None or np.isinf(self._model.log_chance(state.on)):
            return
        self._tried.add(self._key(state))
        model, floor = self._model, self._summits[0].quadratic.height - self._slack
        free, climb = model.free(state.on)[0], Climb(model, advised)
        if is_new_law:  # at first with its own variables, sigma and the constant
            free[1 : model.rank] = False
            free[model.rank + 1 :] &= model.is_of_law[model.rank + 1 :]
        if climb.maximise(free, floor):
            self._finish(climb, floor, may_switch=is_new_law)
        elif is_new_law:
            self._failed.add(self._law(state))

    def _finish(self, climb: Climb, floor: float, may_switch: bool) -> None:
        for found in climb.run(floor, may_switch):
            if starts.has_too_many_outliers(self._model, found.centre):
                continue
            evidence = found.log_mass - climb.objective.restriction(found.centre)
            evidence += starts.log_twins(self._model, found.centre)
            self._summits.append(_Summit(climb, found, evidence))
        self._summits.sort(key=lambda summit: -summit.log_evidence)

    def _within(self, fall: float) -> list[_Summit]:
        least = self._summits[0].log_evidence - fall
        return [summit for summit in self._summits if summit.log_evidence >= least]

    def _law(self, state: State) -> bytes:
        return (state.on & ~self._model.is_nested).tobytes()

    def _key(self, state: State) -> bytes:
        return (state.on & ~(self._model.is_nested & self._is_long)).tobytes()


def _is_same(a: Quadratic, b: Quadratic) -> bool:
    apart = (a.centre.theta - b.centre.theta)[0]
    return bool((a.centre.on == b.centre.on).all() and apart @ b.precision @ apart < 1)


def _mode(objective: Objective, quadratic: Quadratic) -> Mode:
    model, centre = objective.model, quadratic.centre
    on = quadratic.likely_switches(_MOST_SWITCHINGS)
    logs = quadratic.log_evidence(on)
    others = (logs > logs[0] - _KEPT) & (on != centre.on).any(axis=1)
    normal = quadratic.normal(on := np.vstack([centre.on, on[others]]))
    # Far from its centre the quadratic can promise too much, or overshoot.
    logs = objective.heights(replace(centre.at(normal.mean), on=on))
    if logs[0] < quadratic.height:
        logs[0], normal.mean[0] = quadratic.height, centre.theta[0]
    logs += model.log_chance(on) - objective.restriction(centre)
    logs += starts.log_twins(model, centre)
    return Mode(
        objective, quadratic, on, normal, logs + quadratic.log_volume - normal.log_det
    )
