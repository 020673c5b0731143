"""A composed model with a factor of many levels, as a small one with groups.

The factor's coefficients become groups' levels with a flat prior, which every engine
eliminates at a cost that is linear in their number. They are put back at the end.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array, batches, matrix_power
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.prior import PriorRows
from boxdiag.core.linalg.factor import Factor
from boxdiag.core.linalg.solve import solve
from boxdiag.estimation.fit.conditional import Conditional, linear_places
from boxdiag.estimation.model.correlations.ar1 import Serial
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Data, Switch
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.random_intercept import Cluster
from boxdiag.estimation.model.signs import Sign
from boxdiag.estimation.model.stacked import Stacked
from boxdiag.estimation.posterior.draws import Joint, paired_count
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import Members
from boxdiag.estimation.posterior.monte_carlo import with_opposites
from boxdiag.estimation.posterior.posterior import Posterior

_FLAT = 1e5  # the levels' prior SD, in the pilot's sigmas
_STATES = 2.5e6, 100, 1000  # times rows, that give the levels' laws; fewest and most
_BURN_IN, _SWEEPS = 12, 4  # Gibbs sweeps that are discarded, and that are kept
_SIGMAS, _SEED = 10, 0  # members


@dataclass(frozen=True, eq=False)
class _Levels(Cluster):
    """It comes first, while the log SD is still log sigma."""

    @property
    def switches(self) -> list[Switch]:
        return [Switch("levels", width=0)]

    def apply(self, data: Data, x: Array, on: Array) -> Data:
        return data._replace(between=_FLAT * np.exp(-data.log_sd.ravel()))

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {}


@dataclass(frozen=True, eq=False)
class _Given(Stacked):
    """The linear unknowns' normal law in each state, with the levels' noise apart."""

    mean: Array
    root: Array
    variances: Array

    @classmethod
    def of(cls, model: ErrorModel, state: State, fit: Conditional) -> Self:
        mean = state.theta[:, linear_places(model)] + fit.step
        own = np.s_[-model.rank :]
        levels = fit.levels - (fit.step[:, None] @ fit.slopes)[:, 0]
        root = np.concatenate([fit.root[:, own], -fit.slopes.mT @ fit.root], axis=1)
        return cls(np.hstack([mean[:, own], levels]), root, fit.variances)


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The `small` model, and how its unknowns give the coefficients of the `whole`."""

    whole: ErrorModel
    small: ErrorModel
    rotation: Array

    @classmethod
    def of(cls, model: ErrorModel) -> Self | None:
        """None if there is no such factor, or its levels would not be independent."""
        base, serial = model.pilot.base, model.find(Serial)
        factor = base.regression.factor
        if (
            not factor
            or len(base.prior_basis)
            or model.find(Cluster)
            or model.find(Sign)
        ):
            return None
        places = factor.codes - (factor.loadings == 0)
        if serial and np.any(places != places[serial.previous]):
            return None
        k = factor.within.shape[1]
        within = _within(base, factor)
        rotation = np.hstack([base.basis.T @ within.basis, factor.rotation[:, k:]])
        starts = [(shift @ rotation[:, :k], x) for shift, x in model.pilot.starts]
        pilot = replace(
            model.pilot, base=within, coefficients=np.zeros(k), starts=starts
        )

        trusted = model.pilot.trusts(model.resid)
        trusted |= (
            np.bincount(factor.codes, trusted * factor.loadings)[factor.codes] == 0
        )
        labels = pd.RangeIndex(model.rank - k)
        parts = [
            x.in_basis(within.basis) if x is serial else x for x in model.discrepancies
        ]
        levels = _Levels(1.0, labels, factor.codes, factor.loadings, trusted)
        own = pilot, (levels, *parts), within.basis, model.resid, model.rounding
        return cls(model, ErrorModel(*own), rotation)

    def restored(self, posterior: Posterior) -> Posterior:
        """The whole model's posterior, from the small one's."""
        assert posterior.joint
        rng, joint = np.random.default_rng(_SEED), posterior.joint
        count = int(np.clip(_STATES[0] / self.small.nobs, *_STATES[1:]))
        # A normal approximation's levels have yet to find their other modes.
        burn_in = _BURN_IN if posterior.method == "large-sample" else 0
        starts = joint.states[: 2 * count // _SWEEPS : 2]
        states, given = self._given(starts, burn_in, rng)
        k, weights = self.small.rank, np.full(len(states), 1 / len(states))
        # The other coefficients' mean is known from far more draws.
        given.mean[:, :k] += joint.mean - given.mean[:, :k].mean(axis=0)

        of_levels = self.rotation[:, k:]
        loadings = self.whole.pilot.base.loadings @ self.rotation
        variances = given.variances @ loadings[:, k:].T ** 2
        roots = given.root.mT.reshape(-1, len(self.rotation))
        variances += np.sum(
            (roots @ loadings.T).reshape(len(states), -1, len(loadings)) ** 2, 1
        )
        within = self.rotation @ (roots.T @ roots / len(states)) @ self.rotation.T
        within += of_levels * (weights @ given.variances) @ of_levels.T
        shifts, scale = given.mean @ self.rotation.T, self.whole.pilot.scale
        estimates = Estimates.of(scale, weights, shifts, variances, within, np.inf)

        sigmas = np.exp(states.theta[:, k])
        members = Members.normal(
            np.quantile(sigmas, (np.arange(_SIGMAS) + 0.5) / _SIGMAS),
            matrix_power(estimates.cov, 0.5),
        )
        means = np.std(given.mean @ loadings.T, axis=0) / np.sqrt(len(starts))
        largest = np.max(means / np.sqrt(weights @ variances + len(starts) * means**2))
        error = replace(
            posterior.error,
            means=means,
            of_means=max(largest, posterior.error.of_means),
        )
        joint = self._joint(joint, states, given, estimates, rng)
        return replace(
            posterior, estimates=estimates, members=members, error=error, joint=joint
        )

    def _given(
        self, states: State, burn_in: int, rng: np.random.Generator
    ) -> tuple[State, _Given]:
        model, parts, ends = self.small, [], []
        for batch in batches(len(states), model.nobs * (model.rank + 2)):
            state = states[batch]
            for sweep in range(-burn_in, _SWEEPS):
                data, errors, _ = model.standardised(state)
                normals = model.normals(state, errors, data.phi, rng)
                fit = Conditional.of(model, state, normals)
                if sweep >= 0:
                    parts.append(_Given.of(model, state, fit))
                    ends.append(state)
                state = fit.draw(model, state, rng)
        order = rng.permutation(len(states) * _SWEEPS)
        return State.joined(ends)[order], _Given.joined(parts)[order]

    def _joint(
        self,
        joint: Joint,
        states: State,
        given: _Given,
        estimates: Estimates,
        rng: np.random.Generator,
    ) -> Joint:
        """Opposite pairs of fresh coefficients, about each state's means."""
        k, rank = self.small.rank, self.whole.rank
        chosen = np.resize(np.arange(len(states)), paired_count(rank))
        own = given[chosen]
        noise = np.vecdot(own.root, rng.standard_normal(own.root[:, :1].shape))
        noise[:, k:] += np.sqrt(own.variances) * rng.standard_normal(
            own.variances.shape
        )
        shifts = own.mean.repeat(2, axis=0) + with_opposites(noise)
        states = states[chosen.repeat(2)]
        theta = np.hstack([shifts @ self.rotation.T, states.theta[:, k:]])
        states = State(theta, states.on[:, 1:], states.flipped * 0.0, states.flipped)

        whole = Joint(
            self.whole, states, estimates.mean, joint.on[:, 1:], joint.chances
        )
        if not self.whole.find(Serial):
            return whole
        which = np.unique(states.on, axis=0, return_inverse=True)[1]
        usual = which.ravel() == np.bincount(which.ravel()).argmax()
        centre = states[usual][:1].at(np.median(theta[usual], axis=0)[None])
        centre.theta[0, :rank] = estimates.mean
        directions = np.pad(estimates.cov, ((0, 0), (0, theta.shape[1] - rank)))
        return replace(whole, tangent=(centre, directions))


def _within(base: Conjugate, factor: Factor) -> Conjugate:
    """A stand-in for the fit, whose design is what the dummies leave."""
    fit, k = base.regression, factor.within.shape[1]
    design = factor.within / fit.root_weights[:, None]
    solution = solve(design, fit.response, fit.root_weights**2)
    own = replace(fit, **vars(solution), names=pd.RangeIndex(k), terms=())
    prior = replace(
        PriorRows.flat(k), sigma=base.prior.sigma, sigma_df=base.prior.sigma_df
    )
    return Conjugate.of(own, prior)
