"""The check for one bad value (Box's 4.16 to 4.21)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

from boxdiag.core.arrays import Array, log_sum_exp
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.deletion import Deletion
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.large_sample import Sums
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.validation import DEFAULT_KAPPA, valid_kappa
from boxdiag.criticism.advice import can_discount
from boxdiag.criticism.check import Check, Explain, ScoreTest
from boxdiag.criticism.envelope import half_normal
from boxdiag.criticism.references import make_one
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import LEVEL
from boxdiag.wording import Note, label, listing

_ROWS_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class OutlierTest(ScoreTest):
    """The result of ``score_test("outlier")``.

    Attributes
    ----------
    statistic : float
        The log Bayes factor for one bad row against none.
    kappa : float
        A bad row's SD over a good row's.
    D, log_D : float
        Box's (4.20). Like `score`, `D` is infinite where it overflows.
    observations : pandas.DataFrame
        For each row: ``student_resid``, externally studentised; ``leverage``;
        ``bonferroni``, the adjusted p-value of that residual; ``prob_bad``, given
        that exactly one row is bad; ``log_cpo``, the log density of its response
        given the other rows; ``cook``, Cook's distance; and ``kl_influence``, the
        Kullback-Leibler divergence of the posterior without it from the full one.
        In a Bayesian fit, ``log_cpo`` and ``kl_influence`` use the prior.
    """

    kappa: float
    D: float
    log_D: float
    observations: pd.DataFrame
    _regression: Regression

    def summary_frame(self) -> pd.DataFrame:
        return self.observations.copy()

    def summary(self) -> Summary:
        headline = {
            "Log Bayes factor": figure(self.statistic),
            "P-value": chance(self.pvalue, self._is_bound),
            "Score": figure(self.score),
            "Box's D": figure(self.D),
            "Kappa": f"{self.kappa:g}",
        }
        if np.isinf(self.D):
            headline |= {"Score": ">1e+300", "Box's D": f"exp({self.log_D:.1f})"}
        rows = self.observations
        worst = rows.nlargest(_ROWS_SHOWN, "prob_bad")
        body = [["", "P(the one)", "student t", "Bonferroni", "leverage", "Cook's D"]]
        body += [
            [
                label(row.Index),
                chance(row.prob_bad),
                figure(row.student_resid),
                chance(row.bonferroni),
                figure(row.leverage),
                figure(row.cook),
            ]
            for row in worst.itertuples()
        ]
        first = self._verdict("the assumption of no bad rows")
        notes: list[Note | str] = [
            first.then(self._advice(worst.index[0])),
            Note(
                "P(the one) is a row's chance of being the bad one, if exactly one is. "
                f"These are the {len(worst)} likeliest.",
                ".observations has every row.",
            ),
        ]
        if len(alone := rows.index[rows["leverage"] == 1]):
            notes.append(
                f"Untestable, as each decides its own fit: row {listing(alone)}."
            )
        return self._summary("Score Test for One Bad Value", headline, [body], notes)

    def _advice(self, likeliest: object) -> Note:
        is_possible = can_discount(self._regression)
        if self.pvalue > LEVEL:
            advice = "So compare the fit with robust_posterior()." * is_possible
            return Note("Several bad rows can hide each other.", advice)
        then = ", and estimate with robust_posterior()" * is_possible
        finding = f"The likeliest is row {label(likeliest)}."
        return Note(finding, f"Look at how it was recorded{then}.")

    def _panels(self) -> dict[str, Panel]:
        draw = partial(half_normal, self._regression)
        return {"residuals": partial(draw, False), "influence": partial(draw, True)}


def _unshrunk(leverage: Array, kappa: float) -> Array:
    """1 - q h, with q = 1 - 1 / kappa^2, in a form that is exact at h = 1."""
    return 1 - leverage + leverage / kappa**2


def _log_terms(
    regression: Regression, kappa: float, rows: Array | slice, u: Array
) -> Array:
    """The log of each row's Bayes factor, over n."""
    unshrunk = _unshrunk(regression.leverage[rows], kappa)
    logs = np.log(np.maximum(1 - u**2 * ((1 - kappa**-2) / unshrunk), kappa**-2))
    logs *= -regression.df_resid / 2
    return logs - np.log(regression.nobs * kappa * np.sqrt(unshrunk))


def _observations(fit: Conjugate, plain: Deletion) -> pd.DataFrame:
    regression = fit.regression
    nu, leverage = regression.df_resid, regression.leverage
    with_prior = plain if fit.prior.is_flat else Deletion.of(fit)
    tested = np.count_nonzero(leverage < 1)
    odds = leverage / np.where(leverage < 1, 1 - leverage, np.nan) ** 2
    bonferroni = np.where(np.isnan(plain.t), np.nan, 1)
    far = np.abs(plain.t) > stats.t.isf(0.5 / tested, nu - 1)  # the rest stay at 1
    bonferroni[far] = 2 * tested * stats.t.sf(np.abs(plain.t[far]), nu - 1)
    columns = {
        "student_resid": plain.t,
        "leverage": leverage,
        "bonferroni": bonferroni,
        "log_cpo": with_prior.log_cpo,
        "cook": nu * regression.direction**2 * odds / regression.rank,
        "kl_influence": with_prior.kl,
    }
    return pd.DataFrame(columns, index=regression.labels.copy())


def check(
    regression: Regression, explain: Explain | None, kappa: float = DEFAULT_KAPPA
) -> Check:
    """The outlier row of a predictive check."""
    logs = partial(_log_terms, regression, kappa)
    farthest = np.argmax(
        regression.direction**2 / _unshrunk(regression.leverage, kappa)
    )
    return Check(
        lambda directions: log_sum_exp(logs(slice(None), directions)),
        explain,
        alternative="greater",
        sums=lambda: Sums([lambda rows, u: np.exp(logs(rows, u))], np.log),
        where=f"row {label(regression.labels[farthest])}",
    )


def score_test(
    fit: Conjugate,
    alternative: str,
    simulation: Simulation,
    kappa: float | None = None,
) -> OutlierTest:
    """Test no bad rows against one, whose SD is `kappa` times the others'."""
    regression, kappa = fit.regression, valid_kappa(kappa)
    if alternative == "less":
        raise ValueError(
            "Only a large statistic points to a bad row, so the outlier test has no "
            'alternative "less". Leave alternative out.'
        )
    regression.require_df(2, "The outlier check")
    own = check(regression, None, kappa)
    pvalue, is_bound, method = make_one(regression, own, simulation)

    testable = regression.leverage < 1
    room = np.where(testable, 1 - regression.leverage, np.nan)
    plain = Deletion.of(Conjugate.of(regression))
    unshrunk = _unshrunk(regression.leverage, kappa)
    downweighted = plain.ssr + regression.direction**2 / (kappa**2 * room * unshrunk)
    log_d = np.where(testable, -regression.df_resid / 2 * np.log(downweighted), 0)
    log_b = log_d - np.log(kappa * np.sqrt(unshrunk))
    observations = _observations(fit, plain)
    observations.insert(3, "prob_bad", special.softmax(log_b))
    log_total_d, log_total_b = log_sum_exp(np.array([log_d, log_b]))
    with np.errstate(over="ignore"):
        total_d, total_b = np.exp([log_total_d, log_total_b])
    return OutlierTest(
        _about=regression.about,
        method=method,
        score=float(total_b - regression.nobs),
        statistic=float(log_total_b - np.log(regression.nobs)),
        pvalue=pvalue,
        alternative="greater",
        _is_bound=is_bound,
        kappa=kappa,
        D=float(total_d),
        log_D=float(log_total_d),
        observations=observations,
        _regression=regression,
    )
