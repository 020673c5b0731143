"""A regression with several discrepancies at once, and its posterior density."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.discrepancies.base import Data, Discrepancy, Switch
from boxdiag.estimation.discrepancies.cluster import Cluster
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.discrepancies.sign import Sign
from boxdiag.estimation.pilot import Pilot
from boxdiag.estimation.rows.bad import BadRows
from boxdiag.estimation.rows.errors import Errors, Normals
from boxdiag.estimation.rows.laws import Laws, Shape
from boxdiag.estimation.rows.points import Stacked

_Kind = TypeVar("_Kind", bound=Discrepancy)
_TEMPORARIES = 6  # arrays with one number a row, that a density has in use at once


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
        return State(theta, *(np.broadcast_to(x, (len(theta), x.size)) for x in shared))


class Part(NamedTuple):
    """A discrepancy, and its places in `theta` and in `on`."""

    discrepancy: Discrepancy
    variables: slice
    switches: slice

    def of(self, state: State) -> tuple[Array, Array]:
        return state.theta[:, self.variables], state.on[:, self.switches]


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The base fit and its discrepancies, in the pilot's unit.

    With z the weighted response after any power, row t has the error::

        (z[t] - x[t]'beta - curve[t] - level[group of t]) / (sigma sd[t])

    and `Errors` has the law of those. The priors on beta and sigma are the base fit's.
    """

    pilot: Pilot
    discrepancies: tuple[Discrepancy, ...]
    basis: Array
    resid: Array
    rounding: Array  # each row's variance from that; empty unless many responses tie

    @classmethod
    def of(cls, pilot: Pilot, discrepancies: list[Discrepancy]) -> Self:
        return cls(
            pilot, tuple(discrepancies), pilot.base.basis, pilot.resid, pilot.rounding
        )

    def take(self, rows: Array | slice, links: bool = True) -> Self:
        """The same model, with the same coordinates, for some of the rows.

        Without `links`, it serves only for states whose rows are independent.
        """
        taken = (
            x.take(rows) if links or not x.links_rows else x for x in self.discrepancies
        )
        rounding = self.rounding[rows] if len(self.rounding) else self.rounding
        return type(self)(
            self.pilot, tuple(taken), self.basis[rows], self.resid[rows], rounding
        )

    @property
    def nobs(self) -> int:
        return len(self.resid)

    @property
    def rank(self) -> int:
        """The number of coefficients, and so the place of log sigma in `theta`."""
        return self.basis.shape[1]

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
        owners = owners.repeat([x.width for x in self.switches], axis=0)
        return np.pad(owners, ((self.rank + 1, 0), (0, 0)))

    @cached_property
    def is_of_law(self) -> Array:
        """Mark the entries of `theta` whose discrepancies are not nested."""
        return self.owners @ ~self.is_nested

    @cached_property
    def is_of_links(self) -> Array:
        """Mark those whose discrepancies link rows."""
        links = [x.links_rows for x in self.discrepancies for _ in x.switches]
        return self.owners @ np.array(links, dtype=bool)

    @cached_property
    def leverage(self) -> Array:
        return np.vecdot(self.basis, self.basis)

    def free(self, on: Array) -> Array:
        """Mark the entries of `theta` that vary, under each row of switches."""
        free = on @ self.owners.T
        free[:, : self.rank + (not self.pilot.base.sigma.is_known)] = True
        return free

    def switched(self, state: State, on: Array) -> State:
        return replace(
            state, theta=np.where(self.free(on), state.theta, self.null), on=on
        )

    def sizes(self, state: State) -> dict[str, Array]:
        """Each fault's size, in each state."""
        sigma = np.exp(state.theta[:, self.rank])
        found = (x.discrepancy.sizes(*x.of(state), sigma) for x in self.parts)
        return {fault: size for sizes in found for fault, size in sizes.items()}

    def data(self, state: State) -> Data:
        """Apply the discrepancies in turn."""
        resid = state.theta[:, : self.rank] @ self.basis.T
        np.subtract(self.resid, resid, out=resid)
        if sign := self.find(Sign):
            resid += state.flipped * sign.changes
        zeros = np.zeros(len(state))
        data = Data(resid, state.theta[:, self.rank, None], zeros, zeros)
        for part in self.parts:
            x, on = part.of(state)
            if on.any():
                data = part.discrepancy.apply(data, x, on)
        return data

    def errors(
        self, state: State, phi: Array
    ) -> Iterator[tuple[Array | slice, Errors]]:
        """Split the states by whether they have bad rows, and serial correlation."""
        bad, shape = self.find(BadRows), self.find(Shape)
        has_bad = self.own(bad, state)[1].any(axis=1) if bad else phi > np.inf
        kinds = has_bad * (1 + (phi != 0))
        for kind in (distinct := sorted(set(kinds.tolist()))):
            some = np.flatnonzero(kinds == kind) if len(distinct) > 1 else np.s_[:]
            own = state[some]
            yield (
                some,
                Errors(
                    shape.laws(*self.own(shape, own)) if shape else Laws([]),
                    bad.law(*self.own(bad, own)) if bad and kind else None,
                    self.find(Serial) if phi[some].any() else None,
                    phi[some],
                ),
            )

    def normal_levels(self, data: Data, sigma: Array) -> tuple[Array, Array, Array]:
        """The states with clusters, and what `State.levels` are standardised by."""
        some, cluster = np.flatnonzero(data.between), self.find(Cluster)
        if not (cluster and len(some)):
            return some, np.empty(0), np.empty(0)
        serial, phi = self.find(Serial), data.phi[some]
        step = serial.step(phi) if serial and phi.any() else None
        scale = np.exp(-data.log_sd[some])
        errors, loadings = data.resid[some] * scale, cluster.loadings * scale
        between = data.between[some] * sigma[some]
        return some, *cluster.normal_levels(errors, loadings, between, step)

    def standardised(self, state: State) -> tuple[Data, Array, Array]:
        """The data, the rows' errors, and the groups' levels, which may be zero."""
        data, levels = self.data(state), np.zeros(state.levels.shape)
        some, centre, spread = self.normal_levels(
            data, np.exp(state.theta[:, self.rank])
        )
        if len(some) and (cluster := self.find(Cluster)):
            levels[some] = centre + spread * state.levels[some]
            data.resid[:] -= cluster.loadings * levels.take(cluster.groups, axis=1)
        return data, data.resid * np.exp(-data.log_sd), levels

    def normals(
        self, state: State, errors: Array, phi: Array, rng: np.random.Generator
    ) -> Normals:
        """Draw the rows' labels and mixing variables, in every state."""
        own, is_bad = np.empty((4, *errors.shape)), np.empty(errors.shape, dtype=bool)
        for some, law in self.errors(state, phi):
            drawn = law.draw(errors[some], rng)
            own[:, some], is_bad[some] = drawn[1:-1], drawn.is_bad
        serial, (mean, sd, chance, weight) = self.find(Serial), own
        step = serial.links(phi, is_bad) if serial and phi.any() else None
        return Normals(step, mean, sd, chance, weight, is_bad)

    def log_terms(self, state: State, leverage: Array | float = 0.0) -> Array:
        """The log posterior, less the discrepancies' priors, as a sum over columns.

        Those are the rows, the groups, and the prior on the coefficients and sigma.
        With the rows' `leverage`, its mode is nearly that of the restricted likelihood.
        """
        data, sigma = self.data(state), np.exp(state.theta[:, self.rank])
        terms = np.empty((len(state), self.nobs + state.levels.shape[1] + 1))
        rows, groups = terms[:, : self.nobs], terms[:, self.nobs : -1]
        groups[:] = -0.5 * state.levels**2  # which they keep to while they do nothing
        some, centre, spread = self.normal_levels(data, sigma)
        if len(some) and (cluster := self.find(Cluster)):
            levels = centre + spread * state.levels[some]
            data.resid[some] -= cluster.loadings * levels.take(cluster.groups, axis=1)
            between = (data.between * sigma)[some, None]
            groups[some] = np.log(spread / between) - 0.5 * (levels / between) ** 2
        errors = np.multiply(data.resid, np.exp(-data.log_sd), out=data.resid)
        for states, law in self.errors(state, data.phi):
            rows[states] = law.log_densities(errors[states])
        rows += self.log_factors(state, data, leverage)
        terms[:, -1] = self.log_base_prior(state.theta)
        return terms

    def log_factors(self, state: State, data: Data, leverage: Array | float) -> Array:
        """All that each row adds to the log posterior, but for its error's density."""
        logs = data.log_sd * (leverage - 1)
        if len(self.rounding):  # or tied rows could have an SD of zero
            logs = logs - self.rounding * np.exp(-2 * data.log_sd) / 2
        if sign := self.find(Sign):
            share = sign.share(self.own(sign, state)[0])[:, None]
            logs = logs + np.where(state.flipped, np.log(share), np.log1p(-share))
        return np.broadcast_to(logs, data.resid.shape)

    def log_prior(self, state: State) -> Array:
        """Of the variables that are on, but for a factor of root 2 pi in each."""
        x = (state.theta * self.free(state.on))[:, self.rank + 1 :]
        return -0.5 * np.vecdot(x, x)

    def log_chance(self, on: Array) -> Array:
        """The log prior chance of each row of switches."""
        logs = [x.discrepancy.log_prior(on[:, x.switches]) for x in self.parts]
        return sum(logs, np.zeros(len(on)))

    def log_posterior(self, state: State) -> Array:
        """Minus infinity where a proposal is too far out to compute."""
        logs = self.log_chance(state.on) + self.log_prior(state)
        with np.errstate(all="ignore"):
            for batch in self.batches(len(state)):
                logs[batch] += self.log_terms(state[batch]).sum(axis=1)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def batches(self, count: int) -> Iterator[slice]:
        return batches(count, _TEMPORARIES * self.nobs)

    def prior_rows(self, sigma: Array) -> tuple[Array, Array, Array]:
        """The coefficients' prior, as rows with these residuals and error SDs."""
        base, pilot = self.pilot.base, self.pilot
        if not base.prior.is_conjugate:
            sigma = np.full(len(sigma), base.prior.matched_at / pilot.unit)
        return base.prior_basis, -base.prior_basis @ pilot.coefficients, sigma

    def log_base_prior(self, theta: Array) -> Array:
        """Of the coefficients and log sigma."""
        prior, unit = self.pilot.base.prior, self.pilot.unit
        if prior.is_flat:
            return np.zeros(len(theta))
        sigma = np.exp(theta[:, self.rank])
        rows, resid, sd = self.prior_rows(sigma)
        squares = np.sum((resid - theta[:, : self.rank] @ rows.T) ** 2, axis=1)
        logs = -len(rows) * np.log(sd) - 0.5 * squares / sd**2
        if 0 < prior.sigma_df < np.inf:
            ratio = (prior.sigma / unit / sigma) ** 2
            logs += prior.sigma_df / 2 * (np.log(ratio) + 1 - ratio)
        return logs
