"""The default's sandwich covariance, and the degrees of freedom of each contrast.

Several covariances may apply, and along each axis the widest is kept. A 95% interval
is also as wide as that of each one by itself, on its own degrees of freedom.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg, special

from boxdiag.core.arrays import (
    TINY,
    Array,
    group_dummies,
    max_covariance,
    norms,
)
from boxdiag.core.covariance.cluster_robust import ClusterSandwich
from boxdiag.core.covariance.cov_types import Dependence, t_ratio
from boxdiag.core.covariance.long_run import (
    LongRunCovariance,
    omitted_trend,
)
from boxdiag.estimation.posterior.draws import Draws
from boxdiag.estimation.projection.structure import Structure
from boxdiag.estimation.projection.whitened_rows import WhitenedRows, variances_of
from boxdiag.estimation.sandwich import Sandwich

_LEAST_SHARE = 1e-6  # of a variance, that is left to the data
_SPATIAL_STATES = 200
_LEVEL = 0.975  # the quantile at which intervals are compared


class Estimate(NamedTuple):
    """One covariance, and a function from contrasts to their degrees of freedom."""

    cov: Array
    df: Callable[[Array], Array]

    @classmethod
    def long_run(cls, rows: WhitenedRows, fitted: LongRunCovariance) -> Self:
        return cls(fitted.cov + rows.prior, fitted.df)


@dataclass(frozen=True, eq=False)
class RobustCovariance:
    """The widest of several sandwich covariances, in the coordinates of `rows`.

    Attributes
    ----------
    widest : (rank, rank) array
    most_df : float
    estimates : list
        Those whose degrees of freedom differ between contrasts.
    clusters : dict
        By the name of their grouping.
    _unbiased : RobustCovariance or None
        The same without the bias from an omitted trend, if `widest` has that.
    """

    rows: WhitenedRows
    widest: Array
    most_df: float
    estimates: list[Estimate]
    clusters: dict[str, ClusterSandwich]
    _unbiased: Self | None = None

    @classmethod
    def by_row(
        cls,
        rows: WhitenedRows,
        structure: Structure,
        dependence: Dependence | None,
        spatial: list[Estimate],
    ) -> Self:
        """Use HC3, unless the variances are known; and any long-run covariance."""
        if rows.is_known and not (structure.series or spatial):
            known = np.eye(len(rows.root)) + rows.added - rows.prior
            return cls(rows, known, np.inf, [], {})
        estimates = [Estimate(rows.hc(1), rows.effective_rows), *spatial]
        if not structure.series:
            return cls._widest(rows, [rows.hc(2)], rows.df, estimates, {}, dependence)
        fitted = LongRunCovariance.of(series := rows.in_time_order(structure))
        estimates.append(Estimate.long_run(rows, fitted))
        found = cls._widest(rows, [rows.hc(2)], rows.df, estimates, {}, dependence)
        if not (bias := omitted_trend(series, fitted.spectrum)).any():
            return found
        widest = found.widest + np.outer(bias, bias)
        return replace(found, widest=widest, _unbiased=found)

    @classmethod
    def whitened(
        cls,
        rows: WhitenedRows,
        structure: Structure,
        cov: Array,
        spatial: list[Estimate],
    ) -> Self:
        """Use the posterior's `cov`, in the fit's basis, and the innovations' HC2.

        HC3 would overstate a step in a wandering series, which rests on one innovation.
        """
        implied = np.linalg.solve(rows.root, np.linalg.solve(rows.root, cov).T)
        fitted = LongRunCovariance.of(rows.in_time_order(structure))
        estimates = [Estimate.long_run(rows, fitted), *spatial]
        return cls._widest(rows, [implied, rows.hc(1)], rows.df, estimates, {}, None)

    @classmethod
    def clustered(
        cls,
        rows: WhitenedRows,
        structure: Structure,
        dependence: Dependence | None,
        sds: Array,
        spatial: list[Estimate],
    ) -> Self:
        """Use CR2, and the covariance pooled over clusters, for rows with these SDs."""
        order = structure.order
        loadings = structure.root_weights * np.sqrt(rows.weights)
        loadings /= loadings.max()
        covs, dfs, found = [], [], {}
        cr2s: list[Estimate] = []
        for name, codes in structure.groupings.items():
            in_order = np.arange(len(codes)) if order is None else order
            clusters = found[name] = ClusterSandwich(
                rows.basis, codes, in_order, rows.absorbed
            )
            cr2 = clusters.covariance(rows.influence, 1 / 2, rows.resid) + rows.added
            errors = rows.errors / sds, rows.weights, sds, loadings
            covs.append(clusters.pooled(*errors, order is not None) + rows.added)
            dfs.append(clusters.between_df(loadings))
            cr2s.append(Estimate(cr2, clusters.satterthwaite))
        estimates = [*spatial, *cr2s]
        if len(cr2s) > 1:
            estimates.append(_multiway(rows, cr2s, [*structure.groupings.values()]))
        return cls._widest(rows, covs, min(dfs), estimates, found, dependence)

    @classmethod
    def _widest(
        cls,
        rows: WhitenedRows,
        covs: list[Array],
        df: float,
        estimates: list[Estimate],
        clusters: dict[str, ClusterSandwich],
        dependence: Dependence | None,
    ) -> Self:
        covs = [*(estimate.cov for estimate in estimates), *covs]
        if dependence and dependence.covariance:
            sandwich = Sandwich(rows.basis, rows.influence, rows.added)
            covs.append(sandwich.of_type(dependence))
            df = min(df, dependence.df)
        least = np.eye(len(rows.root)) if rows.is_known else rows.floor
        return cls(rows, reduce(max_covariance, covs, least), df, estimates, clusters)

    @property
    def has_omitted_trend(self) -> bool:
        return self._unbiased is not None

    @property
    def for_prediction(self) -> Self:
        """Without the bias from an omitted trend, which a prediction does not have."""
        return self._unbiased or self

    @cached_property
    def root(self) -> Array:
        """A root of the covariance, in the fit's basis."""
        return self.rows.root @ np.linalg.cholesky(self.widest)

    def df(self, loadings: Array) -> Array:
        """The degrees of freedom of each contrast, given in the fit's basis."""
        if self.most_df == np.inf:
            return np.full(len(loadings), np.inf)
        contrasts = self._contrasts(loadings)
        variances = partial(variances_of, contrasts)
        known = variances(self.rows.prior)

        def diluted(df: Array | float, cov: Array) -> Array:
            """Raise the df by Satterthwaite's rule, as a prior's share is known."""
            shares = np.clip(1 - known / (variances(cov) + TINY), _LEAST_SHARE, 1)
            return np.minimum(df / shares**2, np.maximum(df, self.rows.df))

        ratios = special.stdtrit(most := diluted(self.most_df, self.widest), _LEVEL)
        for cov, df in self.estimates:
            shares = np.sqrt(variances(cov) / variances(self.widest))
            critical = special.stdtrit(diluted(df(contrasts), cov), _LEVEL)
            ratios = np.maximum(ratios, shares * critical)
        return np.clip(special.stdtridf(_LEVEL, ratios), 1, most)

    def on_one_cluster(self, loadings: Array) -> Array:
        """The share of each contrast's variance that no cluster's residuals show."""
        shares = [x.unseen(self._contrasts(loadings)) for x in self.clusters.values()]
        return np.max([np.zeros(len(loadings)), *shares], axis=0)

    def widening(self, loadings: Array) -> Array:
        """How many times as wide each contrast's interval is as that of HC3."""
        contrasts, rows = self._contrasts(loadings), self.rows
        plain = max_covariance(rows.floor, rows.hc(2))
        ratios = variances_of(contrasts, self.widest) / variances_of(contrasts, plain)
        return np.sqrt(ratios) * t_ratio(self.df(loadings)) / t_ratio(rows.df)

    def deciding_rows(self, loadings: Array) -> tuple[Array, Array]:
        """Each contrast's most influential row, and its pull in standard errors."""
        leaders, pulls = self.rows.deciding_rows(contrasts := self._contrasts(loadings))
        return leaders, pulls / np.sqrt(variances_of(contrasts, self.widest))

    def _contrasts(self, loadings: Array) -> Array:
        contrasts = loadings / norms(loadings)[:, None] @ self.rows.root
        return contrasts / norms(contrasts)[:, None]


def _multiway(
    rows: WhitenedRows, each: list[Estimate], groupings: list[Array]
) -> Estimate:
    """Add crossed groupings' covariances, less that of their common cells.

    This is Cameron, Gelbach and Miller's (2011), with Satterthwaite's rule for the sum.
    """
    cells = groupings[0]
    for codes in groupings[1:]:
        cells = pd.factorize(cells * (codes.max() + 1) + codes)[0]
    sums = group_dummies(cells, np.ones(len(cells))) @ rows.influence
    cov = sum(x.cov for x in each) - (len(each) - 1) * (sums.T @ sums + rows.added)
    return Estimate(cov, partial(_satterthwaite, each))


def _satterthwaite(parts: list[Estimate], contrasts: Array) -> Array:
    variances = np.array([variances_of(contrasts, x.cov) for x in parts])
    dfs = np.array([x.df(contrasts) for x in parts])
    return variances.sum(axis=0) ** 2 / (np.sum(variances**2 / dfs, axis=0) + TINY)


def spatial_estimates(rows: WhitenedRows, draws: Draws, ratio: float) -> list[Estimate]:
    """Add to HC2 what the model's field makes of pairs of different rows.

    `ratio` is the unit of `rows`, over the model's. The df match the uncertainty in
    each log variance.
    """
    model, states = draws.model, draws.states[:_SPATIAL_STATES]
    terms = [x for x in model.terms if x.indicators[0].departure == "spatial"]
    if not terms:
        return []
    merged = group_dummies(rows.links.later, np.sqrt(rows.weights), model.nobs)
    values, covs = merged @ rows.basis / (ratio * rows.sigma), rows.hc(1)
    for term in terms:
        variables = *model.variables(term, states), model.sigma(states)
        alone = values * term.loadings.sum(axis=0)[:, None]
        covs = covs + term.covariances(values, *variables)
        covs = covs - term.prior_sd(*variables)[..., None] ** 2 * (alone.T @ alone)
    # Improbable fields would dominate the arithmetic mean, and the df allow for them.
    least = max_covariance(rows.floor, rows.hc(1))
    covs = np.array([max_covariance(least, x) for x in covs])
    values, axes = np.linalg.eigh(covs)
    logs = np.mean(axes * np.log(values)[:, None] @ axes.mT, axis=0)
    return [Estimate(linalg.expm(logs), partial(_matched_df, covs))]


def _matched_df(covs: Array, contrasts: Array) -> Array:
    return 1 + 2 / np.log(variances_of(contrasts, covs)).var(axis=0).clip(_LEAST_SHARE)
