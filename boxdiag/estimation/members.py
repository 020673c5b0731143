"""A robust posterior as a few hundred normal ones, to draw and predict from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.mixture import quantiles
from boxdiag.estimation.estimates import Estimates
from boxdiag.estimation.results.prediction import Prediction


def ensemble_size(fit: Conjugate) -> int:
    """With many rows the members are alike, and few are needed."""
    return int(np.clip(min(1e7 / fit.nobs, 4e6 / fit.rank**2), 100, 1000))


def reach_of(weights: Array, means: Array, variances: Array) -> Array:
    """How far beyond its weight each component of a mixture matters to the SDs."""
    squares = variances + (means - weights @ means) ** 2
    return 1 + (squares / (weights @ squares)).max(axis=1)


def resample(
    weights: Array, means: Array, variances: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Choose a mixture's components evenly, and return them with new weights."""
    reach = reach_of(weights, means, variances)
    order = np.argsort(reach)
    totals = np.cumsum((weights * reach)[order])
    points = (rng.random() + np.arange(count)) / count * totals[-1]
    chosen = rng.permutation(order[totals[:-1].searchsorted(points)])
    return chosen, 1 / reach[chosen] / np.sum(1 / reach[chosen])


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Each member is a normal posterior in the fit's basis, with its own sigma.

    Attributes
    ----------
    weights, sigmas : (k,) arrays
    shifts : (k, rank) array
        From the posterior mean.
    roots : (k, rank, rank) array
        Each covariance is ``root @ root.T``.
    errors : three (k, kinds) arrays
        The chance, mean and SD, over sigma, of each kind of row; good rows first.
    """

    estimates: Estimates
    weights: Array
    sigmas: Array
    shifts: Array
    roots: Array
    errors: tuple[Array, Array, Array]

    @property
    def to_params(self) -> Array:
        return self.estimates.scale.fit.to_params * self.estimates.scale.unit

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the coefficients and sigma, in the data's units."""
        member = rng.choice(len(self.weights), size, p=self.weights)
        shifts = rng.standard_normal((size, self.shifts.shape[1]))
        for batch in batches(size, self.roots[0].size):
            shifts[batch] = np.vecdot(self.roots[member[batch]], shifts[batch, None])
        shifts += self.shifts[member]
        draws = self.estimates.params.to_numpy() + shifts @ self.to_params.T
        return draws, self.sigmas[member] * self.estimates.scale.unit

    def predict(
        self, rows: pd.DataFrame, weights: Array, any_row: bool, has_variance: bool
    ) -> Prediction:
        """Predict at these rows of the design, for a good row or for any."""
        scale, design = self.estimates.scale, rows.to_numpy()
        errors = self.errors
        if not any_row:
            shares, offsets, spreads = (part[:, :1] for part in errors)
            errors = np.ones_like(shares), offsets, spreads
        x = design @ scale.fit.to_params
        se_mean = np.sqrt(np.vecdot(x @ self.estimates.cov, x))
        variance = np.inf
        if has_variance or not any_row:
            ratios = np.vecdot(errors[0], errors[2] ** 2)
            variance = self.weights @ (self.sigmas**2 * ratios)
        return _MixturePrediction(
            predicted_mean=design @ self.estimates.params.fillna(0).to_numpy(),
            se_mean=scale.unit * se_mean,
            se_obs=scale.unit * np.sqrt(se_mean**2 + variance / weights),
            row_labels=rows.index,
            _ensemble=self,
            _x=x,
            _root_weights=np.sqrt(weights),
            _errors=errors,
        )


@dataclass(frozen=True, eq=False, repr=False)
class _MixturePrediction(Prediction):
    _ensemble: Ensemble
    _x: Array
    _root_weights: Array
    _errors: tuple[Array, Array, Array]

    def _quantiles(self, chance: float, obs: bool) -> Array:
        members, (shares, offsets, spreads) = self._ensemble, self._errors
        ends, width = np.empty(len(self._x)), members.shifts.size
        for batch in batches(len(ends), width, progress="Predicting"):
            x, weights = self._x[batch], members.weights
            means, sds = x @ members.shifts.T, norms(x @ members.roots).T
            if obs:
                sigmas = (members.sigmas / self._root_weights[batch, None])[..., None]
                means = (means[..., None] + sigmas * offsets).reshape(len(x), -1)
                sds = np.hypot(sds[..., None], sigmas * spreads).reshape(len(x), -1)
                weights = (weights[:, None] * shares).ravel()
            ends[batch] = quantiles(weights, means, sds, np.inf, chance)
        return self.predicted_mean + members.estimates.scale.unit * ends
