"""The rows grouped by residual, so that the posterior costs nothing more in n."""

from dataclasses import dataclass

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.engines.bins.lone_rows import label, lone_rows
from boxdiag.estimation.rows.learnt import WILD_RATE, WILD_SHAPE, Model
from boxdiag.estimation.rows.points import Point, Stacked

_WIDTH = 0.2  # of a bin, in sigmas
_MOST_BINS = 400  # since every draw is scored on every bin
_EVEN_SIGMAS = 1000, 20  # within which bins are even; the second if there are too many
_FAR_BINS = 10  # beyond that, for each unit of log residual
_RIDGE = 1e-12  # for a direction that only wild rows decide


@dataclass(frozen=True, eq=False)
class Laplace(Stacked):
    """The coefficients at each point's other unknowns, and the likelihood of those."""

    mean: Array
    precision: Array  # times sigma^2
    log_likelihood: Array
    lone_weights: Array


@dataclass(frozen=True, eq=False)
class Bins:
    """Residuals about `beta`. Within a bin, a row's log density is taken as quadratic.

    Attributes
    ----------
    centres : (bins,) array
        The mean residuals, in order.
    grams : (bins, rank + 2, rank + 2) array
        The cross-products of the basis, a one, and the residual less its centre.
    lone : integer array
        The rows that are in no bin.
    """

    model: Model
    beta: Array
    centres: Array
    grams: Array
    lone: Array

    @classmethod
    def of(cls, model: Model, beta: Array, sigma: float) -> "Bins":
        resid, basis = model.residuals(beta), model.base.basis
        binned = np.delete(np.arange(len(resid)), lone := lone_rows(model, resid))
        for limit in np.divide(_EVEN_SIGMAS, _WIDTH):
            steps = np.abs(own := resid[binned]) / (sigma * _WIDTH)
            far = steps > limit
            steps[far] = limit + _FAR_BINS * np.log(steps[far] / limit)
            keys = np.copysign(steps + 0.5, own).astype(np.int16)
            counts = np.bincount(keys - keys.min())
            if len(counts := counts[counts > 0]) <= _MOST_BINS:
                break
        centres = np.empty(len(counts))
        grams = np.zeros((len(counts), len(beta) + 2, len(beta) + 2))
        order = binned[np.argsort(keys, kind="stable")]
        for i, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])):
            centres[i] = resid[rows].mean()
            for some in (rows[batch] for batch in batches(len(rows), len(beta))):
                apart = resid[some] - centres[i]
                block = np.column_stack(
                    [basis.take(some, 0), np.ones(len(some)), apart]
                )
                grams[i] += block.T @ block
        return cls(model, beta, centres, grams, lone)

    def chances(self, point: Point) -> tuple[Array, Array]:
        """At each centre: the chance of each kind of row, and the log density."""
        logs = np.array(
            self.model.log_densities(self.centres / point.sigma[:, None], point)
        )
        top = logs.max(axis=0)
        densities = np.exp(np.maximum(logs - top, -300))
        total = densities.sum(axis=0)
        return densities / total, top + np.log(total)

    def laplace(self, point: Point, rng: np.random.Generator) -> Laplace:
        """Integrate out the coefficients, by one Newton step from `beta`.

        With g and H the gradient and curvature of minus the log posterior there, the
        integral is the density at `beta` times ``exp(g' H^-1 g / 2) |H / 2 pi|^-1/2``.
        """
        model, grams, sigma = self.model, self.grams, point.sigma[:, None]
        z, (chances, log_density) = self.centres / sigma, self.chances(point)
        # The slope and the curvature of minus the log density, for each kind of row.
        ordinary, wild = point.spread[:, None] ** -2.0, 1 / (2 * WILD_RATE + z**2)
        power, shift = 2 * WILD_SHAPE + 1, (point.sign * point.kappa)[:, None]
        slopes = np.array([z, ordinary * (z - shift), power * z * wild])
        chances[chances < 1e-100] = 0
        slope = np.sum(chances * slopes, axis=0)
        weight = chances[0] + chances[1] * ordinary + chances[2] * power * wild
        curve = weight - np.sum(chances * (slopes - slope) ** 2, axis=0)
        curve -= 2 * chances[2] * power * (z * wild) ** 2

        prior = model.base.prior_basis
        pull = slope @ grams[:, :-2, -2] + curve @ grams[:, :-2, -1] / sigma
        pull -= self.beta @ prior.T @ prior / sigma
        both = np.tensordot([weight, curve], grams[:, :-2, :-2], 1) + prior.T @ prior
        x = model.base.basis[self.lone]
        own = (model.y[self.lone] - x @ self.beta) / sigma
        lone = label(model, x, own, point, (both[0], pull), rng)
        pull += lone.weights * own @ x
        both += (x.T * lone.weights[:, None]) @ x + _RIDGE * np.eye(len(self.beta))
        steps = np.linalg.solve(both, pull[..., None])[..., 0]
        gains, (signs, log_dets) = np.vecdot(steps, pull), np.linalg.slogdet(both)
        # Far from a mode Newton's step promises too much. EM's is then a safe one.
        is_near = (signs[1] > 0) & (gains[1] >= 0) & (gains[1] < np.sqrt(len(model.y)))
        chosen = is_near.astype(int), np.arange(len(sigma))

        squares = curve @ grams[:, -1, -1] + np.sum((prior @ self.beta) ** 2)
        logs = log_density @ grams[:, -2, -2] - squares / 2 / point.sigma**2
        logs += len(model.y) * (np.log1p(-point.alpha) + np.log1p(-model.wild_chance))
        logs += (gains[chosen] - log_dets[chosen]) / 2 + lone.log_ratio
        logs -= model.sigma.data_df / 2 * np.log(2 * np.pi * point.sigma**2)
        mean = self.beta + sigma * steps[chosen]
        return Laplace(mean, both[chosen], logs, lone.weights)
