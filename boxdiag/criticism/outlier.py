"""The score test for a single outlier, or "bad value" (Box's 4.16 to 4.21)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

from boxdiag.core.arrays import Array, log_sum_exp
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.deletion import Deletion
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.reference.large_sample import SumStatistic
from boxdiag.core.reference.sphere import Simulation
from boxdiag.core.validation import DEFAULT_KAPPA, generator, valid_kappa
from boxdiag.criticism.advice import robust_clause
from boxdiag.criticism.calibration import run_check
from boxdiag.criticism.check import Check, Explain, ScoreTest
from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import figure, frame_rows, probability
from boxdiag.tables.paragraph import rows_named
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import ALPHA
from boxdiag.wording import Note, label

_ENVELOPE_DRAWS = 19  # so that the largest value passes its envelope one time in twenty
_MAX_POINTS = 1000
_ROWS_SHOWN = 5
_FORMATS = {
    "P(outlier)": probability,
    "studentised resid": figure,
    "Bonferroni p": probability,
    "leverage": figure,
    "Cook's D": figure,
}


@dataclass(frozen=True, eq=False, repr=False)
class OutlierTest(ScoreTest):
    """The result of ``score_test("outlier")``.

    Attributes
    ----------
    statistic : float
        The log Bayes factor for one outlier against none.
    kappa : float
        An outlier's SD over that of the other errors.
    D, log_D : float
        Box's (4.20). Like `score`, `D` is infinite where it overflows.
    observations : pandas.DataFrame
        For each row: ``student_resid``, externally studentised; ``leverage``;
        ``bonferroni``, the adjusted p-value of that residual; ``prob_bad``, given
        that there is exactly one outlier; ``log_cpo``, the log density of its response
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
            "P-value": probability(self.pvalue, self._is_bound),
            "Score": figure(self.score),
            "Box's D": figure(self.D),
            "SD ratio (kappa)": f"{self.kappa:g}",
        }
        if np.isinf(self.D):
            headline |= {
                "Score": ">1e+300",
                "Box's D": f"exp({self.log_D:.1f})",
            }
        rows = self.observations
        worst = rows.nlargest(_ROWS_SHOWN, "prob_bad")
        columns = ["prob_bad", "student_resid", "bonferroni", "leverage", "cook"]
        body = frame_rows(worst[columns], _FORMATS)
        first = self._verdict("the assumption of no outliers")
        notes: list[Note | str] = [
            first.then(self._advice(worst.index[0])),
            Note(
                "P(outlier) is the probability that an observation is the outlier, "
                f"given that there is exactly one. The {len(worst)} likeliest are "
                "shown.",
                ".observations has them all.",
            ),
        ]
        if len(exact := rows.index[rows["leverage"] == 1]):
            names = rows_named(exact)
            notes.append(
                f"Observations with a leverage of 1 cannot be tested: {names}."
            )
        return self._summary("Score Test for a Single Outlier", headline, [body], notes)

    def _advice(self, likeliest: object) -> Note:
        clause = robust_clause(self._regression)
        if self.pvalue > ALPHA:
            advice = (
                "To allow for that, compare the fit with robust_posterior()."
                if clause
                else ""
            )
            return Note("Several outliers can mask each other in this test.", advice)
        finding = f"The likeliest outlier is row {label(likeliest)}."
        return Note(finding, f"Check how it was recorded{clause}.")

    def _panels(self) -> dict[str, Panel]:
        draw = partial(_half_normal, self._regression)
        return {"residuals": partial(draw, False), "influence": partial(draw, True)}


def _one_minus_qh(leverage: Array, kappa: float) -> Array:
    """Return 1 - q h, with q = 1 - 1 / kappa^2, in a form that is exact at h = 1."""
    return 1 - leverage + leverage / kappa**2


def _log_terms(
    regression: Regression, kappa: float, rows: Array | slice, u: Array
) -> Array:
    """Return the log of each row's Bayes factor divided by n."""
    one_minus_qh = _one_minus_qh(regression.leverage[rows], kappa)
    logs = np.log(np.maximum(1 - u**2 * ((1 - kappa**-2) / one_minus_qh), kappa**-2))
    logs *= -regression.df_resid / 2
    return logs - np.log(regression.nobs * kappa * np.sqrt(one_minus_qh))


def _observations(fit: Conjugate, deletion: Deletion) -> pd.DataFrame:
    regression = fit.regression
    nu, leverage = regression.df_resid, regression.leverage
    with_prior = deletion if fit.prior.is_flat else Deletion.of(fit)
    tested = np.count_nonzero(leverage < 1)
    cook_factor = leverage / np.where(leverage < 1, 1 - leverage, np.nan) ** 2
    bonferroni = np.where(np.isnan(deletion.t), np.nan, 1)
    far = np.abs(deletion.t) > stats.t.isf(0.5 / tested, nu - 1)  # the rest stay at 1
    bonferroni[far] = 2 * tested * stats.t.sf(np.abs(deletion.t[far]), nu - 1)
    columns = {
        "student_resid": deletion.t,
        "leverage": leverage,
        "bonferroni": bonferroni,
        "log_cpo": with_prior.log_cpo,
        "cook": nu * regression.direction**2 * cook_factor / regression.full_rank,
        "kl_influence": with_prior.kl,
    }
    return pd.DataFrame(columns, index=regression.labels.copy())


def check(
    regression: Regression, explain: Explain | None, kappa: float = DEFAULT_KAPPA
) -> Check:
    """Return the outlier check, for a predictive check."""
    logs = partial(_log_terms, regression, kappa)
    one_minus_qh = _one_minus_qh(regression.leverage, kappa)
    farthest = np.argmax(regression.direction**2 / one_minus_qh)
    return Check(
        lambda directions: log_sum_exp(logs(slice(None), directions)),
        explain,
        alternative="greater",
        sums=lambda: SumStatistic([lambda rows, u: np.exp(logs(rows, u))], np.log),
        where=f"row {label(regression.labels[farthest])}",
    )


def score_test(
    fit: Conjugate,
    alternative: str,
    simulation: Simulation,
    kappa: float | None = None,
) -> OutlierTest:
    """Test no outliers against one, whose SD is `kappa` times the others'."""
    regression, kappa = fit.regression, valid_kappa(kappa)
    if alternative == "less":
        raise ValueError(
            "Only a large statistic indicates an outlier, so the outlier test has no "
            'alternative "less". Leave alternative out.'
        )
    regression.require_df(2, "The outlier check")
    test = check(regression, None, kappa)
    pvalue, is_bound, method = run_check(regression, test, simulation)

    testable = regression.leverage < 1
    one_minus_h = np.where(testable, 1 - regression.leverage, np.nan)
    deletion = Deletion.of(Conjugate.of(regression))
    one_minus_qh = _one_minus_qh(regression.leverage, kappa)
    divisor = kappa**2 * one_minus_h * one_minus_qh
    downweighted = deletion.ssr + regression.direction**2 / divisor
    log_d = np.where(testable, -regression.df_resid / 2 * np.log(downweighted), 0)
    log_b = log_d - np.log(kappa * np.sqrt(one_minus_qh))
    observations = _observations(fit, deletion)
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


def _half_normal(regression: Regression, by_influence: bool, canvas: Canvas) -> None:
    """Draw Atkinson's half-normal plot of studentised residuals or Cook statistics."""
    rows = np.flatnonzero(regression.leverage < 1)
    n, leverage, nu = len(rows), regression.leverage[rows], regression.df_resid
    factor = (
        nu / regression.full_rank * leverage / (1 - leverage) if by_influence else 1
    )

    def sizes(direction: Array) -> Array:
        share = np.minimum(direction[rows] ** 2 / (1 - leverage), 1 - 1e-16)
        return np.sqrt(factor * (nu - 1) * share / (1 - share))

    # Among many rows, show every one of the largest and a spread of the rest.
    steps = np.geomspace(1, n, _MAX_POINTS) if n > _MAX_POINTS else np.arange(n) + 1
    ranks = n - np.unique(steps.round().astype(int))[::-1]
    scores = special.ndtri((ranks + n + 0.875) / (2 * n + 0.5))

    rng, simulated = generator(None), []
    for _ in range(_ENVELOPE_DRAWS):
        resid = regression.residuals_of(rng.standard_normal(regression.nobs))
        simulated.append(np.sort(sizes(resid / np.linalg.norm(resid)))[ranks])
    low, high = np.min(simulated, axis=0), np.max(simulated, axis=0)
    observed = sizes(regression.direction)
    order = np.argsort(observed)[ranks]
    canvas.band(scores, low, high, f"range of {_ENVELOPE_DRAWS} simulations")
    canvas.points(scores, observed[order])
    far = np.flatnonzero((observed[order] > high) & (ranks >= n - 5))[::-1]
    names = regression.labels[rows[order[far]]]
    canvas.label_points(scores[far], observed[order[far]], names)
    title, measure = "Half-normal plot of the residuals", "|studentised residual|"
    if by_influence:
        title = "Half-normal plot of influence"
        measure = "modified Cook statistic"
    canvas.finish(title, "half-normal quantile", measure)
