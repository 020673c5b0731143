"""Absorbs a factor of many levels, so that its coefficients become fixed effects.

The effects have a flat prior, and every algorithm eliminates them at a cost that is
linear in their number. They are restored as coefficients at the end.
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
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Indicator
from boxdiag.estimation.model.parameters import Stacked, State
from boxdiag.estimation.model.terms import GroupedTerm
from boxdiag.estimation.posterior.draws import Draws, paired_count
from boxdiag.estimation.posterior.estimates import Estimates
from boxdiag.estimation.posterior.mixture import GaussianMixture
from boxdiag.estimation.posterior.monte_carlo import antithetic
from boxdiag.estimation.posterior.posterior import Posterior

_FLAT = 1e5  # the effects' prior SD, in the pilot's sigmas
_STATES = 2.5e6, 100, 1000  # states times rows; the fewest and the most states
_BURN_IN, _SWEEPS = 12, 4  # Gibbs sweeps that are discarded, and that are kept
_SIGMAS = 10  # quantiles of sigma, one for each mixture component
_SEED = 0


@dataclass(frozen=True, eq=False)
class FixedEffects(GroupedTerm):
    """A factor's coefficients, as a term that is always on and has no penalty."""

    @property
    def indicators(self) -> list[Indicator]:
        return [Indicator("effects", width=0)]

    def prior_sd(self, x: Array, on: Array, sigma: Array) -> Array:
        return np.full((len(x), 1), _FLAT)

    def sizes(self, x: Array, on: Array, sigma: Array) -> dict[str, Array]:
        return {}


@dataclass(frozen=True, eq=False)
class _LinearPosterior(Stacked):
    """The linear parameters' normal posterior, with the effects' variances apart."""

    mean: Array
    root: Array
    variances: Array

    @classmethod
    def of(cls, model: ErrorModel, state: State, fit: Conditional) -> Self:
        mean = state.theta[:, linear_places(model)] + fit.step
        beta = np.s_[-model.rank :]
        effects = fit.mean_effects(fit.step)
        root = np.concatenate([fit.root[:, beta], -fit.slopes.mT @ fit.root], axis=1)
        return cls(np.hstack([mean[:, beta], effects]), root, fit.variances)


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The `small` model, and the map from its parameters to those of the `whole`."""

    whole: ErrorModel
    small: ErrorModel
    rotation: Array

    @classmethod
    def of(cls, model: ErrorModel) -> Self | None:
        """Absorb the factor; None if it has none, or its effects would be dependent."""
        base, correlation = model.pilot.base, model.correlation
        factor = base.regression.factor
        if not factor or len(base.prior_basis) or model.grouped or model.signs:
            return None
        places = factor.codes - (factor.loadings == 0)
        if correlation and np.any(places != places[correlation.previous]):
            return None
        k = factor.within.shape[1]
        within = _within(base, factor)
        rotation = np.hstack([base.basis.T @ within.basis, factor.rotation[:, k:]])
        starts = [(shift @ rotation[:, :k], x) for shift, x in model.pilot.starts]
        origin = np.zeros(k)
        pilot = replace(model.pilot, base=within, coefficients=origin, starts=starts)

        trusted = model.pilot.trusts(model.resid)
        trusted_weights = np.bincount(factor.codes, trusted * factor.loadings)
        trusted |= trusted_weights[factor.codes] == 0
        labels = pd.RangeIndex(model.rank - k)
        small = replace(
            model,
            pilot=pilot,
            basis=within.basis,
            grouped=FixedEffects(1.0, labels, factor.codes, factor.loadings, trusted),
            correlation=correlation and correlation.for_design(within.basis),
        )
        return cls(model, small, rotation)

    def restored(self, posterior: Posterior) -> Posterior:
        """Recover the whole model's posterior from the small one's."""
        rng, draws = np.random.default_rng(_SEED), posterior.draws
        count = int(np.clip(_STATES[0] / self.small.nobs, *_STATES[1:]))
        # A normal approximation's effects have yet to find their other modes.
        burn_in = _BURN_IN if posterior.method == "large-sample" else 0
        starts = draws.states[: 2 * count // _SWEEPS : 2]
        states, linear = self._gibbs_sweeps(starts, burn_in, rng)
        k, weights = self.small.rank, np.full(len(states), 1 / len(states))
        # The other coefficients' mean is known from far more draws.
        linear.mean[:, :k] += draws.mean - linear.mean[:, :k].mean(axis=0)

        effect_axes = self.rotation[:, k:]
        loadings = self.whole.pilot.base.loadings @ self.rotation
        variances = linear.variances @ loadings[:, k:].T ** 2
        roots = linear.root.mT.reshape(-1, len(self.rotation))
        projected = (roots @ loadings.T).reshape(len(states), -1, len(loadings))
        variances += np.sum(projected**2, axis=1)
        within = self.rotation @ (roots.T @ roots / len(states)) @ self.rotation.T
        within += effect_axes * (weights @ linear.variances) @ effect_axes.T
        shifts, scale = linear.mean @ self.rotation.T, self.whole.pilot.scale
        estimates = Estimates.of(scale, weights, shifts, variances, within, np.inf)

        probs = (np.arange(_SIGMAS) + 0.5) / _SIGMAS
        sigmas = np.quantile(self.small.sigma(states), probs)
        mixture = GaussianMixture.normal(sigmas, matrix_power(estimates.cov, 0.5))
        means = np.std(linear.mean @ loadings.T, axis=0) / np.sqrt(len(starts))
        largest = np.max(means / np.sqrt(weights @ variances + len(starts) * means**2))
        largest = max(largest, posterior.error.of_means)
        error = replace(posterior.error, means=means, of_means=largest)
        draws = self._draws(draws, states, linear, estimates, rng)
        return replace(
            posterior, estimates=estimates, mixture=mixture, error=error, draws=draws
        )

    def _gibbs_sweeps(
        self, states: State, burn_in: int, rng: np.random.Generator
    ) -> tuple[State, _LinearPosterior]:
        model, parts, ends = self.small, [], []
        for batch in batches(len(states), model.nobs * (model.rank + 2)):
            state = states[batch]
            for sweep in range(-burn_in, _SWEEPS):
                mixing = model.mixing(state, model.standardised(state)[0].errors, rng)
                fit = Conditional.of(model, state, mixing)
                if sweep >= 0:
                    parts.append(_LinearPosterior.of(model, state, fit))
                    ends.append(state)
                state = fit.draw(model, state, rng)
        order = rng.permutation(len(states) * _SWEEPS)
        return State.joined(ends)[order], _LinearPosterior.joined(parts)[order]

    def _draws(
        self,
        draws: Draws,
        states: State,
        linear: _LinearPosterior,
        estimates: Estimates,
        rng: np.random.Generator,
    ) -> Draws:
        """Draw antithetic pairs of coefficients about each state's means."""
        k, rank = self.small.rank, self.whole.rank
        chosen = np.resize(np.arange(len(states)), paired_count(rank))
        linear = linear[chosen]
        noise = np.vecdot(linear.root, rng.standard_normal(linear.root[:, :1].shape))
        scores = rng.standard_normal(linear.variances.shape)
        noise[:, k:] += np.sqrt(linear.variances) * scores
        shifts = linear.mean.repeat(2, axis=0) + antithetic(noise)
        states = states[chosen.repeat(2)]
        theta = np.hstack([shifts @ self.rotation.T, states.theta[:, k:]])
        kept = self.small.faults != "effects"
        states = State(theta, states.on[:, kept], states.flipped * 0.0, states.flipped)

        on = draws.on[:, kept]
        whole = Draws(self.whole, states, estimates.mean, on, draws.probs)
        if not self.whole.correlation:
            return whole
        which = np.unique(states.on, axis=0, return_inverse=True)[1]
        usual = which.ravel() == np.bincount(which.ravel()).argmax()
        centre = states[usual][:1].at(np.median(theta[usual], axis=0)[None])
        centre.theta[0, :rank] = estimates.mean
        directions = np.pad(estimates.cov, ((0, 0), (0, theta.shape[1] - rank)))
        return replace(whole, tangent=(centre, directions))


def _within(base: Conjugate, factor: Factor) -> Conjugate:
    """Build the within regression, whose design is orthogonal to the dummies."""
    fit, k = base.regression, factor.within.shape[1]
    design = factor.within / fit.root_weights[:, None]
    solution = solve(design, fit.response, fit.root_weights**2)
    regression = replace(fit, **vars(solution), names=pd.RangeIndex(k), terms=())
    flat = PriorRows.flat(k)
    prior = replace(flat, sigma=base.prior.sigma, sigma_df=base.prior.sigma_df)
    return Conjugate.of(regression, prior)
