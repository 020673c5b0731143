"""Independent proposals from a mixture, with parts for each likely model and mode.

In a part, sigma and the discrepancies' variables x are multivariate t. The coefficients
are normal about their regression on x, with SDs in proportion to sigma. A jump draws a
new part and x, but the coefficients keep most of their standard scores, so that it is
accepted as often with many as with few. The ratio of densities is still the mixture's.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, batches, covariance_root, log_sum_exp
from boxdiag.estimation.fit.modes.quadratic import restrict
from boxdiag.estimation.fit.modes.search import Mode
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.stacked import Stacked
from boxdiag.estimation.posterior.mixture import KEPT_NUMBERS
from boxdiag.estimation.posterior.monte_carlo import systematic, with_opposites

_DF = 8
_FRESH = 6  # coefficients' worth of new noise, in half of the jumps
_TEMPER = 0.7  # a power of each part's weight, which may be off
_LOWEST = 8  # fall in the log evidence, below which all parts weigh the same
_FEWEST_PARTS = 16  # that the limit on memory must allow
_LEFT_OUT = 0.002  # of the evidence, that may go without parts
_OWN_SHARE = 0.7  # of the weights, that goes by where the chains have been
# The draws that a part needs to be moved or added; and, for each variable, to be split.
_FEWEST_DRAWS, _SPLIT_DRAWS = 12, 60
# The draws that a part's mean is worth; and its covariance, for each variable.
_MEAN_WORTH, _VARIANCE_WORTH = 10, 10
_FARTHEST = 1e100  # SDs, whose square does not overflow
_IMPOSSIBLE = -1e300


@dataclass(frozen=True, eq=False)
class Parts(Stacked):
    """Each `spread` is an upper triangular root of the covariance of `theta`.

    It is the identity in the variables that are not free.
    """

    on: Array
    mean: Array
    spread: Array
    weights: Array


class Jumps:
    """Proposals from these parts."""

    def __init__(self, model: ErrorModel, modes: list[Mode], parts: Parts) -> None:
        self._model, self._modes, self._parts = model, modes, parts
        self._weights = parts.weights / parts.weights.sum()
        self._inverse = np.linalg.inv(parts.spread)
        self._free = model.free(parts.on)
        self._size = self._free[:, model.rank :].sum(axis=1)
        self._peak = special.gammaln((_DF + self._size) / 2) + np.log(self._weights)
        self._peak -= self._size / 2 * np.log(_DF / 2)
        self._peak -= np.log(np.diagonal(parts.spread, axis1=1, axis2=2)).sum(axis=1)

    @classmethod
    def of(cls, model: ErrorModel, modes: list[Mode], most: int) -> Self:
        """From the likeliest of Laplace's approximations, and from every mode's own."""
        logs = np.concatenate([mode.log_evidence for mode in modes])
        owners = np.arange(len(modes)).repeat([len(mode.on) for mode in modes])
        is_own = np.diff(owners, prepend=-1) > 0
        order = np.argsort(-logs - _LOWEST * is_own, kind="stable")
        rest = np.cumsum(special.softmax(logs)[order][::-1])[::-1]
        most = int(np.clip(KEPT_NUMBERS / len(model.null) ** 2, _FEWEST_PARTS, most))
        kept = np.sort(order[(rest > _LEFT_OUT) | is_own[order]][:most])
        on = np.vstack([mode.on for mode in modes])[kept]
        mean = np.vstack([mode.normal.mean for mode in modes])[kept]
        spread = [
            x.quadratic.spread(on[owners[kept] == i]) for i, x in enumerate(modes)
        ]
        weights = special.softmax(_TEMPER * logs[kept].clip(logs.max() - _LOWEST))
        return cls(model, modes, Parts(on, mean, np.vstack(spread), weights))

    def start(self, count: int, rng: np.random.Generator) -> State:
        """States at the parts' means."""
        parts = self._parts[rng.choice(len(self._weights), count, p=self._weights)]
        centres = State.joined([mode.quadratic.centre for mode in self._modes])
        mode = nearest_mode(self._model, self._modes, parts.on)
        return replace(centres[mode], theta=parts.mean, on=parts.on)

    def propose(self, state: State, rng: np.random.Generator) -> tuple[State, Array]:
        """New states, and the log ratio of their densities, back over forth."""
        rank, parts, back = self._model.rank, self._parts, self._log_densities(state)
        here = np.argmax(back + rng.gumbel(size=back.shape), axis=1)
        there = rng.choice(len(self._weights), len(state), p=self._weights)
        scores = self._noise(there, rng)
        fresh = min(_FRESH / rank, 1) * rng.integers(2, size=(len(state), 1))
        scores[:, :rank] *= np.sqrt(fresh)
        own = self._scores(state.theta, here)[:, :rank]
        scores[:, :rank] += np.sqrt(1 - fresh) * own
        theta = self._theta(scores, there)
        new = self._model.switched(replace(state, theta=theta), parts.on[there])
        back, forth = log_sum_exp(back), log_sum_exp(self._log_densities(new))
        return new, np.where(back > _IMPOSSIBLE, back - forth, -np.inf)

    def draw(self, pairs: int, rng: np.random.Generator) -> tuple[State, Array]:
        """Opposite pairs of states, and their log densities."""
        chosen = systematic(self._weights, pairs, rng)
        centre = self._modes[0].quadratic.centre
        scores = with_opposites(self._noise(chosen, rng))
        levels = with_opposites(rng.standard_normal((pairs, centre.levels.shape[1])))
        theta = self._theta(scores, chosen.repeat(2))
        on = self._parts.on[chosen.repeat(2)]
        state = self._model.switched(replace(centre.at(theta), levels=levels), on)
        total = np.full(len(state), _IMPOSSIBLE)
        states, _, logs = self._matched(state)
        np.logaddexp.at(total, states, logs)
        return state, total - np.vecdot(levels, levels) / 2

    def adapted(self, draws: State, may_split: bool) -> "Jumps":
        """Move each part towards the draws that it suits best, and add any that lack.

        Splitting the fullest lets the mixture follow a curved ridge.
        """
        own, parts = self._extended(draws), []
        logs = own._log_densities(draws)
        which = np.where(logs.max(axis=1) > _IMPOSSIBLE, logs.argmax(axis=1), -1)
        for i, free in enumerate(own._free):
            part, theta = own._parts[i : i + 1], draws.theta[which == i]
            halves = [theta]
            if may_split and len(theta) >= _SPLIT_DRAWS * free.sum():
                scores = (theta - theta.mean(axis=0)) @ own._inverse[i].T
                side = scores @ np.linalg.eigh(scores.T @ scores)[1][:, -1] > 0
                halves = [theta[side], theta[~side]]
            for half in halves:
                seen = _OWN_SHARE * (len(half) / len(draws)) ** _TEMPER
                weight = seen + (1 - _OWN_SHARE) * own._weights[[i]] / len(halves)
                parts.append(replace(_moved(part, free, half), weights=weight))
        return Jumps(self._model, self._modes, Parts.joined(parts))

    def _extended(self, draws: State) -> "Jumps":
        """With a part for each model that was often drawn but had none."""
        model, parts = self._model, [self._parts]
        on, counts = np.unique(draws.on, axis=0, return_counts=True)
        on = on[(counts >= _FEWEST_DRAWS) & ~_matches(on, self._parts.on).any(axis=1)]
        for own, mode in zip(
            on[:, None], nearest_mode(model, self._modes, on), strict=True
        ):
            spread = self._modes[mode].quadratic.spread(own)
            mean = draws.theta[_matches(own, draws.on)[0]].mean(axis=0, keepdims=True)
            parts.append(
                Parts(own, mean, spread, self._parts.weights.min(keepdims=True))
            )
        return Jumps(model, self._modes, Parts.joined(parts))

    def _noise(self, parts: Array, rng: np.random.Generator) -> Array:
        """Standard scores for a state in each of these parts."""
        scores = rng.standard_normal(self._free[parts].shape) * self._free[parts]
        scores[:, self._model.rank :] /= np.sqrt(
            rng.chisquare(_DF, (len(parts), 1)) / _DF
        )
        return scores

    def _theta(self, scores: Array, parts: Array) -> Array:
        """The inverse of `_scores`, for one part a row."""
        rank, theta = self._model.rank, self._parts.mean[parts]
        ratios = np.exp(np.vecdot(self._parts.spread[parts, rank], scores))
        scores = np.hstack([scores[:, :rank] * ratios[:, None], scores[:, rank:]])
        for batch in batches(len(parts), self._inverse[0].size):
            spread = self._parts.spread[parts[batch]]
            theta[batch] += (spread @ scores[batch, :, None])[..., 0]
        return theta

    def _scores(self, theta: Array, parts: Array) -> Array:
        """The standard scores of each row of `theta`, in one part each."""
        apart, rank = theta - self._parts.mean[parts], self._model.rank
        scores = np.empty(theta.shape)
        for batch in batches(len(parts), self._inverse[0].size):
            inverse = self._inverse[parts[batch]]
            scores[batch] = (inverse @ apart[batch, :, None])[..., 0]
        scores[:, :rank] *= np.exp(-apart[:, [rank]])
        return scores

    def _log_densities(self, state: State) -> Array:
        """Of each state under each part, times the part's weight."""
        every = np.full((len(state), len(self._size)), _IMPOSSIBLE)
        states, parts, logs = self._matched(state)
        every[states, parts] = logs
        return every

    def _matched(self, state: State) -> tuple[Array, Array, Array]:
        """The pairs of a state and a part that have the same switches, and that log."""
        rank = self._model.rank
        states, parts = np.nonzero(_matches(state.on, self._parts.on))
        scores = self._scores(state.theta[states], parts).clip(-_FARTHEST, _FARTHEST)
        own, others = scores[:, :rank], scores[:, rank:]
        fall = (_DF + self._size[parts]) * np.log1p(np.vecdot(others, others) / _DF)
        fall = (fall + np.vecdot(own, own)) / 2
        fall += rank * (state.theta[states, rank] - self._parts.mean[parts, rank])
        return states, parts, self._peak[parts] - fall


def _moved(part: Parts, free: Array, theta: Array) -> Parts:
    """One part, with its moments pooled with those of these draws."""
    if len(theta) < _FEWEST_DRAWS:
        return part
    mean = part.mean + np.sum(theta - part.mean, axis=0) / (len(theta) + _MEAN_WORTH)
    scores = np.linalg.solve(part.spread[0], (theta - mean).T)
    worth = _VARIANCE_WORTH * free.sum()
    pooled = (worth * np.eye(len(free)) + scores @ scores.T) / (worth + len(theta))
    precision = np.linalg.inv(restrict(pooled, free[None]))
    return replace(part, mean=mean, spread=part.spread @ covariance_root(precision))


def nearest_mode(model: ErrorModel, modes: list[Mode], on: Array) -> Array:
    """For each row of switches, the mode that differs least, above all in its law."""
    own = np.vstack([mode.quadratic.centre.on for mode in modes])
    costs = np.where(model.is_nested, 1, len(model.is_nested))
    return np.argmin((on[:, None] ^ own) @ costs, axis=1)


def _matches(a: Array, b: Array) -> Array:
    """Whether each row of switches in `a` is each in `b`."""
    return (2.0 * a - 1) @ (2.0 * b.T - 1) == a.shape[1]
