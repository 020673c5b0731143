"""The default's predictions: its own regression, with the error model's errors."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft

from boxdiag.core.arrays import Array, fixed_rng, norms
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.covariance.cov_types import t_ratio
from boxdiag.core.covariance.long_run import LongRunCovariance
from boxdiag.estimation.fitted import FittedModel
from boxdiag.estimation.model.density import ErrorModel
from boxdiag.estimation.model.discrepancy import Data, Discrepancy
from boxdiag.estimation.model.effects import Effects
from boxdiag.estimation.model.fixed_effects import FixedEffects
from boxdiag.estimation.model.parameters import State
from boxdiag.estimation.model.terms import SparseTerm
from boxdiag.estimation.posterior.draws import LIKELY, Draws, paired_count
from boxdiag.estimation.posterior.monte_carlo import antithetic
from boxdiag.estimation.projection.estimator import PROBABILITY_ERROR, Projection

_FEWEST_STATES = 1000  # for the quantiles of a mean; a shorter run's are repeated
_LEAST_WEIGHT = 1e-4  # so that a level whose rows are all outliers still has an effect
_EXTRA_DF = 4  # beyond a level's rows; chosen so that 95% intervals cover 94% to 96%
_VARIANCE_STATES = 20  # from which to measure the variance function's average


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresEffects(ErrorModel):
    """An error model whose fixed effects are fitted as the default's coefficients are.

    Any random effects are then fitted to what those leave, by the model itself.

    Attributes
    ----------
    kept : (n,) array
        Each row's weight in the default's fit.
    residual_sd : float
        Of that fit.
    """

    kept: Array
    residual_sd: float

    def take(self, rows: Array | slice, links: bool = True) -> Self:
        return replace(super().take(rows, links), kept=self.kept[rows])

    def standardised(self, state: State) -> tuple[Data, Array]:
        data, effects = self.data(state), self._least_squares(state)
        # However small its weight, a gross residual would move its level's effect.
        counted = data.resid * self.kept / self.kept.clip(_LEAST_WEIGHT)
        scores = effects.solver.forward(counted * self._scales)
        values = effects.solver.backward(scores + state.effects) * self._is_fixed
        data = data._replace(resid=data.resid - effects.expand(values))
        if self._is_fixed.all():
            return data, values
        effects = self._only(fixed=False).effects(state, data)
        scores = self.centres(state, data, effects) + state.effects
        random = effects.solver.backward(scores) * ~self._is_fixed
        return data._replace(resid=data.resid - effects.expand(random)), values + random

    def scores_of(self, state: State, errors: Array) -> Array:
        """The change in the effects' scores from adding these standardised errors."""
        return self._least_squares(state).solver.forward(errors)

    @cached_property
    def _is_fixed(self) -> Array:
        kinds = [isinstance(term, FixedEffects) for term in self.terms]
        return np.repeat(kinds, [term.size for term in self.terms])

    @cached_property
    def _scales(self) -> Array:
        return np.sqrt(self.kept.clip(_LEAST_WEIGHT)) / self.residual_sd

    def _least_squares(self, state: State) -> Effects:
        scales = np.broadcast_to(self._scales, (len(state), self.nobs))
        model = self._only(fixed=True)
        return Effects(model, state, scales, np.ones(1), lambda x: x, lambda: None)

    def _only(self, fixed: bool) -> Self:
        """The model in which only the fixed effects, or only the random ones, act."""

        def muted(x: Discrepancy) -> Discrepancy:
            if isinstance(x, SparseTerm) and isinstance(x, FixedEffects) != fixed:
                return replace(x, loadings=0 * x.loadings)
            return x

        return self.mapped(muted)


def with_outliers_imputed(fitted: FittedModel, kept: Array) -> Conjugate:
    """Refit with the outliers moved to robust fitted values in the valid range."""
    pilot = fitted.draws.model.pilot
    regression = pilot.base.regression
    y, roots = regression.response, regression.root_weights
    valid, fits = y[kept > LIKELY], y - pilot.unit * pilot.observed_resid / roots
    response = kept * y + (1 - kept) * fits.clip(valid.min(), valid.max())
    refitted = regression.refit(np.ones(len(y), dtype=bool), response, roots)
    return Conjugate.of(refitted, pilot.base.prior)


def centred_draws(projection: Projection, fitted: FittedModel, kept: Array) -> Draws:
    """Centre the model's draws on the default's fit, with the spread of its rows."""
    model, prob_valid = fitted.draws.model, 1 - fitted.posterior.prob_bad
    mean, _ = projection.estimates.measured_from(model.pilot.scale)
    draws = fitted.draws.moved(mean, np.eye(model.rank))
    # Near a random walk, the model's own fit can be anywhere, and shows no misfit.
    own, roots = fitted.draws.mean, np.sqrt(prob_valid)
    if not model.correlation:
        draws = replace(draws, displacement=mean - own)
    if not fitted.imputation and np.allclose(kept, prob_valid, atol=PROBABILITY_ERROR):
        return draws
    if model.correlation:
        own = np.linalg.lstsq(model.basis * roots[:, None], model.resid * roots)[0]
    # The model's sigma may be that of a latent response, or count the outliers.
    recorded = replace(model, resid=model.pilot.observed_resid)
    spread = _rms_residual(recorded, mean, kept)
    modelled = _rms_residual(model, own, prob_valid)
    draws.states.theta[:, model.rank] += np.log(spread / modelled)
    return replace(draws, model=recorded)


def predictive_draws(projection: Projection, centred: Draws, kept: Array) -> Draws:
    """Draw the coefficients from the sandwich, and any fixed effects likewise."""
    model, rng = centred.model, fixed_rng()
    ratio = projection.estimates.measured_from(model.pilot.scale)[1]
    sigma, root = ratio * projection.sigma, ratio * _interval_root(projection)
    fewest = min(_FEWEST_STATES // 2, paired_count(model.n_effects))
    pairs = max(fewest, len(centred.states) // 2)
    states = centred.states[np.arange(2 * pairs) % len(centred.states)]
    noise = antithetic(rng.standard_normal((pairs, model.rank)))
    states.theta[:, : model.rank] = centred.mean + noise @ root.T
    if model.pilot.base.regression.absorbed:
        shared = {field.name: getattr(model, field.name) for field in fields(model)}
        model = LeastSquaresEffects(**shared, kept=kept, residual_sd=sigma)
        if projection.effects:
            coefficients = projection.mean + noise @ root.T / ratio
            drawn = projection.effects.draw(coefficients, rng) / projection.sigma
            states.effects[:] = _scores_of_effects(model, states, drawn, kept)
        else:
            resid = _residuals(model, centred.mean, kept) / sigma
            noise = rng.standard_normal((pairs, model.n_effects))
            noise *= _score_sds(model, resid, kept)
            if projection.structure.series:
                noise += _serial_scores(projection, model, states[::2], rng)
            states.effects[:] = antithetic(noise)
    draws = replace(centred, model=model, states=states).with_covariance(root @ root.T)
    if projection.structure.is_whitened:
        return draws
    # Near a random walk, most of the model's variance is in the level of each series,
    # and the regression has fitted that already.
    most = sigma / _rms_relative_sd(centred, kept)
    # Only in a panel do random effects explain a part of the residuals' variance.
    least = 0.0 if projection.structure.groupings else most
    return replace(draws, sigma_limits=(least, most))


def _scores_of_effects(
    model: LeastSquaresEffects, states: State, effects: Array, kept: Array
) -> Array:
    """The scores that add these effects, which are over sigma and in their basis."""
    absorbed, roots = (
        model.pilot.base.regression.absorbed,
        kept.clip(_LEAST_WEIGHT) ** 0.5,
    )
    assert absorbed
    return np.vstack(
        [
            model.scores_of(
                states[x], absorbed.expand(absorbed.effects(effects[x])) * roots
            )
            for x in model.batches(len(states))
        ]
    )


def _serial_scores(
    projection: Projection,
    model: LeastSquaresEffects,
    states: State,
    rng: np.random.Generator,
) -> Array:
    """Draw what serial correlation adds to the effects' scores, from its spectrum."""
    rows, series = projection.covariance.rows, projection.structure.series
    assert series
    long_run = LongRunCovariance.of(rows.in_time_order(projection.structure))
    amplitudes = long_run.excess_amplitudes(model.nobs)
    positions, scores = np.argsort(series.order), []
    for some in (states[batch] for batch in model.batches(len(states))):
        waves = rng.standard_normal((len(some), model.nobs)) * amplitudes
        scores.append(
            model.scores_of(some, fft.idct(waves, norm="ortho")[:, positions])
        )
    return np.vstack(scores)


def _score_sds(model: ErrorModel, resid: Array, kept: Array) -> Array:
    """The SD of each effect's score, from its own residuals and one typical one.

    It is widened so that normal draws give the 95% interval of a t distribution.
    """

    def of_levels(groups: Array) -> Array:
        counts = np.bincount(groups, kept).clip(1)
        sds = np.sqrt((np.bincount(groups, resid**2) + 1) / counts)
        return sds * t_ratio(counts + _EXTRA_DF)

    return np.concatenate(
        [
            of_levels(x.groups) if isinstance(x, FixedEffects) else np.ones(x.size)
            for x in model.terms
        ]
    )


def _interval_root(projection: Projection) -> Array:
    """Axes along each of which normal draws give the 95% interval of its t."""
    covariance = projection.covariance.for_prediction
    values, axes = np.linalg.eigh(covariance.widest)
    df = covariance.df(np.linalg.solve(covariance.rows.root.T, axes).T)
    return covariance.rows.root @ axes * np.sqrt(values) * t_ratio(df)


def _rms_relative_sd(draws: Draws, kept: Array) -> float:
    """The root mean square of the rows' SDs over sigma."""
    model, states = draws.model, draws.states[:_VARIANCE_STATES]
    ratios = np.exp(model.data(states).log_sd) / model.sigma(states)[:, None]
    return float(np.sqrt(np.mean(ratios**2 * kept) / kept.mean()))


def _residuals(model: ErrorModel, mean: Array, weights: Array) -> Array:
    """Residuals times the roots of these weights, which also fit any fixed effects."""
    resid = np.where(weights > 0, model.resid - model.basis @ mean, 0)
    if absorbed := model.pilot.base.regression.absorbed:
        absorbed, roots = absorbed.reweighted(weights)
        return absorbed.residuals_of(resid * roots)
    return resid * np.sqrt(weights)


def _rms_residual(model: ErrorModel, mean: Array, weights: Array) -> Array:
    return norms(_residuals(model, mean, weights)) / np.sqrt(weights.sum())
