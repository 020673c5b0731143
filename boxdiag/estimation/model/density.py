"""The error model: a regression with several discrepancies, and its log posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array, batches
from boxdiag.estimation.model.constraints import OutlierConstraints
from boxdiag.estimation.model.correlation import Whitened
from boxdiag.estimation.model.discrepancy import Data
from boxdiag.estimation.model.distributions import Distributions
from boxdiag.estimation.model.errors import Errors, MixingVariables
from boxdiag.estimation.model.parameters import Parameters, State

_TEMPORARIES = 6  # arrays with one number a row, that a density has in use at once


@dataclass(frozen=True, eq=False, kw_only=True)
class ErrorModel(Parameters):
    """The base fit and its discrepancies, in the pilot's unit.

    With z the weighted response after any power, row t has the error::

        (z[t] - x[t]'beta - Gaussian terms[t]) / (sigma sd[t])

    and `Errors` has their joint density. The priors on beta and sigma are the fit's.
    """

    basis: Array
    resid: Array
    rounding: Array  # each row's variance from that; see `Pilot.rounding`

    def take(self, rows: Array | slice, links: bool = True) -> Self:
        """The same model, with the same coordinates, for some of the rows.

        Without `links`, it serves only for states whose rows are independent.
        """
        taken = self.mapped(lambda x: x.take(rows) if links or not x.links_rows else x)
        rounding = self.rounding[rows] if len(self.rounding) else self.rounding
        basis, resid = self.basis[rows], self.resid[rows]
        return replace(taken, basis=basis, resid=resid, rounding=rounding)

    @property
    def nobs(self) -> int:
        return len(self.resid)

    @property
    def has_outliers_alone(self) -> bool:
        return self.discrepancies == [self.outliers]

    @cached_property
    def leverage(self) -> Array:
        return np.vecdot(self.basis, self.basis)

    def batches(self, count: int) -> Iterator[slice]:
        """Split so many states into batches that stay in the processor's cache."""
        return batches(count, _TEMPORARIES * self.nobs)

    def data(self, state: State) -> Data:
        """The residuals and their SDs, before any group's effect is taken off."""
        resid = state.theta[:, : self.rank] @ self.basis.T
        np.subtract(self.resid, resid, out=resid)
        if self.signs:
            resid += state.flipped * self.signs.changes
        data = Data(resid, state.theta[:, self.rank, None])
        for block in self.blocks:
            x, on = block.of(state)
            if on.any():
                data = block.discrepancy.apply(data, x, on)
        return data

    def whiten(
        self, state: State, errors: Array, is_outlier: Array | None = None
    ) -> Whitened:
        """Remove the serial correlation, from the rows that are not outliers."""
        x = self._of_correlation(state)
        if not (self.correlation and x.any()):
            return Whitened(errors)
        if is_outlier is None or not is_outlier.any():
            return self.correlation.whiten(x, errors)
        return self.correlation.whiten_without(x, errors, is_outlier)

    def valid_errors(self, state: State) -> Distributions:
        """The distribution of a valid row's whitened error."""
        if not (distribution := self.distribution):
            return Distributions([])
        return distribution.given(*self.variables(distribution, state))

    def errors(self, state: State) -> Iterator[tuple[Array | slice, Errors]]:
        """Split the states by whether they have outliers, and serial correlation."""
        x = self._of_correlation(state)
        kinds = self.has(self.outliers, state) * (1 + x.any(axis=1))
        for kind in (distinct := sorted(set(kinds.tolist()))):
            some = np.flatnonzero(kinds == kind) if len(distinct) > 1 else np.s_[:]
            states, outliers = state[some], None
            if self.outliers and kind:
                outliers = self.outliers.given(*self.variables(self.outliers, states))
            correlation = self.correlation if x[some].any() else None
            valid = self.valid_errors(states)
            yield some, Errors(valid, outliers, correlation, x[some])

    def effect_scales(self, state: State, data: Data) -> tuple[Array, Array, Array]:
        """The states that have effects, and their means and SDs if errors are normal.

        Standardised by these, the effects hardly depend on the other parameters.
        """
        term, some = self.grouped, np.flatnonzero(self.has(self.grouped, state))
        if not (term and len(some)):
            return some, np.empty(0), np.empty(0)
        state, scale, trusted = state[some], np.exp(-data.log_sd[some]), term.trusted
        errors, loadings = (
            self.whiten(state, x * scale).values
            for x in (data.resid[some], term.loadings)
        )
        if self.correlation and self._of_correlation(state).any():
            trusted = trusted & trusted[self.correlation.previous]
        loadings = loadings * trusted
        variances = 1 / (term.sums(loadings**2) + self.effects_sd(state) ** -2)
        return some, term.sums(loadings * errors) * variances, np.sqrt(variances)

    def standardised(self, state: State) -> tuple[Data, Array]:
        """The data with the groups' effects taken off, and those effects."""
        data, effects = self.data(state), np.zeros(state.effects.shape)
        some, centre, spread = self.effect_scales(state, data)
        if self.grouped and len(some):
            effects[some] = centre + spread * state.effects[some]
            data.resid[:] -= self.grouped.expand(effects)
        return data, effects

    @cached_property
    def small_groups(self) -> OutlierConstraints | None:
        """The sets of rows that decide a coefficient, if some rows can be outliers."""
        if not self.outliers:
            return None
        return OutlierConstraints.of(self.pilot.base, self.outliers.most)

    @property
    def constraints(self) -> OutlierConstraints | None:
        """The limits on which rows are outliers, unless kappa limits how far they are.

        The density sums over all labels, so it is for a sampler to keep to these.
        """
        return self.small_groups if self.outliers and not self.outliers.kappa else None

    def labels(
        self, state: State, errors: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Give each row's probability of being an outlier, and mark a draw of them."""
        probs, is_outlier = np.empty(errors.shape), np.empty(errors.shape, dtype=bool)
        for some, density in self.errors(state):
            probs[some], is_outlier[some] = density.labels(errors[some], rng)
        if self.outliers:
            probs[:, self.outliers.trusted] = 0
        return probs, is_outlier

    def draw_outliers(self, state: State, rng: np.random.Generator) -> Array:
        """Mark a draw of the outliers in each state, whatever the constraints say."""
        with np.errstate(all="ignore"):
            return self.labels(state, self.standardised(state)[0].errors, rng)[1]

    def mixing(
        self,
        state: State,
        errors: Array,
        rng: np.random.Generator,
        before: Array | None = None,
    ) -> MixingVariables:
        """Draw the rows' labels and scales, in every state.

        Where the constraints refuse the labels, any that it had `before` are kept.
        """
        probs, is_outlier = self.labels(state, errors, rng)
        if self.constraints and before is not None:
            refused = ~self.constraints.allow(is_outlier)
            probs[refused] += 1.0 * before[refused] - is_outlier[refused]
            is_outlier[refused] = before[refused]
        drawn = np.empty((3, *errors.shape))
        whitened = self.whiten(state, errors, is_outlier).values
        for some, density in self.errors(state):
            labelled = whitened[some], errors[some], probs[some], is_outlier[some]
            drawn[:, some] = density.draw(*labelled, rng)
        return MixingVariables(drawn[0], drawn[1], probs, drawn[2], is_outlier)

    def log_terms(self, state: State, leverage: Array | float = 0.0) -> Array:
        """The log posterior, less the discrepancies' priors, as a sum over columns.

        Those are the rows, the groups, and the prior on the coefficients and sigma.
        With the rows' `leverage`, its mode is nearly that of the restricted likelihood.
        """
        data = self.data(state)
        terms = np.empty((len(state), self.nobs + state.effects.shape[1] + 1))
        rows, groups = terms[:, : self.nobs], terms[:, self.nobs : -1]
        groups[:] = -0.5 * state.effects**2  # which they keep to while they do nothing
        some, centre, spread = self.effect_scales(state, data)
        if self.grouped and len(some):
            effects = centre + spread * state.effects[some]
            data.resid[some] -= self.grouped.expand(effects)
            sd = self.effects_sd(state)[some]
            groups[some] = np.log(spread / sd) - 0.5 * (effects / sd) ** 2
        errors = np.multiply(data.resid, np.exp(-data.log_sd), out=data.resid)
        for states, density in self.errors(state):
            rows[states] = density.log_densities(errors[states])
        rows += self.log_factors(state, data, leverage)
        terms[:, -1] = self.log_base_prior(state.theta)
        return terms

    def log_factors(self, state: State, data: Data, leverage: Array | float) -> Array:
        """All that each row adds to the log posterior, but for its error's density."""
        logs = data.log_sd * (leverage - 1)
        if len(self.rounding):  # or tied rows could have an SD of zero
            logs = logs - self.rounding * np.exp(-2 * data.log_sd) / 2
        if self.signs:
            share = self.signs.share(self.variables(self.signs, state)[0])[:, None]
            logs = logs + np.where(state.flipped, np.log(share), np.log1p(-share))
        return np.broadcast_to(logs, data.resid.shape)

    def log_posterior(self, state: State) -> Array:
        """The log posterior density; minus infinity where it cannot be computed."""
        logs = self.log_prob(state.on) + self.log_prior(state)
        with np.errstate(all="ignore"):
            for batch in self.batches(len(state)):
                logs[batch] += self.log_terms(state[batch]).sum(axis=1)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def _of_correlation(self, state: State) -> Array:
        if not self.correlation:
            return state.theta[:, :0]
        return self.variables(self.correlation, state)[0]
