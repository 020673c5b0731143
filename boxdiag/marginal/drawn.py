"""Averages from posterior draws, where a linear contrast cannot give them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from boxdiag.core.arrays import Array, batches, fixed_rng, sample_rows
from boxdiag.marginal.estimates import Linearised, Quantities
from boxdiag.marginal.linear_mean import LinearMean
from boxdiag.marginal.plan import Average
from boxdiag.marginal.population import Scenario

_DRAWS, _SAMPLED_ROWS = 2000, 250  # whose product sets the work in each scenario
_FEW_DRAWS = 8  # with which all the rows correct that sample's averages
# Takes a scenario, some of its rows and a count to that many draws of their means.
MeanDraws = Callable[[Scenario, Array, int], Array]


@dataclass(frozen=True, eq=False)
class Drawn:
    """Posterior draws of the averages, as for a mean that has a power or a curve."""

    linear: Linearised
    draws: Array

    @classmethod
    def of(
        cls, model: LinearMean, averages: Iterable[Average], draw: MeanDraws
    ) -> Self:
        """Draw for a sample of the rows, and correct that with a few draws of all."""
        parts, draws = [], []
        for scenario, weights in averages:
            parts.append(Linearised.of(model, [Average(scenario, weights)]))
            rows, sampled = _sample(weights)
            draws.append(sampled @ draw(scenario, rows, _DRAWS).T)
            if len(rows) < weights.shape[1]:
                draws[-1] -= (
                    sampled @ draw(scenario, rows, _FEW_DRAWS).mean(axis=0)[:, None]
                )
                for part in batches(weights.shape[1], _FEW_DRAWS):
                    every = np.arange(*part.indices(weights.shape[1]))
                    means = draw(scenario, every, _FEW_DRAWS).mean(axis=0)
                    draws[-1] += weights[:, part] @ means[:, None]
        stacked = zip(
            *((x.excess, x.rows, x.dummies, x.roots) for x in parts), strict=True
        )
        return cls(
            Linearised(model, *map(np.concatenate, stacked)), np.concatenate(draws)
        )

    def combine(self, matrix: Array) -> Quantities:
        draws = matrix @ self.draws + 0 * self.linear.combine(matrix).mean[:, None]
        tails = np.minimum((draws <= 0).mean(axis=1), (draws >= 0).mean(axis=1))
        return Quantities(
            draws.mean(axis=1),
            draws.std(axis=1),
            np.minimum(2 * tails, 1) + 0 * draws[:, 0],
            partial(np.quantile, draws, axis=1),
            2 / draws.shape[1],
        )


@dataclass(frozen=True, eq=False)
class WithDrawnEffects:
    """Linear averages, drawn wherever absorbed effects do not cancel from them.

    Under serial correlation, an effect's own residuals do not show its error.

    Attributes
    ----------
    coordinates : callable
        Gives draws of the fitted mean, a row for each, as in `Regression.raw`.
    """

    linear: Linearised
    coordinates: Callable[[], Array]

    def combine(self, matrix: Array) -> Quantities:
        dummies = sparse.csc_array((matrix @ self.linear.dummies).T)
        is_involved = self.linear.model.involves_effects(dummies).any()
        return (self._drawn if is_involved else self.linear).combine(matrix)

    @cached_property
    def _drawn(self) -> Drawn:
        linear, fit = self.linear, self.linear.model.regression
        rows = fit.within_rows(linear.rows, sparse.csc_array(linear.dummies.T))
        gradients = np.hstack([rows @ fit.to_params, linear.dummies])
        draws = gradients @ self.coordinates().T + linear.excess[:, None]
        noise = fixed_rng().standard_normal((linear.roots.shape[1], draws.shape[1]))
        return Drawn(linear, draws + linear.roots @ noise)


def _sample(weights: sparse.csc_array) -> tuple[Array, sparse.csc_array]:
    """Choose some rows of each group, and scale their weights up to stand for all."""
    count, n = weights.shape
    order = sample_rows(n, n)
    order = order[np.argsort(weights.indices[order], kind="stable")]
    sizes = np.bincount(weights.indices)
    most = max(_SAMPLED_ROWS // count, _SAMPLED_ROWS // 10)
    ranks = np.arange(n) - np.repeat(sizes.cumsum() - sizes, sizes)
    rows = np.sort(order[ranks < most])
    ratios = sparse.diags_array(sizes / np.minimum(sizes, most))
    return rows, sparse.csc_array(ratios @ weights[:, rows])
