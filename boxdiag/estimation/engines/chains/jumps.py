"""Independent proposals from a mixture, with a part for each likely model and mode.

In a part, sigma and the discrepancies' variables x are multivariate t. The coefficients
are normal about their regression on x, with SDs in proportion to sigma. A jump draws a
new part and x, but the coefficients keep their standard scores, so that it is accepted as
often with many of them as with few. The ratio of densities is still the mixture's.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, batches, log_sum_exp
from boxdiag.estimation.model import ErrorModel, State
from boxdiag.estimation.modes.quadratic import restrict
from boxdiag.estimation.modes.search import Mode

_DF = 8
_TEMPER = 0.7  # a power of each part's weight, which may be off
_OWN_SHARE = 0.7  # of the weights, that goes by where the chains have been
_FEWEST_DRAWS = 12  # of a model that has no part yet, to be given one
# The draws that a part's mean is worth; and its covariance, for each variable.
_MEAN_WORTH, _VARIANCE_WORTH = 10, 20
_MOST_PARTS = 64
_LOWEST = 8  # fall in the log evidence, below which all parts weigh the same
_IMPOSSIBLE = -1e300


class Parts(NamedTuple):
    """Each has the mode that it came from, its switches, its moments and its weight.

    `factor` is Cholesky's, of the precision of x.
    """

    mode: Array
    on: Array
    mean: Array
    factor: Array
    weights: Array


class Jumps:
    """By default the parts are Laplace's approximations."""

    def __init__(
        self, model: ErrorModel, modes: list[Mode], parts: Parts | None = None
    ) -> None:
        self._model, self._modes = model, modes
        self._parts = parts = parts or _laplace_parts(modes)
        quadratics = [mode.quadratic for mode in modes]
        self._root = np.array([x.root for x in quadratics])
        self._inverse_root = np.linalg.inv(self._root)
        self._slopes = np.array([x.slopes for x in quadratics])
        self._free = model.free(parts.on)[:, model.rank :]
        size = self._free.sum(axis=1)
        self._peak = special.gammaln((_DF + size) / 2) - size / 2 * np.log(_DF / 2)
        self._peak += np.log(np.diagonal(parts.factor, axis1=1, axis2=2)).sum(axis=1)
        self._peak -= np.array([x.log_volume for x in quadratics])[parts.mode]
        self._peak += np.log(parts.weights)

    def start(self, count: int, rng: np.random.Generator) -> State:
        """States at the parts' means."""
        which = rng.choice(len(self._parts.weights), count, p=self._parts.weights)
        centres = State.joined([mode.quadratic.centre for mode in self._modes])
        return replace(
            centres[self._parts.mode[which]],
            theta=self._parts.mean[which],
            on=self._parts.on[which],
        )

    def __call__(self, state: State, rng: np.random.Generator) -> tuple[State, Array]:
        """New states, and the log ratio of the proposal's densities, back over forth."""
        back = self._log_densities(state)
        here = np.argmax(back + rng.gumbel(size=back.shape), axis=1)
        there = rng.choice(len(self._parts.weights), len(state), p=self._parts.weights)
        noise = rng.standard_normal(self._free[there].shape) * self._free[there]
        noise /= np.sqrt(rng.chisquare(_DF, (len(state), 1)) / _DF)
        x, mode = (
            np.linalg.solve(self._parts.factor[there].mT, noise[..., None])[..., 0],
            self._parts.mode[there],
        )
        scores = self._apart(state.theta, here)[1] * np.exp(x[:, :1])
        shifts = np.vecdot(self._root[mode], scores[:, None])
        shifts += np.vecdot(self._slopes[mode], x[:, None])
        new = replace(state, theta=self._parts.mean[there] + np.hstack([shifts, x]))
        new = self._model.switched(new, self._parts.on[there])
        back, forth = log_sum_exp(back), log_sum_exp(self._log_densities(new))
        return new, np.where(back > _IMPOSSIBLE, back - forth, -np.inf)

    def adapted(self, draws: State) -> "Jumps":
        """Move each part towards the draws that it suits best, and add any that lack."""
        own, rank = self._extended(draws), self._model.rank
        logs, parts = own._log_densities(draws), own._parts
        which = np.where(logs.max(axis=1) > _IMPOSSIBLE, logs.argmax(axis=1), -1)
        counts = np.bincount(which[which >= 0], minlength=len(parts.weights))
        for i in np.flatnonzero(counts >= _FEWEST_DRAWS):
            theta, factor, free = (
                draws.theta[which == i],
                parts.factor[i],
                own._free[[i]],
            )
            shift = np.sum(theta - parts.mean[i], axis=0) / (len(theta) + _MEAN_WORTH)
            parts.mean[i] += shift
            apart, worth = (
                (theta - parts.mean[i])[:, rank:],
                _VARIANCE_WORTH * free.sum(),
            )
            squares = worth * np.linalg.inv(factor @ factor.T) + apart.T @ apart
            precision = np.linalg.inv(
                restrict(squares / max(worth + len(theta), 1), free)[0]
            )
            parts.factor[i] = np.linalg.cholesky(precision)
        seen = counts**_TEMPER / max(np.sum(counts**_TEMPER), 1)
        weights = _OWN_SHARE * seen + (1 - _OWN_SHARE) * parts.weights
        return Jumps(
            self._model, self._modes, parts._replace(weights=weights / weights.sum())
        )

    def _extended(self, draws: State) -> "Jumps":
        """A copy, with a part for each model that was often drawn but had none."""
        model, old = self._model, self._parts
        on, counts = np.unique(draws.on, axis=0, return_counts=True)
        on = on[(counts >= _FEWEST_DRAWS) & ~matches(on, old.on).any(axis=1)]
        mode, members = nearest_mode(model, self._modes, on), matches(on, draws.on)
        mean = members @ draws.theta / members.sum(axis=1, keepdims=True)
        precision = np.array([x.quadratic.marginal_precision for x in self._modes])[
            mode
        ]
        factor = np.linalg.cholesky(
            restrict(precision, model.free(on)[:, model.rank :])
        )
        new = Parts(mode, on, mean, factor, np.full(len(on), old.weights.min()))
        return Jumps(
            model, self._modes, Parts(*map(np.concatenate, zip(old, new, strict=True)))
        )

    def _apart(self, theta: Array, part: Array) -> tuple[Array, Array]:
        """From these parts' means: x, and the coefficients' standard scores."""
        shifts, x = np.split(theta - self._parts.mean[part], [self._model.rank], axis=1)
        shifts -= np.vecdot(self._slopes[self._parts.mode[part]], x[:, None])
        scores = np.vecdot(self._inverse_root[self._parts.mode[part]], shifts[:, None])
        return x, scores * np.exp(-x[:, :1])

    def _log_densities(self, state: State) -> Array:
        """Of each state under each part, times the part's weight."""
        logs = np.full((len(state), len(self._parts.weights)), _IMPOSSIBLE)
        states, parts = np.nonzero(matches(state.on, self._parts.on))
        for batch in batches(
            len(parts), self._parts.factor[0].size + self._root[0].size
        ):
            i, part = states[batch], parts[batch]
            x, scores = self._apart(state.theta[i], part)
            squares = np.sum((x[:, None] @ self._parts.factor[part]) ** 2, axis=(1, 2))
            fall = (_DF + self._free[part].sum(axis=1)) / 2 * np.log1p(squares / _DF)
            fall += self._model.rank * x[:, 0] + np.vecdot(scores, scores) / 2
            logs[i, part] = self._peak[part] - fall
        return logs


def _laplace_parts(modes: list[Mode]) -> Parts:
    which = np.arange(len(modes)).repeat([len(mode.on) for mode in modes])
    own = ((x.on, x.normal.mean, x.normal.factor, x.log_evidence) for x in modes)
    on, mean, factor, logs = map(np.concatenate, zip(*own, strict=True))
    # Each mode keeps its own model, however little the approximation makes of it.
    logs = np.maximum(logs, logs.max() - _LOWEST)
    is_centre = np.diff(which, prepend=-1) > 0
    kept = np.argsort(-logs - _LOWEST * is_centre, kind="stable")[:_MOST_PARTS]
    weights = special.softmax(_TEMPER * logs[kept])
    return Parts(which[kept], on[kept], mean[kept], factor[kept], weights)


def nearest_mode(model: ErrorModel, modes: list[Mode], on: Array) -> Array:
    """For each row of switches, the mode that differs least, above all in its law."""
    own = np.vstack([mode.quadratic.centre.on for mode in modes])
    costs = np.where(model.is_nested, 1, len(model.is_nested))
    return np.argmin((on[:, None] ^ own) @ costs, axis=1)


def matches(a: Array, b: Array) -> Array:
    """Whether each row of switches in `a` is each in `b`."""
    return (2.0 * a - 1) @ (2.0 * b.T - 1) == a.shape[1]
