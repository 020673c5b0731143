"""The estimates of some averages, from which any linear combination follows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import interpolate, sparse

from boxdiag.core.arrays import TINY, Array, batches, norms
from boxdiag.core.conjugate.contrasts import Contrasts
from boxdiag.core.structure.retransformation import Inverse, Smearing
from boxdiag.marginal.linear_mean import LinearMean
from boxdiag.marginal.plan import Average
from boxdiag.marginal.population import Scenario

_ESTIMABLE = 1e-6  # the relative error that a numerical slope may have


class Quantities(NamedTuple):
    """Some estimates. `pvalue` is two-sided, for zero, and at least `resolution`."""

    mean: Array
    sd: Array
    pvalue: Array
    quantile: Callable[[float], Array]
    resolution: float = 0.0


class Estimates(Protocol):
    """Some averages, with their uncertainty."""

    def combine(self, matrix: Array) -> Quantities:
        """Estimate the combinations in the rows of `matrix`; NaN if they cannot be."""


@dataclass(frozen=True, eq=False)
class Linearised:
    """Averages with their gradients, for the delta method; exact on the fit's scale.

    Attributes
    ----------
    excess : array
        The averages, less what their gradients give.
    rows, dummies : arrays
        The gradients in the coefficients, and in any fixed effects.
    roots : array
        A root of any further covariance, from not knowing the errors' distribution.
    """

    model: LinearMean
    excess: Array
    rows: Array
    dummies: Array
    roots: Array

    @classmethod
    def of(
        cls,
        model: LinearMean,
        averages: Iterable[Average],
        inverse: Inverse | None = None,
    ) -> Self:
        if inverse:
            smeared = partial(cls._smeared, model, model.smearing(inverse))
            parts = [smeared(*x) for x in averages]
        else:
            parts = [cls._linear(model, *x) for x in averages]
        return cls(model, *map(np.concatenate, zip(*parts, strict=True)))

    @staticmethod
    def _linear(
        model: LinearMean, scenario: Scenario, weights: sparse.csc_array
    ) -> tuple[Array, ...]:
        rows = scenario.sums(weights)
        excess, none = np.zeros(len(rows)), rows[:, :0]
        if scenario.dummies is None:
            return excess, rows, none, none
        dummies = (weights @ scenario.dummies.T).toarray()
        return excess, rows, dummies, none

    @classmethod
    def _smeared(
        cls,
        model: LinearMean,
        smearing: Smearing,
        scenario: Scenario,
        weights: sparse.csc_array,
    ) -> tuple[Array, ...]:
        locations = model.locations(scenario)
        spline = smearing.responses(locations)
        basis = interpolate.BSpline.design_matrix(locations, spline.t, spline.k)
        responses = (sparse.csr_array(weights) @ basis) @ spline.c
        steepened = weights.copy()
        steepened.data *= smearing.mean(spline)(locations, 1)
        _, rows, dummies, _ = cls._linear(model, scenario, steepened)
        slopes, roots = smearing.sampling_error(responses)
        # A higher intercept lowers the residuals, and so leaves the average alone.
        slopes -= steepened.sum(axis=1)
        rows, dummies = (
            x + np.outer(slopes, centre)
            for x, centre in zip((rows, dummies), model.centre, strict=True)
        )
        excess = responses @ smearing.probs - model.value(rows, dummies)
        return excess, rows, dummies, roots

    def combine(self, matrix: Array) -> Quantities:
        model, fit = self.model, self.model.regression
        rows, values = matrix @ self.rows, matrix @ self.excess
        added = np.zeros(len(rows))
        for part in batches(len(rows), self.roots.shape[1] + self.dummies.shape[1]):
            dummies = matrix[part] @ self.dummies
            values[part] += model.value(rows[part], dummies)
            added[part] = norms(matrix[part] @ self.roots) ** 2
            if fit.absorbed:
                levels = sparse.csc_array(dummies.T)
                rows[part] = fit.within_rows(rows[part], levels)
                added[part] += model.added_variance(rows[part], levels)
        return widened(model, values, rows, added)


def widened(model: LinearMean, values: Array, rows: Array, added: Array) -> Quantities:
    """Centre the rows' contrasts on these values, and add to their variances."""
    estimable = model.estimable
    values = np.where(estimable.is_estimable(rows, _ESTIMABLE), values, np.nan)
    is_blank = np.isnan(values) | ~(rows @ estimable.to_params).any(axis=1)
    rows = np.where(is_blank[:, None], estimable.coordinates[0], rows)  # a stand-in
    plain = model.contrasts(rows, np.zeros(len(rows)))
    sds = np.maximum(plain.sd, TINY)
    ratios = np.sqrt(np.maximum(~is_blank + added / sds / sds, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        tested = plain.mean - values / ratios
    is_testable = np.isfinite(tested)
    pvalue = model.contrasts(rows, np.where(is_testable, tested, 0)).pvalue
    return Quantities(
        values,
        plain.sd * ratios + 0 * values,
        np.where(is_testable, pvalue, np.nan),
        partial(_widened_quantile, plain, values, ratios),
        model.resolution,
    )


def _widened_quantile(
    plain: Contrasts, values: Array, ratios: Array, probability: float
) -> Array:
    return values + ratios * (plain.quantile(probability) - plain.mean)
