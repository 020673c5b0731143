"""What marginal effects need of a fit or a posterior whose mean is linear."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import Array, batches, group_dummies, norms
from boxdiag.core.conjugate.contrasts import Contrasts
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.solve import Coefficients
from boxdiag.core.structure.retransformation import Inverse, Smearing
from boxdiag.marginal.population import Scenario

_LIKELY_VALID = 0.5  # the probability above which a residual is smeared
_NEGLIGIBLE = 1e-5  # times the SD of a mean, in the fixed effects' part of a contrast


@dataclass(frozen=True, eq=False)
class LinearMean:
    """A fit or a posterior whose mean is linear in its coefficients.

    Attributes
    ----------
    params : (p,) array
        With zero for a column that was left out.
    contrasts : callable
        Its own inference for some rows times the coefficients, tested against values.
    validity : (n,) array
        Each row's probability of not being an outlier.
    sandwich : callable or None
        Gives the variances of the estimates that have these columns of loadings on the
        whitened responses. It serves only for the part of absorbed effects.
    coordinates : array or None
        The mean as in `Regression.raw`, if absorbed effects are not least squares'.
    """

    regression: Regression
    params: Array
    estimable: Coefficients
    contrasts: Callable[[Array, Array], Contrasts]
    validity: Array
    resolution: float = 0.0
    sandwich: Callable[["LinearMean", Array], Array] | None = None
    coordinates: Array | None = None

    @cached_property
    def _within(self) -> Array:
        """The whitened residuals, once any fixed effects are fitted to all the rows."""
        fit = self.regression
        shift = fit.coordinates @ (fit.params - self.params)
        return fit.radius * fit.direction + fit.basis @ shift

    @cached_property
    def _correction(self) -> Array:
        """The change in the fixed effects; by default, from fitting the valid rows."""
        fit, absorbed = self.regression, self.regression.absorbed
        assert absorbed
        if self.coordinates is not None:
            effects = (self.coordinates - fit.raw_design @ self.params)[fit.rank :]
            return effects - fit.effects_at(self.params)
        if self.validity.min() == 1:
            return 0 * absorbed.lengths
        valid, roots = absorbed.reweighted(self.validity)
        return valid.effects_of(self._within * roots) / valid.lengths * absorbed.lengths

    @cached_property
    def effects(self) -> Array:
        """The absorbed dummies' coefficients."""
        return self.regression.effects_at(self.params) + self._correction

    @cached_property
    def resid(self) -> Array:
        fit, resid = self.regression, self._within
        if fit.absorbed:
            resid = resid - fit.absorbed.expand(self._correction)
        return resid / fit.root_weights

    @cached_property
    def sigma(self) -> float:
        fit = self.regression
        df = max(self.validity.sum() - fit.full_rank, 1)
        whitened = self.resid * fit.root_weights * np.sqrt(self.validity / df)
        return float(norms(whitened))

    def involves_effects(self, dummies: sparse.csc_array) -> Array:
        """Mark the contrasts from which the fixed effects do not cancel."""
        fit = self.regression
        assert fit.absorbed
        return fit.absorbed.leverage_at(dummies) > _NEGLIGIBLE**2 / fit.nobs

    def added_variance(self, rows: Array, dummies: sparse.csc_array) -> Array:
        """What the fixed effects add to these contrasts' variances within them."""
        fit = self.regression
        assert fit.absorbed
        added = self.sigma**2 * fit.absorbed.leverage_at(dummies)
        if not self.sandwich:
            return added
        (involved,) = np.nonzero(self.involves_effects(dummies))
        for part in (involved[x] for x in batches(len(involved), fit.nobs)):
            within = fit.basis @ (rows[part] @ fit.to_params).T
            coordinates = fit.absorbed.coordinates_from(dummies[:, part].T.toarray())
            levels = fit.absorbed.expand(fit.absorbed.effects(coordinates)).T
            added[part] = self.sandwich(self, within + levels) - self.sandwich(
                self, within
            )
        return added

    def locations(self, scenario: Scenario) -> Array:
        """Each row's mean, on the scale of the fit."""
        fitted = scenario.times(self.params)
        return (
            fitted
            if scenario.dummies is None
            else fitted + self.effects @ scenario.dummies
        )

    def value(self, rows: Array, dummies: Array) -> Array:
        """The estimates of some rows of the design, with any absorbed dummies."""
        return rows @ self.params + (dummies @ self.effects if dummies.size else 0)

    def smearing(self, inverse: Inverse) -> Smearing:
        # A row of leverage one has no residual, and a likely outlier would dominate.
        weights = (
            self.validity
            * (self.validity > _LIKELY_VALID)
            * (self.regression.leverage < 1)
        )
        self.regression.require_df(2, 'scale="response"')
        return Smearing.of(inverse, self.resid, weights)

    @cached_property
    def centre(self) -> tuple[Array, Array]:
        """The mean of the valid rows of the design, and of any absorbed dummies."""
        fit, shares = self.regression, self.validity / self.validity.sum()
        weights = shares / fit.root_weights
        row = weights @ fit.basis @ fit.raw_design[: fit.rank]
        if not fit.absorbed:
            return row, np.empty(0)
        dummies = fit.absorbed.dummies_with() @ shares
        return row + dummies @ fit.raw_design[fit.rank :], dummies


def cluster_variances(codes: Array, model: LinearMean, loadings: Array) -> Array:
    """A `LinearMean.sandwich` for these clusters, never below the classical variance.

    That floor is for clusters whose own levels are absorbed, which hides their error.
    """
    fit = model.regression
    resid = model.resid * fit.root_weights * model.validity
    sums = group_dummies(codes, resid * np.sqrt(fit.nobs / fit.df_resid)) @ loadings
    classical = model.sigma**2 * np.sum(loadings**2, axis=0)
    return np.maximum(np.sum(sums**2, axis=0), classical)
