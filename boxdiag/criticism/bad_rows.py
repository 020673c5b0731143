"""The rows whose deletion best explains the residuals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.structure.leverage_points import far_out
from boxdiag.criticism import bayes_factor

_CANDIDATES = 300  # the rows that seem farthest out
_MOST_ROWS = 2000  # among which a few can hide each other
_STEPS = 8  # of refitting to the nearer half of the rows
_LEAST_ROOM = 1e-9  # one less a leverage
_LEAST_LEFT = 1e-13  # of the sum of squares, below which it is rounding error


class Deleted(NamedTuple):
    """Some rows, the evidence that they are bad, and what deleting them does.

    `share` is their part of the sum of squares. `shift` is the fit's move in the basis.
    """

    rows: Array
    evidence: float
    share: float
    shift: Array


def likeliest_bad_rows(regression: Regression, most: int) -> Deleted:
    """At least one row, and at most so many or a third of the degrees of freedom.

    Bad rows can hide each other, so rows are also deleted in their order of distance
    from fits to half of them.
    """
    room = np.where(regression.leverage < 1, 1 - regression.leverage, np.inf)
    most = max(min(most, regression.df_resid // 3), 1)
    worst = _largest(regression.direction**2 / room, _CANDIDATES)
    found = [*_deletions(regression, worst, most, is_greedy=True)]
    for distances in _from_halves(regression):
        rows = _largest(distances * (room < np.inf), most)
        found += _deletions(regression, rows, most, is_greedy=False)
    found += _far_clusters(regression)
    best = max(found, key=lambda x: round(x.evidence, 6))
    return best if best.share < 1 - _LEAST_LEFT else _afresh(regression, best)


def _afresh(regression: Regression, deleted: Deleted) -> Deleted:
    """Rows so wild that the others' residuals were lost in rounding."""
    rest = regression.without(deleted.rows)
    taken = np.sqrt(max(1 - deleted.share, np.finfo(float).epsneg))
    lost = np.log(taken / max(rest.radius / regression.radius, TINY))
    return deleted._replace(evidence=deleted.evidence + rest.df_resid * lost)


def deleting(regression: Regression, rows: Array, weight: float) -> Deleted:
    """These rows, for which there is evidence of this `weight`."""
    basis, resid = regression.basis[rows], regression.direction[rows]
    if len(rows) < regression.rank:  # the same, by the smaller system
        kept = np.eye(len(rows)) - basis @ basis.T
        shift = -linalg.pinvh(kept, atol=_LEAST_ROOM) @ resid @ basis
    else:
        kept = np.eye(regression.rank) - basis.T @ basis
        shift = -np.linalg.lstsq(kept, resid @ basis, rcond=_LEAST_ROOM)[0]
    return Deleted(rows, weight, resid @ resid - shift @ (resid @ basis), shift)


def _far_clusters(regression: Regression) -> Iterator[Deleted]:
    """Far rows that share one shift: the highest of them, or the lowest.

    They have a share of their own, which is Beta(1/2, 1/2), so a set costs little.
    """
    fit, far = regression, np.flatnonzero(far_out(regression))
    if not 1 < len(far) < fit.df_resid - 1:
        return
    errors = fit.direction[far] - fit.basis[far] @ deleting(fit, far, 0).shift
    counts = np.arange(1, len(far) + 1)
    log_priors = special.betaln(counts + 0.5, counts[::-1] - 0.5) - np.log(np.pi)
    for way in 1, -1:
        rows = far[np.argsort(-way * errors)]
        roots = fit.root_weights[rows]
        fitted = np.cumsum(roots[:, None] * fit.basis[rows], axis=0)
        lengths = np.cumsum(roots**2)
        room = np.maximum(lengths - np.vecdot(fitted, fitted), _LEAST_ROOM * lengths)
        shares = np.cumsum(roots * fit.direction[rows]) ** 2 / room
        gains = -fit.df_resid / 2 * np.log((1 - shares).clip(_LEAST_LEFT))
        best = np.argmax(gains + log_priors)
        weight = bayes_factor.of_share(shares[best], 1, fit.df_resid) + log_priors[best]
        yield deleting(fit, rows[best::-1], weight - np.log(2))


def _largest(values: Array, count: int) -> Array:
    some = np.argpartition(values, -min(len(values), count))[-count:]
    return some[np.argsort(-values[some])]


def _from_halves(regression: Regression) -> Iterator[Array]:
    """Least trimmed squares, from the rows of typical response or least leverage."""
    if regression.nobs > _MOST_ROWS or regression.df_resid < regression.rank:
        return
    basis, resid, y = regression.basis, regression.direction, regression.response
    half = (regression.nobs + regression.rank + 1) // 2
    for distances in np.abs(y - np.median(y)), regression.leverage:
        for _ in range(_STEPS):
            near = np.lexsort([resid, distances.round(12)])[:half]
            shift = regression.refitted(near, resid)
            distances = np.abs(resid - basis @ shift)
        yield distances


def _deletions(
    regression: Regression, some: Array, most: int, is_greedy: bool
) -> Iterator[Deleted]:
    """Of one more row each time: the next of these, or else the worst that is left."""
    n, nu = regression.nobs, regression.df_resid
    basis, resid = regression.basis[some], regression.direction[some]
    room, inverse = 1 - regression.leverage[some], np.eye(regression.rank)
    rows, share, shift = [], 0.0, np.zeros(regression.rank)
    for count in range(1, most + 1):
        room[room < _LEAST_ROOM] = np.inf
        i = int(np.argmax(resid**2 / room)) if is_greedy else count - 1
        # Sherman and Morrison's update.
        towards, error = inverse @ basis[i], resid[i] / room[i]
        hat = basis @ towards
        share += resid[i] * error
        shift = shift - towards * error
        inverse += np.outer(towards, towards) / room[i]
        resid, room = resid + hat * error, room - hat**2 / room[i]
        room[i] = np.inf
        rows.append(some[i])
        log_sets = -np.log(n + 1) - special.betaln(n - count + 1, count + 1)
        weight = bayes_factor.of_share(share, count, nu) - log_sets
        yield Deleted(np.array(rows), weight, min(share, 1), shift)
        if share > 1 - _LEAST_LEFT:
            return
