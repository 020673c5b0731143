"""The default's estimator: the user's own fit, over the rows that are not outliers.

Each row is weighted by its probability of not being an outlier. Nothing else in the
error model moves the estimates, but a single series is whitened for AR(1) errors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from boxdiag.core.arrays import Array, norms
from boxdiag.core.covariance.cov_types import t_ratio
from boxdiag.core.covariance.links import Links
from boxdiag.core.structure.time_order import Neighbours
from boxdiag.core.validation import interval_tails
from boxdiag.estimation.exact.grid.averaging import log_bayes_factor
from boxdiag.estimation.exact.grid.serial import Autoregression
from boxdiag.estimation.fitted import Elaborated
from boxdiag.estimation.model.compose import CHANCES, Request
from boxdiag.estimation.model.correlations.ar1 import largest_phi
from boxdiag.estimation.posterior.draws import Joint
from boxdiag.estimation.posterior.estimates import Estimates, Scale
from boxdiag.estimation.posterior.mixture import Members
from boxdiag.estimation.posterior.monte_carlo import MonteCarloError, midpoints
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.projection.covariance import RobustCovariance, Whitened
from boxdiag.estimation.projection.structure import Structure

_NODES = 32  # quantiles that stand for the posterior of phi
_MIXING_NODES = 1000  # quantiles of the chi-square that makes a normal draw a t
_AS_IF_NORMAL = 1e12  # degrees of freedom
_STATES = 16  # of the error model, over which each row's log SD is averaged
_CONSTANT_REACH = -5, 5  # in logs, beyond the least and the greatest variance
_PROBABILITY_ERROR = 0.02  # from sampling, in a row's probability of one half
_MOST_ERROR = 0.15  # that this may cause in an estimate, in SDs, without a warning
_LEAST_DF = 3  # that the rows which count must leave, for sigma to have a mean


@dataclass(frozen=True, eq=False)
class Projection:
    """Estimates and their covariance, on a `scale` that suits the rows that count.

    Attributes
    ----------
    mean : (rank,) array
    sigma : float
        The SD of the errors.
    """

    scale: Scale
    mean: Array
    covariance: RobustCovariance
    structure: Structure
    sigma: float

    @classmethod
    def of(
        cls,
        joint: Joint,
        request: Request,
        kept: Array,
        structure: Structure | None = None,
    ) -> Self:
        """With each row counted with the probability `kept`."""
        fit = _WeightedFit(joint, kept)
        structure = structure or Structure.of(joint.model, request, fit.errors, kept)
        mean, rows, asked = fit.mean, fit.rows, request.dependence
        sigma = rows.sigma
        if structure.groupings:
            covariance = RobustCovariance.clustered(
                rows, structure, asked, _relative_sds(joint, fit.errors, kept)
            )
        elif structure.series and structure.is_whitened:
            mean, sigma, covariance = fit.generalised(structure.series)
        else:
            covariance = RobustCovariance.by_row(rows, structure.series, asked)
        return cls(fit.scale, mean, covariance, structure, sigma)

    @cached_property
    def estimates(self) -> Estimates:
        root = self.covariance.root
        variances = np.sum((self.scale.fit.loadings @ root) ** 2, axis=1)
        moments = self.mean[None], variances[None], root @ root.T
        return Estimates.of(self.scale, np.ones(1), *moments, np.inf)

    @cached_property
    def df(self) -> pd.Series:
        """Of each coefficient's t distribution."""
        fit, values = self.scale.fit, np.zeros(len(self.scale.origin))
        values[~fit.redundant] = self.covariance.df(fit.loadings)
        return fit.by_name(values)

    @property
    def sd(self) -> pd.Series:
        """Of the normal distributions that have the same 95% intervals."""
        return self.estimates.bse * t_ratio(self.df)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        own, tails = self.estimates, enumerate(interval_tails(alpha))
        ends = {i: special.stdtrit(self.df, tail) * own.bse for i, tail in tails}
        return pd.DataFrame(ends).add(own.params.to_numpy(), axis=0)

    def posterior(self, modelled: Posterior, prob_bad: Array) -> Posterior:
        """With these outlier probabilities, and the error that they bring."""
        rows, loadings = self.covariance.rows, self.scale.fit.loadings
        errors = _PROBABILITY_ERROR * rows.doubtful_pull(loadings @ rows.root)
        largest = float(np.max(errors / norms(loadings @ self.covariance.root)))
        limits = _MOST_ERROR, np.inf, modelled.error.limits[-1]
        error = MonteCarloError(errors, largest, largest / 2, limits=limits)
        return replace(
            modelled,
            estimates=self.estimates,
            members=Members.normal(np.array([self.sigma]), self.covariance.root),
            prob_bad=prob_bad,
            weights=1 - prob_bad,
            error=replace(error, of_chances=modelled.error.of_chances),
            joint=None,
        )

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the coefficients and sigma, in the data's units."""
        axes = self.scale.unit * self.scale.fit.to_params @ self.covariance.root
        shifts = rng.standard_normal((size, axes.shape[1])) @ axes.T
        shares = rng.random((size, 1))
        df = np.r_[self.df.fillna(1), self.covariance.rows.df]
        grid = midpoints(np.full(_MIXING_NODES, 1 / _MIXING_NODES))[:, None]
        df = df.clip(max=_AS_IF_NORMAL)
        ratios = np.sqrt(df / special.chdtri(df, grid))
        ratios = ratios[(shares[:, 0] * _MIXING_NODES).astype(int)]
        draws = self.estimates.params.to_numpy() + shifts * ratios[:, :-1]
        if self.scale.fit.sigma.is_known:
            ratios[:, -1] = 1
        return draws, self.scale.unit * self.sigma * ratios[:, -1]

    def predicting(self, answer: Elaborated, kept: Array) -> Joint:
        """The model's draws, with these coefficients, and the spread of these rows."""
        model, own = answer.joint.model, self.covariance
        ratio = self.scale.unit / model.pilot.unit
        values, axes = np.linalg.eigh(own.widest)
        root = ratio * own.rows.root @ axes * np.sqrt(values)
        # Normal draws along each axis then give the 95% interval of its t.
        df = own.df(np.linalg.solve(own.rows.root.T, axes).T)
        root *= t_ratio(df)
        apart = self.scale.origin - model.pilot.scale.origin
        mean = ratio * self.mean + self.scale.fit.coordinates @ apart / model.pilot.unit
        joint = answer.posterior.moved(mean, root @ root.T).joint
        assert joint
        if not answer.latent and np.array_equal(kept, 1 - answer.posterior.prob_bad):
            return joint
        # The model's sigma may be that of a latent response, or count the outliers.
        recorded = replace(model, resid=model.pilot.observed_resid)
        spread, modelled = (
            norms(np.sqrt(weights / weights.sum()) * (x.resid - x.basis @ mean))
            for x, mean, weights in [
                (recorded, joint.mean, kept),
                (model, answer.joint.mean, 1 - answer.posterior.prob_bad),
            ]
        )
        joint.states.theta[:, model.rank] += np.log(spread / modelled)
        return replace(joint, model=recorded)


class _WeightedFit:
    """Least squares with the fit's prior, measured from the error model's first fit.

    The fit's own residuals would have lost their digits to any wild value.
    """

    def __init__(self, joint: Joint, kept: Array) -> None:
        pilot = joint.model.pilot
        base, resid = pilot.base, np.where(kept > 0, pilot.observed_resid, 0)
        ratio = float(np.hypot(norms(resid * np.sqrt(kept / len(kept))), 1))
        self.scale = replace(pilot.scale, unit=ratio * pilot.unit)
        lost = min(np.sum(1 - kept), base.sigma.df - _LEAST_DF)
        prior = replace(base.prior, extra_df=base.prior.extra_df - lost)
        self._fit = replace(base, radius=self.scale.unit, prior=prior)
        self._columns = np.column_stack([base.basis, resid / ratio])
        self._prior_resid = -base.prior_basis @ pilot.coefficients / ratio

        self._kept, links = kept, Links.independent(kept)
        self.mean, self.rows = self._whitened(self._family(links), links, 0)
        self.errors = self._columns @ np.r_[-self.mean, 1]

    def generalised(self, series: Neighbours) -> tuple[Array, float, RobustCovariance]:
        """The estimates, sigma and the covariance, averaged over AR(1) errors."""
        links = Links.in_series(series, self._kept)
        phis, weights = _posterior_of_phi(family := self._family(links), series)
        fits = [family.at(phi) for phi in phis]
        means = np.array([x.weights @ x.shifts for x in fits])
        mean, variances = weights @ means, [x.weights @ x.sigmas**2 for x in fits]
        cov = np.tensordot(weights, [x.within for x in fits], 1)
        cov += (means - mean).T * weights @ (means - mean)
        rows = self._whitened(family, links, float(weights @ phis))[1]
        covariance = RobustCovariance.whitened(rows, series, cov)
        return mean, float(np.sqrt(weights @ variances)), covariance

    def _family(self, links: Links) -> Autoregression:
        return Autoregression(self._fit, links, self._columns, self._prior_resid)

    def _whitened(
        self, family: Autoregression, links: Links, phi: float
    ) -> tuple[Array, Whitened]:
        own, rows = family.at(phi), links.whiten(self._columns, phi)
        mean, sigma = own.weights @ own.shifts, np.sqrt(own.weights @ own.sigmas**2)
        root, rows = own.axes * np.sqrt(own.weights @ own.sds**2), rows / sigma
        resid = rows @ np.r_[-mean, 1]
        scale = float(sigma), self._fit.sigma.is_known
        return mean, Whitened(rows[:, :-1] @ root, resid, links, root, *scale)


def _posterior_of_phi(
    family: Autoregression, series: Neighbours
) -> tuple[Array, Array]:
    """Values and their probabilities. The first is zero, as in the error model."""
    parameter, shares = family.posterior(), np.full(_NODES, 1 / _NODES)
    log_odds = special.logit(CHANCES["ar1"]) + log_bayes_factor(family, parameter)
    limit, present = largest_phi(series), special.expit(log_odds)
    phis = parameter.quantiles(midpoints(shares)).clip(-limit, limit)
    return np.r_[0, phis], np.r_[1 - present, present * shares]


def _relative_sds(joint: Joint, errors: Array, kept: Array) -> Array:
    """Each row's, by the error model's variance function plus the likeliest constant.

    That function is of the model's own errors. Where it is small, these `errors` are
    mostly what the two fits differ by.
    """
    model, states = joint.model, joint.states[:_STATES]
    logs = sum(model.data(states[x]).log_sd.sum(axis=0) for x in model.batches(_STATES))
    variances = np.exp(2 * (logs - np.mean(logs)) / _STATES) * np.ones(model.nobs)

    def misfit(log_constant: float) -> float:
        totals = variances + np.exp(log_constant)
        return kept @ np.log(totals) + kept.sum() * np.log(kept @ (errors**2 / totals))

    ends = np.log([variances.min(), variances.max()]) + _CONSTANT_REACH
    return np.sqrt(variances + np.exp(optimize.minimize_scalar(misfit, bounds=ends).x))
