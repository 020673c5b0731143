"""A composed model's predictions, in the response's own units.

In each draw, a new row's transformed response is ``location + scale * error``. The
location has the row's curve, its group's level, and what its series' last good residual
carries forward. The error has the law of a good row, or of any.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.core.covariance.links import correlation
from boxdiag.estimation.model.discrepancy import Data
from boxdiag.estimation.model.distributions import Laws, Shape
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.model.transform import Power
from boxdiag.estimation.model.variance import Variance
from boxdiag.estimation.posterior.draws import Joint
from boxdiag.estimation.predict.history import History
from boxdiag.estimation.predict.new_data import NewData

_NODES, _WEIGHTS = special.roots_hermitenorm(9)  # for the mean after a power
_MIDDLE = len(_NODES) // 2
_SEED = 0
_TEMPORARIES = 4  # arrays of draws that are in use at once
_NONE = np.zeros((1, 1))
_TAIL = 0.025  # beyond which a law's width is not measured
# Draws times rows, and the limits on the draws: for means, and for their intervals.
_CENTRE_WORK, _CENTRE_DRAWS = 4e6, (16, 2000)
_SPREAD_WORK, _FEWEST_DRAWS = 4e6, 200
# The chance of a t on 2 df or fewer, beyond which an SD is infinite.
_NO_VARIANCE = 0.01


class _Given(NamedTuple):
    """Some rows' locations and scales, with a row for each draw."""

    location: Array
    scale: Array
    marginal_scale: Array  # as if nothing were carried forward
    between: Array  # the SD of a level that is not known
    forecast: Array
    shape: Array  # the share of the innovations' skewness that their sum keeps


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distribution of new responses at some rows."""

    joint: Joint
    new: NewData
    any_row: bool = False

    def centres(self) -> Array:
        """Each row's mean and median. They are the same beside any other rows."""
        count = np.clip(_CENTRE_WORK / self.joint.model.nobs, *_CENTRE_DRAWS)
        own = replace(self, joint=self.joint.first(count))
        return np.hstack([np.mean(x, axis=1) for x in own._centres()])

    def sds(self) -> tuple[Array, Array]:
        """Of each row's mean, and of a new response there."""
        unit = self.joint.model.pilot.unit  # since squares of the data's could overflow
        of_mean, of_response = (
            unit * self.summarise(lambda x: (x / unit).std(axis=0), obs)
            for obs in (False, True)
        )
        model, states = self.joint.model, self.joint.states
        bad, df = model.find(BadRows), self.joint.sizes().get("tails", np.empty(0))
        is_wild = self.any_row and bad and not bad.kappa
        if is_wild or np.count_nonzero(df <= 2) > _NO_VARIANCE * len(states):
            of_response = of_response + np.inf
        return of_mean, of_response

    def summarise(self, summary: Callable[[Array], Array], obs: bool) -> Array:
        """Apply a summary to the draws of the rows' means, or of new responses."""
        count = max(_SPREAD_WORK / max(len(self.new.lags), 1), _FEWEST_DRAWS)
        own = replace(self, joint=self.joint.first(count))
        draws = own._responses() if obs else own._means()
        return np.concatenate([*map(summary, draws)], axis=-1)

    def _means(self) -> Iterator[Array]:
        if self.joint.model.find(Power):
            return (mean for mean, _ in self._centres())
        return (given.location for given in self._given(has_scale=False))

    def _centres(self) -> Iterator[tuple[Array, Array]]:
        """For some rows at a time, each draw's mean and median."""
        power, (nodes, normal) = self.joint.model.find(Power), self._error_nodes
        middle = nodes[:, [_MIDDLE]].round(9)  # so that a symmetric law's is zero
        for given in self._given(has_scale=bool(power or middle.any())):
            errors = (
                given.shape * nodes[:, [i]] + (1 - given.shape) * normal[:, [i]]
                for i in range(len(_NODES))
            )
            median = self._response(given.location + given.shape * middle * given.scale)
            if not power:
                yield given.location, median
                continue
            scale, mean = np.hypot(given.scale, given.between), np.zeros(median.shape)
            most = power.ceiling(self._lambdas(power), median)
            for error, weight in zip(errors, _WEIGHTS / _WEIGHTS.sum(), strict=True):
                values = self._response(given.location + scale * error)
                mean += weight * np.minimum(values, most)
            yield mean, np.minimum(median, most)

    def _responses(self) -> Iterator[Array]:
        """For some rows at a time, one response from each draw."""
        model, states = self.joint.model, self.joint.states
        # One stratified sample serves every row, so that their intervals are smooth.
        cube = stats.qmc.Halton(4, rng=_SEED).random(len(states))
        chances, level, own, pick = cube.T[..., None]
        level, own = special.ndtri([level, own])
        errors, normal = self._quantiles(chances)
        if_bad = np.full(chances.shape, np.nan)
        if self.any_row and (bad := model.find(BadRows)):
            x, on = model.own(bad, states)
            law = bad.law(x, on)
            is_bad = on.any(axis=1, keepdims=True) & (pick < law.mean_share)
            if_bad = np.where(is_bad, law.shift + law.spread * own, np.nan)
        for given in self._given():
            good = (given.shape * errors + (1 - given.shape) * normal) * given.scale
            if self.any_row:
                bad_error = given.marginal_scale * if_bad - given.forecast
                good = np.where(np.isnan(if_bad), good, bad_error)
            yield self._response(good + given.location + given.between * level)

    def _given(self, has_scale: bool = True) -> Iterator[_Given]:
        model, states, new = self.joint.model, self.joint.states, self.new
        is_linked = any(x.links_rows for x in model.discrepancies)
        skipped = (Power,) if has_scale or is_linked else (Power, Variance)
        pilot, rank, history = model.pilot, model.rank, History(model, states, new)
        coefficients = states.theta[:, :rank] + pilot.origin / pilot.unit
        sigma, none = np.exp(states.theta[:, [rank]]), np.zeros(len(states))
        for batch in batches(
            max(len(new.lags), 1), _TEMPORARIES * len(states), progress="Predicting"
        ):
            rows = new.rows.take(batch)
            data = Data(-coefficients @ rows.basis.T, np.log(sigma), none, none)
            for part in model.parts:
                if not isinstance(part.discrepancy, skipped):
                    data = part.discrepancy.at(rows).apply(data, *part.of(states))
            unit = pilot.unit / rows.root_weights
            location, sd = -data.resid * unit, np.exp(data.log_sd) * unit

            level_unit = pilot.unit / pilot.root_weight
            between, forecast, scale, shape = _NONE, _NONE, sd, 1 + _NONE
            if is_linked:
                between = data.between[:, None] * sigma * level_unit
                between = between * (new.groups[batch] < 0)
                levels, errors, ages = history.at(batch)
                rho = correlation(data.phi[:, None], ages + new.lags[batch])
                forecast, scale = sd * rho * errors, sd * np.sqrt(1 - rho**2)
                shape = np.minimum(_skewness(rho) / _skewness(data.phi[:, None]), 1)
                location += levels * level_unit + forecast
            yield _Given(location, scale, sd, between, forecast, shape)

    def _quantiles(self, chances: Array) -> tuple[Array, Array]:
        """An innovation's, and those of a normal law of the same width.

        A sum of innovations lies between the two.
        """
        model, states = self.joint.model, self.joint.states
        shape, tails = model.find(Shape), np.tile([_TAIL, 1 - _TAIL], (len(states), 1))
        laws = shape.laws(*model.own(shape, states)) if shape else Laws([])
        found = laws.quantiles(np.hstack([chances, tails]))
        width = np.diff(found[:, -2:]) / np.diff(special.ndtri(tails))
        return found[:, :-2], width * special.ndtri(chances)

    @cached_property
    def _error_nodes(self) -> tuple[Array, Array]:
        """Heavy tails have no mean after a power. They are cut where the data end."""
        tail = 0.5 / self.joint.model.nobs
        chances = np.r_[special.ndtr(_NODES), tail, 1 - tail]
        found, normal = self._quantiles(np.tile(chances, (len(self.joint.states), 1)))
        low = np.minimum(found[:, [-2]], _NODES[0])
        return found[:, :-2].clip(low, np.maximum(found[:, [-1]], _NODES[-1])), normal

    def _lambdas(self, power: Power) -> Array:
        return power.values(*self.joint.model.own(power, self.joint.states))[:, None]

    def _response(self, values: Array) -> Array:
        power = self.joint.model.find(Power)
        return power.inverse(self._lambdas(power), values) if power else values


def _skewness(rho: Array) -> Array:
    """Of the innovations' sum over a lag with this correlation, but for a factor."""
    return (1 + rho + rho**2) / (1 + rho) / np.sqrt(1 - rho**2)
