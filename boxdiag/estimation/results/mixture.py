"""What the results of every robust posterior share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.validation import interval_tails
from boxdiag.estimation.inference import RescaledMembers
from boxdiag.estimation.posterior import Posterior
from boxdiag.hypotheses.methods import HypothesisTests, Subject
from boxdiag.tables.cells import estimate_rows, estimates, figure


@dataclass(frozen=True, eq=False, repr=False)
class MixtureResult(HypothesisTests):
    """A posterior that allows for a discrepancy, beside the one that does not."""

    params: pd.Series
    bse: pd.Series
    _posterior: Posterior

    def cov_params(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        loadings, kept = self._base.loadings, ~self._base.redundant
        cov = loadings @ self._posterior.estimates.cov @ loadings.T
        sd = np.sqrt(np.diag(cov))
        correlation = np.full((len(kept),) * 2, np.nan)
        correlation[np.ix_(kept, kept)] = cov / sd / sd[:, None]
        with np.errstate(invalid="ignore"):  # with an infinite SD it is undefined
            cov = correlation * np.outer(self.bse, self.bse)
        return pd.DataFrame(cov, self.bse.index, self.bse.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed 1 - `alpha` intervals of the mixture, in columns 0 and 1."""
        own = self._posterior.estimates
        ends = map(own.marginals.quantile, interval_tails(alpha))
        return pd.DataFrame(
            {i: own.params + own.scale.widths(end) for i, end in enumerate(ends)}
        )

    def summary_frame(self) -> pd.DataFrame:
        """The estimates, those before, and how far each ``moved``, in its SDs."""
        frame = estimates(self.params, self.bse, self.conf_int())
        before = self._base.by_name(self._base.mixture.mean)
        frame["least_squares" if self._base.prior.is_flat else "normal"] = before
        frame["moved"] = ((self.params - before) / self.bse).where(self.bse < np.inf)
        return frame

    @property
    def _base(self) -> Conjugate:
        return self._posterior.base

    @property
    def _lost(self) -> Array:
        """In columns, the changes in the coefficients whose variance is infinite."""
        return np.empty((len(self.params), 0))

    @property
    def _subject(self) -> Subject:
        fit, posterior = self._base, RescaledMembers.of(self._posterior, self._lost)
        names, terms = fit.regression.names, fit.regression.terms
        return Subject("robust", names, terms, fit, posterior)

    def _beside(self) -> tuple[list[list[str]], str]:
        """The body of the table, and a sentence on the largest move."""
        frame, is_flat = self.summary_frame(), self._base.prior.is_flat
        body = estimate_rows(frame.iloc[:, :-1])
        body[0][-1:] = "least sq." if is_flat else "normal", "moved"
        for row, move in zip(body[1:], frame["moved"], strict=True):
            row.append(f"{move:z.2f}" if abs(move) < 1e3 else figure(move, decimals=2))
        moves = frame["moved"].abs().dropna()
        baseline = "least squares" if is_flat else "the posterior with normal errors"
        if not len(moves) or moves.max() < 0.05:
            return body, f"The estimates are close to those of {baseline}."
        return body, (
            f"Moves are from {baseline}, in posterior SDs; {moves.idxmax()} moves most."
        )
