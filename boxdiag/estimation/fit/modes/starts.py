"""Starting points and neighbouring states, for the search for modes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.subsample import in_sampled_groups
from boxdiag.estimation.fit.modes.quadratic import Quadratic
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.departures import CORRELATIONS
from boxdiag.estimation.model.discrepancy import Discrepancy
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.trimmed_squares import CUT

_MOST_SAMPLED = 0.5  # of the rows, beyond which a sample saves too little
_STRETCH = 25  # rows of a series that a sample keeps together
_MEMORIES = 8  # or so many times its memory
_ROWS_A_LEVEL = 10  # a level that would have fewer in a sample is kept whole
_RARE = 0.05  # the number of normal errors expected beyond a row that may be an outlier
_MANY = 0.05  # of the rows, at which outliers may stand in for a variance function
_ONE_SIDED = 3  # more far rows on one side than on the other, for a shift to be tried
# Predicted falls in the log evidence, within which a nested change is tried.
_DROPPED, _ADDED = 15, 2
# Errors are skewed if Kelly's measure at these quantiles is over so much.
_SPREAD, _LOPSIDED = np.array([0.05, 0.5, 0.95]), 0.15
# The skewed distribution's variables to try, and the quantiles to match.
_SHAPES = np.array([*product([-1.5, -0.5, 0.7], [0.5, 1, 1.7, 2.5])])
_MATCHED = np.array([0.02, 0.8])


def sampled_rows(model: ErrorModel, count: int) -> Array:
    """Subsample about so many rows: whole groups, runs of a series, or single rows."""
    share = count / model.nobs
    rows, regression = np.arange(model.nobs), model.pilot.base.regression
    if share > _MOST_SAMPLED:
        return rows
    units, term = rows, model.grouped
    if term and model.nobs < _STRETCH * len(term.labels):
        units = term.groups
    elif correlation := model.correlation:
        units = correlation.places // max(_STRETCH, _MEMORIES * correlation.memory)
    # Keeping the rows of most leverage keeps some of every factor level.
    is_influential = model.leverage > share / _ROWS_A_LEVEL
    return rows[is_influential | in_sampled_groups(regression, units, share)]


def state_at(model: ErrorModel, theta: Array, on: Array) -> State:
    """Build a state, with the sign corrected in any row that plainly gains by it."""
    flipped = np.zeros(0, dtype=bool)
    if sign := model.signs:
        flipped = np.abs(model.resid + sign.changes) < np.abs(model.resid) - CUT
    effects = np.zeros((1, model.n_effects))
    state = State(theta[None], on[None], effects, flipped[None])
    return model.with_indicators(state, state.on)


def starts(model: ErrorModel) -> Iterator[State]:
    """Yield each robust fit with robust errors, and the base fit with the simplest."""
    plain = np.zeros(len(model.indicators), dtype=bool)
    for discrepancy, _, indicators in model.blocks:
        count = len(discrepancy.indicators)
        options = np.arange(count) < np.c_[[0, 1, count]]
        plain[indicators] = options[np.isfinite(discrepancy.log_prior(options))][0]

    nulls = model.null[model.rank + 1 :]
    *robust, base = (
        state_at(model, np.r_[shift, np.log(sigma), nulls], plain)
        for shift, sigma in model.pilot.starts
    )
    outliers, robust_errors = model.outliers, model.outliers or model.distribution
    logged = _logged(model, robust[0] if robust else base)
    for start in [*robust[:1], *logged, *robust[1:]]:
        yield (
            _with_indicator(model, start, robust_errors, 0) if robust_errors else start
        )
        if outliers and outliers.can_shift:
            errors = _errors(model, start)
            if (
                abs(imbalance := np.sign(errors[np.abs(errors) > CUT]).sum())
                >= _ONE_SIDED
            ):
                yield _with_indicator(model, start, outliers, 1 if imbalance > 0 else 2)
    if outliers and outliers.far.any():
        # The last robust fit is that of the rows that are not far out.
        direction = np.sign(np.median(_errors(model, robust[-1])[outliers.far]))
        for i, kind in enumerate(outliers.kinds):
            if kind.is_far and kind.direction in (0, direction):
                yield _with_indicator(model, robust[-1], outliers, i)
    yield base
    if (correlation := model.correlation) and correlation.start is not None:
        on = base.on | np.isin(model.departures, [*CORRELATIONS])
        serial = model.with_indicators(base, on)
        model.variables(correlation, serial)[0][:] = correlation.start
        yield serial
        if outliers:
            yield _with_indicator(model, serial, outliers, 0)
    # Departures that hide each other are found by dropping the rest from a full model.
    if (on := base.on | model.is_nested).sum() > base.on.sum() + 1:
        yield model.with_indicators(base, on)


def rivals(model: ErrorModel, state: State) -> Iterator[State]:
    """Yield the robust fits far from this one, which a subsample may have misranked.

    They are tried only for outliers alone, where nothing else could reconcile them.
    """
    outliers, rank = model.outliers, model.rank
    if not outliers or not model.has_outliers_alone:
        return
    for shift, sigma in model.pilot.starts[:-1]:
        squared_distance = np.sum((shift - state.theta[0, :rank]) ** 2)
        if squared_distance > model.pilot.base.nobs * sigma**2:
            theta = np.r_[shift, np.log(sigma), state.theta[0, rank + 1 :]]
            yield _with_indicator(model, state.at(theta[None]), outliers, 0)


def has_too_many_outliers(model: ErrorModel, state: State) -> bool:
    """Whether the outliers exceed their limit, as when sigma collapses on ties."""
    outliers = model.outliers
    if not outliers or outliers.kappa or not model.has(outliers, state).any():
        return False
    return _far_share(model, state) > outliers.most / model.pilot.base.nobs


def log_multiplicity(model: ErrorModel, state: State) -> float:
    """The log of the number of modes that this one stands for, for outliers alone.

    Where half of a small group's rows are outliers that scatter, the other half could
    be instead. The first kind of outlier is the one that scatters.
    """
    is_whole = model.nobs == model.pilot.base.nobs
    if not (is_whole and model.has_outliers_alone and state.on[0, 0]):
        return 0.0
    constraints = model.small_groups
    assert constraints
    signs = np.where(np.abs(_errors(model, state)) > CUT, 1, -1)
    return float(np.log(2) * np.sum(signs @ constraints.membership == 0))


def _logged(model: ErrorModel, state: State) -> list[State]:
    """Fit the other of y and log y, if that leaves the smaller residuals."""
    if not (transform := model.transform):
        return []
    state = replace(state, theta=state.theta.copy(), on=state.on.copy())
    x, on = model.variables(transform, state)
    x[:], on[:] = transform.standard(np.array(1 - transform.powers.null)), True
    resid, near = model.data(state).resid[0], model.pilot.trusts(model.resid)
    shift = np.linalg.lstsq(model.basis[near], resid[near])[0]
    state.theta[0, : model.rank] += shift
    resid -= model.basis @ shift
    state.theta[0, model.rank] = np.log(resid[near].std())
    is_closer = np.abs(resid).mean() < np.abs(model.resid).mean()
    return [model.with_indicators(state, state.on)] if is_closer else []


def _errors(model: ErrorModel, state: State) -> Array:
    return model.excess(model.standardised(state)[0].errors[0])


def _far_share(model: ErrorModel, state: State) -> float:
    return float(np.mean(np.abs(_errors(model, state)) > CUT))


def _with_indicator(
    model: ErrorModel, state: State, discrepancy: Discrepancy, indicator: int
) -> State:
    """Turn on only this one of a discrepancy's indicators; or none, for -1.

    Any indicators that it excludes are turned off.
    """
    block = model.block(discrepancy)
    on = state.on.copy()
    on[:, block.indicators] = np.arange(len(block.discrepancy.indicators)) == indicator
    new = model.with_indicators(state, on & ~(on @ model.rivals))
    if model.outliers and discrepancy is model.outliers and indicator >= 0:
        block.of(new)[0][0] = model.outliers.start(indicator, _errors(model, new))
    return new


def with_matched_skew(model: ErrorModel, state: State) -> State:
    """Give a skewed distribution the best of a few shapes, matched to the errors.

    From symmetry, the ascent would follow a long curved ridge, and could seem hopeless.
    """
    if not (model.distribution and state.on[0] @ (model.departures == "skew")):
        return state
    data = model.standardised(state)[0]
    errors = np.sort(model.whiten(state, data.errors).values[0])
    low, middle, high = errors[(_SPREAD * len(errors)).astype(int)]
    if abs(lean := high + low - 2 * middle) <= _LOPSIDED * (high - low):
        return state
    trials = state.at(state.theta.repeat(len(_SHAPES), axis=0))
    model.variables(model.distribution, trials)[0][:, -2:] = _SHAPES * [
        1,
        np.sign(lean),
    ]
    probs = _MATCHED if lean > 0 else 1 - _MATCHED[::-1]
    ends = model.valid_errors(trials).quantiles(np.tile(probs, (len(trials), 1)))
    first, last = errors[(probs * len(errors)).astype(int)]
    scales = np.maximum(last - first, TINY) / (ends[:, 1] - ends[:, 0])
    columns = model.whiten(state, model.basis.T[:, None] * np.exp(-data.log_sd)).values
    unit_shift = np.linalg.lstsq(columns[:, 0].T, np.ones(model.nobs))[0]
    trials.theta[:, : model.rank] += np.outer(first - scales * ends[:, 0], unit_shift)
    trials.theta[:, model.rank] += np.log(scales)
    trials = State.joined([state, trials])
    return trials[np.array([model.log_posterior(trials).argmax()])]


def neighbours(model: ErrorModel, state: State) -> Iterator[State]:
    """Yield states that differ in one distribution, or swap outliers for a shape."""
    for discrepancy in model.discrepancies:
        if not discrepancy.is_nested:
            for indicator in range(-1, len(discrepancy.indicators)):
                yield _with_indicator(model, state, discrepancy, indicator)
    outliers, shape = model.outliers, model.distribution
    if outliers and shape:
        clean = _with_indicator(model, state, outliers, -1)
        for indicator in range(len(shape.indicators)):
            yield _with_indicator(model, clean, shape, indicator)


def rare_outliers(model: ErrorModel, state: State) -> Iterator[State]:
    """Yield the state with outliers added, in case a subsample missed them all."""
    outliers = model.outliers
    if not outliers or model.has(outliers, state).any():
        return
    if np.abs(_errors(model, state)).max() > -special.ndtri(_RARE / model.nobs):
        yield _with_indicator(model, state, outliers, 0)


def outliers_for_variance(model: ErrorModel, state: State) -> State | None:
    """Swap a series' variance function for outliers, which it may have been hiding.

    No start finds outliers that stand out only from their neighbours.
    """
    outliers, variance = model.outliers, model.variance
    needed = model.has(model.correlation, state) & model.has(variance, state)
    if not (outliers and variance and needed.all()):
        return None
    equal = _with_indicator(model, state, variance, -1)
    return _with_indicator(model, equal, outliers, 0)


def without_many_outliers(model: ErrorModel, state: State) -> State | None:
    """Make the errors normal, if the outliers are so many as to hide a variance."""
    outliers = model.outliers
    if not (outliers and model.variance and model.has(outliers, state).any()):
        return None
    if _far_share(model, state) < _MANY:
        return None
    if shape := model.distribution:  # or extreme skew could fit two distant groups
        state = _with_indicator(model, state, shape, -1)
    return _with_indicator(model, state, outliers, -1)


def toggles(near: Quadratic) -> Iterator[State]:
    """Yield states with one nested discrepancy more or fewer, if they are plausible."""
    model, current = near.model, near.centre.on
    for discrepancy, _, indicators in model.blocks:
        if discrepancy.is_nested:
            on = current.repeat(len(discrepancy.indicators), axis=0)
            is_present = current[:, indicators].any()
            on[:, indicators] = np.eye(len(on), dtype=bool) & ~is_present
            logs = near.log_evidence(np.vstack([current, on]))
            margin = _DROPPED if is_present else _ADDED
            if logs[1:].max() > logs[0] - margin:
                yield model.with_indicators(near.centre, on[[logs[1:].argmax()]])
