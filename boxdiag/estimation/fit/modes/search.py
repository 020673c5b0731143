"""A search for the modes of an error model, over its error distributions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.fit.modes import starts
from boxdiag.estimation.fit.modes.newton import Optimiser
from boxdiag.estimation.fit.modes.objective import Objective
from boxdiag.estimation.fit.modes.quadratic import Normal, Quadratic
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State

# Falls in the log evidence: within which a mode's neighbours are tried, and it is kept.
_EXPLORED, _KEPT = 2, 7
# Deficits in the log posterior that later rounds may make up, beside one for each
# coefficient; and more, for a start that has yet to select its nested indicators.
_SLACK, _START_SLACK = 12, 20
# The samples of a long table: their rows in all, and for each coefficient.
_SMALL, _LARGE = (1500, 20), (20_000, 200)
_FAR = 6  # SDs, between two modes' coefficients
_MOST_TRIED, _MOST_MODES = 40, 16
_MOST_SUBMODELS = 48  # choices of the nested indicators, at each mode


@dataclass(frozen=True, eq=False)
class Mode:
    """A mode, and the normal posteriors of its likeliest submodels."""

    objective: Objective
    quadratic: Quadratic
    on: Array
    normal: Normal
    log_evidence: Array

    def is_far_from(self, other: "Mode") -> bool:
        """Whether their coefficients are many of this one's SDs apart."""
        beta = np.s_[: self.quadratic.model.rank]
        gap = (other.normal.mean[0] - self.normal.mean[0])[beta]
        return bool(gap @ self.quadratic.precision[beta, beta] @ gap > _FAR**2)

    @property
    def tangent(self) -> tuple[State, Array]:
        """The mean, and the coefficients' covariance with `theta`, as in `Draws`."""
        model, centre = self.quadratic.model, self.quadratic.centre
        spread = self.quadratic.spread(centre.on)[0] * model.free(centre.on)
        theta, beta = centre.theta.copy(), np.s_[: model.rank]
        theta[:, beta] = self.normal.mean[0, beta]
        return replace(centre, theta=theta), spread[beta] @ spread.T


class _LocalMode(NamedTuple):
    optimiser: Optimiser
    quadratic: Quadratic
    log_evidence: float


def find_modes(model: ErrorModel) -> list[Mode]:
    """Search from the pilot's fits. Nothing here depends on the user's seed."""
    with np.errstate(all="ignore"):
        modes = []
        for optimiser, near, _ in _local_modes(model):
            exact = optimiser.objective.exact(near, model.free(near.centre.on)[0])
            modes.append(_mode(optimiser.objective, exact))
        return modes


def _local_modes(model: ErrorModel) -> list[_LocalMode]:
    """Search everywhere in a small subsample, and refine in larger ones."""

    def sample(size: tuple[int, int]) -> ErrorModel:
        rows = starts.sampled_rows(model, size[0] + size[1] * model.rank)
        return model if len(rows) == model.nobs else model.take(rows)

    def best(local_modes: list[_LocalMode], subset: ErrorModel) -> list[State]:
        centre = local_modes[0].quadratic.centre
        state = starts.state_at(subset, centre.theta[0], centre.on[0])
        return [state, *starts.rivals(subset, state)]

    first = _Search(small := sample(_SMALL))
    local_modes = first.run(starts.starts(small))
    if small is model:
        return local_modes
    # A subsample has nearly as many crossed effects, and so saves little.
    large = model if model.crossed and model.is_normal else sample(_LARGE)
    local_modes = _Search(large, True, guide=first).run(best(local_modes, large))
    if large is model:
        return local_modes
    return _Search(model, True, starts.rare_outliers).run(best(local_modes, model))


def held_at(mode: Mode, j: int, value: float, width: float) -> Mode:
    """The slice of a mode, of this width, in which the jth variable has this value."""
    model, centre = mode.objective.model, mode.quadratic.centre
    is_held = np.arange(centre.theta.shape[1]) == j
    optimiser = Optimiser(model, centre.at(np.where(is_held, value, centre.theta)))
    with np.errstate(all="ignore"):
        optimiser.maximise(model.free(centre.on)[0] & ~is_held, -np.inf)
        free = model.free(centre.on | model.is_nested)[0] & ~is_held
        found = optimiser.objective.bhhh(optimiser.state, free) or mode.quadratic
        found = optimiser.objective.exact(found, model.free(centre.on)[0] & ~is_held)
        found.precision[j, j] = 2 * np.pi / width**2
        return _mode(optimiser.objective, found)


class _Search:
    """Maximises from each start, and then from the neighbours of the likely modes.

    If the table `is_long`, one quadratic serves for all choices of the nested
    indicators. `neighbours` gives the other error distributions to try from a mode. A
    `guide` is the same search in fewer rows.
    """

    def __init__(
        self,
        model: ErrorModel,
        is_long: bool = False,
        neighbours: Callable[[ErrorModel, State], Iterable[State]] = starts.neighbours,
        guide: "_Search | None" = None,
    ) -> None:
        self._neighbours, self._guide = neighbours, guide
        self._failed: set[bytes] = set()
        self._model, self._is_long, self._slack = model, is_long, _SLACK + model.rank
        self._local_modes: list[_LocalMode] = []
        self._tried: set[bytes] = set()

    def run(self, states: Iterable[State]) -> list[_LocalMode]:
        """Return the distinct local modes, the best first."""
        self._start(states)
        explored: set[Quadratic] = set()
        while parents := [x for x in self._likely() if x not in explored]:
            explored.add(parent := parents[0])
            for state in self._neighbours(self._model, parent.centre):
                self._visit(state, is_new_distribution=True)
            if not self._is_long:
                for state in starts.toggles(parent):
                    self._visit(state, is_new_distribution=False)
        distinct: list[_LocalMode] = []
        for local_mode in self._within(_KEPT):
            if not any(_is_same(local_mode.quadratic, x.quadratic) for x in distinct):
                distinct.append(local_mode)
        return distinct[:_MOST_MODES]

    def _warm_start(self, state: State) -> State | None:
        """Start from the distribution as fitted here; None if it fitted very poorly."""
        key = self._distribution_key(state)
        for local_mode in self._local_modes:
            if self._distribution_key(centre := local_mode.quadratic.centre) == key:
                is_fitted = self._model.is_of_distribution.copy()
                is_fitted[self._model.rank] = True
                return state.at(np.where(is_fitted, centre.theta, state.theta))
        return None if key in self._failed else state

    def _start(self, states: Iterable[State]) -> None:
        optimisers, floor = [Optimiser(self._model, state) for state in states], -np.inf
        values = {x: x.objective.log_posteriors(x.state)[0] for x in optimisers}
        for optimiser in sorted(optimisers, key=lambda x: -values[x]):
            optimiser.maximise(self._model.free(optimiser.state.on)[0], floor)
            if not starts.has_too_many_outliers(self._model, optimiser.state):
                least = optimiser.log_posterior - _START_SLACK - self._slack
                floor = np.fmax(floor, least)
        for optimiser in optimisers:
            if optimiser.log_posterior > floor:
                self._finish(optimiser, -np.inf, may_select=True)
        if not self._local_modes:
            raise ValueError("No fit has a finite likelihood. Check the data's range.")
        self._tried = {self._key(x.centre) for x in self._likely()}

    def _visit(self, state: State, is_new_distribution: bool) -> None:
        if self._key(state) in self._tried or len(self._tried) >= _MOST_TRIED:
            return
        start = self._guide._warm_start(state) if self._guide else state
        if start is None or np.isinf(self._model.log_prob(state.on)):
            return
        self._tried.add(self._key(state))
        model = self._model
        floor = self._local_modes[0].quadratic.log_posterior - self._slack
        free, optimiser = model.free(state.on)[0], Optimiser(model, start)
        if is_new_distribution:  # at first, only its shape, sigma and the constant vary
            free[1 : model.rank] = False
            free[model.rank + 1 :] &= model.is_of_distribution[model.rank + 1 :]
        if optimiser.maximise(free, floor):
            self._finish(optimiser, floor, may_select=is_new_distribution)
        elif is_new_distribution:
            self._failed.add(self._distribution_key(state))

    def _finish(self, optimiser: Optimiser, floor: float, may_select: bool) -> None:
        for found in optimiser.run(floor, may_select):
            if starts.has_too_many_outliers(self._model, found.centre):
                continue
            evidence = found.log_mass - optimiser.objective.restriction(found.centre)
            evidence += starts.log_multiplicity(self._model, found.centre)
            self._local_modes.append(_LocalMode(optimiser, found, evidence))
        self._local_modes.sort(key=lambda local_mode: -local_mode.log_evidence)

    def _likely(self) -> list[Quadratic]:
        return [x.quadratic for x in self._within(_EXPLORED)]

    def _within(self, fall: float) -> list[_LocalMode]:
        least = self._local_modes[0].log_evidence - fall
        return [x for x in self._local_modes if x.log_evidence >= least]

    def _distribution_key(self, state: State) -> bytes:
        return (state.on & ~self._model.is_nested).tobytes()

    def _key(self, state: State) -> bytes:
        return (state.on & ~(self._model.is_nested & self._is_long)).tobytes()


def _is_same(a: Quadratic, b: Quadratic) -> bool:
    gap = (a.centre.theta - b.centre.theta)[0]
    return bool((a.centre.on == b.centre.on).all() and gap @ b.precision @ gap < 1)


def _mode(objective: Objective, quadratic: Quadratic) -> Mode:
    model, centre = objective.model, quadratic.centre
    on = quadratic.likely_models(_MOST_SUBMODELS)
    logs = quadratic.log_evidence(on)
    others = (logs > logs[0] - _KEPT) & (on != centre.on).any(axis=1)
    normal = quadratic.normal(on := np.vstack([centre.on, on[others]]))
    # Far from its centre the quadratic can overstate the increase, or overshoot.
    logs = objective.log_posteriors(replace(centre.at(normal.mean), on=on))
    if logs[0] < quadratic.log_posterior:
        logs[0], normal.mean[0] = quadratic.log_posterior, centre.theta[0]
    logs += model.log_prob(on) - objective.restriction(centre)
    logs += starts.log_multiplicity(model, centre)
    log_evidence = logs + quadratic.log_volume - normal.log_det
    return Mode(objective, quadratic, on, normal, log_evidence)
