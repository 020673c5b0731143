"""The joint reference of checks that are sums over rows, at a cost free of n.

A normal limit alone would not do: one large residual can decide the outlier and
kurtosis checks, and one far-out row the others. So each draw has the influential rows
and the residuals in the tails as they are, and only the remaining sum is normal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array, batches
from boxdiag.core.regression import Regression

# Takes some rows, and values of the unit residual vector there, to their terms.
Term = Callable[[Array | slice, Array], Array]

_INFLUENTIAL, _IN_TAILS, _SAMPLED = 20, 16, 2000  # numbers of rows
_NODES, _WEIGHTS = special.roots_hermitenorm(5)


@dataclass(frozen=True)
class Sums:
    """A statistic as a function of sums over the rows."""

    terms: Sequence[Term]
    combine: Callable[..., Array] = np.asarray


def moments(regression: Regression, term: Term) -> tuple[Array, Array, Array]:
    """For each row: the mean, the slope on the unit residual, the other variance."""
    spread = _spread(regression)
    mean, slope, rest = (np.empty(regression.nobs) for _ in range(3))
    for rows in batches(regression.nobs, 40):
        mean[rows], slope[rows], rest[rows] = _hermite(term, rows, spread)
    slope /= spread
    return mean, slope, rest


def _hermite(term: Term, rows: Array | slice, spread: Array) -> tuple[Array, ...]:
    """The same for some rows, with the slope on a standard normal."""
    values = term(rows, _NODES[:, None] * spread[rows])
    weights = _WEIGHTS / _WEIGHTS.sum()
    mean, slope = weights @ values, (weights * _NODES) @ values
    return mean, slope, weights @ (values - mean - _NODES[:, None] * slope) ** 2


def _spread(regression: Regression) -> Array:
    """The SD of each entry of the unit residual vector."""
    return np.sqrt(np.maximum(1 - regression.leverage, 1e-12) / regression.df_resid)


class _Terms:
    """Centred terms, as functions of independent standard normals, one a row.

    Residuals are not independent, and that matters only for the part of a term that is
    linear in them. Projecting that part on the residual space makes it exact.
    """

    def __init__(self, regression: Regression, terms: list[Term]) -> None:
        self._terms, self.spread = terms, _spread(regression)
        self._means: list[Array] = []
        self._slopes: list[Array] = []
        self.influence = np.zeros(regression.nobs)
        for term in terms:
            self._add(regression, term)
        self.total = np.array([*map(np.sum, self._means), 0])

    def _add(self, regression: Regression, term: Term) -> None:
        mean, slope, variance = moments(regression, term)
        linear = regression.residuals_of(slope)
        linear /= np.sqrt(regression.df_resid)
        variance += linear**2
        variance /= (variance.sum() or 1) * len(self._terms)
        self.influence += variance
        slope *= self.spread
        self._means.append(mean)
        self._slopes.append(np.subtract(linear, slope, out=slope))

    def linear(self, rows: Array) -> Array:
        """Each term's projected slope. Keeping it for all rows would cost memory."""
        pairs = zip(self._terms, self._slopes, strict=True)
        return np.array([x[rows] + _hermite(f, rows, self.spread)[1] for f, x in pairs])

    def at(self, rows: Array, z: Array) -> Array:
        """Each term along the first axis; last, the squared unit residual."""
        u = z * self.spread[rows]
        values = [
            term(rows, u) - mean[rows] + slope[rows] * z
            for term, mean, slope in zip(
                self._terms, self._means, self._slopes, strict=True
            )
        ]
        return np.array([*values, u**2])


def draw(
    regression: Regression, checks: Sequence[Sums], count: int, rng: np.random.Generator
) -> list[Array]:
    """Draw all these statistics together, as the model would give them."""
    terms = _Terms(regression, [term for check in checks for term in check.terms])
    order = np.argsort(terms.influence)
    bulk, own = order[:-_INFLUENTIAL], order[-_INFLUENTIAL:]
    in_tails = _IN_TAILS / len(bulk)
    mean, root, growth = _body(terms, bulk, -special.ndtri(in_tails / 2))

    # Influential rows' residuals are correlated, as the nonlinear parts must be too.
    scaled = regression.basis[own] / terms.spread[own, None]
    scaled /= np.sqrt(regression.df_resid)
    correlation = np.where(np.eye(len(own)), 1, -scaled @ scaled.T)
    values, vectors = np.linalg.eigh(correlation)
    mix, linear = vectors * np.sqrt(values.clip(0)) @ vectors.T, terms.linear(own)

    sums, most = np.empty((len(mean), count)), 2 * _IN_TAILS + 2
    for batch in batches(count, (_INFLUENTIAL + most) * len(mean)):
        size = batch.stop - batch.start
        tails = rng.binomial(len(bulk), in_tails, (size, 1))
        rows = np.hstack([np.tile(own, (size, 1)), rng.choice(bulk, (size, most))])
        far = special.ndtri(rng.random((size, most)) * in_tails / 2 + 1e-300)
        far *= rng.choice([-1, 1], far.shape)
        apart = rng.standard_normal((size, _INFLUENTIAL))
        z = np.hstack([apart @ mix, far])
        is_used = np.arange(z.shape[1]) < _INFLUENTIAL + tails
        rest = len(bulk) - tails[:, 0]
        body = np.outer(mean, rest) + root @ rng.standard_normal((len(mean), size))
        # Scaling to unit length puts the draw on the sphere.
        scale = (body[-1] + np.vecdot(is_used, (z * terms.spread[rows]) ** 2)) ** -0.5
        body += np.outer(growth, rest * (scale - 1))
        body[:-1] += linear @ (apart - apart @ mix).T
        sums[:, batch] = body + np.vecdot(is_used, terms.at(rows, z * scale[:, None]))
    each = iter(sums + terms.total[:, None])
    return [check.combine(*(next(each) for _ in check.terms)) for check in checks]


def _body(terms: _Terms, bulk: Array, cut: float) -> tuple[Array, Array, Array]:
    """Within the cut: a row's mean, the sum's root covariance, the mean's growth."""
    # Rows are sampled by their influence, and weighted to stand for all.
    chances = terms.influence[bulk] + 1 / len(bulk)
    chances = np.minimum(chances * (_SAMPLED / chances.sum()), 1)
    totals = np.cumsum(chances)
    taken = np.unique(totals.searchsorted(np.arange(0.5, totals[-1])))
    shares = 1 / chances[taken] / np.sum(1 / chances[taken])
    nodes, weights = special.roots_legendre(28)
    weights = weights * np.exp(-((cut * nodes) ** 2) / 2)
    weights /= weights.sum()
    values, wider = (
        terms.at(bulk[taken], cut * nodes[:, None] * x) for x in (1, 1.001)
    )
    means = weights @ values
    apart = (values - means[:, None]) * np.sqrt(np.outer(weights, shares))
    root = np.linalg.qr(apart.reshape(len(apart), -1).T, "r")
    growth = weights @ (wider - values) @ shares / 0.001
    return means @ shares, np.transpose(root) * np.sqrt(len(bulk) - _IN_TAILS), growth
