"""The ridge prior's check, likelihood and posterior at every gamma, from one SVD."""

import numpy as np
from scipy import linalg, optimize, special, stats

from boxdiag.core.arrays import Array, norms
from boxdiag.core.regression import Regression


class RidgePath:
    """Ridge on columns centred and scaled to unit length, with the constant free.

    Sums of squares are in units of the least-squares one, and no array has n rows.
    """

    def __init__(self, regression: Regression) -> None:
        self.has_constant = regression.has_constant
        self.df_num = k = regression.rank - regression.has_constant
        if k == 0:
            raise ValueError(
                "The model is a mean alone, so ridge has no slope to shrink. "
                "Add regressors."
            )
        regression.require_df(3, "The ridge posterior's SD")
        self.df_resid = regression.df_resid
        self.total_weight = float(np.sum(regression.root_weights**2))
        self._radius = regression.radius
        self._least_squares = (
            regression.by_name(regression.params).to_numpy(),
            regression.by_name(regression.param_units).to_numpy()
            / np.sqrt(self.df_resid - 2),
        )

        varies = regression.varies
        columns = regression.centred[:, :-1][:, varies]
        lengths = norms(columns.T)
        left, singular, right = linalg.svd(columns / lengths)
        self._singular = singular[:k]
        self._effects = left[:, :k].T @ regression.centred[:, -1] / self._radius

        # A unit step along each singular vector, as a change in the coefficients.
        steps = np.zeros((len(varies), len(lengths)))
        steps[varies] = right.T / lengths[:, None]
        # The coefficients that make a constant, whether one column or several do.
        ones = regression.to_params @ regression.constant * self.has_constant
        ones[
            np.abs(ones) * norms(regression.coordinates.T)
            < 1e-9 * norms(regression.constant)
        ] = 0
        self._steps = steps - np.outer(ones, regression.means[:-1] @ steps)
        self._centre = ones * regression.means[-1]
        self._centre_unit = ones / np.sqrt(self.total_weight)
        self._undefined = regression.redundant & ~varies

    def _shrinkage(self, gamma: float | Array) -> Array:
        """The share of each least-squares effect that the prior takes away."""
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / (1 + self._singular**2 / np.asarray(gamma)[..., None])

    def _penalty(self, gamma: float | Array) -> Array:
        """The rise in the penalised sum of squares above that of least squares."""
        return self._shrinkage(gamma) @ self._effects**2

    def _df(self, gamma: float) -> int:
        # A flat prior says nothing of sigma; any proper one on k slopes adds k.
        return self.df_resid + (self.df_num if gamma else 0)

    def check(self, gamma: float) -> tuple[float, float]:
        """The F statistic and its p-value."""
        f = float(self._penalty(gamma)) * self.df_resid / self.df_num
        return f, float(special.fdtrc(self.df_num, self.df_resid, f))

    def posterior(self, gamma: float) -> tuple[Array, Array]:
        """The coefficients' posterior means and SDs."""
        if gamma == 0:
            return self._least_squares
        k = self.df_num
        precision = np.full(self._steps.shape[1], gamma)
        precision[:k] += self._singular**2
        slopes = self._radius * self._effects * self._singular / precision[:k]
        sigma = np.sqrt((1 + self._penalty(gamma)) / (self._df(gamma) - 2))
        spread = np.column_stack([self._steps / np.sqrt(precision), self._centre_unit])
        mean = self._centre + self._steps[:, :k] @ slopes
        sd = self._radius * sigma * norms(spread)
        mean[self._undefined] = sd[self._undefined] = np.nan
        return mean, sd

    def quantile(self, gamma: float, chance: float) -> float:
        """A posterior quantile, in SDs from the mean."""
        df = self._df(gamma)
        return stats.t.ppf(chance, df) * np.sqrt((df - 2) / df)

    def _log_gammas(self) -> Array:
        """A grid that runs from no shrinkage to complete shrinkage."""
        logs = 2 * np.log(self._singular)
        signal = np.log1p(self._effects @ self._effects * self.df_resid)
        return np.arange(logs.min() - signal - 10, logs.max() + 30, 0.25)

    def largest_compatible(self, level: float) -> float:
        """The gamma at which the p-value falls to `level`; F rises with gamma."""
        k, nu = self.df_num, self.df_resid
        critical = stats.f.isf(level, k, nu) * k / nu
        low, high = self._log_gammas()[[0, -1]]
        if self._penalty(np.exp(high)) <= critical:
            return np.inf
        root = optimize.brentq(lambda x: self._penalty(np.exp(x)) - critical, low, high)
        return float(np.exp(root))

    def most_likely(self) -> float:
        """The gamma that maximises |I + Z'Z/gamma|^(-1/2) S(gamma)^(-(nu + k)/2)."""
        df = self.df_resid + self.df_num

        def loglike(log_gamma: float) -> float:
            gamma = np.exp(log_gamma)
            log_det = np.log1p(self._singular**2 / gamma).sum()
            return -(log_det + df * np.log1p(self._penalty(gamma))) / 2

        def slope(log_gamma: float | Array) -> Array:
            shrinkage = self._shrinkage(np.exp(log_gamma))
            kept = self._singular**2 / (
                self._singular**2 + np.exp(log_gamma)[..., None]
            )
            rise = (shrinkage * kept) @ self._effects**2
            return kept.sum(axis=-1) - df * rise / (1 + shrinkage @ self._effects**2)

        grid = self._log_gammas()
        rising = slope(grid) > 0
        peaks = [
            optimize.brentq(slope, grid[i], grid[i + 1])
            for i in np.flatnonzero(rising[:-1] & ~rising[1:])
        ]
        return float(np.exp(max([np.inf, *peaks], key=loglike)))
