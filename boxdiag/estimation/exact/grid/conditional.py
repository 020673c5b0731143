"""The coefficients' posterior at one value of a discrepancy."""

from typing import NamedTuple, Self

import numpy as np

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.semiconjugate import SemiConjugate


class NodePosterior(NamedTuple):
    """A mixture over sigma, in the base fit's basis; one t if its prior is conjugate.

    Attributes
    ----------
    log_weight : float
        The log likelihood of the discrepancy's value.
    weights, sigmas : (components,) arrays
        For a t, sigma is the root of the variance's posterior mean.
    shifts, sds : (components, rank) arrays
        Each component has the covariance ``axes @ diag(sds^2) @ axes.T``.
    axes : (rank, rank) array
    """

    log_weight: float
    weights: Array
    sigmas: Array
    shifts: Array
    sds: Array
    axes: Array

    @classmethod
    def of(
        cls,
        fit: Conjugate,
        log_determinant: float,
        shift: Array,
        root: Array,
        ssr: float,
        prior_resid: Array,
    ) -> Self:
        """Build it from the conjugate fit, whose covariance is sigma^2 root root'."""
        log_weight = float(log_determinant + fit.sigma.log_kernel(ssr))
        if not isinstance(fit, SemiConjugate):
            sds = np.full((1, fit.rank), np.sqrt(fit.sigma.mean(ssr)))
            return cls(log_weight, np.ones(1), sds[:, 0], shift[None], sds, root)
        rule = fit.quadrature(fit.prior_basis @ root, prior_resid, ssr)
        steps, sds = rule.given(np.exp(rule.log_variances))
        axes = root @ rule.axes
        log_weight += rule.log_ratio
        sigmas = np.exp(rule.log_variances / 2)
        return cls(log_weight, rule.weights, sigmas, shift + steps @ axes.T, sds, axes)

    def variances(self, loadings: Array) -> Array:
        """The variances of these linear combinations, with a row for each component."""
        return self.sds**2 @ (loadings @ self.axes).T ** 2

    def moments(self, loadings: Array) -> tuple[Array, Array]:
        """The means and the SDs of these combinations."""
        means = self.shifts @ loadings.T
        mean = self.weights @ means
        squares = self.variances(loadings) + (means - mean) ** 2
        return mean, np.sqrt(self.weights @ squares)

    @property
    def within(self) -> Array:
        """The components' mean covariance."""
        return self.axes * (self.weights @ self.sds**2) @ self.axes.T
