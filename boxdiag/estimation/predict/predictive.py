"""The posterior predictive distribution, in the units of the response.

In each draw, a new row's transformed response is ``location + scale * error``. The
location includes the row's curve, its group's random intercept, and the forecast of its
error. The error has the distribution of a valid row, or of any row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.core.structure.retransformation import Inverse
from boxdiag.estimation.model.discrepancy import Data
from boxdiag.estimation.model.transform import BoxCox
from boxdiag.estimation.posterior.draws import Draws
from boxdiag.estimation.predict.history import History
from boxdiag.estimation.predict.new_data import NewData

_NODES, _WEIGHTS = special.roots_hermitenorm(9)  # for the mean after a power
_MIDDLE = len(_NODES) // 2
_TEMPORARIES = 4  # arrays of draws that are in use at once
_NONE = np.zeros((1, 1))
_TAIL = 0.025  # beyond which a distribution's width is not measured
# Draws times rows, and the limits on the draws: for means, and for their intervals.
_CENTRE_WORK, _CENTRE_DRAWS = 4e6, (16, 2000)
_SPREAD_WORK, _FEWEST_DRAWS = 4e6, 200
_SIGNIFICANT = 2  # SDs
_TAIL_DRAWS = 5  # beyond a quantile, if there are so many
# The probability of a t on 2 df or fewer, beyond which an SD is infinite.
_NO_VARIANCE = 0.01


class _RowDistribution(NamedTuple):
    """Some rows' locations and scales, with a row for each draw."""

    location: Array
    scale: Array
    marginal_scale: Array  # as if nothing were carried forward
    between: Array  # the SD of a new group's or place's effects, and of any misfit
    forecast: Array
    shape: Array  # the share of the innovations' skewness that their sum keeps


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distribution of new responses at some rows."""

    draws: Draws
    new: NewData
    any_row: bool = False
    inverse: Inverse | None = None  # of a transformation in the formula

    def centres(self) -> Array:
        """Each row's predictive mean and median, whichever other rows are predicted."""
        work = max(self.draws.model.nobs, self._work)
        count = np.clip(_CENTRE_WORK / work, *_CENTRE_DRAWS)
        fewer = replace(self, draws=self.draws.first(count))
        return np.hstack([np.mean(x, axis=1) for x in fewer._centres()])

    def sds(self) -> tuple[Array, Array]:
        """The SDs of each row's mean, and of a new response there."""
        unit = self.draws.model.pilot.unit  # since squares of the data's could overflow
        of_mean, of_response = (
            unit * self._summarise(lambda x: (x / unit).std(axis=0), obs)
            for obs in (False, True)
        )
        model, states = self.draws.model, self.draws.states
        outliers, df = model.outliers, self.draws.sizes().get("tails", np.empty(0))
        is_gross = self.any_row and outliers and not outliers.kappa
        if is_gross or np.count_nonzero(df <= 2) > _NO_VARIANCE * len(states):
            of_response = of_response + np.inf
        return of_mean, of_response

    def quantiles(self, probs: Array, obs: bool) -> Array:
        """Give a row of quantiles for each probability: of means, or of responses."""
        fewest = _TAIL_DRAWS / min(probs.min(), 1 - probs.max())
        return self._summarise(partial(_quantiles_of, probs), obs, fewest)

    def _summarise(
        self, summary: Callable[[Array], Array], obs: bool, fewest: float = 0
    ) -> Array:
        """Apply a summary to the draws of the rows' means, or of new responses."""
        count = max(_SPREAD_WORK / max(len(self.new.lags), 1), _FEWEST_DRAWS, fewest)
        count = min(count, max(_SPREAD_WORK / max(self._work, 1), _FEWEST_DRAWS))
        if (fewer := self._thinned.get(count)) is None:
            kept = self.draws.first(count)
            if len(kept.states) < len(self.draws.states):
                kept = kept.with_covariance(self.draws.cov)
            fewer = self._thinned[count] = replace(self, draws=kept)
        values = fewer._responses() if obs else fewer.means()
        return np.concatenate([*map(summary, values)], axis=-1)

    @cached_property
    def _thinned(self) -> dict[float, "Predictive"]:
        """Copies with fewer draws, which keep their `_history` between summaries."""
        return {}

    @cached_property
    def _history(self) -> History:
        return History(self.draws.model, self.draws.states, self.new)

    @property
    def _work(self) -> int:
        """Of each draw: crossed effects need a factorisation, and forecasts a solve."""
        model = self.draws.model
        effects = sum(model.nobs + x.size * x.bandwidth for x in model.crossed)
        return effects + (model.correlation.memory**2 if model.correlation else 0)

    def means(self) -> Iterator[Array]:
        """Yield each draw's mean, for some rows at a time."""
        if self.draws.model.transform or self.inverse:
            return (mean for mean, _ in self._centres())
        return (given.location for given in self._given(has_scale=False))

    def _centres(self) -> Iterator[tuple[Array, Array]]:
        """Yield each draw's mean and median, for some rows at a time."""
        transform, (nodes, normal) = self.draws.model.transform, self._error_nodes
        is_curved = transform or self.inverse
        middle = nodes[:, [_MIDDLE]].round(9)  # so that it is zero under symmetry
        for given in self._given(has_scale=bool(is_curved or middle.any())):
            errors = (
                given.shape * nodes[:, [i]] + (1 - given.shape) * normal[:, [i]]
                for i in range(len(_NODES))
            )
            median = self._response(given.location + given.shape * middle * given.scale)
            if not is_curved:
                yield given.location, median
                continue
            scale, mean = np.hypot(given.scale, given.between), np.zeros(median.shape)
            most = np.full(1, np.inf)
            if transform:
                most = transform.ceiling(self._lambdas(transform), median)
            for error, weight in zip(errors, _WEIGHTS / _WEIGHTS.sum(), strict=True):
                values = self._response(given.location + scale * error)
                mean += weight * self._undone(np.minimum(values, most))
            yield mean, self._undone(np.minimum(median, most))

    def _responses(self) -> Iterator[Array]:
        """Yield one response from each draw, for some rows at a time."""
        model, states = self.draws.model, self.draws.states
        # One stratified sample serves every row, so that their intervals are smooth.
        cube = stats.qmc.Halton(4, rng=0).random(len(states))
        probs, effect, score, pick = cube.T[..., None]
        effect, score = special.ndtri([effect, score])
        errors, normal = self._quantiles(probs)
        outlier_errors = np.full(probs.shape, np.nan)
        if self.any_row and (outliers := model.outliers):
            x, on = model.variables(outliers, states)
            component = outliers.given(x, on)
            is_outlier = on.any(axis=1, keepdims=True) & (pick < component.mean_share)
            drawn = component.shift + component.spread * score
            outlier_errors = np.where(is_outlier, drawn, np.nan)
        for given in self._given():
            error = (given.shape * errors + (1 - given.shape) * normal) * given.scale
            if self.any_row:
                outlier_error = given.marginal_scale * outlier_errors - given.forecast
                error = np.where(np.isnan(outlier_errors), error, outlier_error)
            values = error + given.location + given.between * effect
            yield self._undone(self._response(values))

    def _given(self, has_scale: bool = True) -> Iterator[_RowDistribution]:
        model, states, new = self.draws.model, self.draws.states, self.new
        needs_scale = has_scale or model.links_rows
        skipped = model.transform, None if needs_scale else model.variance
        pilot, history = model.pilot, self._history
        origin, sigma = pilot.origin / pilot.unit, model.sigma(states)
        effects = np.split(
            history.effects, np.cumsum([x.size for x in model.terms]), axis=1
        )
        width = _TEMPORARIES * len(states)
        for batch in batches(max(len(new.lags), 1), width, progress="Predicting"):
            rows = new.rows.take(batch)
            fitted = states.theta[:, : model.rank] @ rows.basis.T + rows.values(origin)
            data = Data(-fitted, states.theta[:, [model.rank]])
            for block in model.blocks:
                if block.discrepancy not in (*skipped, *model.terms):
                    data = block.discrepancy.at(rows).apply(data, *block.of(states))
            unit = pilot.unit / rows.root_weights
            location, sd = -data.resid * unit, np.exp(data.log_sd) * unit

            between, forecast, scale, shape = _NONE, _NONE, sd, 1 + _NONE
            if has_scale:
                between = self._misfit(rows.basis)[None] * unit
            for term, values in zip(model.terms, effects, strict=False):
                columns = term.at(rows).columns(*model.variables(term, states), sigma)
                is_new = columns.codes[0] < 0
                location += columns.times(values) * ~is_new * unit
                unseen = np.linalg.norm(columns.values, axis=0) * is_new * unit
                between = np.hypot(between, unseen)
            if model.correlation:
                ahead, phi = history.forecast(batch), history.correlations(np.ones(1))
                limit = (sigma.clip(*self.draws.sigma_limits) / sigma)[:, None]
                scale = sd * np.where(new.lags[batch] < np.inf, ahead.sd, limit)
                forecast = sd * ahead.mean
                shape = np.minimum(_skewness(ahead.rho) / _skewness(phi), 1)
                location += forecast
            yield _RowDistribution(location, scale, sd, between, forecast, shape)

    def _misfit(self, basis: Array) -> Array:
        """The significant part of each mean's distance from the error model's own.

        If the formula is wrong, that is part of a new error, however small its SD.
        """
        if self.draws.displacement is None:
            return np.zeros(len(basis))
        variances = np.vecdot(basis @ self.draws.cov, basis)
        squares = (basis @ self.draws.displacement) ** 2
        return np.sqrt(np.maximum(squares - _SIGNIFICANT**2 * variances, 0))

    def _quantiles(self, probs: Array) -> tuple[Array, Array]:
        """The quantiles of an innovation, and of a normal distribution as wide.

        A sum of innovations lies between the two.
        """
        model, states = self.draws.model, self.draws.states
        tails = np.tile([_TAIL, 1 - _TAIL], (len(states), 1))
        found = model.valid_errors(states).quantiles(np.hstack([probs, tails]))
        width = np.diff(found[:, -2:]) / np.diff(special.ndtri(tails))
        return found[:, :-2], width * special.ndtri(probs)

    @cached_property
    def _error_nodes(self) -> tuple[Array, Array]:
        """Quadrature nodes, truncated since heavy tails have no mean after a power."""
        tail = 0.5 / self.draws.model.nobs
        probs = np.r_[special.ndtr(_NODES), tail, 1 - tail]
        found, normal = self._quantiles(np.tile(probs, (len(self.draws.states), 1)))
        low = np.minimum(found[:, [-2]], _NODES[0])
        return found[:, :-2].clip(low, np.maximum(found[:, [-1]], _NODES[-1])), normal

    def _lambdas(self, transform: BoxCox) -> Array:
        x, on = self.draws.model.variables(transform, self.draws.states)
        return transform.values(x, on)[:, None]

    def _undone(self, values: Array) -> Array:
        return self.inverse(values) if self.inverse else values

    def _response(self, values: Array) -> Array:
        transform = self.draws.model.transform
        return (
            transform.inverse(self._lambdas(transform), values) if transform else values
        )


def _quantiles_of(probs: Array, draws: Array) -> Array:
    """Each column's quantiles, by sorting, which is quicker than ``np.quantile``."""
    ordered, places = np.sort(draws.T).T, probs * (len(draws) - 1)
    below = ordered[np.floor(places).astype(int)]
    above = ordered[np.ceil(places).astype(int)]
    return below + (places % 1)[..., None] * (above - below)


def _skewness(rho: Array) -> Array:
    """The relative skewness of the innovations' sum over a lag of correlation rho."""
    return (1 + rho + rho**2) / (1 + rho) / np.sqrt(1 - rho**2)
