"""The ridge prior's posterior at every gamma, from one SVD."""

import numpy as np
from scipy import linalg, stats

from boxdiag.core.arrays import Array, norms
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.spectrum import Spectrum


class RidgePath:
    """Ridge on columns centred and scaled to unit length, with the constant free.

    `fit` has no prior on the coefficients. No array kept here has n rows.
    """

    def __init__(self, fit: Conjugate) -> None:
        regression = fit.regression
        k = regression.rank - regression.has_constant
        if k == 0:
            raise ValueError(
                "The model is a mean alone, so ridge has no slope to shrink. "
                "Add regressors."
            )
        fit.require_df(3, "The ridge posterior's SD")
        self.has_constant = regression.has_constant
        self.total_weight = float(np.sum(regression.root_weights**2))
        self._radius = fit.radius
        self._least_squares = fit.by_name(fit.params).to_numpy(), fit.bse.to_numpy()

        varies, ones = regression.varies, regression.ones
        columns = regression.centred[:, :-1][:, varies]
        lengths = norms(columns.T)
        self.spreads = np.zeros(len(varies))  # the regressors' SDs
        self.spreads[varies] = lengths / np.sqrt(self.total_weight)
        left, singular, right = linalg.svd(columns / lengths)
        effects = left[:, :k].T @ regression.centred[:, -1] / fit.radius
        self.spectrum = Spectrum(singular[:k], effects, fit.ssr, fit.sigma)

        # A unit step along each singular vector, as a change in the coefficients.
        steps = np.zeros((len(varies), len(lengths)))
        steps[varies] = right.T / lengths[:, None]
        self._steps = steps - np.outer(ones, regression.means[:-1] @ steps)
        self._centre = ones * regression.means[-1]
        self._centre_unit = ones / np.sqrt(self.total_weight)
        self._undefined = regression.redundant & ~varies

    def posterior(self, gamma: float) -> tuple[Array, Array]:
        """The coefficients' posterior means and SDs."""
        if gamma == 0:
            return self._least_squares
        spectrum, k = self.spectrum, len(self.spectrum.effects)
        precision = np.full(self._steps.shape[1], gamma)
        precision[:k] += spectrum.singular**2
        slopes = self._radius * spectrum.effects * spectrum.singular / precision[:k]
        variance = spectrum.pooled.mean(spectrum.ssr + spectrum.penalty(gamma))
        spread = np.column_stack([self._steps / np.sqrt(precision), self._centre_unit])
        mean = self._centre + self._steps[:, :k] @ slopes
        sd = self._radius * np.sqrt(variance) * norms(spread)
        mean[self._undefined] = sd[self._undefined] = np.nan
        return mean, sd

    def quantile(self, gamma: float, chance: float) -> float:
        """A posterior quantile, in SDs from the mean."""
        # A flat prior says nothing of sigma; any proper one on k slopes adds k.
        df = (self.spectrum.pooled if gamma else self.spectrum.sigma).df
        return stats.t.ppf(chance, df) * np.sqrt(1 - 2 / df)
