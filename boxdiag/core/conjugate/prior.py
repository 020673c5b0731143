"""A normal prior as pseudo-observations: extra rows of a regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from boxdiag.core.arrays import Array, norms
from boxdiag.core.linalg.regression import Regression


@dataclass(frozen=True, eq=False)
class PriorRows:
    """The prior under which ``root @ (coefficients - mean)`` is k more errors.

    Attributes
    ----------
    mean : (p,) array
    root : (k, p) array
        With independent rows. The prior is flat in any direction that they miss.
    spread : (p,) array
        Each coefficient's marginal prior SD over sigma; infinite if it has none.
    sigma, sigma_df : float
        The guess at sigma and its degrees of freedom; zero if unstated.
    is_approximate : bool
        Whether an estimate stood in for sigma in reading a conjugate prior's SDs.
    matched_at : float
        If the SDs do not grow with sigma, the one sigma at which `root` and `spread`
        hold. Zero for a conjugate prior.
    extra_df : float
        Added to sigma's degrees of freedom, to undo what those rows say of it.
    is_fixed_scale : bool
        Whether this only stands for a least-squares fit's known sigma.
    remake : callable or None
        If the design scales this prior, gives it for another regression.
    """

    mean: Array
    root: Array
    spread: Array
    sigma: float = 0.0
    sigma_df: float = 0
    is_approximate: bool = False
    matched_at: float = 0.0
    extra_df: float = 0.0
    is_fixed_scale: bool = False
    remake: Callable[[Any], "PriorRows"] | None = None

    @classmethod
    def flat(cls, p: int, sigma: float = 0.0, sigma_df: float = 0) -> "PriorRows":
        """Return a prior that is flat on `p` coefficients, with any belief in sigma."""
        return cls(np.zeros(p), np.zeros((0, p)), np.full(p, np.inf), sigma, sigma_df)

    @property
    def is_flat(self) -> bool:
        return not (len(self.root) or self.sigma_df)

    @property
    def is_stated(self) -> bool:
        """Whether the user gave a prior, which tables then report."""
        return not (self.is_flat or self.is_fixed_scale)

    @property
    def is_conjugate(self) -> bool:
        return not self.matched_at

    @property
    def is_flat_on_sigma(self) -> bool:
        """Whether sigma's prior is flat; conjugate coefficients' priors inform it."""
        return not self.sigma_df and not (self.is_conjugate and len(self.root))

    def scaled(self, scale: float) -> "PriorRows":
        """Return the prior with the coefficients' SDs multiplied by `scale`."""
        return replace(self, root=self.root / scale, spread=self.spread * scale)

    def matched(self, sigma: float) -> "PriorRows":
        """Return the same SDs in the data's units, as rows that hold at `sigma`."""
        rows = self.scaled(self.matched_at / sigma)
        return replace(rows, matched_at=sigma, extra_df=0.0)

    def placed(self, columns: Array, p: int) -> "PriorRows":
        """Embed the prior in these of `p` columns, flat on the others."""
        wide, root = self.flat(p), np.zeros((len(self.root), p))
        wide.mean[columns], wide.spread[columns] = self.mean, self.spread
        root[:, columns] = self.root
        return replace(self, mean=wide.mean, root=root, spread=wide.spread)

    def on_sigma_alone(self) -> "PriorRows":
        return self.flat(len(self.mean), self.sigma, self.sigma_df)


def correlated_rows(mean: Array, cov: Array) -> PriorRows:
    """Return the normal prior that has this covariance when sigma is 1."""
    if (np.diag(cov) <= 0).any():
        raise ValueError(
            "cov is not positive definite: a variance on its diagonal is zero or "
            "negative. To hold a coefficient fixed, give it a very small variance."
        )
    sd = np.sqrt(np.diag(cov))
    correlation = cov / sd / sd[:, None]
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
        raise ValueError("cov is not symmetric. Give the whole covariance matrix.")
    values, vectors = linalg.eigh((correlation + correlation.T) / 2)
    if values[0] <= 4 * np.finfo(float).eps * len(values):
        raise ValueError(
            "cov is not positive definite: some combination of the coefficients has "
            "a variance of zero or less. Look for a correlation at or beyond 1."
        )
    return PriorRows(mean, vectors.T / np.sqrt(values)[:, None] / sd, sd)


def ridge_rows(regression: Regression) -> PriorRows:
    """Return the ridge prior with gamma = 1, flat on the intercept."""
    lengths = norms(regression.centred[:, :-1].T) * regression.varies
    root = np.diag(lengths)[regression.varies]
    if (moved := root @ regression.ones).any():  # the constant is a sum of dummies
        root = linalg.null_space(moved[None]).T @ root
    proper = regression.varies & (regression.ones == 0)
    spread = np.divide(1, lengths, out=np.full(len(lengths), np.inf), where=proper)
    return PriorRows(np.zeros(len(lengths)), root, spread)


def g_rows(regression: Regression) -> PriorRows:
    """Return Zellner's g-prior with g = 1, flat on the intercept."""
    root, p = regression.centred[:, :-1], len(regression.names)
    if regression.has_constant:
        root = linalg.null_space(regression.constant[None]).T @ root
    proper = regression.is_estimable(np.eye(p)) & (regression.ones == 0)
    spread = np.where(proper, norms(regression.to_params), np.inf)
    return PriorRows(np.zeros(p), root, spread)
