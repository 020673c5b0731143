"""The joint reference of checks that are sums over rows, at a cost free of n.

A normal limit alone would not do: one large residual can decide the outlier and
kurtosis checks, one far-out row the others, and the residuals of a rare level are far
from independent. So each draw has the influential rows, those of high leverage and the
residuals in the tails as they are, and only the remaining sum is normal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array, batches
from boxdiag.core.linalg.regression import Regression

# Takes some rows, and values of the unit residual vector there, to their terms.
Term = Callable[[Array | slice, Array], Array]

ROUNDING = 1e-9  # a standardised statistic that varies less is fixed by the design

_INFLUENTIAL = 20  # rows that are drawn exactly, whatever their leverage
_IN_TAILS = 16  # other rows that a draw has in the tails, on average
_SAMPLED = 2000  # rows from which the remaining sum's moments are found
_VARIANCE_ERROR = 0.055  # the share of a sum's variance that independence may miss
# Rows above one of these are drawn exactly. The last always meets that error, and
# fewer than 20 rows for each coefficient can lie above it.
_LEVERAGE_CUTS = (1.0, 0.42, 0.21, 0.105, 0.052)
_NODES, _WEIGHTS = special.roots_hermitenorm(5)


@dataclass(frozen=True)
class Sums:
    """A statistic as a function of sums over the rows.

    The last sum may stand for one from which ``v' H v`` is taken, with H the hat
    matrix. Its term then takes away the diagonal part, and `projected` gives v.
    """

    terms: Sequence[Term]
    combine: Callable[..., Array] = np.asarray
    projected: Term | None = None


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


def _leverage_cut(leverage: Array, variance: Array, linear: Array) -> float:
    """The leverage up to which a term's rows may be taken as independent.

    A row's squares of the hat matrix, off the diagonal, sum to h (1 - h). So the
    covariances of the nonlinear parts sum to at most that of `variance` h / (1 - h).
    """
    excess = variance * (leverage / np.maximum(1 - leverage, 1e-12) - _VARIANCE_ERROR)
    excess -= linear**2 * _VARIANCE_ERROR
    return next(x for x in _LEVERAGE_CUTS if excess.sum(where=leverage <= x) <= 0)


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
        self.leverage_cut = 1.0
        for term in terms:
            self._add(regression, term)
        self.total = np.array([*map(np.sum, self._means), 0])

    def _add(self, regression: Regression, term: Term) -> None:
        mean, slope, variance = moments(regression, term)
        linear = regression.residuals_of(slope)
        linear /= np.sqrt(regression.df_resid)
        cut = _leverage_cut(regression.leverage, variance, linear)
        self.leverage_cut = min(self.leverage_cut, cut)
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


class ExactRows:
    """Some rows, with the part of the hat matrix H that joins them."""

    def __init__(self, regression: Regression, rows: Array) -> None:
        self._vectors, roots, _ = np.linalg.svd(regression.basis[rows], False)
        self._eigenvalues = np.minimum(roots**2, 1)
        self._leverage, self._df = regression.leverage[rows], regression.df_resid

    def residuals(self, z: Array) -> Array:
        """Independent standard normals, times the root of (I - H) / df."""
        along = z @ self._vectors * (1 - np.sqrt(1 - self._eigenvalues))
        return (z - along @ self._vectors.T) / np.sqrt(self._df)

    def off_diagonal(self, v: Array) -> Array:
        """The part of v' H v that comes from pairs of different rows."""
        return (v @ self._vectors) ** 2 @ self._eigenvalues - v**2 @ self._leverage


def draw(
    regression: Regression, checks: Sequence[Sums], count: int, rng: np.random.Generator
) -> list[Array]:
    """Draw all these statistics together, as the model would give them."""
    terms = _Terms(regression, [term for check in checks for term in check.terms])
    order = np.argsort(terms.influence)
    is_exact = regression.leverage[order] > terms.leverage_cut
    is_exact[-_INFLUENTIAL:] = True
    bulk, own = order[~is_exact], order[is_exact]
    in_tails = _IN_TAILS / len(bulk)
    mean, root, growth = _body(terms, bulk, -special.ndtri(in_tails / 2))

    exact, linear = ExactRows(regression, own), terms.linear(own)
    last_terms = np.cumsum([len(check.terms) for check in checks]) - 1

    sums, most = np.empty((len(mean), count)), 2 * _IN_TAILS + 2
    for batch in batches(count, (len(own) + most) * len(mean), progress="Simulating"):
        size = batch.stop - batch.start
        tails = rng.binomial(len(bulk), in_tails, (size, 1))
        rows = np.hstack([np.tile(own, (size, 1)), rng.choice(bulk, (size, most))])
        far = special.ndtri(rng.random((size, most)) * in_tails / 2 + TINY)
        far *= rng.choice([-1, 1], far.shape)
        apart = rng.standard_normal((size, len(own)))
        u = exact.residuals(apart)
        together = u / terms.spread[own]
        z = np.hstack([together, far])
        is_used = np.arange(z.shape[1]) < len(own) + tails
        rest = len(bulk) - tails[:, 0]
        body = np.outer(mean, rest) + root @ rng.standard_normal((len(mean), size))
        # Scaling to unit length puts the draw on the sphere.
        scale = (body[-1] + np.vecdot(is_used, (z * terms.spread[rows]) ** 2)) ** -0.5
        body += np.outer(growth, rest * (scale - 1))
        body[:-1] += linear @ (apart - together).T
        for last, check in zip(last_terms, checks, strict=True):
            if check.projected:
                body[last] -= exact.off_diagonal(
                    check.projected(own, u * scale[:, None])
                )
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
