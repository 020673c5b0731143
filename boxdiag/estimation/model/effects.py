"""The coefficients of the sparse terms, or effects, given all the other parameters."""

from collections.abc import Callable

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.block_solver import BlockSolver, Entries
from boxdiag.estimation.model.parameters import Parameters, State


class Effects:
    """Their normal posterior in some states, if the whitened errors are normal.

    Parameters
    ----------
    scale, weights : arrays
        What multiplies each row before, and after, its errors are whitened.
    whiten : callable
        Whitens the columns of a term that lies within the series.
    whitener : callable
        Gives that map as a matrix, for the other terms; None if it is the identity.
    """

    def __init__(
        self,
        model: Parameters,
        state: State,
        scale: Array,
        weights: Array,
        whiten: Callable[[Array], Array],
        whitener: Callable[[], Entries | None],
    ) -> None:
        sigma, others = model.sigma(state), None
        self._columns = [
            x.columns(*model.variables(x, state), sigma) for x in model.terms
        ]
        self._penalties = [
            x.penalty(model.variables(x, state)[0]) for x in model.crossed
        ]
        self._ends = np.cumsum([x.size for x in model.terms])[:-1]
        self._has_first = bool(model.grouped)
        first = None
        if model.grouped:
            values = whiten(self._columns[0].values * scale) * weights
            first = self._columns[0]._replace(values=values)
        if model.crossed:
            others = Entries.side_by_side(self._columns[self._has_first :])
            others = _product(whitener(), others._replace(values=others.values * scale))
            others = others._replace(values=others.values * weights)
        self.solver = BlockSolver(first, others, [root for root, _ in self._penalties])

    def expand(self, effects: Array) -> Array:
        """What these effects add to each row."""
        parts = np.split(effects, self._ends, axis=-1)
        first, *others = map(Entries.times, self._columns, parts)
        return np.asarray(sum(others, first))

    def log_densities(self, effects: Array) -> Array:
        """Each effect's term in the log prior density of the standardised effects."""
        parts = np.split(effects, self._ends, axis=-1)
        logs = [-0.5 * x**2 for x in parts[: self._has_first]]
        for (root, log_det), x in zip(
            self._penalties, parts[self._has_first :], strict=True
        ):
            logs.append(log_det - 0.5 * root.times(x) ** 2)
        return np.hstack(logs) - self.solver.log_diagonal

    @property
    def log_volume(self) -> Array:
        """The log of their posterior's volume over their prior's."""
        return self.log_densities(0 * self.solver.log_diagonal).sum(axis=1)


def _product(left: Entries | None, right: Entries) -> Entries:
    """Multiply each state's matrices, and leave repeated entries unsummed."""
    if not left:
        return right
    codes = right.codes[:, left.codes]
    values = right.values[..., left.codes].swapaxes(1, 2) * left.values
    return Entries(np.concatenate(codes), np.concatenate(values), right.size)
