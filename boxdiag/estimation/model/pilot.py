"""The pilot fit, which sets the origin and the unit of an error model's parameters."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.structure.leverage_points import find_leverage_points
from boxdiag.core.structure.ties import largest_tie, rounding_variance
from boxdiag.estimation.model.outlier_prior import LARGEST, OutlierSettings
from boxdiag.estimation.model.trimmed_squares import CUT, best_fits, trimmed_fits
from boxdiag.estimation.posterior.estimates import Scale

_LEAST_OFF = 0.25  # of the far rows, off the others' fit, for a share of their own
_ROBUST_FITS = 3  # from which to look for modes
_MANY_TIES, _TIED = 5, 0.1  # rows, and their share, with the commonest response
_FAR = 5 * 1.4826  # five SDs, in median absolute residuals


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of the design, fitted or new, with the user's other columns there.

    Attributes
    ----------
    basis : (n, rank) array
        Weighted, in the base fit's coordinates.
    coordinates : (rank, p) array
        The design's columns in those.
    groups : integer array
        For new rows, the place of each among the fitted groups, or -1 if it has none.
    """

    basis: Array
    root_weights: Array
    coordinates: Array
    others: dict[str, Array]
    groups: Array = field(default_factory=lambda: np.empty(0, dtype=int))

    def column(self, j: int) -> Array:
        return self.basis @ self.coordinates[:, j] / self.root_weights

    def take(self, rows: Array | slice) -> Self:
        others = {name: values[rows] for name, values in self.others.items()}
        groups = self.groups[rows] if len(self.groups) else self.groups
        basis, root_weights = self.basis[rows], self.root_weights[rows]
        return type(self)(basis, root_weights, self.coordinates, others, groups)


@dataclass(frozen=True, eq=False)
class Pilot:
    """The best robust fit; or the base fit, if every row is to count in full.

    Attributes
    ----------
    unit : float
        Its sigma, which is the unit of all else here.
    coefficients : (rank,) array
        In the base fit's basis, from the prior mean.
    resid : (n,) array
        Weighted.
    starts : list of (shift, sigma)
        This fit, its rivals and last the base fit, as shifts from `coefficients`.
    learnt : OutlierSettings or None
        If it is robust, the model of outliers under which it was found.
    far : (n,) boolean array
        The leverage points, if they may have a separate share of outliers.
    """

    base: Conjugate
    rows: Rows
    unit: float
    coefficients: Array
    resid: Array
    starts: list[tuple[Array, float]]
    learnt: OutlierSettings | None
    far: Array

    @classmethod
    def of(
        cls,
        base: Conjugate,
        others: dict[str, Array],
        settings: OutlierSettings | None,
    ) -> Self:
        response = base.from_origin(base.regression.response)
        far = np.zeros(base.nobs, dtype=bool)
        if settings:
            fits, sigmas = best_fits(settings, _ROBUST_FITS, np.random.default_rng(0))
            if not settings.kappa and (apart := _outlying_leverage_points(settings)):
                far, near, sigma = apart
                fits = np.insert(fits, -1, near, 0)
                sigmas = np.insert(sigmas, -1, sigma)
            fits, sigmas = fits * settings.unit, sigmas * settings.unit
        else:
            fits, sigmas = (response @ base.basis)[None], np.array([base.error_sd])
        unit = float(sigmas[0])
        most = LARGEST * unit if settings else np.inf  # so that no square overflows
        rows = Rows(base.basis, base.regression.root_weights, base.coordinates, others)
        return cls(
            base=base,
            rows=rows,
            unit=unit,
            coefficients=fits[0] / unit,
            resid=(response - base.basis @ fits[0]).clip(-most, most) / unit,
            starts=list(zip((fits - fits[0]) / unit, sigmas / unit, strict=True)),
            learnt=settings,
            far=far,
        )

    @property
    def origin(self) -> Array:
        """The pilot's coefficients in the basis, from zero and in the data's units."""
        return self.base.coordinates @ self.base.origin + self.unit * self.coefficients

    @property
    def scale(self) -> Scale:
        """The scale that takes shifts from the pilot to the data's units."""
        base = self.base
        params = base.origin + base.to_params @ (self.unit * self.coefficients)
        return Scale(base, params, self.unit)

    @property
    def observed_resid(self) -> Array:
        """The residuals of the recorded responses, before any imputation."""
        response = self.base.from_origin(self.base.regression.response)
        return response / self.unit - self.base.basis @ self.coefficients

    @property
    def rounding(self) -> Array:
        """Each row's variance from rounding, if many responses tie; otherwise empty.

        A robust fit needs none, since its tied responses have been imputed.
        """
        if self.learnt:
            return np.empty(0)
        response, n = self.base.regression.response, self.base.nobs
        if not max(_MANY_TIES, _TIED * n) <= largest_tie(response) < n:
            return np.empty(0)
        sds = self.unit / self.rows.root_weights
        return np.asarray(rounding_variance(response, sds))

    @cached_property
    def root_weight(self) -> float:
        """The geometric mean of the roots of the weights."""
        return float(np.exp(np.log(self.rows.root_weights).mean()))

    def trusts(self, resid: Array) -> Array:
        """Mark the residuals that are not far out, or all if no row may be."""
        sizes = np.abs(resid)
        if not (self.learnt and sizes.any()):
            return np.ones(len(resid), dtype=bool)
        return sizes <= _FAR * np.median(sizes[sizes > 0])


def _outlying_leverage_points(
    settings: OutlierSettings,
) -> tuple[Array, Array, Array] | None:
    """Find the leverage points, and the coefficients and sigma of the other rows.

    Return None unless enough of them are outliers from that fit to need a separate
    share.
    """
    if not (far := find_leverage_points(settings.base.regression)).any():
        return None
    beta, sigma = trimmed_fits(settings, 1, ~far)
    is_off = np.abs(settings.residuals(beta[0])[far]) > CUT * sigma
    return (far, beta, sigma) if is_off.mean() >= _LEAST_OFF else None
