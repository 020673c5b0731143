"""The exact distribution of u'Au, for u uniform on the sphere of residuals.

P(u'Au > r) is the probability that a sum of (eigenvalue - r) times chi-square is
positive. Imhof's inversion finds it from the moment generating function; a contour
through the saddlepoint keeps its relative accuracy in the far tail. The eigenvalues
within the residual space are never formed, because

    det(w - A, within the residual space) = det(w - A) det(Q'(w - A)^-1 Q).
"""

from dataclasses import dataclass, replace
from itertools import count
from typing import Self

import numpy as np
from scipy import optimize, sparse, special

from boxdiag.core.arrays import Array
from boxdiag.core.linalg.regression import Regression

_STEP = 0.2  # of the trapezoid rule, whose error is near exp(-5 / step)
_LOG_UNDERFLOW = -750


@dataclass(frozen=True)
class NormalApproximation:
    """The normal approximation, from the exact mean and SD."""

    mean: float
    sd: float
    kind = "large-sample"

    @classmethod
    def of(
        cls,
        matrix: sparse.csr_array,
        fit: Regression,
        sums: sparse.csc_array | None = None,
    ) -> Self:
        """Find the moments of u'Au; or of s'As, for s some orthonormal `sums` of u."""
        basis, absorbed, df = fit.basis, fit.absorbed, fit.df_resid
        if sums is not None:
            basis = sums @ basis
            absorbed = absorbed and replace(absorbed, dummies=absorbed.dummies @ sums.T)
        within = basis.T @ (scaled := matrix @ basis)
        trace = matrix.trace() - np.trace(within)
        squares = matrix.data @ matrix.data - 2 * np.vdot(scaled, scaled)
        squares += np.sum(within**2)
        if absorbed:
            fitted, fitted_squares, lengths = absorbed.traces(matrix)
            trace -= fitted
            squares += fitted_squares - 2 * lengths
            squares += 2 * np.sum(absorbed.coordinates_of(scaled.T) ** 2)
        mean = trace / df
        return cls(mean, np.sqrt(max(squares / df - mean**2, 0) * 2 / (df + 2)))

    def tails(self, observed: float) -> tuple[float, float]:
        z = (observed - self.mean) / self.sd
        return special.ndtr(z), special.ndtr(-z)


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """The form's mean, A's eigenvalues, and the basis Q in A's eigenvectors."""

    mean: float
    eigenvalues: Array
    basis: Array
    kind = "exact"

    @property
    def df(self) -> int:
        return self.basis.shape[0] - self.basis.shape[1]

    def tails(self, observed: float) -> tuple[float, float]:
        """Return the probabilities of a value below `observed` and above it."""
        if observed > self.mean:
            above = self._prob_positive(self.eigenvalues - observed)
            return 1 - above, above
        below = self._prob_positive(observed - self.eigenvalues)
        return below, 1 - below

    def _prob_positive(self, weights: Array) -> float:
        """Return the probability that the form with these eigenvalues is positive."""

        def log_integrand(s: complex) -> complex:
            return self._cumulant_function(weights, s) - np.log(s)

        def objective(log_s: float) -> float:
            value = log_integrand(np.exp(log_s))
            # Past the first singularity the logarithm is no longer real.
            return value.real if abs(value.imag) < 0.5 else 1e12 * (100 + log_s)

        lowest = -np.log(20 * np.sqrt(len(weights)))
        saddle = optimize.minimize_scalar(
            objective, bounds=(lowest, 28), method="bounded", options={"xatol": 1e-4}
        )
        s, peak = np.exp(saddle.x), saddle.fun
        if peak + saddle.x < _LOG_UNDERFLOW:
            return 0.0
        drop = peak - log_integrand(s * (1 + 1e-3j)).real
        width = 1e-3 * s / np.sqrt(2 * max(drop, 5e-7))

        # With Im s = width sinh(x), even an algebraic tail dies out quickly.
        total = 0.5
        for x in count(_STEP, _STEP):
            log_term = log_integrand(s + 1j * width * np.sinh(x)) - peak
            term = np.exp(log_term) * np.cosh(x)
            total += term.real
            if not abs(term) > 1e-11:
                break
        return float(np.clip(np.exp(peak) * total * _STEP * width / np.pi, 0, 1))

    def _cumulant_function(self, weights: Array, s: complex) -> complex:
        """Return log E exp(s form), on the branch that is continuous for Im s >= 0."""
        w = 1 / (2 * s)
        gaps = w - weights
        inverse = 1 / gaps
        within = (self.basis.T * inverse.real) @ self.basis
        if w.imag:
            within = within + 1j * (self.basis.T * inverse.imag) @ self.basis
        # The gaps lie in the lower half-plane and these roots in the upper, which
        # fixes the sign of every angle even where rounding leaves it in doubt.
        roots = np.linalg.eigvals(within)
        size = np.log(np.abs(gaps / w)).sum() + np.log(np.abs(roots * w)).sum()
        angle = np.abs(np.angle(roots)).sum() - np.abs(np.angle(gaps)).sum()
        return -0.5 * complex(size, angle - self.df * np.angle(w))
