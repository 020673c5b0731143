"""A composed model's unknowns: where each is kept, and the discrepancies' priors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.estimation.model.discrepancy import Discrepancy, Switch
from boxdiag.estimation.model.pilot import Pilot
from boxdiag.estimation.model.stacked import Stacked

_Kind = TypeVar("_Kind", bound=Discrepancy)


@dataclass(frozen=True, eq=False)
class State(Stacked):
    """All the unknowns, with a row for each of several states.

    Attributes
    ----------
    theta : (states, size) array
        The coefficients' shift from the pilot's, log sigma, and then the standard
        normal variables of each discrepancy.
    on : (states, switches) boolean array
    levels : (states, groups) array
        The groups' levels, standardised by `Cluster.normal_levels`.
    flipped : (states, n) boolean array
        The rows whose signs are wrong; it has no columns if none can be.
    """

    theta: Array
    on: Array
    levels: Array
    flipped: Array

    def __len__(self) -> int:
        return len(self.theta)

    def at(self, theta: Array) -> "State":
        """One state, with each of these in place of its own `theta`."""
        shared = self.on, self.levels, self.flipped
        return State(theta, *(x.repeat(len(theta), axis=0) for x in shared))


class Part(NamedTuple):
    """A discrepancy, and its places in `theta` and in `on`."""

    discrepancy: Discrepancy
    variables: slice
    switches: slice

    def of(self, state: State) -> tuple[Array, Array]:
        return state.theta[:, self.variables], state.on[:, self.switches]


@dataclass(frozen=True, eq=False)
class Unknowns:
    """Lays out a `State` for these discrepancies."""

    pilot: Pilot
    discrepancies: tuple[Discrepancy, ...]

    @cached_property
    def rank(self) -> int:
        """The number of coefficients, and so the place of log sigma in `theta`."""
        return self.pilot.base.rank

    @cached_property
    def parts(self) -> list[Part]:
        parts, variable, switch = [], self.rank + 1, 0
        for each in self.discrepancies:
            variables = slice(variable, variable + sum(x.width for x in each.switches))
            switches = slice(switch, switch + len(each.switches))
            parts.append(Part(each, variables, switches))
            variable, switch = variables.stop, switches.stop
        return parts

    def find(self, kind: type[_Kind]) -> _Kind | None:
        return next((x for x in self.discrepancies if isinstance(x, kind)), None)

    def part(self, discrepancy: Discrepancy) -> Part:
        return self.parts[self.discrepancies.index(discrepancy)]

    def own(self, discrepancy: Discrepancy, state: State) -> tuple[Array, Array]:
        """A discrepancy's variables and switches."""
        return self.part(discrepancy).of(state)

    @cached_property
    def switches(self) -> list[Switch]:
        return [switch for each in self.discrepancies for switch in each.switches]

    @cached_property
    def _widths(self) -> Array:
        return np.array([switch.width for switch in self.switches], dtype=int)

    @cached_property
    def is_nested(self) -> Array:
        """For each switch."""
        nested = [x.is_nested for x in self.discrepancies for _ in x.switches]
        return np.array(nested, dtype=bool)

    @cached_property
    def null(self) -> Array:
        """The value of each entry of `theta` while it is not `free`."""
        null = np.zeros(self.rank + 1 + sum(x.width for x in self.switches))
        for part in self.parts:
            null[part.variables] = part.discrepancy.null
        if self.pilot.base.sigma.is_known:
            null[self.rank] = np.log(self.pilot.base.prior.sigma / self.pilot.unit)
        return null

    @cached_property
    def owners(self) -> Array:
        """For each entry of `theta`, a row that marks its switch, if it has one."""
        owners = np.eye(len(self.switches), dtype=bool)
        return np.pad(owners.repeat(self._widths, axis=0), ((self.rank + 1, 0), (0, 0)))

    @cached_property
    def is_of_law(self) -> Array:
        """Mark the entries of `theta` whose discrepancies are not nested."""
        return self.owners @ ~self.is_nested

    @cached_property
    def is_of_links(self) -> Array:
        """Mark those whose discrepancies link rows."""
        links = [x.links_rows for x in self.discrepancies for _ in x.switches]
        return self.owners @ np.array(links, dtype=bool)

    def free(self, on: Array) -> Array:
        """Mark the entries of `theta` that vary, under each row of switches."""
        free = np.ones((len(on), len(self.null)), dtype=bool)
        free[:, self.rank] = not self.pilot.base.sigma.is_known
        free[:, self.rank + 1 :] = on.repeat(self._widths, axis=1)
        return free

    def faults_of(self, on: Array) -> Array:
        """Mark the faults that each row of switches has."""
        faults = np.array([switch.fault for switch in self.switches])
        return on @ (faults[:, None] == np.unique(faults))

    def switched(self, state: State, on: Array) -> State:
        return replace(
            state, theta=np.where(self.free(on), state.theta, self.null), on=on
        )

    def sizes(self, state: State) -> dict[str, Array]:
        """Each fault's size, in each state."""
        sigma = np.exp(state.theta[:, self.rank])
        found = (x.discrepancy.sizes(*x.of(state), sigma) for x in self.parts)
        return {fault: size for sizes in found for fault, size in sizes.items()}

    def log_prior(self, state: State) -> Array:
        """Of the variables that are on, but for a factor of root 2 pi in each."""
        x = (state.theta * self.free(state.on))[:, self.rank + 1 :]
        return -0.5 * np.vecdot(x, x)

    def log_chance(self, on: Array) -> Array:
        """The log prior chance of each row of switches."""
        logs = [x.discrepancy.log_prior(on[:, x.switches]) for x in self.parts]
        clashes = np.any(on @ self.rivals & on, axis=1)
        return sum(logs, np.where(clashes, -np.inf, 0))

    @cached_property
    def rivals(self) -> Array:
        """Mark the pairs of switches that exclude each other."""
        faults = np.array([switch.fault for switch in self.switches], dtype=str)
        rivals = np.array([switch.rival for switch in self.switches], dtype=str)
        return rivals[:, None] == faults
