"""The long-run covariance of least squares in a series with persistent errors.

Errors are taken as white noise plus an AR(1) process, which covers random walks
and slow cycles. The cosine transform nearly diagonalises their covariance, so the
restricted likelihood is that of weighted least squares, as in Whittle's approximation.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import fft, linalg, special

from boxdiag.core.arrays import TINY, Array, fixed_rng
from boxdiag.core.covariance.cov_types import t_ratio

_BANDS = 40  # of frequencies, in each of which the spectrum is taken as constant
# The prior is uniform on a grid of correlation lengths and of ratios of the spectrum's
# peak to its floor. The largest values, in multiples of n, give a pure random walk.
_MEMORIES, _RATIOS, _MIN_RATIO = 8, 14, 1.5
_MAX_MEMORY, _MAX_ROOT_RATIO = 3, 30
_PRIOR_PROBABILITY = 0.4  # that the errors are not white noise
_ROUNDING = 1e-9  # of the power left in a band that is wholly absorbed


class LongRunCovariance(NamedTuple):
    """The posterior of the errors' spectrum, over bands of frequencies.

    Attributes
    ----------
    grams : (bands, rank, rank) array
        The design's cross-products in each band.
    spectra : (models, bands) array
    probabilities : (models,) array
    """

    grams: Array
    spectra: Array
    probabilities: Array

    @classmethod
    def of(
        cls,
        basis: Array,
        resid: Array,
        prior: Array,
        df: float,
        held: Array,
        absorbed: Callable[[Array], Array] | None,
    ) -> Self:
        """Fit to rows in time order, given the coefficients' `prior` precision.

        Each spectrum refits the coefficients, apart from the contrasts in `held`.
        `absorbed` takes any fixed effects off a series.
        """
        n = len(basis)
        grams, bands = _grams(np.column_stack([basis, resid])), _bands(n)
        counts = np.array([band.stop - band.start for band in bands])
        middles = np.array([band.start for band in bands]) + (counts - 1) / 2
        # An intercept hides the spectrum at zero, so use the next frequency's.
        spectra = _spectra(np.pi * middles.clip(1) / n, n)
        seen = spectra
        if absorbed:
            leakage = _leakage(absorbed, n)
            counts = leakage.sum(axis=0)
            seen = spectra @ (leakage / counts)

        prior = np.pad(prior, (0, 1))
        free = linalg.block_diag(linalg.null_space(held), 1)
        logs, variances = np.empty((2, len(spectra)))
        for i, spectrum in enumerate(seen):
            gram = np.tensordot(1 / spectrum, grams, 1) + prior / spectrum.min()
            if len(held):
                gram = free.T @ gram @ free
            log_det = np.linalg.slogdet(gram[:-1, :-1])[1]
            log_ssr = max(np.linalg.slogdet(gram)[1] - log_det, np.log(TINY))
            logs[i] = -(counts @ np.log(spectrum) + log_det + df * log_ssr) / 2
            variances[i] = np.exp(log_ssr) / df
        logs[0] += np.log((len(spectra) - 1) * (1 / _PRIOR_PROBABILITY - 1))
        spectra *= variances[:, None]
        return cls(grams[:, :-1, :-1], spectra, special.softmax(logs))

    @classmethod
    def beside(
        cls,
        dummies: Array,
        basis: Array,
        resid: Array,
        prior: Array,
        df: float,
        held: Array,
    ) -> Self:
        """Fit as `of` does, with a few fixed effects as further columns."""
        columns, rank = np.hstack([basis, linalg.orth(dummies)]), basis.shape[1]
        added = 0, columns.shape[1] - rank
        prior, held = np.pad(prior, added), np.pad(held, ((0, 0), added))
        fit = cls.of(columns, resid, prior, df, held, None)
        return fit._replace(grams=fit.grams[:, :rank, :rank])

    @property
    def spectrum(self) -> Array:
        """The geometric mean of the spectra.

        Improbable spectra would dominate the arithmetic mean, and `df` allows for them.
        """
        return np.exp(self.probabilities @ np.log(self.spectra))

    @property
    def cov(self) -> Array:
        """The covariance of ``basis.T @ errors``."""
        return np.tensordot(self.spectrum, self.grams, 1)

    def df(self, contrasts: Array) -> Array:
        """Return the chi-square df that match each log variance's uncertainty."""
        variances = self.spectra @ np.vecdot(contrasts @ self.grams, contrasts)
        return self._matched_df(variances)

    def excess_amplitudes(self, n: int) -> Array:
        """Return the SD at each of n frequencies, beyond that of unit white noise.

        Each is widened to give the 95% interval of its t distribution.
        """
        widened = self.spectrum * t_ratio(self._matched_df(self.spectra)) ** 2
        counts = [band.stop - band.start for band in _bands(n)]
        return np.sqrt(np.maximum(widened - 1, 0)).repeat(counts)

    def _matched_df(self, variances: Array) -> Array:
        logs = np.log(variances.clip(TINY))
        spread = self.probabilities @ (logs - self.probabilities @ logs) ** 2
        return 1 + 2 / spread.clip(TINY)


def _bands(n: int) -> list[slice]:
    starts = np.unique(np.geomspace(1, n + 1, _BANDS)[:-1].astype(int)) - 1
    return list(map(slice, starts, [*starts[1:], n]))


def _grams(columns: Array) -> Array:
    transformed = fft.dct(columns, norm="ortho", axis=0)
    return np.array([transformed[x].T @ transformed[x] for x in _bands(len(columns))])


def _leakage(absorbed: Callable[[Array], Array], n: int) -> Array:
    """Estimate the power that each band (row) leaves in each band of the residuals.

    Absorbing the years of a slow wave, for example, leaves a sawtooth.
    """
    signs, bands, rows = fixed_rng().choice([-1.0, 1.0], n), _bands(n), []
    for band in bands:
        amplitudes = np.zeros(n)
        amplitudes[band] = signs[band]
        left = fft.dct(absorbed(fft.idct(amplitudes, norm="ortho")), norm="ortho")
        rows.append([left[x] @ left[x] for x in bands])
    return np.array(rows) + _ROUNDING * np.eye(len(bands))


def _spectra(frequencies: Array, n: int) -> Array:
    """Return the candidate spectra, one per row. The first is white noise."""
    memories = np.geomspace(1, _MAX_MEMORY * n, _MEMORIES)[:, None, None]
    ratios = np.geomspace(_MIN_RATIO, (_MAX_ROOT_RATIO * n) ** 2, _RATIOS)
    peaks = (ratios[:, None] - 1) / (1 + (2 * memories * np.sin(frequencies / 2)) ** 2)
    return 1 + np.vstack([0 * frequencies, *peaks])
