"""Proposals of new labels, which carry a chain where Gibbs steps cannot."""

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array, log_sum_exp
from boxdiag.estimation.engines.labels.gibbs import draw_labels, wild_terms
from boxdiag.estimation.engines.labels.state import Labels
from boxdiag.estimation.rows.learnt import WILD_RATE, WILD_SHAPE, Model
from boxdiag.estimation.rows.points import Chances, Point

_DF, _LONGEST_STEP = 4, 30  # of the t in log size, which is cut off short of overflow
_MOST_CHANCE = 1 - 1e-12  # so that any labels can be proposed from any centre
_SWAP_CHANCE = 0.7  # not always trying stops an even choice from merely alternating


class Jumps:
    """A mixture over some centres: labels as drawn at one, and a size near its own.

    The density is the sum over the centres c that have the proposal's sign of::

        weight(c) t((log size - log size(c)) / sd(c)) / sd(c) prod(p(label | c))
    """

    def __init__(
        self, model: Model, centres: Point, size_sd: Array, weights: Array | None = None
    ) -> None:
        count, at = len(size_sd), model.chances(centres)
        self._centres, self._scale = centres, 0 * size_sd if model.kappa else size_sd
        self._weights = np.full(count, 1 / count) if weights is None else weights
        # Rows that look good can be bad together, if they have the leverage to hide it.
        share = model.base.leverage / model.base.rank / 2
        extra = np.outer(np.arange(count) % 2, share)
        extra[:, model.alone] = 0
        self._chances = Chances(
            _MOST_CHANCE * (at.bad + extra * (1 - at.bad)), _MOST_CHANCE * at.wild, at.z
        )

        bad, wild = self._chances.bad, self._chances.wild
        good, shape = np.log1p(-bad), WILD_SHAPE + 0.5
        self._rate = WILD_RATE + at.z**2 / 2
        self._ordinary = np.log(np.maximum(bad - wild, TINY)) - good
        self._wild = np.log(np.maximum(wild, TINY)) - good
        self._wild += shape * np.log(self._rate) - special.gammaln(shape)
        self._constant = np.log(self._weights) + good.sum(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Point, Labels]:
        which = rng.choice(len(self._weights), count, p=self._weights)
        near = self._centres[which]
        steps = (
            rng.standard_t(_DF, count).clip(-_LONGEST_STEP, _LONGEST_STEP)
            * self._scale[which]
        )
        near.kappa[:] *= np.exp(steps)
        return near, draw_labels(self._chances[which], rng)

    def log_density(self, point: Point, labels: Labels) -> Array:
        logs = self._constant + labels.ordinary @ self._ordinary.T
        rows = np.flatnonzero(labels.wild.any(axis=0))
        wild = labels.wild[:, rows]
        logs += (wild > 0) @ self._wild[:, rows].T - wild @ self._rate[:, rows].T
        if self._scale.any():
            t = (np.log(point.size)[:, None] - np.log(self._centres.size)) / self._scale
            logs -= (_DF + 1) / 2 * np.log1p(t**2 / _DF)
            logs -= np.log(self._scale * _DF**0.5) + special.betaln(0.5, _DF / 2)
        logs[point.sign[:, None] != self._centres.sign] = -1e300
        return log_sum_exp(logs) + wild_terms(labels)


def swap(
    model: Model, labels: Labels, rng: np.random.Generator
) -> tuple[Labels, Array]:
    """Reverse the labels in one small group that has a bad row.

    Of two replicates that disagree either may be the bad one, and with many such
    pairs no set of centres could hold every choice. The move undoes itself, so its
    log ratio is zero; or minus infinity, where it is not to be tried.
    """
    has_bad = labels.bad @ model.guards.members > 0
    chosen = np.argmax(has_bad * rng.random(has_bad.shape), axis=1)
    other = labels[np.arange(len(chosen))]
    for j in np.unique(chosen):
        chains, rows = np.flatnonzero(chosen == j)[:, None], model.guards.groups[j]
        for values in (other.bad, other.wild):
            values[chains, rows] = values[chains, rows[::-1]]
    is_tried = has_bad.any(axis=1) & (rng.random(len(chosen)) < _SWAP_CHANCE)
    return other, np.where(is_tried, 0, -np.inf)
