"""A Gibbs sweep: the rows' labels and mixing variables, then the linear parameters.

Between the two, in a small sample, the other parameters take collapsed Metropolis
steps, with the linear ones integrated out. Those can then follow along a ridge or to
another mode.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxdiag.core.arrays import Array, group_dummies, group_sums
from boxdiag.estimation.fit.conditional import Conditional, linear_places
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Data
from boxdiag.estimation.model.errors import MixingVariables
from boxdiag.estimation.model.parameters import Stacked, State
from boxdiag.estimation.model.signs import WrongSigns

_MOVE_ROWS, _MOST_MOVES = 100, 6  # a sweep has so many moves, over its rows
_SHORTEST = 0.02  # move, of a prior SD or in log sigma; the longest is 1
_SIGNS = 1, 1, 2, 4, np.inf, np.inf, np.inf  # how many a move changes, on average
_SIGN_MOVES = 0.6  # the share of moves that is set aside for any signs
_SWAP_SHARE = 0.7  # of the sweeps; always swapping would make the chain periodic
_FLIP_SHARE = 0.3  # the share of moves that flip an indicator, if it can be


@dataclass(frozen=True, eq=False)
class GibbsSweep(Stacked):
    """One sweep's conditional mean and covariance root, and the rows' labels."""

    mean: Array
    root: Array
    prob: Array
    weight: Array
    is_outlier: Array


def draw(
    model: ErrorModel,
    state: State,
    rng: np.random.Generator,
    is_outlier: Array | None = None,
) -> tuple[State, GibbsSweep]:
    """Run one sweep from each state. Given `is_outlier`, keep to the constraints."""
    states, drawn = [], []
    for batch in model.batches(len(state), model.rank + 2):
        labels = None if is_outlier is None else is_outlier[batch]
        new, result = _draw(model, state[batch], rng, labels)
        states.append(new)
        drawn.append(result)
    return State.joined(states), GibbsSweep.joined(drawn)


def _draw(
    model: ErrorModel, state: State, rng: np.random.Generator, is_outlier: Array | None
) -> tuple[State, GibbsSweep]:
    data = model.standardised(state)[0]
    mixing = model.mixing(state, data.errors, rng, is_outlier)
    prob = mixing.prob
    if model.signs:
        prob = np.maximum(prob, state.flipped)
        state = _draw_signs(model, model.signs, state, data, mixing, rng)

    fit = Conditional.of(model, state, mixing, rng)
    if is_outlier is not None and model.small_groups and model.small_groups.groups:
        mixing, fit = _swap(model, state, mixing, fit, rng)
    # Outliers alone have no variable that could trade off against the coefficients.
    moves = 0 if model.has_outliers_alone else _MOVE_ROWS // model.nobs
    for _ in range(min(moves, _MOST_MOVES)):
        new, log_ratio = _move(model, state, rng)
        with np.errstate(all="ignore"):
            other = Conditional.of(model, new, mixing, rng)
            log_ratio += other.log_marginal - fit.log_marginal
        is_accepted = log_ratio > -rng.exponential(size=len(state))
        state = state.updated(is_accepted, new[is_accepted])
        fit = fit.updated(is_accepted, other[is_accepted])
    mean = state.theta[:, linear_places(model)] + fit.step
    drawn = GibbsSweep(mean, fit.root, prob, mixing.weight, mixing.is_outlier)
    return fit.draw(model, state, rng), drawn


def _swap(
    model: ErrorModel,
    state: State,
    mixing: MixingVariables,
    fit: Conditional,
    rng: np.random.Generator,
) -> tuple[MixingVariables, Conditional]:
    """Try reversing the labels in one small group that has an outlier.

    Of two replicates that disagree either may be the outlier, and no step that holds
    their coefficient could cross from one to the other. The move is symmetric.
    """
    constraints, outliers = model.small_groups, model.outliers
    assert constraints
    assert outliers
    has_outlier = mixing.is_outlier @ constraints.membership > 0
    chosen = np.argmax(has_outlier * rng.random(has_outlier.shape), axis=1)
    is_tried = has_outlier.any(axis=1) & (rng.random(len(state)) < _SWAP_SHARE)
    order = np.tile(np.arange(model.nobs), (len(state), 1))
    for j in np.unique(chosen[is_tried]):
        rows = constraints.groups[j]
        if outliers.are_exchangeable(rows):
            order[np.ix_(is_tried & (chosen == j), rows)] = rows[::-1]

    def reordered(order: Array) -> MixingVariables:
        by_row = mixing.mean, mixing.sd, mixing.is_outlier
        mean, sd, is_outlier = (np.take_along_axis(x, order, 1) for x in by_row)
        return mixing._replace(mean=mean, sd=sd, is_outlier=is_outlier)

    new = reordered(order)
    with np.errstate(all="ignore"):
        other = Conditional.of(model, state, new, rng)
    log_ratio = other.log_marginal - fit.log_marginal
    is_accepted = log_ratio > -rng.exponential(size=len(state))
    if model.constraints:
        is_accepted &= constraints.allow(new.is_outlier)
    order[~is_accepted] = np.arange(model.nobs)
    return reordered(order), fit.updated(is_accepted, other[is_accepted])


def _move(
    model: ErrorModel, state: State, rng: np.random.Generator
) -> tuple[State, Array]:
    """Propose new values of sigma and one discrepancy, by a prior-preserving step.

    Return the new states, and the log ratio of the proposal's densities.
    """
    count, log_ratio = len(state), np.zeros(len(state))
    new = state[np.arange(count)]  # a copy
    sigma_step, stride = _SHORTEST ** rng.random((2, count)) ** 2
    new.theta[:, model.rank] += sigma_step * rng.standard_normal(count)
    blocks = [
        x for x in model.blocks if x.discrepancy.is_nested or x.discrepancy.links_rows
    ]
    chosen = rng.integers(len(blocks) + 1, size=count)
    if model.signs:  # which come first, and have the most modes
        chosen[rng.random(count) < _SIGN_MOVES] = 0
    for i, (discrepancy, variables, indicators) in enumerate(blocks):
        some = np.flatnonzero(chosen == i)
        if discrepancy is model.signs:
            shares = rng.choice(_SIGNS, (len(some), 1)) / model.nobs
            new.flipped[some] ^= rng.random((len(some), model.nobs)) < shares
            _differential_move(model, state, new, some[shares[:, 0] < 1], rng)
            continue
        may_select = discrepancy.prob < 1 or len(discrepancy.indicators) > 1
        turned = some[rng.random(len(some)) < _FLIP_SHARE * may_select]
        which = rng.integers(len(discrepancy.indicators), size=len(turned))
        new.on[turned, indicators.start + which] ^= True
        if discrepancy in model.smooths:  # whose coefficients are integrated out
            continue
        was, now = (model.free(x.on[some])[:, variables] for x in (state, new))
        old = state.theta[some, variables] * was
        length = np.where(was, stride[some, None], 1)
        noise = length * rng.standard_normal(old.shape)
        x = (np.sqrt(1 - length**2) * old + noise) * now
        new.theta[some, variables] = x
        log_ratio[some] = (np.vecdot(x, x) - np.vecdot(old, old)) / 2
    return model.with_indicators(new, new.on), log_ratio


def _differential_move(
    model: ErrorModel, state: State, new: State, some: Array, rng: np.random.Generator
) -> None:
    """In half of these states, change the signs and sigma as two other chains differ.

    A mode may need several signs to change together, which is seldom tried at random.
    """
    side, half = rng.integers(2), len(state) // 2
    if half < 2:
        return
    some = some[some % 2 == side]
    first, second = 2 * rng.integers(half, size=(2, len(some))) + 1 - side
    log_sigma, flipped = state.theta[:, model.rank], state.flipped
    new.flipped[some] = flipped[some] ^ flipped[first] ^ flipped[second]
    new.theta[some, model.rank] += log_sigma[first] - log_sigma[second]


def _draw_signs(
    model: ErrorModel,
    sign: WrongSigns,
    state: State,
    data: Data,
    mixing: MixingVariables,
    rng: np.random.Generator,
) -> State:
    """Draw which signs are wrong, in turns whose rows are independent."""
    share = sign.share(model.variables(sign, state)[0])[:, None]
    errors, scale, flipped = data.errors, np.exp(-data.log_sd), state.flipped.copy()
    correlation = model.correlation
    period = correlation.memory + 1 if correlation else 1
    turns = correlation.places % period if correlation else np.zeros(model.nobs)
    for turn in np.unique(turns):
        is_current, direction = turns == turn, np.where(flipped, -1, 1)
        change = direction * sign.changes * is_current * scale
        both = np.stack([errors, change])
        now, moved = model.whiten(state, both, mixing.is_outlier).values
        gains = -moved * (now - mixing.mean + moved / 2) / mixing.sd**2
        if correlation:  # a row also affects the innovations that follow it
            latest = (correlation.places - (turns - turn) % period).clip(0)
            rows = correlation.order[latest]
            owners = group_dummies(rows, np.ones(model.nobs), model.nobs)
            gains = group_sums(owners, gains)
        gains += direction * np.log(share / (1 - share))
        changed = is_current & (gains > rng.logistic(size=gains.shape))
        errors += changed * change
        flipped ^= changed
    return replace(state, flipped=flipped)
