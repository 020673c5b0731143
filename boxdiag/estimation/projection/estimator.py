"""The default's estimator: the user's own fit, over the rows that are not outliers.

Each row is weighted by its probability of not being an outlier. Nothing else in the
error model moves the estimates, but a single series may be fitted by GLS.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special, stats

from boxdiag.core.arrays import Array, norms
from boxdiag.core.covariance.cov_types import t_ratio
from boxdiag.core.covariance.links import LagPairs
from boxdiag.core.structure.time_order import TimeOrder
from boxdiag.core.validation import Refusal, interval_tails
from boxdiag.estimation.exact.grid.conditional import NodePosterior
from boxdiag.estimation.exact.grid.serial import Autoregression, with_effects
from boxdiag.estimation.fit.modes.derivatives import differences
from boxdiag.estimation.model.correlations.ar1 import largest_phi
from boxdiag.estimation.model.correlations.lags import Lags
from boxdiag.estimation.model.departures import DEPARTURES
from boxdiag.estimation.model.exact_fit import exact_without
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.posterior.draws import LIKELY, Draws
from boxdiag.estimation.posterior.estimates import Estimates, Scale
from boxdiag.estimation.posterior.mixture import GaussianMixture
from boxdiag.estimation.posterior.monte_carlo import (
    MonteCarloError,
    antithetic,
    even_midpoints,
)
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.projection.covariance import RobustCovariance, spatial_estimates
from boxdiag.estimation.projection.gls_effects import GLSEffects
from boxdiag.estimation.projection.second_component import SecondComponent
from boxdiag.estimation.projection.structure import Structure
from boxdiag.estimation.projection.whitened_rows import WhitenedRows

_NODES = 32  # quantiles that stand for the posterior of phi
_LAG_NODES, _LAG_DF = 64, 6  # quasi-random draws of an autoregression, from this t
_LAG_WORK = 10**5  # numbers in the data, beyond which its first estimate serves
_STEP = 0.01  # for second differences
_MIXING_NODES = 1000  # quantiles of the chi-square that makes a normal draw a t
AS_IF_NORMAL = 1e12  # degrees of freedom
_CONSTANT_REACH = -5, 5  # in logs, beyond the least and the greatest variance
PROBABILITY_ERROR = 0.02  # at least, in a row's probability of one half
_MOST_ERROR = 0.15  # that this may cause in an estimate, in SDs, without a warning
_EXACT = 1e-10  # of the error model's SD, below which a residual is rounding error
_LEAST_DF = 3  # that the rows which count must leave, for sigma to have a mean


@dataclass(frozen=True, eq=False)
class Projection:
    """Estimates and their covariance, on a `scale` that suits the rows that count.

    Attributes
    ----------
    mean : (rank,) array
    sigma : float
        The SD of the errors.
    effects : GLSEffects or None
        Any absorbed effects, if the series is whitened.
    """

    scale: Scale
    mean: Array
    covariance: RobustCovariance
    structure: Structure
    sigma: float
    effects: GLSEffects | None

    @classmethod
    def of(
        cls,
        draws: Draws,
        request: Request,
        kept: Array,
        structure: Structure | None = None,
    ) -> Self:
        """Fit by least squares, weighting each row by its probability `kept`."""
        fit = _WeightedFit(draws, kept)
        structure = structure or Structure.of(draws.model, request, fit.errors, kept)
        mean, rows, dependence = fit.mean, fit.rows, request.dependence
        sigma, effects = rows.sigma, None
        spatial = partial(spatial_estimates, draws=draws, ratio=fit.ratio)
        if structure.groupings:
            sds = _relative_sds(draws, fit.errors, kept)
            covariance = RobustCovariance.clustered(
                rows, structure, dependence, sds, spatial(rows)
            )
        elif (series := structure.series) and structure.is_whitened:
            lags = draws.model.correlation
            found = (
                fit.with_lags(lags) if isinstance(lags, Lags) else fit.with_ar1(series)
            )
            mean, sigma, cov, effects, rows = found
            covariance = RobustCovariance.whitened(rows, structure, cov, spatial(rows))
        else:
            covariance = RobustCovariance.by_row(
                rows, structure, dependence, spatial(rows)
            )
        return cls(fit.scale, mean, covariance, structure, sigma, effects)

    @cached_property
    def estimates(self) -> Estimates:
        return Estimates.normal(self.scale, self.mean, self.covariance.root)

    @cached_property
    def df(self) -> pd.Series:
        """The degrees of freedom of each coefficient's t distribution."""
        fit, values = self.scale.fit, np.zeros(len(self.scale.origin))
        values[~fit.redundant] = self.covariance.df(fit.loadings)
        return fit.by_name(values)

    @property
    def sd(self) -> pd.Series:
        """The SDs of the normal distributions that have the same 95% intervals."""
        return self.estimates.bse * t_ratio(self.df)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        bse, tails = self.estimates.bse, enumerate(interval_tails(alpha))
        ends = {i: special.stdtrit(self.df, tail) * bse for i, tail in tails}
        return pd.DataFrame(ends).add(self.estimates.params.to_numpy(), axis=0)

    def posterior(self, modelled: Posterior, second: SecondComponent) -> Posterior:
        """Build the default's posterior, with the error that its weights bring."""
        rows, loadings = self.covariance.rows, self.scale.fit.loadings
        contrasts, sds = loadings @ rows.root, norms(loadings @ self.covariance.root)
        of_probs = max(PROBABILITY_ERROR, modelled.error.of_probs)
        errors = of_probs * rows.label_sensitivity(contrasts)
        largest = float(np.max(errors / sds))
        # A gross residual makes the sandwich very sensitive to a small weight.
        changes = second.relative_errors(modelled.error.of_probs)[rows.links.later]
        variances = changes * (1 - rows.weights) * rows.errors**2
        added = contrasts @ rows.covariance(variances)
        of_sds = max(largest, np.max(np.vecdot(added, contrasts) / sds**2)) / 2
        limits = _MOST_ERROR, np.inf, modelled.error.limits[-1]
        error = MonteCarloError(errors, largest, of_sds, limits=limits)
        mixture = GaussianMixture.normal(np.array([self.sigma]), self.covariance.root)
        return replace(
            modelled,
            estimates=self.estimates,
            mixture=mixture,
            prob_bad=1 - second.weights,
            weights=second.weights,
            error=replace(error, of_probs=modelled.error.of_probs),
        )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the coefficients and sigma, in the data's units."""
        axes = self.scale.unit * self.scale.fit.to_params @ self.covariance.root
        shifts = rng.standard_normal((size, axes.shape[1])) @ axes.T
        shares = rng.random((size, 1))
        df = np.r_[self.df.fillna(1), self.covariance.rows.df]
        grid = even_midpoints(_MIXING_NODES)[:, None]
        df = df.clip(max=AS_IF_NORMAL)
        ratios = np.sqrt(df / special.chdtri(df, grid))
        ratios = ratios[(shares[:, 0] * _MIXING_NODES).astype(int)]
        draws = self.estimates.params.to_numpy() + shifts * ratios[:, :-1]
        if self.scale.fit.sigma.is_known:
            ratios[:, -1] = 1
        return draws, self.scale.unit * self.sigma * ratios[:, -1]


class _GLS(NamedTuple):
    """A fit that is averaged over the autoregression's posterior."""

    mean: Array
    sigma: float
    cov: Array
    effects: GLSEffects | None
    rows: WhitenedRows


class _WeightedFit:
    """Least squares with the fit's prior, measured from the error model's first fit.

    The fit's own residuals would have lost their digits to any gross error.
    """

    def __init__(self, draws: Draws, kept: Array) -> None:
        pilot = draws.model.pilot
        base, resid = pilot.base, np.where(kept > 0, pilot.observed_resid, 0)
        ratio = float(np.hypot(norms(resid * np.sqrt(kept / len(kept))), 1))
        self.ratio, self.scale = ratio, replace(pilot.scale, unit=ratio * pilot.unit)
        lost = min(np.sum(1 - kept), base.sigma.df - _LEAST_DF)
        prior = replace(base.prior, extra_df=base.prior.extra_df - lost)
        self._fit = replace(base, radius=self.scale.unit, prior=prior)
        columns = np.column_stack([base.basis, resid / ratio])
        self._prior_resid = -base.prior_basis @ pilot.coefficients / ratio

        self._kept = kept
        self._links = LagPairs.independent(kept)
        absorbed = base.regression.absorbed
        if absorbed:
            absorbed, roots = absorbed.reweighted(kept)
            columns = absorbed.residuals_of(columns.T * roots).T / roots[:, None]
        self._columns = columns
        self.mean, rows = self._whitened(columns, self._links, 0)
        self.rows = (
            replace(rows, absorbed=absorbed, effects_leverage=absorbed.leverage)
            if absorbed
            else rows
        )
        self.errors = columns @ np.r_[-self.mean, 1]
        # A tied response was imputed, which hid this from the search for a plane.
        if not base.sigma.prior_df and np.abs(kept * self.errors).max() < _EXACT:
            raise Refusal(exact_without(base.regression.labels[kept < LIKELY]))

    def with_ar1(self, series: TimeOrder) -> _GLS:
        """Fit by GLS, for AR(1) errors."""
        links = LagPairs.in_series(series, self._kept)
        columns = with_effects(self._fit, self._columns)
        family = self._family(columns, links)
        phis, weights = _posterior_of_phi(family, series)
        fits = [*map(family.at, phis)]
        _, rows = self._whitened(columns, links, float(weights @ phis), family)
        return self._averaged(fits, map(family.effects_at, phis), weights, rows)

    def with_lags(self, lags: Lags) -> _GLS:
        """Fit by GLS, for an autoregression of higher order."""
        columns = with_effects(self._fit, self._columns)
        # Valid rows that were set apart for their size would bias least squares.
        lags = replace(lags, is_suspect=lags.is_suspect & (self._kept < LIKELY))

        def whitened(x: Array) -> tuple[Array, float]:
            values, log_sd = lags.whiten(x[None], columns.T[:, None])
            return values[:, 0].T, self._kept @ log_sd[0]

        def fitted(x: Array) -> NodePosterior:
            values, log_det = whitened(x)
            node = self._family(values, self._links).at(0)
            return node._replace(log_weight=node.log_weight - log_det - x @ x / 2)

        nodes, logs = lags.start[None], np.zeros(1)
        if columns.size < _LAG_WORK:
            nodes, logs = _importance_nodes(lambda x: fitted(x).log_weight, lags.start)
        fits = [*map(fitted, nodes)]
        weights = special.softmax([x.log_weight for x in fits] - logs)
        rows = self._whitened(whitened(weights @ nodes)[0], self._links, 0)[1]
        effects = (
            self._family(whitened(x)[0], self._links).effects_at(0) for x in nodes
        )
        return self._averaged(fits, effects, weights, rows)

    def _averaged(
        self,
        fits: list[NodePosterior],
        conditionals: Iterable[tuple[Array, Array]],
        weights: Array,
        rows: WhitenedRows,
    ) -> _GLS:
        """Pool the fits at several nodes. Only absorbed effects need `conditionals`."""
        means = np.array([x.weights @ x.shifts for x in fits])
        mean, variances = weights @ means, [x.weights @ x.sigmas**2 for x in fits]
        cov = np.tensordot(weights, [x.within for x in fits], 1)
        cov += (means - mean).T * weights @ (means - mean)
        effects = None
        if self.rows.absorbed:
            effects = GLSEffects.averaged(conditionals, fits, weights)
        return _GLS(mean, float(np.sqrt(weights @ variances)), cov, effects, rows)

    def _family(self, columns: Array, links: LagPairs) -> Autoregression:
        return Autoregression(self._fit, links, columns, self._prior_resid)

    def _whitened(
        self,
        columns: Array,
        links: LagPairs,
        phi: float,
        family: Autoregression | None = None,
    ) -> tuple[Array, WhitenedRows]:
        node = (family or self._family(columns, links)).at(phi)
        effects, rows = np.hsplit(links.whiten(columns, phi), [-self._fit.rank - 1])
        if effects.size:
            effects = linalg.orth(effects)
            rows -= effects @ (effects.T @ rows)
        mean, sigma = node.weights @ node.shifts, np.sqrt(node.weights @ node.sigmas**2)
        root, rows = node.axes * np.sqrt(node.weights @ node.sds**2), rows / sigma
        resid = rows @ np.r_[-mean, 1]
        others = (
            float(sigma),
            self._fit.sigma.is_known,
            None,
            np.vecdot(effects, effects),
        )
        return mean, WhitenedRows(rows[:, :-1] @ root, resid, links, root, *others)


def _posterior_of_phi(family: Autoregression, series: TimeOrder) -> tuple[Array, Array]:
    """Discretise the posterior of phi. The first value is its point mass at zero."""
    shares = np.full(_NODES, 1 / _NODES)
    log_odds = special.logit(DEPARTURES["ar1"].prior) + family.log_bayes_factor
    limit, present = largest_phi(len(series.order)), special.expit(log_odds)
    phis = family.posterior.quantiles(even_midpoints(_NODES)).clip(-limit, limit)
    return np.r_[0, phis], np.r_[1 - present, present * shares]


def _importance_nodes(
    log_density: Callable[[Array], float], start: Array
) -> tuple[Array, Array]:
    """Draw from a t about the mode, and give each draw's log density under that."""
    mode = optimize.minimize(lambda x: -log_density(x), start, tol=0.1).x
    steps = _STEP * np.eye(len(mode))
    second = differences(
        lambda xs: np.array([log_density(mode + x) for x in xs]), steps
    )[1]
    precisions, axes = np.linalg.eigh(-second / _STEP**2)
    cube = stats.qmc.Sobol(len(mode), rng=0).random(_LAG_NODES // 2)
    scores = antithetic(special.stdtrit(_LAG_DF, cube))
    nodes = mode + scores / np.sqrt(precisions.clip(1)) @ axes.T
    return nodes, stats.t.logpdf(scores, _LAG_DF).sum(axis=1)


def _relative_sds(draws: Draws, errors: Array, kept: Array) -> Array:
    """Each row's SD, from the model's variance function plus the likeliest constant.

    That function is of the model's own errors. Where it is small, these `errors` are
    mostly what the two fits differ by.
    """
    model, states = draws.model, draws.states
    variances = np.ones(model.nobs)
    if model.variance:
        mean = model.variables(model.variance, states)[0].mean(axis=0, keepdims=True)
        variances = np.exp(2 * model.variance.log_sds(mean)[0])

    def misfit(log_constant: float) -> float:
        totals = variances + np.exp(log_constant)
        return kept @ np.log(totals) + kept.sum() * np.log(kept @ (errors**2 / totals))

    ends = np.log([variances.min(), variances.max()]) + _CONSTANT_REACH
    return np.sqrt(variances + np.exp(optimize.minimize_scalar(misfit, bounds=ends).x))
