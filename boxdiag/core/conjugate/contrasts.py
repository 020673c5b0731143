"""Posterior tests of linear hypotheses R b = q about the coefficients b."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import linalg, special

from boxdiag.core.arrays import Array, batches, norms
from boxdiag.core.conjugate.scale_mixture import Marginals, ScaleMixture, t_variance
from boxdiag.core.linalg.solve import redundant_columns
from boxdiag.core.reference.weighted_chi_square import sf_from_power_sums

_ROUNDING = 1e-13  # relative, below which a constraint only restates others


class Contrasts(NamedTuple):
    """The posterior of each row of R b, and where q lies in it."""

    parts: list[Marginals]  # of runs of rows, in order
    mean: Array
    sd: Array
    statistic: Array
    pvalue: Array

    def quantile(self, probability: float) -> Array:
        return np.concatenate([part.quantile(probability) for part in self.parts])

    def density(self, row: int, values: Array) -> Array:
        places = [(part, i) for part in self.parts for i in range(len(part.mean))]
        part, i = places[row]
        return part.density(i, values)


class JointTest(NamedTuple):
    """A test of all the rows of R b = q at once, on `df_num` independent ones."""

    statistic: float
    pvalue: float
    df_num: int


class TComponents(NamedTuple):
    """A mixture of t's, with each one's shift from the mean along the axes."""

    weights: Array
    shifts: Array
    df: float
    root: Array  # of the whole mixture's covariance


@dataclass(frozen=True, eq=False)
class LinearPosterior(ABC):
    """The coefficients are ``mean + axes @ z``, where z is a mixture of t's.

    All work is on ``R @ axes``. The coefficients' covariance is never formed,
    since it loses half the digits beside a regressor such as a timestamp.

    Attributes
    ----------
    mean : (p,) array
        Zero for a column that was left out.
    axes : (p, m) array
    df : float
        The degrees of freedom of the t to which the statistics are referred.
    resolution : float
        Below this a p-value is known only to be small.
    """

    mean: Array
    axes: Array
    df: float
    resolution: ClassVar[float] = 0.0

    @abstractmethod
    def _marginals(self, rows: Array) -> list[Marginals]:
        """Return the posterior of each of these combinations, in blocks of rows."""

    def contrasts(self, rows: Array, values: Array) -> Contrasts:
        """Test each row by itself.

        ::

            t = (E[r'b] - q) / (SD[r'b] sqrt(1 - 2 / df))
            p = 2 min(P(r'b < q), P(r'b > q))
        """
        parts = self._marginals(rows)
        runs = np.split(values, np.cumsum([len(part.mean) for part in parts])[:-1])
        mean = np.concatenate([part.mean for part in parts])
        sd = np.concatenate([part.sd for part in parts])
        pvalue = np.concatenate([*map(Marginals.tail_area, parts, runs)])
        # On so few degrees of freedom a t has a scale, though it has no SD.
        spread = np.concatenate([part.spread for part in parts]) if self.df <= 2 else sd
        scale = np.where((spread > 0) & (spread < np.inf), spread, np.nan)
        statistic = (mean - values) / scale * np.sqrt(t_variance(self.df))
        return Contrasts(parts, mean, sd, statistic, pvalue)

    @abstractmethod
    def joint(self, rows: Array, values: Array) -> JointTest:
        """Test all the rows together."""


@dataclass(frozen=True, eq=False)
class MixturePosterior(LinearPosterior):
    """A finite mixture of multivariate t's with common degrees of freedom."""

    @property
    @abstractmethod
    def _components(self) -> TComponents: ...

    @abstractmethod
    def _roots(self, directions: Array, batch: slice) -> Array:
        """Return roots of the scale matrix of ``directions @ z``, by component."""

    def _root(self, is_bounded: bool) -> Array:
        """Return a root of the covariance of z, for Mahalanobis distances."""
        return self._components.root

    def joint(self, rows: Array, values: Array) -> JointTest:
        """Test k rows together, by the ellipsoid about the mean that reaches q.

        With m and V the posterior mean and covariance of R b::

            D(x) = (x - m)' V^-1 (x - m)
            F = D(q) / (k (1 - 2 / df)),    p = P(D(R b) > D(q))

        One row has the tail area of `contrasts`, so that the two tests agree.
        """
        kept = independent(rows, values)
        rows, values, k = rows[kept], values[kept], int(kept.sum())
        each = self.contrasts(rows, values)
        if k == 1:
            return JointTest(float(each.statistic[0] ** 2), float(each.pvalue[0]), 1)
        if not each.sd.all():  # as under an infinite ridge penalty
            return JointTest(np.nan, np.nan, k)
        loadings, is_bounded = rows @ self.axes, bool(np.isfinite(each.sd).all())
        gap = _standardised(each.mean - values, loadings @ self._root(is_bounded))
        distance = float(gap @ gap)
        statistic = distance / k * t_variance(self.df)
        pvalue = self._distance_sf(distance, loadings)
        return JointTest(
            np.nan if np.isnan(each.statistic).any() else statistic, pvalue, k
        )

    def _distance_sf(self, distance: float, loadings: Array) -> float:
        """Return P(D > distance). In a component, D is the squared norm of ``s + A t``.

        With M = A A', and a ratio r = df / chi2(df), its jth cumulant is
        ``2^(j-1) (j-1)! (r^j trace(M^j) + j r^(j-1) s' M^(j-1) s)``.
        """
        (weights, shifts, df, root), k = self._components, len(loadings)
        if len(weights) == 1 and df < np.inf:
            return float(special.fdtrc(k, df, distance / k * t_variance(df)))
        directions = _standardised(loadings, loadings @ root)
        powers = [np.zeros((j + 1, len(weights))) for j in (1, 2, 3)]
        for batch in batches(len(weights), directions.size):
            roots, shift = self._roots(directions, batch), shifts[batch] @ directions.T
            scatter, power = roots @ roots.mT, np.eye(k)
            for j, polynomial in enumerate(powers, 1):
                moved = np.vecdot(power, shift[:, None])
                polynomial[j - 1, batch] = j * np.vecdot(shift, moved)
                power = power @ scatter
                polynomial[j, batch] = np.linalg.trace(power)
        observed = np.full(len(weights), distance)
        return min(float(weights @ sf_from_power_sums(observed, powers, df)), 1.0)


@dataclass(frozen=True, eq=False)
class ExactPosterior(MixturePosterior):
    """A posterior under normal errors, whose components are all known exactly."""

    mixture: ScaleMixture

    @classmethod
    def of(cls, mixture: ScaleMixture, df: float) -> "ExactPosterior":
        mixture = replace(mixture, origin=np.nan_to_num(mixture.origin))
        return cls(mixture.mean, mixture.axes, df, mixture)

    def _marginals(self, rows: Array) -> list[Marginals]:
        return [self.mixture.at(rows)]

    @cached_property
    def _components(self) -> TComponents:
        mixture = self.mixture
        return TComponents(
            mixture.weights, mixture.deviations, mixture.df, mixture.root
        )

    def _roots(self, directions: Array, batch: slice) -> Array:
        return directions * self.mixture.scales[batch, None]


def independent(rows: Array, values: Array) -> Array:
    """Mark the constraints that earlier ones do not imply; refuse a contradiction."""
    both = np.column_stack([rows, values])
    sizes = np.abs(both).max(axis=0)
    both /= np.where(sizes > 0, sizes, 1)  # so that no coefficient's units count
    is_new, with_values = (
        np.logical_not(redundant_columns(x.T, _ROUNDING * norms(x)))
        for x in (both[:, :-1], both)
    )
    if with_values.sum() > is_new.sum():
        raise ValueError(
            "The constraints contradict one another, so no coefficients could meet "
            "them all. Leave one out, or use t_test() to test each by itself."
        )
    return is_new


def _standardised(values: Array, root: Array) -> Array:
    """Map `values` to coordinates in which ``root @ root.T`` is the identity."""
    triangle = np.linalg.qr(root.T, "r")
    return linalg.solve_triangular(triangle, values, trans="T")
