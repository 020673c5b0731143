"""A regression with several discrepancies at once, and its posterior density."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.model.constraints import Guards
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.discrepancy import Data, Discrepancy
from boxdiag.estimation.model.distributions import Laws, Shape
from boxdiag.estimation.model.errors import Errors, Normals
from boxdiag.estimation.model.outliers import BadRows
from boxdiag.estimation.model.parameters import State, Unknowns
from boxdiag.estimation.model.pilot import Pilot
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.model.signs import Sign

_TEMPORARIES = 6  # arrays with one number a row, that a density has in use at once


@dataclass(frozen=True, eq=False)
class ErrorModel(Unknowns):
    """The base fit and its discrepancies, in the pilot's unit.

    With z the weighted response after any power, row t has the error::

        (z[t] - x[t]'beta - curve[t] - level[group of t]) / (sigma sd[t])

    and `Errors` has the law of those. The priors on beta and sigma are the base fit's.
    """

    basis: Array
    resid: Array
    rounding: Array  # each row's variance from that; see `Pilot.rounding`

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
    def has_normal_errors(self) -> bool:
        return not (self.find(Shape) or self.find(BadRows))

    @property
    def has_outliers_alone(self) -> bool:
        return len(self.discrepancies) == 1 and bool(self.find(BadRows))

    @cached_property
    def leverage(self) -> Array:
        return np.vecdot(self.basis, self.basis)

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
        has_bad = (
            self.own(bad, state)[1].any(axis=1) if bad else np.zeros(len(phi), int)
        )
        kinds = has_bad * (1 + (phi != 0))
        for kind in (distinct := sorted(set(kinds.tolist()))):
            some = np.flatnonzero(kinds == kind) if len(distinct) > 1 else np.s_[:]
            own = state[some]
            laws = shape.laws(*self.own(shape, own)) if shape else Laws([])
            of_bad = bad.law(*self.own(bad, own)) if bad and kind else None
            serial = self.find(Serial) if phi[some].any() else None
            yield some, Errors(laws, of_bad, serial, phi[some])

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

    @cached_property
    def small_groups(self) -> Guards | None:
        """The sets of rows that decide a coefficient, if some rows can be outliers."""
        bad = self.find(BadRows)
        return Guards.of(self.pilot.base, bad.most) if bad else None

    @property
    def guards(self) -> Guards | None:
        """The limits on which rows are outliers, unless kappa limits how far they are.

        The density sums over all labels, so it is for a sampler to keep to these.
        """
        bad = self.find(BadRows)
        return self.small_groups if bad and not bad.kappa else None

    def labels(
        self, state: State, errors: Array, phi: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Each row's probability of being an outlier, and a draw of which are."""
        chance, is_bad = np.empty(errors.shape), np.empty(errors.shape, dtype=bool)
        for some, law in self.errors(state, phi):
            chance[some], is_bad[some] = law.labels(errors[some], rng)
        if bad := self.find(BadRows):
            chance[:, bad.alone] = 0
        return chance, is_bad

    def draw_outliers(self, state: State, rng: np.random.Generator) -> Array:
        """Mark a draw of the outliers in each state, whatever the guards say."""
        with np.errstate(all="ignore"):
            data, errors, _ = self.standardised(state)
            return self.labels(state, errors, data.phi, rng)[1]

    def allows(self, state: State, rng: np.random.Generator) -> Array:
        """Whether the guards allow such a draw."""
        if not self.guards:
            return np.ones(len(state), dtype=bool)
        drawn = (self.draw_outliers(state[x], rng) for x in self.batches(len(state)))
        return np.concatenate([*map(self.guards.allow, drawn)])

    def normals(
        self,
        state: State,
        errors: Array,
        phi: Array,
        rng: np.random.Generator,
        before: Array | None = None,
    ) -> Normals:
        """Draw the rows' labels and mixing variables, in every state.

        Where the guards refuse the labels, any that it had `before` are kept.
        """
        chance, is_bad = self.labels(state, errors, phi, rng)
        if self.guards and before is not None:
            refused = ~self.guards.allow(is_bad)
            chance[refused] += 1.0 * before[refused] - is_bad[refused]
            is_bad[refused] = before[refused]
        own = np.empty((4, *errors.shape))
        for some, law in self.errors(state, phi):
            own[:, some] = law.draw(errors[some], chance[some], is_bad[some], rng)[1:-1]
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
