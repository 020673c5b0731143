"""A Gibbs sweep: the rows' labels and mixing variables, then the linear unknowns.

Between the two, a small sample's other unknowns move with the linear ones integrated
out. Those are then free to follow, along a ridge or to another mode.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.fit.conditional import Conditional, linear_places
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.curves import Curvature
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.errors import Normals
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.signs import Sign
from boxdiag.estimation.model.stacked import Stacked

_TURNS = 3  # so that no two rows that change sign together are linked in a series
_MOVE_ROWS, _MOST_MOVES = 100, 6  # a sweep has so many moves, over its rows
_SHORTEST = 0.02  # move, of a prior SD or in log sigma; the longest is 1
_SIGNS = 1, 1, 2, 4  # the mean numbers that a move changes, unless it changes all
_SWAPPED = 0.7  # of the sweeps; in all of them, an even choice would merely alternate
_SWITCHED = 0.3  # the share of moves that turn a switch over, if it can be


@dataclass(frozen=True, eq=False)
class Drawn(Stacked):
    """The linear unknowns' mean and covariance root; and the rows' labels."""

    mean: Array
    root: Array
    chance: Array
    weight: Array
    is_bad: Array


def draw(
    model: ErrorModel,
    state: State,
    rng: np.random.Generator,
    is_bad: Array | None = None,
) -> tuple[State, Drawn]:
    """One sweep from each state. Given its outliers, it keeps to any guards."""
    states, drawn = zip(
        *(
            _draw(model, state[x], rng, None if is_bad is None else is_bad[x])
            for x in batches(len(state), model.nobs * (model.rank + 2))
        ),
        strict=True,
    )
    return State.joined([*states]), Drawn.joined([*drawn])


def _draw(
    model: ErrorModel, state: State, rng: np.random.Generator, is_bad: Array | None
) -> tuple[State, Drawn]:
    data, errors, _ = model.standardised(state)
    normals = model.normals(state, errors, data.phi, rng, is_bad)
    chance = normals.chance
    if sign := model.find(Sign):
        chance = np.maximum(chance, state.flipped)
        state = _draw_signs(
            model, sign, state, errors, np.exp(-data.log_sd), normals, rng
        )

    fit = Conditional.of(model, state, normals)
    if is_bad is not None and (guards := model.small_groups) and guards.groups:
        normals, fit = _swap(model, state, normals, fit, rng)
    # Outliers alone have no variable that could trade off against the coefficients.
    moves = 0 if model.has_outliers_alone else _MOVE_ROWS // model.nobs
    for _ in range(min(moves, _MOST_MOVES)):
        new, ratio = _move(model, state, rng)
        with np.errstate(all="ignore"):
            other = Conditional.of(model, new, normals)
            ratio += other.log_marginal - fit.log_marginal
        is_taken = ratio > -rng.exponential(size=len(state))
        state = state.updated(is_taken, new[is_taken])
        fit = fit.updated(is_taken, other[is_taken])
    mean = state.theta[:, linear_places(model)] + fit.step
    drawn = Drawn(mean, fit.root, chance, normals.weight, normals.is_bad)
    return fit.draw(model, state, rng), drawn


def _swap(
    model: ErrorModel,
    state: State,
    normals: Normals,
    fit: Conditional,
    rng: np.random.Generator,
) -> tuple[Normals, Conditional]:
    """Try reversing the labels in one small group that has an outlier.

    Of two replicates that disagree either may be the outlier, and no step that holds
    their coefficient could cross from one to the other. The move undoes itself.
    """
    guards, bad = model.small_groups, model.find(BadRows)
    assert guards
    assert bad
    has_bad = normals.is_bad @ guards.members > 0
    chosen = np.argmax(has_bad * rng.random(has_bad.shape), axis=1)
    is_tried = has_bad.any(axis=1) & (rng.random(len(state)) < _SWAPPED)
    order = np.tile(np.arange(model.nobs), (len(state), 1))
    for j in np.unique(chosen[is_tried]):
        rows = guards.groups[j]
        if bad.are_exchangeable(rows):
            order[np.ix_(is_tried & (chosen == j), rows)] = rows[::-1]

    def reordered(order: Array) -> Normals:
        own = normals.mean, normals.sd, normals.is_bad
        mean, sd, is_bad = (np.take_along_axis(x, order, 1) for x in own)
        return normals._replace(mean=mean, sd=sd, is_bad=is_bad)

    new = reordered(order)
    with np.errstate(all="ignore"):
        other = Conditional.of(model, state, new)
    is_taken = other.log_marginal - fit.log_marginal > -rng.exponential(size=len(state))
    if model.guards:
        is_taken &= guards.allow(new.is_bad)
    order[~is_taken] = np.arange(model.nobs)
    return reordered(order), fit.updated(is_taken, other[is_taken])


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
