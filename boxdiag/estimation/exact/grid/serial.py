"""The regression with AR(1) errors, at each value of phi."""

import math
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import TINY, Array, norms, qr_triangle
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.quadrature import Parameter, posterior_of
from boxdiag.core.covariance.links import LagPairs
from boxdiag.core.validation import number
from boxdiag.estimation.exact.grid.conditional import NodePosterior
from boxdiag.estimation.model.correlations.ar1 import score_of_phi
from boxdiag.estimation.posterior.estimates import Scale

_MOST_ARCTANH = 13  # of phi, where 1 - phi is 1e-11
_SCAN, _STEP = 81, 0.1  # points at which to look for modes; SDs between nodes
_NEAR_MINUS_ONE, _TAIL = -0.999, 1e-6  # phi reaches -1 if this much lies below
_LOST, _INVOLVED = 1e-9, 1e-6  # a singular value; a coefficient's part in its direction
_RIDGE = 1e-10  # holds any direction that only outliers would have determined


class Autoregression:
    """Errors k steps apart in a group have correlation phi^k (Box's 4.12).

    The rows at each lag are reduced once by QR, so that no phi costs n rows.
    `columns` are any absorbed effects' basis, the fit's basis and its residuals.
    `prior_resid` are its prior's.
    """

    name: ClassVar = "phi"
    null: ClassVar = 0.0

    def __init__(
        self, fit: Conjugate, links: LagPairs, columns: Array, prior_resid: Array
    ) -> None:
        self.scale, self._prior_resid = Scale.of(fit), prior_resid
        later, earlier, lags, weights = links
        roots, is_fresh = np.sqrt(weights)[:, None], lags == np.inf
        self._lags, which = np.unique(lags[~is_fresh], return_inverse=True)
        self._counts = np.bincount(which, weights[~is_fresh])
        self._pairs = []
        for at in (lags == lag for lag in self._lags):
            both = np.hstack([columns[later[at]], columns[earlier[at]]]) * roots[at]
            self._pairs.append(np.split(qr_triangle(both), 2, axis=1))
        self._effects = columns.shape[1] - fit.rank - 1
        self._prior_basis = np.pad(fit.prior_basis, ((0, 0), (self._effects, 0)))
        prior = np.column_stack([self._prior_basis, prior_resid])
        ridge = np.diag(np.r_[np.full(columns.shape[1] - 1, _RIDGE), 0])
        alone = columns.take(later[is_fresh], axis=0) * roots[is_fresh]
        self._independent = qr_triangle(np.vstack([qr_triangle(alone), prior, ridge]))
        self._n_groups = np.count_nonzero(is_fresh)

    def valid(self, value: object) -> float:
        limit, remedy = math.nextafter(1, 0), "Give a correlation between -1 and 1."
        return number("phi", value, -limit, limit, remedy)

    def _differences(self, phi: float) -> list[Array]:
        lagged = zip(self._lags, self._pairs, strict=True)
        return [
            now - abs(phi) ** lag * np.sign(phi) ** round(lag) * before
            for lag, (now, before) in lagged
        ]

    def _new_shares(self, phi: float) -> Array:
        """At each lag, the share of a row's variance that is new since the last row."""
        return -np.expm1(2 * self._lags * np.log(max(abs(phi), TINY)))

    def _triangle(self, phi: float) -> Array:
        rows = map(np.divide, self._differences(phi), np.sqrt(self._new_shares(phi)))
        return np.asarray(np.linalg.qr(np.vstack([*rows, self._independent]), "r"))

    def effects_at(self, phi: float) -> tuple[Array, Array]:
        """Regress the other columns on the effects D, and give a root of (D'D)^-1."""
        effects, others = np.hsplit(
            self._triangle(phi)[: self._effects], [self._effects]
        )
        root = linalg.solve_triangular(effects, np.eye(self._effects))
        return root @ others, root

    def at(self, value: float) -> NodePosterior:
        triangle, new = self._triangle(value), self._new_shares(value)
        root = linalg.solve_triangular(triangle[:-1, :-1], np.eye(len(triangle) - 1))
        ssr = max(triangle[-1, -1] ** 2, 1e-40)
        log_det = np.log(np.abs(np.diag(root))).sum() - self._counts @ np.log(new) / 2
        root = root[self._effects :, self._effects :]
        fit, shift = self.scale.fit, root @ triangle[self._effects : -1, -1]
        prior_resid = self._prior_resid - fit.prior_basis @ shift
        return NodePosterior.of(fit, log_det, shift, root, ssr, prior_resid)

    def variable(self, values: Array) -> Array:
        return score_of_phi(values, self.scale.fit.nobs)

    @property
    def log_bayes_factor(self) -> float:
        """The log Bayes factor against phi = 0, from the density at the mode."""
        best = self.posterior.nodes[self.posterior.weights.argmax()]
        log_ratio = self.at(best).log_weight - self.at(0).log_weight
        return log_ratio - float(np.log(2 * self.posterior.density(best)))

    @cached_property
    def posterior(self) -> Parameter:
        def log_density(u: float) -> float:
            return self.at(np.tanh(u)).log_weight - 2 * np.log(np.cosh(u))

        end = np.arcsinh(_MOST_ARCTANH)
        scan = np.sinh(np.linspace(-end, end, _SCAN))
        return posterior_of(log_density, scan, _STEP).mapped(np.tanh)

    def lost(self) -> Array:
        """The directions of infinite variance in the coefficients, as columns.

        If each series has an intercept, that is unidentified as phi nears 1, and its
        variance grows as fast as the interval left for phi shrinks. The same can happen
        at -1 to an alternating pattern, but only counts if phi gets there.
        """
        fit = self.scale.fit
        found = np.empty((len(fit.params), 0))
        if not fit.prior.is_flat_on_sigma:
            return found  # sigma grows as phi nears 1, so such a prior holds phi back
        reaches_minus_one = self.posterior.quantile(_TAIL) < _NEAR_MINUS_ONE
        for phi in (1.0, -1.0) if reaches_minus_one else (1.0,):
            rows = [x[:, :-1] for x in self._differences(phi)]
            singular, right = linalg.svd(np.vstack([*rows, self._prior_basis]))[1:]
            lost = right[np.count_nonzero(singular > _LOST) :]
            if len(lost) == self._n_groups:
                changes = fit.to_params @ lost.T[self._effects :]
                is_moved = norms(changes) * norms(fit.coordinates.T) > _INVOLVED
                found = np.hstack([found, changes * is_moved[:, None]])
        return found


def with_effects(fit: Conjugate, columns: Array) -> Array:
    """Put the basis of any absorbed effects before these columns."""
    return np.hstack([fit.regression.full_basis()[:, fit.regression.rank :], columns])
