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
from boxdiag.estimation.discrepancies.base import Data
from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.curvature import Curvature
from boxdiag.estimation.discrepancies.power import Power
from boxdiag.estimation.discrepancies.serial import Serial, correlation
from boxdiag.estimation.discrepancies.variance import Variance
from boxdiag.estimation.joint import Joint
from boxdiag.estimation.pilot import Rows
from boxdiag.estimation.rows.bad import BadRows
from boxdiag.estimation.rows.laws import Laws, Shape

_NODES, _WEIGHTS = special.roots_hermitenorm(9)  # for the mean after a power
_MIDDLE = len(_NODES) // 2
_LAST_ROWS = 8  # of a series, which show whether its last two are bad
_SEED = 0
# Draws times rows, and the limits on the draws: for means, and for their intervals.
_CENTRE_WORK, _CENTRE_DRAWS = 4e6, (16, 2000)
_SPREAD_WORK, _FEWEST_DRAWS = 8e6, 200
_NO_VARIANCE = (
    0.01  # the chance of a t on 2 df or fewer, beyond which an SD is infinite
)


class NewData(NamedTuple):
    """Rows to predict at.

    Attributes
    ----------
    groups : integer array
        Each row's place among the fitted groups, or -1 if it has none.
    last, lags : arrays
        The last fitted row of each one's series, and the time since; infinite if the
        row is no forecast.
    """

    rows: Rows
    groups: Array
    last: Array
    lags: Array


class _Given(NamedTuple):
    """Some rows' locations and scales, with a row for each draw."""

    location: Array
    scale: Array
    marginal_scale: Array  # as if nothing were carried forward
    between: Array  # the SD of a level that is not known
    forecast: Array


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
        of_mean, of_response = (
            self.summarise(lambda draws: draws.std(axis=0), x) for x in (False, True)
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
        draws = own._responses() if obs else (mean for mean, _ in own._centres())
        return np.concatenate([*map(summary, draws)], axis=-1)

    def _centres(self) -> Iterator[tuple[Array, Array]]:
        """For some rows at a time, each draw's mean and median."""
        model, nodes = self.joint.model, self._error_nodes
        middle = nodes[:, [_MIDDLE]].round(9)  # so that a symmetric law's is zero
        for given in self._given():
            scale = np.hypot(given.scale, given.between)
            median = self._response(given.location + given.scale * middle)
            if not (power := model.find(Power)):
                yield given.location, median
                continue
            mean, most = np.zeros(median.shape), power.ceiling(self._power, median)
            for node, weight in zip(nodes.T, _WEIGHTS / _WEIGHTS.sum(), strict=True):
                values = self._response(given.location + scale * node[:, None])
                mean += weight * np.minimum(values, most)
            yield mean, np.minimum(median, most)

    def _responses(self) -> Iterator[Array]:
        """For some rows at a time, one response from each draw."""
        model, states = self.joint.model, self.joint.states
        # One stratified sample serves every row, so that their intervals are smooth.
        cube = stats.qmc.LatinHypercube(4, rng=_SEED).random(len(states))
        chances, (level, own) = (
            cube[:, :1],
            special.ndtri(cube[:, 1:3, None]).swapaxes(0, 1),
        )
        errors, if_bad = self._laws.quantiles(chances), np.full(chances.shape, np.nan)
        if self.any_row and (bad := model.find(BadRows)):
            x, on = model.own(bad, states)
            law = bad.law(x, on)
            is_bad = on.any(axis=1, keepdims=True) & (cube[:, 3:] < law.share)
            if_bad = np.where(is_bad, law.shift + law.spread * own, np.nan)
        for given in self._given():
            good = given.scale * errors
            bad_error = given.marginal_scale * if_bad - given.forecast
            values = given.location + given.between * level
            yield self._response(values + np.where(np.isnan(if_bad), good, bad_error))

    def _given(self) -> Iterator[_Given]:
        model, states, new = self.joint.model, self.joint.states, self.new
        pilot, rank = model.pilot, model.rank
        coefficients = states.theta[:, :rank] + pilot.origin / pilot.unit
        sigma, none = np.exp(states.theta[:, [rank]]), np.zeros(len(states))
        for batch in batches(max(len(new.lags), 1), len(states), progress="Predicting"):
            rows = new.rows.take(batch)
            data = Data(-coefficients @ rows.basis.T, np.log(sigma), none, none)
            for part in model.parts:
                if not isinstance(each := part.discrepancy, Power):
                    each = (
                        each.at(rows)
                        if isinstance(each, Curvature | Variance)
                        else each
                    )
                    data = each.apply(data, *part.of(states))
            unit = pilot.unit / rows.root_weights
            location, sd = -data.resid * unit, np.exp(data.log_sd) * unit

            levels, lasts = self._history
            groups, level_unit = new.groups[batch], pilot.unit / pilot.root_weight
            between = data.between[:, None] * sigma * level_unit * (groups < 0)
            location += levels[:, self._group_places[batch]] * level_unit
            errors, lags = (x[:, self._last_places[batch]] for x in lasts)
            rho = correlation(data.phi[:, None], lags + new.lags[batch])
            forecast, scale = sd * rho * errors, sd * np.sqrt(1 - rho**2)
            yield _Given(location + forecast, scale, sd, between, forecast)

    @cached_property
    def _known(self) -> tuple[Array, Array]:
        """The groups and the last rows that some new row needs."""
        new = self.new
        return np.unique(new.groups[new.groups >= 0]), np.unique(
            new.last[new.lags < np.inf]
        )

    @cached_property
    def _group_places(self) -> Array:
        return np.where(
            self.new.groups < 0, -1, self._known[0].searchsorted(self.new.groups)
        )

    @cached_property
    def _last_places(self) -> Array:
        return np.where(
            self.new.lags < np.inf, self._known[1].searchsorted(self.new.last), -1
        )

    @cached_property
    def _history(self) -> tuple[Array, Array]:
        """Those groups' levels; and those series' last good errors, with their ages.

        Each has a last column of zeros, for the new rows that need none.
        """
        model, states, (groups, lasts) = (
            self.joint.model,
            self.joint.states,
            self._known,
        )
        levels = np.zeros((len(states), len(groups) + 1))
        carried = np.zeros((2, len(states), len(lasts) + 1))
        cluster, serial, rows = model.find(Cluster), model.find(Serial), lasts
        if serial:
            for _ in range(_LAST_ROWS):
                rows = np.union1d(rows, serial.previous[rows])
        if cluster:
            rows = np.flatnonzero(np.isin(cluster.groups, groups))
        if not len(rows):
            return levels, carried
        small, rng = model.take(rows), np.random.default_rng(_SEED)
        flipped = states.flipped[:, rows if states.flipped.size else slice(None)]
        states = replace(states, levels=states.levels[:, groups], flipped=flipped)
        for batch in small.batches(len(states)):
            data, errors, levels[batch, :-1] = small.standardised(states[batch])
            if len(lasts) and (serial := small.find(Serial)):
                is_bad = small.normals(states[batch], errors, data.phi, rng).is_bad
                last = rows.searchsorted(lasts)
                before = serial.previous[last]
                age = np.where(is_bad[:, before], np.inf, serial.lags[last])
                own = np.where(is_bad[:, last], errors[:, before], errors[:, last])
                carried[:, batch, :-1] = own, np.where(is_bad[:, last], age, 0)
        return levels, carried

    @cached_property
    def _laws(self) -> Laws:
        model, shape = self.joint.model, self.joint.model.find(Shape)
        return shape.laws(*model.own(shape, self.joint.states)) if shape else Laws([])

    @cached_property
    def _error_nodes(self) -> Array:
        """Heavy tails have no mean after a power. They are cut where the data end."""
        tail = 0.5 / self.joint.model.nobs
        chances = np.r_[special.ndtr(_NODES), tail, 1 - tail]
        found = self._laws.quantiles(np.tile(chances, (len(self.joint.states), 1)))
        low, high = (
            np.minimum(found[:, [-2]], _NODES[0]),
            np.maximum(found[:, [-1]], _NODES[-1]),
        )
        return found[:, :-2].clip(low, high)

    @cached_property
    def _power(self) -> Array:
        model, power = self.joint.model, self.joint.model.find(Power)
        return (
            power.values(*model.own(power, self.joint.states))[:, None]
            if power
            else np.empty(0)
        )

    def _response(self, values: Array) -> Array:
        power = self.joint.model.find(Power)
        return power.inverse(self._power, values) if power else values
