"""Coefficients averaged over one parameter of discrepancy (Box's 5.1)."""

from typing import ClassVar, Protocol

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.quadrature import Parameter
from boxdiag.estimation.exact.grid.conditional import Conditional
from boxdiag.estimation.posterior.estimates import Estimates, Scale
from boxdiag.estimation.posterior.mixture import Members, member_count
from boxdiag.estimation.posterior.monte_carlo import (
    MonteCarloError,
    midpoints,
    resample,
)
from boxdiag.estimation.posterior.posterior import Posterior

_NEGLIGIBLE = 1e-18  # a component's weight
_SEED = 0  # for the members, since nothing else here is random


class Family(Protocol):
    """Models that differ in one parameter, which is `null` in the one fitted."""

    name: ClassVar[str]
    log_prior: ClassVar[float]  # the parameter's flat density; NaN if it is improper
    scale: Scale

    @property
    def null(self) -> float: ...

    def valid(self, value: object) -> float: ...

    def at(self, value: float) -> Conditional: ...

    def posterior(self) -> Parameter: ...

    def lost(self, posterior: Parameter) -> Array:
        """In columns, the changes in the coefficients whose variance is infinite."""


def log_bayes_factor(family: Family, parameter: Parameter) -> float:
    """The marginal likelihood is the likelihood times the prior over the posterior."""
    best = parameter.nodes[parameter.weights.argmax()]
    log_ratio = family.at(best).log_weight - family.at(family.null).log_weight
    return log_ratio + family.log_prior - float(np.log(parameter.density(best)))


def integrate(family: Family) -> Posterior:
    """Sum ``p(beta | y) = integral of p(beta | value, y) p(value | y)`` over nodes."""
    fit, parameter = family.scale.fit, family.posterior()
    counts = parameter.weights > _NEGLIGIBLE
    nodes, masses = parameter.nodes[counts], parameter.weights[counts]
    fits = [family.at(value) for value in nodes]
    parts, within = [], np.zeros((fit.rank, fit.rank))
    for i, (mass, x) in enumerate(zip(masses, fits, strict=True)):
        weights = mass * x.weights
        columns = weights, x.sigmas, x.shifts, x.sds, x.variances(fit.loadings)
        some = np.flatnonzero(weights > _NEGLIGIBLE)
        parts.append((np.full(len(some), i), *(column[some] for column in columns)))
        within += mass * x.within
    node, weights, sigmas, shifts, sds, variances = map(
        np.concatenate, zip(*parts, strict=True)
    )
    df = fit.mixture.df
    estimates = Estimates.of(family.scale, weights, shifts, variances, within, df)

    shifts -= estimates.mean
    count, rng = member_count(fit), np.random.default_rng(_SEED)
    chosen, weights = resample(weights, shifts @ fit.loadings.T, variances, count, rng)
    ratios = np.ones(count)
    if np.isfinite(df):  # a t is a normal with a drawn sigma
        ratios = np.sqrt(fit.sigma.quantile(1, midpoints(weights)) / fit.sigma.mean(1))
    roots = np.array([fits[i].axes for i in node[chosen]])
    roots *= (sds[chosen] * ratios[:, None])[:, None]
    values = {family.name: nodes[node[chosen]]}

    return Posterior(
        estimates=estimates,
        parameters={family.name: parameter},
        members=Members(
            weights, sigmas[chosen] * ratios, shifts[chosen], roots, values
        ),
        prob_bad=np.zeros(fit.nobs),
        weights=np.ones(fit.nobs),
        log_bayes_factor=log_bayes_factor(family, parameter),
        error=MonteCarloError(),
        method="quadrature",
    )
