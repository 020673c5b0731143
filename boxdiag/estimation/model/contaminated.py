"""The contaminated normal given which rows are bad, where all is in closed form.

Coefficients are shifts from the fit with no bad rows, in its orthonormal basis, and
the response is its scaled residuals, so nothing here has units. A prior is extra rows
that cannot be bad.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse, stats

from boxdiag.core.arrays import Array, batches
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.grams import Grams
from boxdiag.core.validation import MAX_KAPPA, number, warn

# One row for each set, with a True for each of its bad rows.
Sets: TypeAlias = sparse.csr_array

_UNLIKELY_SHARE = 0.25  # of bad rows, that a user would seldom mean
_CANCELLED = 1e-6  # of the sum of squares, below which an update has lost its digits
_BEYOND_LEVEL = 0.001  # of the Bonferroni test for rows too far out even to be bad


def chance_bad(eps: float, kappa: float) -> float:
    """Box's alpha: the prior chance that a row is bad."""
    return eps * kappa / (1 + eps * kappa)


def valid_eps(eps: object, kappa: float) -> float:
    """Return an eps at which at most half the rows are bad."""
    remedy = (
        "It is alpha / ((1 - alpha) kappa), so it runs from 0 to 1 / kappa, where half "
        "the rows are bad; 0.01 is usual with kappa = 5. To state alpha, the chance "
        "that a row is bad, give robust_posterior contamination= in place of eps."
    )
    return number("eps", eps, 0, 1 / kappa, remedy)


def stated_eps(eps: object, contamination: object, kappa: float) -> float:
    """Return eps, from whichever of the two was given."""
    if eps is None:
        remedy = "It is the chance that a row is bad, so give a number from 0 to 0.5."
        alpha = number("contamination", contamination, 0, 0.5, remedy)
        return alpha / (1 - alpha) / kappa
    if contamination is not None:
        raise ValueError(
            "Give either eps or contamination, since each fixes the other."
        )
    _warn_if_mistaken(valid := valid_eps(eps, kappa), kappa)
    return valid


def _warn_if_mistaken(eps: float, kappa: float) -> None:
    """Warn of an eps that was probably meant as alpha."""
    if (alpha := chance_bad(eps, kappa)) > _UNLIKELY_SHARE and eps <= 0.5:
        warn(
            f"eps={eps:g} with kappa={kappa:g} means that {alpha:.0%} of rows are bad. "
            f"If you meant {eps:.0%} of them, use contamination={eps:g} in its place."
        )


@dataclass(frozen=True, eq=False)
class SetFits:
    """The weighted least-squares fit for each of several sets."""

    log_weight: Array  # log of eps^b |X'WX|^(-1/2) S_W^(-nu/2); 0 for the empty set
    shift: Array
    inverse: Array  # of X'WX
    ssr: Array


@dataclass(frozen=True, eq=False)
class Contamination:
    """A regression in which each row may be bad, with SD kappa sigma."""

    base: Conjugate
    eps: float
    kappa: float

    @property
    def alpha(self) -> float:
        return chance_bad(self.eps, self.kappa)

    @property
    def q(self) -> float:
        """The weight that a row loses by being bad."""
        return 1 - self.kappa**-2

    def residuals(self, shifts: Array, rows: Array | slice = slice(None)) -> Array:
        return self.base.resid[rows] - shifts @ self.base.basis[rows].T

    def fit(self, sets: Sets) -> SetFits:
        """Fit each set, by updating the base fit for its bad rows alone."""
        base, rank, sigma = self.base, self.base.rank, self.base.sigma
        sizes = np.diff(sets.indptr)
        filled = np.arange(sizes.max()) < sizes[:, None]
        rows = np.zeros(filled.shape, dtype=np.intp)
        rows[filled] = sets.indices
        x, e = base.basis.take(rows, axis=0), base.resid.take(rows)
        x[~filled], e[~filled] = 0, 0  # smaller sets are padded with empty rows

        if filled.shape[1] < rank:  # Woodbury's identity leaves less to invert
            matrix = np.eye(filled.shape[1]) - self.q * x @ x.mT
            inverse = np.eye(rank) + x.mT @ (self.q * np.linalg.inv(matrix) @ x)
        else:
            matrix = np.eye(rank) - self.q * (x.mT @ x)
            inverse = np.linalg.inv(matrix)
        pull = -self.q * (e[:, None] @ x)[:, 0]
        shift = np.vecdot(inverse, pull[:, None])
        ssr = base.ssr - self.q * np.vecdot(e, e) - np.vecdot(pull, shift)
        for i in np.flatnonzero(ssr < _CANCELLED * base.ssr):
            resid = self.residuals(shift[i])
            resid[sets.indices[sets.indptr[i] : sets.indptr[i + 1]]] /= self.kappa
            ssr[i] = resid @ resid + base.prior_ssr(shift[i])

        log_det = np.linalg.slogdet(matrix)[1]
        log_weight = sigma.log_kernel(ssr) - sigma.log_kernel(base.ssr) - log_det / 2
        if sets.nnz:
            log_weight += sizes * np.log(self.eps)
        return SetFits(log_weight, shift, inverse, ssr)

    def in_batches(
        self, sets: Sets, rows: int = 0, progress: str = ""
    ) -> Iterator[tuple[slice, Sets, SetFits]]:
        """Fit a few sets at a time, leaving memory for work on `rows` rows of each."""
        rank, count = self.base.rank, sets.shape[0]
        width = rank * (rank + max(rows, 2 * sets.nnz // max(count, 1)))
        for batch in batches(count, width, progress=progress):
            some = sets[batch]
            yield batch, some, self.fit(some)

    @cached_property
    def _grams(self) -> Grams:
        return Grams(self.base.basis)

    def leverages(self, fits: SetFits) -> Array:
        """x'(X'WX)^-1 x for each row, one fit a row."""
        return self._grams.forms(fits.inverse)

    def log_odds(self, bad: Array, fits: SetFits) -> Array:
        """The log odds that each row is bad, given the state of all others."""
        floor, kernel = self.kappa**-2, self.base.sigma.log_kernel
        sign, before = np.where(bad, -1.0, 1.0), fits.ssr[:, None]
        # If the row changes state, |X'WX| changes by this factor, and S_W to this.
        det = np.maximum(1 - sign * self.q * self.leverages(fits), floor)
        squares = self.residuals(fits.shift) ** 2
        ssr = np.maximum(before - sign * self.q * squares / det, floor * before)
        change = kernel(ssr) - kernel(before) - np.log(det) / 2
        return np.log(self.eps) + sign * change

    def log_odds_given(self, resid: Array, variance: Array) -> Array:
        """The same log odds given the coefficients and sigma, one fit a row."""
        return np.log(self.eps) + resid**2 * (self.q / 2 / variance[:, None])

    def log_likelihood(self, resid: Array, variance: Array) -> Array:
        """With the labels summed out, and without the power of sigma; one fit a row."""
        mixed = np.logaddexp(0, self.log_odds_given(resid, variance))
        return np.sum(mixed - resid**2 / (2 * variance[:, None]), axis=1)


def beyond_kappa(fit: Conjugate, kappa: float, bad: Array) -> pd.Index:
    """The rows, among `bad`, that are too far from the others even for bad rows."""
    others = fit.sigma.with_more(-int(bad.sum()))
    if others.df <= 0:
        return fit.regression.labels[:0]
    without = Contamination(fit, 1.0, MAX_KAPPA)
    fits = without.fit(sparse.csr_array(bad[None]))
    squares = without.residuals(fits.shift[0]) ** 2
    variance = others.estimate(squares[~bad].sum() + fit.prior_ssr(fits.shift[0]))
    variance = (variance + 1e-40) * (kappa**2 + without.leverages(fits)[0, bad])
    pvalues = 2 * stats.t.sf(np.sqrt(squares[bad] / variance), others.df)
    return fit.regression.labels[bad][pvalues * len(pvalues) < _BEYOND_LEVEL]
