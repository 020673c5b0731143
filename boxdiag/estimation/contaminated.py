"""Estimates that allow for bad rows: the options, the result and its table."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate import Conjugate
from boxdiag.core.mixture import TMixture
from boxdiag.core.validation import (
    MAX_KAPPA,
    Seed,
    generator,
    grid_of,
    interval_tails,
    number,
    valid_kappa,
    warn,
    whole_number,
)
from boxdiag.estimation.bad_sets import Contamination, chance_bad
from boxdiag.estimation.posterior import Posterior, in_units
from boxdiag.estimation.sensitivity import Sensitivity, sensitivity
from boxdiag.tables.cells import chance, estimate_rows, estimates, figure, listing
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary

_TABLE_1_ODDS = (0, 0.005, 0.025, 0.05, 0.075, 0.1)  # eps times kappa


@dataclass(frozen=True, eq=False, repr=False)
class RobustPosterior(Result):
    """The result of ``robust_posterior()``.

    Attributes
    ----------
    params, bse : pandas.Series
        Posterior means and SDs; NaN for a redundant column.
    mcse : pandas.Series
        The Monte Carlo error of each mean; zero when the sum is exact.
    prob_bad : pandas.Series
        Each row's posterior chance of being bad, by its label.
    log_bayes_factor, log_bayes_factor_mcse : float
        For this model against one with no bad rows, and its Monte Carlo error.
    eps, kappa, contamination : float
        The model; `contamination` is the prior chance that a row is bad.
    max_bad : int or None
    """

    params: pd.Series
    bse: pd.Series
    mcse: pd.Series
    prob_bad: pd.Series
    log_bayes_factor: float
    log_bayes_factor_mcse: float
    eps: float
    kappa: float
    contamination: float
    max_bad: int | None
    _correlation: Array
    _marginals: list[TMixture]
    _error: float
    _beyond_kappa: pd.Index
    _base: Conjugate
    _seed: int

    def cov_params(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        cov = self._correlation * np.outer(self.bse, self.bse)
        return pd.DataFrame(cov, self.bse.index, self.bse.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed 1 - `alpha` intervals of the mixture, in columns 0 and 1."""
        fit = self._base
        ends = ([m.quantile(q) for m in self._marginals] for q in interval_tails(alpha))
        return pd.DataFrame(
            {i: fit.params + in_units(fit, end) for i, end in enumerate(ends)}
        )

    def sensitivity(self, eps: Iterable[float] | None = None) -> Sensitivity:
        """The estimates and the likelihood at each of several eps: Box's Table 1.

        Parameters
        ----------
        eps : iterable of float, optional
            By default six values for which 0 to 9% of rows are bad; at kappa = 5
            they are Box's. `kappa` and `max_bad` stay as they are.

        Returns
        -------
        Sensitivity

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
        >>> table = res.robust_posterior(0.01).sensitivity(eps=[0, 0.01])
        >>> table.params.loc["Intercept"].round(2).tolist()
        [20.93, 24.67]
        """
        if eps is None:
            eps = [odds / self.kappa for odds in _TABLE_1_ODDS]
        grid = grid_of("eps", eps, lambda value: _valid_eps(value, self.kappa))
        _warn_if_mistaken(grid[-1], self.kappa)
        return sensitivity(self._base, grid, self.kappa, self.max_bad, self._seed)

    def summary_frame(self) -> pd.DataFrame:
        return estimates(self.params, self.bse, self.conf_int())

    def summary(self) -> Summary:
        headline = {
            "Eps": f"{self.eps:.4g}",
            "Prior P(bad)": f"{self.contamination:.4g}",
            "Kappa": f"{self.kappa:g}",
            "Expected No. Bad": f"{self.prob_bad.sum():.2f}",
            "Log Bayes factor": figure(self.log_bayes_factor),
        }
        notes = [f"{self._suspects()} {self._largest_move()}", *self._cautions()]
        body = estimate_rows(self.summary_frame())
        return self._summary("Robust Posterior", headline, [body], notes)

    @property
    def _baseline(self) -> str:
        return "least squares" if self._base.prior.is_flat else "the normal posterior"

    def _suspects(self) -> str:
        if not self.prob_bad.any():
            return f"No row is allowed to be bad, so this is {self._baseline}."
        chances = self.prob_bad.sort_values(ascending=False, kind="stable")
        count = np.count_nonzero(chances > 0.5)
        rows = [f"{row} ({p:.2f})" for row, p in chances.iloc[:10].items()]
        if not count:
            return (
                f"No row is more likely bad than good; the likeliest is row "
                f"{chances.index[0]}, with a chance of {chance(chances.iloc[0])}."
            )
        more = f" and {count - 10:,} more in .prob_bad" if count > 10 else ""
        return f"Rows that are probably bad: {', '.join(rows[:count])}{more}."

    def _largest_move(self) -> str:
        before = self._base.params
        moves = ((self.params - before) / self.bse).abs()
        j = np.nanargmax(moves)
        advice = ".sensitivity() shows how the estimates depend on eps."
        if moves.iloc[j] < 0.05:
            return f"The estimates are close to those of {self._baseline}. {advice}"
        return (
            f"The estimate that moves most is {moves.index[j]}, by "
            f"{moves.iloc[j]:.2f} SD from {figure(before[j], self.bse.iloc[j])} "
            f"under {self._baseline}. {advice}"
        )

    def _cautions(self) -> list[str]:
        notes = [] if self._base.prior.is_flat else ["The fit's prior is kept."]
        if self.prob_bad.mean() > 0.5:
            notes.append(
                "Most rows count as bad, because the rest fit so closely. If that is "
                "only rounding or ties, use a smaller kappa."
            )
        if len(self._beyond_kappa):
            notes.append(
                f"Further out than kappa = {self.kappa:g} allows, and so still pulling "
                f"on the estimates: row {listing(self._beyond_kappa)}. Correct the "
                f"data, or try robust_posterior(contamination={self.contamination:.2g}"
                f", kappa={min(20 * self.kappa, MAX_KAPPA):g})."
            )
        if self.max_bad is not None and self.max_bad < len(self.prob_bad):
            notes.append(
                f"Sets of more than {self.max_bad} bad rows are left out. Omit "
                "max_bad for the full posterior."
            )
        if self._error:
            notes.append(
                f"Monte Carlo error: {100 * self._error:.2g}% of an SD at most in any "
                f"mean or SD, and {self.log_bayes_factor_mcse:.2g} in the log Bayes "
                "factor."
            )
        return notes


def _valid_eps(eps: object, kappa: float) -> float:
    remedy = (
        f"It is alpha / ((1 - alpha) kappa), so it runs from 0 to {1 / kappa:.3g}, "
        "where half the rows are bad; 0.01 is usual with kappa = 5. To state alpha, "
        "the chance that a row is bad, use contamination=."
    )
    return number("eps", eps, 0, 1 / kappa, remedy)


def _warn_if_mistaken(eps: float, kappa: float) -> None:
    if (alpha := chance_bad(eps, kappa)) > 0.25:
        warn(
            f"eps={eps:g} with kappa={kappa:g} means that {alpha:.0%} of rows are bad. "
            f"If you meant {eps:.0%} of them, use contamination={eps:g}."
        )


def robust_posterior(
    base: Conjugate,
    eps: float | None,
    kappa: float | None,
    contamination: float | None,
    max_bad: int | None,
    rng: Seed,
) -> RobustPosterior:
    """Find the posterior under the contaminated normal."""
    kappa = valid_kappa(kappa)
    if (eps is None) == (contamination is None):
        raise ValueError(
            "Say how common bad rows are with either eps or contamination, such as "
            "robust_posterior(eps=0.01) or robust_posterior(contamination=0.05)."
        )
    if eps is None:
        remedy = "It is the chance that a row is bad, so give a number from 0 to 0.5."
        alpha = number("contamination", contamination, 0, 0.5, remedy)
        eps = alpha / (1 - alpha) / kappa
    else:
        eps = _valid_eps(eps, kappa)
        _warn_if_mistaken(eps, kappa)
    if max_bad is not None:
        max_bad = whole_number("max_bad", max_bad, 0)
    base.require_df(3, "The robust posterior's SD")

    model = Contamination(base, eps, kappa)
    seed = int(generator(rng).integers(2**63))
    posterior = Posterior.of(model, max_bad, seed)
    params, bse, mcse = posterior.estimates()
    correlation, chances = posterior.correlation_and_chances()
    return RobustPosterior(
        _about=base.about,
        method=posterior.mixture.method,
        params=params,
        bse=bse,
        mcse=mcse,
        prob_bad=pd.Series(chances, base.regression.labels.copy(), name="prob_bad"),
        log_bayes_factor=posterior.log_bayes_factor,
        log_bayes_factor_mcse=posterior.mixture.error.log_total,
        eps=eps,
        kappa=kappa,
        contamination=model.alpha,
        max_bad=max_bad,
        _correlation=correlation,
        _marginals=posterior.marginals(),
        _error=posterior.mixture.error.largest,
        _beyond_kappa=posterior.beyond_kappa(chances > 0.5),
        _base=base,
        _seed=seed,
    )
