"""The long-run covariance of least squares in a series with persistent errors.

Errors are taken as white noise plus an AR(1) process, which covers random walks
and slow cycles. The cosine transform nearly diagonalises their covariance, so the
restricted likelihood is that of weighted least squares, as in Whittle's approximation.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import fft, linalg, special

from boxdiag.core.arrays import TINY, Array, fixed_rng
from boxdiag.core.covariance.cov_types import t_ratio
from boxdiag.core.linalg.absorption import Absorption

_BANDS = 40  # of frequencies, in each of which the spectrum is taken as constant
# The prior is uniform on a grid of correlation lengths and of ratios of the spectrum's
# peak to its floor. The largest values, in multiples of n, give a pure random walk.
_MEMORIES, _RATIOS, _MIN_RATIO = 8, 14, 1.5
_MAX_MEMORY, _MAX_ROOT_RATIO = 3, 30
_PRIOR_PROBABILITY = 0.4  # that the errors are not white noise
_TREND_Z = 2  # standard errors, beyond which an omitted trend begins to count
_UNEXPLAINED = 0.2  # the share of it left by the regressors, at which it counts in full
_LEAST_PRIOR = 1e-6  # of the coefficients' precision, that is more than rounding error
_ROUNDING = 1e-9  # of the power left in a band that is wholly absorbed
# Beside fixed effects: limits on the waves that are treated exactly, and on the random
# series from which the others' leakage is estimated.
_WAVES_A_LEVEL, _MOST_WAVES, _MOST_WAVE_NUMBERS = 4, 160, 2 * 10**7
_MOST_PROBES, _PROBED_NUMBERS = 16, 10**5


class SeriesRows(NamedTuple):
    """A regression's rows in time order.

    Attributes
    ----------
    basis : (n, rank) array
    resid : (n,) array
    prior : (rank, rank) array
        The coefficients' prior precision.
    df : float
    held : array
        The contrasts that a spectrum may not refit, one in each row.
    absorbed : Absorption or None
    trend : (n,) array
        The times, centred and weighted.
    """

    basis: Array
    resid: Array
    prior: Array
    df: float
    held: Array
    absorbed: Absorption | None
    trend: Array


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
    def of(cls, rows: SeriesRows) -> Self:
        """Weigh the candidate spectra, refitting the coefficients under each."""
        n, columns = len(rows.basis), np.column_stack([rows.basis, rows.resid])
        grams, counts = _grams(columns), _band_sizes(n)
        # An intercept hides the spectrum at zero, so use the next frequency's.
        middles = counts.cumsum() - (counts + 1) / 2
        spectra = _spectra(np.pi * middles.clip(1) / n, n)
        model = _BandModel(grams, counts, spectra, np.empty((len(spectra), 0)))
        if rows.absorbed:
            model = _within_levels(rows.absorbed, columns, spectra)
        logs, variances = model.log_likelihoods(rows.prior, rows.df, rows.held)
        logs[0] += np.log((len(spectra) - 1) * (1 / _PRIOR_PROBABILITY - 1))
        spectra = spectra * variances[:, None]
        return cls(grams[:, :-1, :-1], spectra, special.softmax(logs))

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
        return np.sqrt(np.maximum(widened - 1, 0)).repeat(_band_sizes(n))

    def _matched_df(self, variances: Array) -> Array:
        logs = np.log(variances.clip(TINY))
        spread = self.probabilities @ (logs - self.probabilities @ logs) ** 2
        return 1 + 2 / spread.clip(TINY)


class _BandModel(NamedTuple):
    """A regression whose errors have one variance in each band, under each spectrum.

    Attributes
    ----------
    grams : (bands, columns, columns) array
        The cross-products of any waves, then the regressors, and last the response.
    counts : (bands,) array
        Each band's degrees of freedom.
    spectra : (models, bands) array
    wave_variances : (models, waves) array
        Those of the waves' coefficients, which are random effects.
    """

    grams: Array
    counts: Array
    spectra: Array
    wave_variances: Array

    def log_likelihoods(
        self, prior: Array, df: float, held: Array
    ) -> tuple[Array, Array]:
        """Return each spectrum's restricted log likelihood, and its fitted scale."""
        waves = np.arange(self.wave_variances.shape[1])
        prior = np.pad(prior, (len(waves), 1))
        free = linalg.block_diag(np.eye(len(waves)), linalg.null_space(held), 1)
        logs, scales = np.empty((2, len(self.spectra)))
        for i, spectrum in enumerate(self.spectra):
            gram = np.tensordot(1 / spectrum, self.grams, 1) + prior / spectrum.min()
            sds = np.sqrt(self.wave_variances[i])
            gram[: len(sds)] *= sds[:, None]
            gram[:, : len(sds)] *= sds
            gram[waves, waves] += 1
            if len(held):
                gram = free.T @ gram @ free
            log_det = np.linalg.slogdet(gram[:-1, :-1])[1]
            log_ssr = max(np.linalg.slogdet(gram)[1] - log_det, np.log(TINY))
            logs[i] = -(self.counts @ np.log(spectrum) + log_det + df * log_ssr) / 2
            scales[i] = np.exp(log_ssr) / df
        return logs, scales


def omitted_trend(rows: SeriesRows, spectrum: Array) -> Array:
    """The change in ``basis.T @ errors`` from a trend that the spectrum cannot explain.

    A growing series has far more power at the lowest frequency than a random walk with
    the same steps, so no candidate spectrum allows for it.
    """
    basis, resid, trend = rows.basis, rows.resid, rows.trend
    # A lagged response carries any trend, and a prior already limits the bias.
    if len(rows.held) or np.trace(rows.prior) > _LEAST_PRIOR:
        return np.zeros(basis.shape[1])
    left = rows.absorbed.residuals_of(trend) if rows.absorbed else trend
    bias = left @ basis
    left = left - basis @ np.linalg.lstsq(basis, left)[0]
    if (size := left @ left) <= _ROUNDING * (trend @ trend):
        return 0 * bias
    variance = spectrum @ _grams(left[:, None]).ravel()
    slope = np.sqrt(max((left @ resid) ** 2 - _TREND_Z**2 * variance, 0)) / size
    # If a regressor is nearly the trend, the bias has no bound, and is really a rival
    # explanation. So it fades out as the regressors explain the trend.
    return bias * slope * min(1, size / (trend @ trend) / _UNEXPLAINED)


def _within_levels(absorbed: Absorption, columns: Array, spectra: Array) -> _BandModel:
    """Model what is left of a series once the fixed effects are taken off.

    Absorbing the years of a slow wave leaves a sawtooth, which is far from independent
    between frequencies. So the slowest waves are random effects, which is exact. For
    the rest, each band has its expected power, as in the debiased Whittle likelihood.
    """
    n, sizes = len(columns), _band_sizes(len(columns))
    most = min(_WAVES_A_LEVEL * absorbed.rank, _MOST_WAVES, _MOST_WAVE_NUMBERS // n)
    first_fast = np.count_nonzero(sizes.cumsum()[:-1] <= most)
    count = sizes[:first_fast].sum()
    flattened = np.minimum(spectra, spectra[:, first_fast, None])
    excess = (spectra - flattened)[:, :first_fast].repeat(sizes[:first_fast], axis=1)
    waves = fft.idct(np.eye(count, n), norm="ortho")
    grams = _grams(absorbed.residuals_of(np.vstack([waves, columns.T])).T)
    leakage = _leakage(absorbed, n)
    power = leakage.sum(axis=0)
    # Any error in the total would favour the spectra with a low level, or a high one.
    counts = power * (n - absorbed.rank) / power.sum()
    return _BandModel(grams, counts, flattened @ (leakage / power), excess)


def _bands(n: int) -> list[slice]:
    starts = np.unique(np.geomspace(1, n + 1, _BANDS)[:-1].astype(int)) - 1
    return list(map(slice, starts, [*starts[1:], n]))


def _band_sizes(n: int) -> Array:
    return np.array([band.stop - band.start for band in _bands(n)])


def _grams(columns: Array) -> Array:
    transformed = fft.dct(columns, norm="ortho", axis=0)
    return np.array([transformed[x].T @ transformed[x] for x in _bands(len(columns))])


def _leakage(absorbed: Absorption, n: int) -> Array:
    """Estimate the power that each band (row) leaves in each band of the residuals."""
    probes = min(_MOST_PROBES, 1 + _PROBED_NUMBERS // n)
    signs, bands, rows = fixed_rng().choice([-1.0, 1.0], (probes, n)), _bands(n), []
    for band in bands:
        amplitudes = np.zeros_like(signs)
        amplitudes[:, band] = signs[:, band]
        left = absorbed.residuals_of(fft.idct(amplitudes, norm="ortho"))
        power = np.mean(fft.dct(left, norm="ortho") ** 2, axis=0)
        rows.append([power[x].sum() for x in bands])
    return np.array(rows) + _ROUNDING * np.eye(len(bands))


def _spectra(frequencies: Array, n: int) -> Array:
    """Return the candidate spectra, one per row. The first is white noise."""
    memories = np.geomspace(1, _MAX_MEMORY * n, _MEMORIES)[:, None, None]
    ratios = np.geomspace(_MIN_RATIO, (_MAX_ROOT_RATIO * n) ** 2, _RATIOS)
    peaks = (ratios[:, None] - 1) / (1 + (2 * memories * np.sin(frequencies / 2)) ** 2)
    return 1 + np.vstack([0 * frequencies, *peaks])
