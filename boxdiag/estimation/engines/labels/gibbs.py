"""Draws of some unknowns given the rest, for all the chains at once."""

from dataclasses import replace

import numpy as np
from scipy import special

from boxdiag.core.arrays import Array
from boxdiag.estimation.engines.labels.state import Chances, Given, Labels, Point
from boxdiag.estimation.rows.guards import weighted_gram
from boxdiag.estimation.rows.learnt import (
    GOOD_COUNT,
    LEAST_KAPPA,
    WILD_RATE,
    WILD_SHAPE,
    Model,
)

_CANDIDATES = 8
_LEAST_CHANCE = 1e-250


def draw_labels(chances: Chances, rng: np.random.Generator) -> Labels:
    """Draw each row's label, and the precision of those that are wild."""
    uniform, wild = rng.random(chances.z.shape), np.zeros(chances.z.shape)
    is_wild = uniform < chances.wild
    rate = WILD_RATE + chances.z[is_wild] ** 2 / 2
    wild[is_wild] = rng.gamma(WILD_SHAPE + 0.5, 1 / rate) + 1e-300
    return Labels(uniform < chances.bad, wild)


def draw_kappa(
    model: Model, point: Point, z: Array, tame: Array, rng: np.random.Generator
) -> Point:
    """Choose among the present kappa and sign and some candidates, by their weights."""
    count = np.count_nonzero(tame, axis=1, keepdims=True)
    mean = np.vecdot(tame, z)[:, None] / np.maximum(count, 1)
    squares = np.vecdot(tame, (z - mean) ** 2)[:, None]
    sign = rng.integers(-1, 2, (len(z), 1 + _CANDIDATES)) * model.can_shift
    sign[:, 0] = point.sign

    # Candidates for log kappa are logistic, about the likeliest value for their sign.
    scatter = np.sqrt(squares / np.maximum(count, 1) + mean**2)
    centre = np.maximum(np.where(sign, sign * mean, scatter), LEAST_KAPPA)
    scale = 0.6 / np.sqrt(1 + count * np.where(sign, centre**2, 2)) + 1e-15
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
    logs[(sign != 0) & tame[:, model.codes].any(axis=1, keepdims=True)] = -np.inf
    chosen = np.arange(len(z)), np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)
    return replace(point, kappa=kappa[chosen], sign=sign[chosen])


def complete(
    model: Model, near: Point, labels: Labels, rng: np.random.Generator
) -> tuple[Point, Given, Array]:
    """Draw alpha, sigma and beta, given these labels and the sign and size of `near`.

    The draws ignore the limit on kappa, so also mark those that keep it.
    """
    x, prior = model.base.basis, model.base.prior_basis
    size, sign, tame = near.size, near.sign, labels.tame
    weights = labels.wild + ~labels.bad + tame * near.spread[:, None] ** -2.0
    # A step from a nearby fit keeps the digits that a large response would cost.
    resid = model.residuals(near.beta) - tame * (sign * size)[:, None]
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
    n_bad, n_tame = (np.count_nonzero(rows, axis=1) for rows in (labels.bad, tame))
    n_good = len(x) - len(model.alone) - n_bad
    alpha, log_chance = _share(model, n_tame, n_good, rng)
    log_weight += log_chance + (n_good + n_tame) * np.log1p(-model.wild_chance)
    log_weight -= n_tame * np.log(near.spread)
    log_weight += np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    if not model.kappa:
        # That prior is in proportion to 1 / size, so any kappa gives its constant.
        least = np.full(len(size), LEAST_KAPPA)
        log_weight += model.log_kappa_prior(least, sign) + np.log(least / size)
        log_weight += wild_terms(labels) - WILD_RATE * labels.wild.sum(axis=1)
        log_weight -= 1e9 * ((sign != 0) & tame[:, model.codes].any(axis=1))
        each = model.wild_chance * WILD_RATE**WILD_SHAPE / special.gamma(WILD_SHAPE)
        log_weight += (n_bad - n_tame) * np.log(each)

    reach = ((tame @ x)[:, None] @ root)[:, 0]
    spare = np.maximum(n_tame - np.vecdot(reach, reach), 0)
    kappa = np.where(sign, size / sigma, size)
    size_sd = (1 + np.where(sign, kappa**2 * spare, 2 * n_tame)) ** -0.5 + 1e-15
    noise = rng.standard_normal(mean.shape) * sigma[:, None]
    is_within = model.log_kappa_prior(kappa, sign) > -np.inf
    point = Point(mean + np.vecdot(root, noise[:, None]), sigma, alpha, kappa, sign)
    return point, Given(mean, root, log_weight, size_sd), is_within


def _share(
    model: Model, n_tame: Array, n_good: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw alpha, and give the log prior chance of labels with these counts."""
    if held := model.alpha:
        log_chance = n_tame * np.log(held) + n_good * np.log1p(-held)
        return np.full(len(n_tame), held), log_chance
    a, b = 1 + n_tame, GOOD_COUNT + n_good
    alpha, below = rng.beta(a, b), special.betainc(a, b, 0.5)
    # Merely refusing a draw above one half would stall chains whose rows are most bad.
    over = alpha > 0.5
    chances = below[over] * rng.random(over.sum())
    alpha[over] = special.betaincinv(a[over], b[over], chances)
    log_chance = special.betaln(a, b) + np.log(np.maximum(below, _LEAST_CHANCE))
    # Where that chance underflows, the density falls away from one half exponentially.
    far = below < _LEAST_CHANCE
    rate = 2 * (a[far] - b[far])
    alpha[far] = 0.5 - rng.exponential(1 / rate)
    log_chance[far] = (a[far] + b[far] - 2) * np.log(0.5) - np.log(rate)
    return alpha, log_chance + np.log(GOOD_COUNT / (1 - 0.5**GOOD_COUNT))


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
