"""The modes of a composed model: one for each likely law of the errors, or more."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.discrepancies.base import Discrepancy
from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.power import Power
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.discrepancies.sign import Sign
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.modes.climb import Climb
from boxdiag.estimation.modes.objective import Objective
from boxdiag.estimation.modes.quadratic import Normal, Quadratic
from boxdiag.estimation.rows.bad import BadRows
from boxdiag.estimation.rows.laws import Shape

_SAMPLE, _ROWS_A_COLUMN = 1500, 20  # in which a long table's modes are first sought
_STRETCH = 25  # rows of a series that a sample keeps together
# Falls in the log evidence: within which a mode's neighbours are tried, and it is kept.
_EXPLORED, _KEPT = 2, 7
_DROPPED, _ADDED = 15, 2  # predicted ones, within which a nested change is climbed
_SLACK = 5  # in the log posterior, for what a climb's later rounds may gain
_START_SLACK = 20  # more, for a start that has yet to choose its nested switches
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


class _Summit(NamedTuple):
    climb: Climb
    quadratic: Quadratic
    log_evidence: float


def find_modes(model: ErrorModel) -> list[Mode]:
    """Search from the pilot's fits. Nothing here depends on the user's seed."""
    with np.errstate(all="ignore"):
        rows = _sample(model)
        if len(rows) == model.nobs:
            summits = _explore(model, _starts(model))
        else:
            small = model.take(rows)
            best = _explore(small, _starts(small))[0].quadratic.centre
            summits = _explore(model, [_state(model, best.theta[0], best.on[0])])
        modes = []
        for climb, near, _ in summits:
            exact = climb.objective.exact(near, model.free(near.centre.on)[0])
            modes.append(_mode(climb.objective, exact))
        return modes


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


def _sample(model: ErrorModel) -> Array:
    """Whole groups, or stretches of a series, or single rows."""
    share = (_SAMPLE + _ROWS_A_COLUMN * model.rank) / model.nobs
    rows, rng = np.arange(model.nobs), np.random.default_rng(0)
    if share > 0.5:
        return rows
    units, cluster = rows, model.find(Cluster)
    if cluster and model.nobs < _STRETCH * len(cluster.labels):
        units = cluster.groups
    elif serial := model.find(Serial):
        units = serial.places // _STRETCH
    # Keeping the rows of most leverage keeps some of every factor level.
    is_kept = (rng.random(model.nobs)[units] < share) | (model.leverage > share / 10)
    return rows[is_kept]


def _state(model: ErrorModel, theta: Array, on: Array) -> State:
    cluster, flipped = model.find(Cluster), np.zeros(0, dtype=bool)
    if sign := model.find(Sign):
        flipped = np.abs(model.resid + sign.changes) < np.abs(model.resid) - 3
    levels = np.zeros((1, len(cluster.labels) if cluster else 0))
    return model.switched(State(theta[None], on[None], levels, flipped[None]), on[None])


def _starts(model: ErrorModel) -> Iterator[State]:
    """Each robust fit with a robust law, and the base fit with the plainest law."""
    plain = np.zeros(len(model.switches), dtype=bool)
    for each, _, switches in model.parts:
        count = len(each.switches)
        options = np.arange(count) < np.c_[[0, 1, count]]
        plain[switches] = options[np.isfinite(each.log_prior(options))][0]

    *robust, base = (
        _state(model, np.r_[shift, np.log(sigma), model.null[model.rank + 1 :]], plain)
        for shift, sigma in model.pilot.starts
    )
    law = model.find(BadRows) or model.find(Shape)
    for start in [*robust[:1], *_logged(model, (*robust, base)[0]), *robust[1:]]:
        yield _with(model, start, law, 0) if law else start
        if isinstance(law, BadRows) and law.can_shift:
            errors = _errors(model, start)
            if abs(lean := np.sign(errors[np.abs(errors) > 3]).sum()) > 2:
                yield _with(model, start, law, 1 if lean > 0 else 2)
    yield base
    # Faults that hide each other are found by dropping the rest from a full model.
    if (on := base.on | model.is_nested).sum() > base.on.sum() + 1:
        yield model.switched(base, on)


def _logged(model: ErrorModel, state: State) -> list[State]:
    """The fit to the other of y and log y, if that leaves the smaller residuals."""
    if not (power := model.find(Power)):
        return []
    state = replace(state, theta=state.theta.copy(), on=state.on.copy())
    x, on = model.own(power, state)
    x[:], on[:] = power.standard(np.array(1 - power.powers.null)), True
    resid, near = model.data(state).resid[0], model.pilot.trusts(model.resid)
    shift = np.linalg.lstsq(model.basis[near], resid[near])[0]
    state.theta[0, : model.rank] += shift
    resid -= model.basis @ shift
    state.theta[0, model.rank] = np.log(resid[near].std())
    is_closer = np.abs(resid).mean() < np.abs(model.resid).mean()
    return [model.switched(state, state.on)] if is_closer else []


def _errors(model: ErrorModel, state: State) -> Array:
    data = model.data(state)
    return (data.resid * np.exp(-data.log_sd))[0]


def _with(
    model: ErrorModel, state: State, discrepancy: Discrepancy, switch: int
) -> State:
    """The state with only this one of a discrepancy's switches on; or none, for -1."""
    part = model.part(discrepancy)
    on = state.on.copy()
    on[:, part.switches] = np.arange(len(part.discrepancy.switches)) == switch
    new = model.switched(state, on)
    if isinstance(discrepancy, BadRows) and switch >= 0:
        x = discrepancy.start(switch, _errors(model, state))
        part.of(new)[0][0, switch * len(x) : (switch + 1) * len(x)] = x
    return new


def _neighbours(model: ErrorModel, state: State) -> Iterator[State]:
    """The states that differ in one discrepancy that is not nested."""
    for each in model.discrepancies:
        if not each.is_nested:
            for switch in range(-1, len(each.switches)):
                other = _with(model, state, each, switch)
                if np.isfinite(model.log_chance(other.on)):
                    yield other


def _toggles(near: Quadratic) -> Iterator[State]:
    """States with one nested discrepancy more or fewer, where `near` may be far out."""
    model, own = near.model, near.centre.on
    for each, _, switches in model.parts:
        if each.is_nested:
            on = own.repeat(len(each.switches), axis=0)
            on[:, switches] = np.eye(len(on), dtype=bool) & ~own[:, switches].any()
            logs = near.log_evidence(np.vstack([own, on]))
            if logs[1:].max() > logs[0] - (
                _DROPPED if own[:, switches].any() else _ADDED
            ):
                yield model.switched(near.centre, on[[logs[1:].argmax()]])


def _explore(model: ErrorModel, starts: Iterator[State] | list[State]) -> list[_Summit]:
    """Climb from each start, and from the likely summits' neighbours. Best first."""
    summits: list[_Summit] = []
    # A new law is first fitted with its own variables, sigma and the constant alone.
    of_laws = model.free(~model.is_nested[None])[0]
    of_laws[1 : model.rank] = False

    def finish(climb: Climb, floor: float, may_switch: bool = True) -> None:
        for found in climb.run(floor, may_switch):
            evidence = found.log_mass - climb.objective.restriction(found.centre)
            summits.append(_Summit(climb, found, evidence))
            summits.sort(key=lambda summit: -summit.log_evidence)

    def within(fall: float) -> list[_Summit]:
        return [x for x in summits if x.log_evidence > summits[0].log_evidence - fall]

    slack, top = _KEPT + _SLACK + model.rank, -np.inf
    climbs = [Climb(model, start) for start in starts]
    for climb in sorted(climbs, key=lambda x: -x.objective.heights(x.state)[0]):
        climb.maximise(model.free(climb.state.on)[0], top - _START_SLACK - slack)
        top = np.fmax(top, climb.height)
    for climb in climbs:
        if climb.height > top - _START_SLACK - slack:
            finish(climb, -np.inf)
    if not summits:
        raise ValueError("No fit has a finite likelihood. Check the data's range.")
    tried = {x.quadratic.centre.on.tobytes() for x in within(_EXPLORED)}
    explored: set[Quadratic] = set()
    while parents := [x for x in within(_EXPLORED) if x.quadratic not in explored]:
        explored.add(parents[0].quadratic)
        for state in _neighbours(model, parents[0].quadratic.centre):
            if state.on.tobytes() not in tried and len(tried) < _MOST_TRIED:
                tried.add(state.on.tobytes())
                climb, floor = Climb(model, state), summits[0].quadratic.height - slack
                if climb.maximise(of_laws & model.free(state.on)[0], floor):
                    finish(climb, floor)
        for state in _toggles(parents[0].quadratic):
            if state.on.tobytes() not in tried and len(tried) < _MOST_TRIED:
                tried.add(state.on.tobytes())
                climb, floor = Climb(model, state), summits[0].quadratic.height - slack
                if climb.maximise(model.free(state.on)[0], floor):
                    finish(climb, floor, False)

    distinct: list[_Summit] = []
    for summit in within(_KEPT):
        if not any(_is_same(summit.quadratic, x.quadratic) for x in distinct):
            distinct.append(summit)
    return distinct[:_MOST_MODES]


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
    return Mode(
        objective, quadratic, on, normal, logs + quadratic.log_volume - normal.log_det
    )
