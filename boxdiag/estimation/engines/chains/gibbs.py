"""A Gibbs sweep: the rows' labels and mixing variables, then the linear unknowns.

Between the two, a small sample's other unknowns move with the linear ones integrated
out. Those are then free to follow, along a ridge or to another mode.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.conditional import Conditional, linear_places
from boxdiag.estimation.discrepancies.curvature import Curvature
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.discrepancies.sign import Sign
from boxdiag.estimation.model import ErrorModel
from boxdiag.estimation.rows.errors import Normals
from boxdiag.estimation.rows.points import Stacked
from boxdiag.estimation.unknowns import State

_TURNS = 3  # so that no two rows that change sign together are linked in a series
_MOVE_ROWS, _MOST_MOVES = 100, 6  # a sweep has so many moves, over its rows
_SHORTEST = 0.02  # move, of a prior SD or in log sigma; the longest is 1
_SIGNS = 1, 1, 2, 4  # the mean numbers that a move changes, unless it changes all
_SWITCHED = 0.3  # the share of moves that turn a switch over, if it can be


@dataclass(frozen=True, eq=False)
class Drawn(Stacked):
    """The linear unknowns' mean and covariance root; the rows' chances and weights."""

    mean: Array
    root: Array
    chance: Array
    weight: Array


def draw(
    model: ErrorModel, state: State, rng: np.random.Generator
) -> tuple[State, Drawn]:
    """One sweep from each state."""
    some = batches(len(state), model.nobs * (model.rank + 2))
    states, drawn = zip(*(_draw(model, state[x], rng) for x in some), strict=True)
    return State.joined([*states]), Drawn.joined([*drawn])


def _draw(
    model: ErrorModel, state: State, rng: np.random.Generator
) -> tuple[State, Drawn]:
    data, errors, _ = model.standardised(state)
    normals = model.normals(state, errors, data.phi, rng)
    chance = normals.chance
    if sign := model.find(Sign):
        chance = np.maximum(chance, state.flipped)
        state = _draw_signs(
            model, sign, state, errors, np.exp(-data.log_sd), normals, rng
        )

    fit = Conditional.of(model, state, normals)
    for _ in range(min(_MOVE_ROWS // model.nobs, _MOST_MOVES)):
        new, ratio = _move(model, state, rng)
        with np.errstate(all="ignore"):
            other = Conditional.of(model, new, normals)
            ratio += other.log_marginal - fit.log_marginal
        is_taken = ratio > -rng.exponential(size=len(state))
        state = state.updated(is_taken, new[is_taken])
        fit = fit.updated(is_taken, other[is_taken])
    mean = state.theta[:, linear_places(model)] + fit.step
    return fit.draw(model, state, rng), Drawn(mean, fit.root, chance, normals.weight)


def _move(
    model: ErrorModel, state: State, rng: np.random.Generator
) -> tuple[State, Array]:
    """Move sigma and one discrepancy, by a step that would leave its prior as it is.

    Return the new states, and the log ratio of the proposal's densities.
    """
    count, ratio = len(state), np.zeros(len(state))
    new = replace(
        state,
        theta=state.theta.copy(),
        on=state.on.copy(),
        flipped=state.flipped.copy(),
    )
    of_sigma, stride = _SHORTEST ** rng.random((2, count)) ** 2
    new.theta[:, model.rank] += of_sigma * rng.standard_normal(count)
    parts = [
        x for x in model.parts if x.discrepancy.is_nested or x.discrepancy.links_rows
    ]
    chosen = rng.integers(len(parts) + 1, size=count)
    for i, (each, variables, switches) in enumerate(parts):
        some = np.flatnonzero(chosen == i)
        if isinstance(each, Sign):
            shares = rng.choice([*np.divide(_SIGNS, model.nobs), 1], (len(some), 1))
            new.flipped[some] ^= rng.random((len(some), model.nobs)) < shares
            continue
        may_switch = each.chance < 1 or len(each.switches) > 1
        turned = some[rng.random(len(some)) < _SWITCHED * may_switch]
        which = rng.integers(len(each.switches), size=len(turned))
        new.on[turned, switches.start + which] ^= True
        if isinstance(each, Curvature):  # whose multiples are integrated out
            continue
        was, now = (model.free(x.on[some])[:, variables] for x in (state, new))
        old = state.theta[some, variables] * was
        length = np.where(was, stride[some, None], 1)
        x = (
            np.sqrt(1 - length**2) * old + length * rng.standard_normal(old.shape)
        ) * now
        new.theta[some, variables] = x
        ratio[some] = (np.vecdot(x, x) - np.vecdot(old, old)) / 2
    return model.switched(new, new.on), ratio


def _draw_signs(
    model: ErrorModel,
    sign: Sign,
    state: State,
    errors: Array,
    scale: Array,
    normals: Normals,
    rng: np.random.Generator,
) -> State:
    """Draw which signs are wrong, and change `errors` to match."""
    share = sign.share(model.own(sign, state)[0])[:, None]
    step, serial, flipped = normals.step, model.find(Serial), state.flipped.copy()
    turns = serial.places % _TURNS if serial else np.zeros(model.nobs)
    for turn in np.unique(turns):
        is_up, way = turns == turn, np.where(flipped, -1, 1)
        change = way * sign.changes * is_up * scale
        now, moved = (step.innovations(x) if step else x for x in (errors, change))
        gains = -moved * (now - normals.mean + moved / 2) / normals.sd**2
        if step:  # a row answers for the next good row's innovation too
            np.add.at(gains, (np.c_[: len(gains)], step.earlier), gains * ~is_up)
        gains += way * np.log(share / (1 - share))
        changed = is_up & (gains > rng.logistic(size=gains.shape))
        errors += changed * change
        flipped ^= changed
    return replace(state, flipped=flipped)
