"""Where the search for a composed model's modes starts, and what it tries next."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.fit.modes.quadratic import Quadratic
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Discrepancy
from boxdiag.estimation.model.distributions import Shape
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.model.signs import Sign
from boxdiag.estimation.model.transform import Power
from boxdiag.estimation.model.trimmed_squares import CUT

_SEED = 0
_MOST_SAMPLED = 0.5  # of the rows, beyond which a sample saves too little
_STRETCH = 25  # rows of a series that a sample keeps together
_ROWS_A_LEVEL = 10  # a level that would have fewer in a sample is kept whole
_RARE = 0.05  # the number of normal errors expected beyond a row that may be bad
_ONE_SIDED = 3  # more far rows on one side than on the other, for a shift to be tried
# Predicted falls in the log evidence, within which a nested change is climbed.
_DROPPED, _ADDED = 15, 2


def sampled_rows(model: ErrorModel, count: int) -> Array:
    """About so many: whole groups, or stretches of a series, or single rows."""
    share = count / model.nobs
    rows, rng = np.arange(model.nobs), np.random.default_rng(_SEED)
    if share > _MOST_SAMPLED:
        return rows
    units, cluster = rows, model.find(Cluster)
    if cluster and model.nobs < _STRETCH * len(cluster.labels):
        units = cluster.groups
    elif serial := model.find(Serial):
        units = serial.places // _STRETCH
    # Keeping the rows of most leverage keeps some of every factor level.
    is_kept = (rng.random(model.nobs)[units] < share) | (
        model.leverage > share / _ROWS_A_LEVEL
    )
    return rows[is_kept]


def state_at(model: ErrorModel, theta: Array, on: Array) -> State:
    """With the signs put right in any rows that plainly gain by it."""
    cluster, flipped = model.find(Cluster), np.zeros(0, dtype=bool)
    if sign := model.find(Sign):
        flipped = np.abs(model.resid + sign.changes) < np.abs(model.resid) - CUT
    levels = np.zeros((1, len(cluster.labels) if cluster else 0))
    return model.switched(State(theta[None], on[None], levels, flipped[None]), on[None])


def starts(model: ErrorModel) -> Iterator[State]:
    """Each robust fit with a robust law, and the base fit with the plainest law."""
    plain = np.zeros(len(model.switches), dtype=bool)
    for each, _, switches in model.parts:
        count = len(each.switches)
        options = np.arange(count) < np.c_[[0, 1, count]]
        plain[switches] = options[np.isfinite(each.log_prior(options))][0]

    *robust, base = (
        state_at(
            model, np.r_[shift, np.log(sigma), model.null[model.rank + 1 :]], plain
        )
        for shift, sigma in model.pilot.starts
    )
    law = model.find(BadRows) or model.find(Shape)
    logged = _logged(model, robust[0] if robust else base)
    for start in [*robust[:1], *logged, *robust[1:]]:
        yield _with(model, start, law, 0) if law else start
        if isinstance(law, BadRows) and law.can_shift:
            errors = _errors(model, start)
            if abs(lean := np.sign(errors[np.abs(errors) > CUT]).sum()) >= _ONE_SIDED:
                yield _with(model, start, law, 1 if lean > 0 else 2)
    if isinstance(law, BadRows) and law.far_fraction:
        # The last robust fit is that of the rows that are not far out.
        way = np.sign(np.median(_errors(model, robust[-1])[law.far]))
        for i, kind in enumerate(law.kinds):
            if kind.is_far and kind.direction in (0, way):
                yield _with(model, robust[-1], law, i)
    yield base
    # Faults that hide each other are found by dropping the rest from a full model.
    if (on := base.on | model.is_nested).sum() > base.on.sum() + 1:
        yield model.switched(base, on)


def rivals(model: ErrorModel, state: State) -> Iterator[State]:
    """The robust fits far from this one, which a sample may have ranked wrongly.

    They are tried only for outliers alone, where nothing else could reconcile them.
    """
    bad, rank = model.find(BadRows), model.rank
    if not bad or not model.has_outliers_alone:
        return
    for shift, sigma in model.pilot.starts[:-1]:
        if (
            np.sum((shift - state.theta[0, :rank]) ** 2)
            > model.pilot.base.nobs * sigma**2
        ):
            theta = np.r_[shift, np.log(sigma), state.theta[0, rank + 1 :]]
            yield _with(model, state.at(theta[None]), bad, 0)


def has_too_many_outliers(model: ErrorModel, state: State) -> bool:
    """As where sigma has collapsed on some tied rows. Only a stated kappa allows it."""
    bad, base = model.find(BadRows), model.pilot.base
    if not bad or bad.kappa or not model.own(bad, state)[1].any():
        return False
    return bool(np.mean(np.abs(_errors(model, state)) > CUT) > bad.most / base.nobs)


def log_twins(model: ErrorModel, state: State) -> float:
    """The log of the number of modes that this one stands for, for outliers alone.

    Where half of a small group's rows are outliers that scatter, the other half could
    be instead. The first kind of outlier is the one that scatters.
    """
    is_whole = model.nobs == model.pilot.base.nobs
    if not (is_whole and model.has_outliers_alone and state.on[0, 0]):
        return 0.0
    guards = model.small_groups
    assert guards
    signs = np.where(np.abs(_errors(model, state)) > CUT, 1, -1)
    return float(np.log(2) * np.sum(signs @ guards.members == 0))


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
    """The state with only this one of a discrepancy's switches on; or none, for -1.

    Any switches that it excludes are turned off.
    """
    part = model.part(discrepancy)
    on = state.on.copy()
    on[:, part.switches] = np.arange(len(part.discrepancy.switches)) == switch
    new = model.switched(state, on & ~(on @ model.rivals))
    if isinstance(discrepancy, BadRows) and switch >= 0:
        part.of(new)[0][0] = discrepancy.start(switch, _errors(model, new))
    return new


def neighbours(model: ErrorModel, state: State) -> Iterator[State]:
    """The states that differ in one law; or that have a shape in place of bad rows."""
    for each in model.discrepancies:
        if not each.is_nested:
            for switch in range(-1, len(each.switches)):
                yield _with(model, state, each, switch)
    bad, shape = model.find(BadRows), model.find(Shape)
    if bad and shape:
        for switch in range(len(shape.switches)):
            yield _with(model, _with(model, state, bad, -1), shape, switch)


def rare_bad_rows(model: ErrorModel, state: State) -> Iterator[State]:
    """The state with bad rows added, in case a sample has missed the only ones."""
    bad = model.find(BadRows)
    if not bad or model.own(bad, state)[1].any():
        return
    if np.abs(_errors(model, state)).max() > -special.ndtri(_RARE / model.nobs):
        yield _with(model, state, bad, 0)


def toggles(near: Quadratic) -> Iterator[State]:
    """States with one nested discrepancy more or fewer, where `near` may be far out."""
    model, own = near.model, near.centre.on
    for each, _, switches in model.parts:
        if each.is_nested:
            on = own.repeat(len(each.switches), axis=0)
            on[:, switches] = np.eye(len(on), dtype=bool) & ~own[:, switches].any()
            logs = near.log_evidence(np.vstack([own, on]))
            fall = _DROPPED if own[:, switches].any() else _ADDED
            if logs[1:].max() > logs[0] - fall:
                yield model.switched(near.centre, on[[logs[1:].argmax()]])
