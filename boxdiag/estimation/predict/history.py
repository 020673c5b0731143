"""What fitted rows say of new ones: their group's level, their series' last error."""

from dataclasses import replace

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.predict.new_data import NewData

_LAST_ROWS = 8  # of a series, which show whether its last two are bad
_SEED = 0


class History:
    """Found in each state, from only those fitted rows that the new ones need."""

    def __init__(self, model: ErrorModel, states: State, new: NewData) -> None:
        groups, self._group = _places(new.groups, new.groups >= 0)
        lasts, self._series = _places(new.last, new.lags < np.inf)
        # Each has a last column of zeros, for the new rows that need none.
        self._levels = np.zeros((len(states), len(groups) + 1))
        self._errors, self._ages = np.zeros((2, len(states), len(lasts) + 1))
        if not len(rows := _needed(model, groups, lasts)):
            return
        small, rng = model.take(rows), np.random.default_rng(_SEED)
        flipped = states.flipped[:, rows if states.flipped.size else slice(None)]
        states = replace(states, levels=states.levels[:, groups], flipped=flipped)
        last, serial = rows.searchsorted(lasts), small.find(Serial)
        for batch in small.batches(len(states)):
            data, errors, self._levels[batch, :-1] = small.standardised(states[batch])
            if serial and len(last):
                is_bad = small.normals(states[batch], errors, data.phi, rng).is_bad
                skips, before = is_bad[:, last], serial.previous[last]
                age = np.where(is_bad[:, before], np.inf, serial.lags[last])
                self._errors[batch, :-1] = np.where(
                    skips, errors[:, before], errors[:, last]
                )
                self._ages[batch, :-1] = np.where(skips, age, 0)

    def at(self, rows: slice) -> tuple[Array, Array, Array]:
        """Some new rows' levels, last good errors, and those errors' ages."""
        series = self._series[rows]
        return (
            self._levels[:, self._group[rows]],
            self._errors[:, series],
            self._ages[:, series],
        )


def _places(keys: Array, is_needed: Array) -> tuple[Array, Array]:
    """The distinct keys that are needed; and each row's place among them, or -1."""
    distinct = np.unique(keys[is_needed])
    return distinct, np.where(is_needed, distinct.searchsorted(keys), -1)


def _needed(model: ErrorModel, groups: Array, lasts: Array) -> Array:
    """These groups' rows; or, with no clusters, the rows that lead up to these."""
    if cluster := model.find(Cluster):
        return np.flatnonzero(np.isin(cluster.groups, groups))
    if serial := model.find(Serial):
        for _ in range(_LAST_ROWS):
            lasts = np.union1d(lasts, serial.previous[lasts])
    return lasts
