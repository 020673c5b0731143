"""Draws of some unknowns given the rest, for all the chains at once.

With z a row's residual over sigma, N the standard normal density and w the chance of
a wild row, the chains' target is ``p(beta, sigma) p(alpha) p(kappa, sign)`` times, for
each row, 1 / sigma times::

    good          (1 - w) (1 - alpha) N(z)
    ordinary bad  (1 - w) alpha N((z - sign kappa) / spread) / spread
    wild          w Gamma(tau; WILD_SHAPE, WILD_RATE) sqrt(tau) N(z sqrt(tau))

The spread is kappa if the sign is 0, and otherwise 1. The target is zero for labels
that the guards refuse.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.core.arrays import TINY, Array
from boxdiag.core.grams import weighted_gram
from boxdiag.estimation.engines.labels.state import Conditional, Labels
from boxdiag.estimation.rows.learnt import (
    LEAST_KAPPA,
    WILD_RATE,
    WILD_SHAPE,
    Model,
)
from boxdiag.estimation.rows.points import Chances, Point

_CANDIDATES = 8  # for kappa and the sign; enough that each sign is nearly always tried
_LOGISTIC_SCALE = 0.6  # gives about a unit SD
_ROUNDING = 1e-15  # the least SD of a log size
_REFUSED = 1e9  # off a log weight; finite, since differences are taken


def draw_labels(chances: Chances, rng: np.random.Generator) -> Labels:
    """Draw each row's label, and the precision of those that are wild."""
    uniform, wild = rng.random(chances.z.shape), np.zeros(chances.z.shape)
    is_wild = uniform < chances.wild
    rate = WILD_RATE + chances.z[is_wild] ** 2 / 2
    wild[is_wild] = rng.gamma(WILD_SHAPE + 0.5, 1 / rate) + TINY
    return Labels(uniform < chances.bad, wild)


def draw_kappa(
    model: Model, point: Point, z: Array, ordinary: Array, rng: np.random.Generator
) -> Point:
    """Choose among the present kappa and sign and some candidates, by their weights.

    A weight is the target given all else, over the density of drawing that candidate.
    """
    count = np.count_nonzero(ordinary, axis=1, keepdims=True)
    mean = np.vecdot(ordinary, z)[:, None] / np.maximum(count, 1)
    squares = np.vecdot(ordinary, (z - mean) ** 2)[:, None]
    sign = rng.integers(-1, 2, (len(z), 1 + _CANDIDATES))
    if not model.can_shift:
        sign[:] = 0
    sign[:, 0] = point.sign

    # Candidates for log kappa are logistic, about the likeliest value for their sign.
    scatter = np.sqrt(squares / np.maximum(count, 1) + mean**2)
    centre = np.maximum(np.where(sign, sign * mean, scatter), LEAST_KAPPA)
    scale = (
        _LOGISTIC_SCALE / np.sqrt(1 + count * np.where(sign, centre**2, 2)) + _ROUNDING
    )
    noise = rng.logistic(size=sign.shape)
    kappa = centre * np.exp(scale * noise)
    kappa[:, 0] = point.kappa
    noise[:, 0] = np.log(point.kappa / centre[:, 0]) / scale[:, 0]

    spread = np.where(sign, 1, kappa)
    misfit = (squares + count * (mean - sign * kappa) ** 2) / spread**2
    logs = (
        model.log_kappa_prior(kappa, sign)
        + np.log(scale)
        - count * np.log(spread)
        - misfit / 2
    )
    logs += np.abs(noise) + 2 * np.log1p(np.exp(-np.abs(noise).clip(max=50)))
    logs[(sign != 0) & ordinary[:, model.codes].any(axis=1, keepdims=True)] = -np.inf
    chosen = np.arange(len(z)), np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)
    return replace(point, kappa=kappa[chosen], sign=sign[chosen])


def complete(
    model: Model, near: Point, labels: Labels, rng: np.random.Generator
) -> tuple[Point, Conditional, Array]:
    """Draw alpha, sigma and beta, given these labels and the sign and size of `near`.

    The draws ignore the limit on kappa, so also mark those that keep it. With W the
    rows' precisions and S their weighted sum of squares, the target integrates to::

        p(labels) p(size, sign) prod(Gamma(tau)) |W|^(1/2) |X'WX|^(-1/2) p(S)

    where p(S) is `Sigma.log_density`. Its logarithm is the conditional's `log_weight`.
    """
    x, prior = model.base.basis, model.base.prior_basis
    size, sign, ordinary = near.size, near.sign, labels.ordinary
    weights = labels.wild + ~labels.bad + ordinary * near.spread[:, None] ** -2.0
    # A step from a nearby fit keeps the digits that a large response would cost.
    resid = model.residuals(near.beta) - ordinary * (sign * size)[:, None]
    root = _invert(np.linalg.cholesky(weighted_gram(x, weights))).mT
    pull = (weights * resid) @ x - near.beta @ prior.T @ prior
    step = np.vecdot(root, pull[:, None] @ root)
    mean, resid = near.beta + step, resid - step @ x.T
    ssr = np.vecdot(weights * resid, resid) + np.sum((mean @ prior.T) ** 2, axis=1)
    ssr = np.maximum(ssr, model.least_ssr(labels.bad))

    # A shift's prior has a factor sigma, which takes one degree of freedom.
    sigma, log_weight = np.empty((2, len(ssr)))
    for shifted in (0, 1):
        some, own = np.abs(sign) == shifted, model.sigma.with_more(-shifted)
        sigma[some] = np.sqrt(own.draw(ssr[some], rng))
        log_weight[some] = own.log_density(ssr[some]) - shifted * np.log(2 * np.pi) / 2
    n_bad, n_ordinary = (
        np.count_nonzero(rows, axis=1) for rows in (labels.bad, ordinary)
    )
    n_good = len(x) - len(model.alone) - n_bad
    alpha, log_chance = model.share.update(n_ordinary, n_good, rng)
    log_weight += log_chance + (n_good + n_ordinary) * np.log1p(-model.wild_chance)
    log_weight -= n_ordinary * np.log(near.spread)
    log_weight += np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    if not model.kappa:
        # That prior is in proportion to 1 / size, so any kappa gives its constant.
        least = np.full(len(size), LEAST_KAPPA)
        log_weight += model.log_kappa_prior(least, sign) + np.log(least / size)
        log_weight += wild_terms(labels) - WILD_RATE * labels.wild.sum(axis=1)
        log_weight -= _REFUSED * ((sign != 0) & ordinary[:, model.codes].any(axis=1))
        each = model.wild_chance * WILD_RATE**WILD_SHAPE / special.gamma(WILD_SHAPE)
        log_weight += (n_bad - n_ordinary) * np.log(each)

    projection = ((ordinary @ x)[:, None] @ root)[:, 0]
    spare = np.maximum(n_ordinary - np.vecdot(projection, projection), 0)
    kappa = np.where(sign, size / sigma, size)
    size_sd = (1 + np.where(sign, kappa**2 * spare, 2 * n_ordinary)) ** -0.5 + _ROUNDING
    noise = rng.standard_normal(mean.shape) * sigma[:, None]
    is_within = model.log_kappa_prior(kappa, sign) > -np.inf
    point = Point(mean + np.vecdot(root, noise[:, None]), sigma, alpha, kappa, sign)
    return point, Conditional(mean, root, log_weight, size_sd), is_within


def wild_terms(labels: Labels) -> Array:
    """The log of the power of the precisions, over each chain's wild rows."""
    chains, rows = np.divmod(np.flatnonzero(labels.wild > 0), labels.wild.shape[1])
    logs = np.log(labels.wild[chains, rows])
    return (WILD_SHAPE - 0.5) * np.bincount(chains, logs, len(labels.wild))


def _invert(lower: Array) -> Array:
    """Invert triangular matrices by halves, which is thrice as quick as NumPy's way."""
    if (half := lower.shape[1] // 2) < 3:
        return np.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    inverse[:, :half, :half] = top = _invert(lower[:, :half, :half])
    inverse[:, half:, half:] = bottom = _invert(lower[:, half:, half:])
    inverse[:, half:, :half] = -bottom @ lower[:, half:, :half] @ top
    return inverse
