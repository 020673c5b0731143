"""The covariance of least squares in a series, whose errors may have a long memory.

Errors are taken as white noise plus an AR(1) process, which covers a wandering level
and slow swings. The cosine transform nearly diagonalises their covariance, so the
restricted likelihood is that of weighted least squares, as in Whittle's approximation.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import fft, special

from boxdiag.core.arrays import TINY, Array

_BANDS = 40  # of frequencies, in each of which the spectrum is taken as level
# The prior is even over so many memories, and so many ratios of the spectrum's peak to
# its floor. Their largest values, in multiples of the rows, give a pure random walk.
_MEMORIES, _RATIOS, _LEAST_RATIO = 8, 14, 1.5
_LONGEST_MEMORY, _LARGEST_ROOT_RATIO = 3, 30
_PRIOR_PROBABILITY = 0.4  # that the errors are not white noise


class LongRun(NamedTuple):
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
    def of(cls, basis: Array, resid: Array, prior: Array, df: float) -> Self:
        """For rows in time order, and a `prior` precision of the coefficients."""
        n = len(basis)
        waves = fft.dct(np.column_stack([basis, resid]), norm="ortho", axis=0)
        starts = np.unique(np.geomspace(1, n + 1, _BANDS)[:-1].astype(int)) - 1
        bands = np.split(waves, starts[1:])
        grams, counts = np.array([x.T @ x for x in bands]), np.array([*map(len, bands)])
        # An intercept hides the spectrum at zero, so it is taken as at the next wave.
        spectra = _spectra(np.pi * (starts + (counts - 1) / 2).clip(1) / n, n)

        prior = np.pad(prior, (0, 1))
        logs, variances = np.empty((2, len(spectra)))
        for i, spectrum in enumerate(spectra):
            gram = np.tensordot(1 / spectrum, grams, 1) + prior / spectrum.min()
            whole, of_columns = (
                np.linalg.slogdet(x)[1] for x in (gram, gram[:-1, :-1])
            )
            log_ssr = max(whole - of_columns, np.log(TINY))
            logs[i] = -(counts @ np.log(spectrum) + of_columns + df * log_ssr) / 2
            variances[i] = np.exp(log_ssr) / df
        logs[0] += np.log((len(spectra) - 1) * (1 / _PRIOR_PROBABILITY - 1))
        return cls(
            grams[:, :-1, :-1], spectra * variances[:, None], special.softmax(logs)
        )

    @property
    def cov(self) -> Array:
        """Of ``basis.T @ errors``, at the spectrum's posterior geometric mean.

        Improbable spectra would set its plain mean, and `df` allows for those.
        """
        spectrum = np.exp(self.probabilities @ np.log(self.spectra))
        return np.tensordot(spectrum, self.grams, 1)

    def df(self, contrasts: Array) -> Array:
        """Of a chi-square that is as uncertain as each contrast's log variance."""
        variances = self.spectra @ np.vecdot(contrasts @ self.grams, contrasts)
        logs = np.log(variances.clip(TINY))
        spread = self.probabilities @ (logs - self.probabilities @ logs) ** 2
        return 1 + 2 / spread.clip(TINY)


def _spectra(frequencies: Array, n: int) -> Array:
    """One a row. The first is white noise."""
    memories = np.geomspace(1, _LONGEST_MEMORY * n, _MEMORIES)[:, None, None]
    ratios = np.geomspace(_LEAST_RATIO, (_LARGEST_ROOT_RATIO * n) ** 2, _RATIOS)[
        :, None
    ]
    peaks = (ratios - 1) / (1 + (2 * memories * np.sin(frequencies / 2)) ** 2)
    return 1 + np.vstack([0 * frequencies, *peaks])
