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
# An unlikely mode can widen an SD, but it hardly changes a probability.
_EXPLORED, _KEPT, _KEPT_FOR_PROBABILITIES = 2, 7, 5.5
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
        states = [state, *starts.rivals(subset, state)]
        # A gross error that the subsample missed would drag that state far away.
        for robust in starts.rare_outliers(subset, state):
            without, with_outliers = subset.log_posterior(State.joined([state, robust]))
            if not with_outliers < without:
                states.append(robust)
        return states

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
        self._explored: set[Quadratic] = set()
        self._tried: dict[bytes, float] = {}  # each with the best evidence at the time

    def run(self, states: Iterable[State]) -> list[_LocalMode]:
        """Return the distinct local modes, the best first."""
        self._start(states)
        self._explore()
        if not self._is_long:
            self._try_outliers_for_variance()
            self._try_variance_for_outliers()
        distinct: list[_LocalMode] = []
        for local_mode in self._within(_kept(self._model)):
            if not any(
                x.quadratic.covers(local_mode.quadratic.centre) for x in distinct
            ):
                distinct.append(local_mode)
        return distinct[:_MOST_MODES]

    def _try_outliers_for_variance(self) -> None:
        best = self._local_modes[0].quadratic
        rival = starts.outliers_for_variance(self._model, best.centre)
        floor = best.log_posterior - _START_SLACK - self._slack
        self._try_rival(rival, floor, may_select=False)

    def _try_variance_for_outliers(self) -> None:
        """There is no floor, as this state is poor until its variance is selected."""
        best = self._local_modes[0].quadratic
        rival = starts.without_many_outliers(self._model, best.centre)
        self._try_rival(rival, -np.inf, may_select=True)

    def _try_rival(self, rival: State | None, floor: float, may_select: bool) -> None:
        """Search from another state, unless it lacks a departure that was named."""
        if rival is None or np.isinf(self._model.log_prob(rival.on)):
            return
        optimiser = Optimiser(self._model, rival)
        if optimiser.maximise(self._model.free(rival.on)[0], floor):
            self._finish(optimiser, floor, may_select)
            self._explore()

    def _explore(self) -> None:
        """Visit the neighbours of each likely mode that is not yet explored."""
        while parents := [x for x in self._likely() if x not in self._explored]:
            self._explored.add(parent := parents[0])
            for state in self._neighbours(self._model, parent.centre):
                if self._is_contender(parent):
                    self._visit(state, is_new_distribution=True)
            if not self._is_long and self._is_contender(parent):
                for state in starts.toggles(parent):
                    self._visit(state, is_new_distribution=False)

    def _is_contender(self, parent: Quadratic) -> bool:
        """Whether no far better mode has been found, from which to start instead."""
        return any(x.quadratic is parent for x in self._within(self._slack))

    def _warm_start(self, state: State, best: State) -> State | None:
        """Start from the distribution as fitted here; None if it fitted very poorly.

        That verdict stands only if the `best` state in more rows was plausible here.
        """
        key, fitted = self._distribution_key(state), self._by_distribution(np.inf)
        if key in fitted:
            is_fitted = self._model.is_of_distribution.copy()
            is_fitted[self._model.rank] = True
            return state.at(np.where(is_fitted, fitted[key].theta, state.theta))
        is_trusted = self._distribution_key(best) in self._by_distribution(_KEPT)
        return None if key in self._failed and is_trusted else state

    def _by_distribution(self, fall: float) -> dict[bytes, State]:
        """The best mode of each distribution, within this fall in the evidence."""
        centres = [x.quadratic.centre for x in self._within(fall)]
        return {self._distribution_key(x): x for x in reversed(centres)}

    def _start(self, states: Iterable[State]) -> None:
        optimisers, floor = [Optimiser(self._model, state) for state in states], -np.inf
        values = {x: x.objective.log_posteriors(x.state)[0] for x in optimisers}
        # With no departure there is only one mode, so that start needs no second try.
        plain = [self._key(x.state) for x in optimisers if not x.state.on.any()]
        for optimiser in sorted(optimisers, key=lambda x: -values[x]):
            optimiser.maximise(self._model.free(optimiser.state.on)[0], floor)
            if not starts.has_too_many_outliers(self._model, optimiser.state):
                least = optimiser.log_posterior - _START_SLACK - self._slack
                floor = np.fmax(floor, least)
        for i, optimiser in enumerate(optimisers):
            is_repeat = any(map(optimiser.has_reached, optimisers[:i]))
            if optimiser.log_posterior > floor and not is_repeat:
                self._finish(optimiser, -np.inf, may_select=True)
        if not self._local_modes:
            raise ValueError("No fit has a finite likelihood. Check the data's range.")
        best = self._local_modes[0].log_evidence
        self._tried = {self._key(x.centre): best for x in self._likely()}
        self._tried |= dict.fromkeys(plain, np.inf)

    def _visit(self, state: State, is_new_distribution: bool) -> None:
        # A far better mode than was known before gives a better start.
        evidence = self._local_modes[0].log_evidence
        is_tried = evidence < self._tried.get(self._key(state), -np.inf) + self._slack
        if is_tried or len(self._tried) >= _MOST_TRIED:
            return
        if is_new_distribution and self._is_known(state):
            return
        best = self._local_modes[0].quadratic.centre
        start = self._guide._warm_start(state, best) if self._guide else state
        if start is None or np.isinf(self._model.log_prob(state.on)):
            return
        self._tried[self._key(state)] = evidence
        model, floor = self._model, self._floor(state.on)
        if is_new_distribution and start is state:
            start = starts.with_matched_skew(model, state)
        free, optimiser = model.free(state.on)[0], Optimiser(model, start)
        if is_new_distribution:  # at first, only its shape, sigma and the constant vary
            free[1 : model.rank] = False
            free[model.rank + 1 :] &= model.is_of_distribution[model.rank + 1 :]
        if optimiser.maximise(free, floor):
            self._finish(optimiser, floor, may_select=is_new_distribution)
        elif is_new_distribution:
            self._failed.add(self._distribution_key(state))

    def _is_known(self, state: State) -> bool:
        """Whether a likely mode has its distribution, which may be enough."""
        likely = self._by_distribution(_EXPLORED)
        return (
            not self._model.needs_estimates and self._distribution_key(state) in likely
        )

    def _floor(self, on: Array) -> float:
        """The log posterior that these indicators must reach, to have any hope."""
        model, best = self._model, self._local_modes[0].quadratic
        if np.any(best.centre.on & ~on):
            return best.log_posterior - self._slack
        # With all the best's parameters, only the coefficients can make up a deficit.
        prior, other = model.log_prob(np.vstack([on, best.centre.on]))
        return best.log_posterior + other - prior - _kept(model) - model.rank / 2

    def _finish(self, optimiser: Optimiser, floor: float, may_select: bool) -> None:
        known = [x.quadratic for x in self._local_modes]
        for found in optimiser.run(floor, may_select, known):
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


def _kept(model: ErrorModel) -> float:
    return _KEPT if model.needs_estimates else _KEPT_FOR_PROBABILITIES


def _mode(objective: Objective, quadratic: Quadratic) -> Mode:
    model, centre = objective.model, quadratic.centre
    on = quadratic.likely_models(_MOST_SUBMODELS)
    logs = quadratic.log_evidence(on)
    others = (logs > logs[0] - _kept(model)) & (on != centre.on).any(axis=1)
    normal = quadratic.normal(on := np.vstack([centre.on, on[others]]))
    # Far from its centre the quadratic can overstate the increase, or overshoot.
    logs = objective.log_posteriors(replace(centre.at(normal.mean), on=on))
    if logs[0] < quadratic.log_posterior:
        logs[0], normal.mean[0] = quadratic.log_posterior, centre.theta[0]
    logs += model.log_prob(on) - objective.restriction(centre)
    logs += starts.log_multiplicity(model, centre)
    log_evidence = logs + quadratic.log_volume - normal.log_det
    return Mode(objective, quadratic, on, normal, log_evidence)
