"""The result of a predictive check: its verdict, its table and its plots."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar

import pandas as pd

from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import MISSING, figure, p_equals, probability
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.tables.verdict import ALPHA, verdict
from boxdiag.wording import Note, and_list, as_notes, by_reason, listing

# The checks that test a cause directly, where they do not share its name.
_DIRECT_CHECKS: dict[str | None, list[str]] = {
    "tails": ["kurtosis"],
    "skew": ["skewness"],
    "variance": ["variance", "heteroscedasticity"],
    "slopes": ["cluster", "slopes"],
    "prior": ["prior_overall", "prior_coefficients", "prior_variance"],
}
# How the header prints a cause, where its name is not already plain words.
_CAUSES: dict[str | None, str] = {
    None: "none",
    "outlier": "outliers",
    "tails": "non-normal tails",
    "skew": "skewed errors",
    "variance": "unequal variances",
    "ar1": "serial correlation",
    "lags": "serial correlation",
    "cluster": "clustering",
    "slopes": "random slopes",
    "spatial": "spatial correlation",
    "boxcox": "scale of response",
    "curvature": "nonlinearity",
    "break": "structural break",
    "intercept": "missing intercept",
    "proportion": "bounded response",
    "outlier_pattern": "pattern in outliers",
}


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Result):
    """The result of ``predictive_check()``.

    Attributes
    ----------
    statistic : float
        Good's harmonic mean of the checks' p-values, in which most families count half.
        It is not itself a p-value.
    pvalue : float
        The overall p-value: the probability of so small a harmonic mean.
    culprit : str or None
        The likeliest cause of the significant checks: "outlier", "tails", "skew",
        "variance", "ar1", "lags", "cluster", "slopes", "spatial", "boxcox",
        "curvature", "interaction", "break", "intercept", "censoring" (a floor or a
        ceiling), "proportion" or "prior"; or, after a posterior, "outlier_pattern".
        None if the overall test does not reject, or if a custom check is why.
    evidence : pandas.DataFrame
        For the culprit and each of its rivals, ``where`` it would lie, and its rough
        ``log_bayes_factor`` as the only departure from the model.
    details : pandas.DataFrame
        Each family's tests, indexed by ``check`` and ``where``; see `FamilyTest`.
    not_applicable : dict
        The reason for each check that was left out. Its row of the frame is NaN.
    coefficients : pandas.DataFrame
        For each coefficient with a prior of its own: ``prior_mean``, ``prior_sd``,
        the least-squares ``estimate`` and its ``se``, and the t ``statistic`` and
        ``pvalue`` of the gap between them.
    """

    statistic: float
    pvalue: float
    culprit: str | None
    evidence: pd.DataFrame
    details: pd.DataFrame
    not_applicable: dict[str, str]
    coefficients: pd.DataFrame
    _rows: pd.DataFrame
    _subject: str  # of the verdict
    _cause: Note
    _for_focus: Note
    _reasons: dict[str, Note]
    _default_call: str  # of the default posterior; empty if it is not advised
    _all_call: str  # likewise, with against="all"
    _most_panels: ClassVar[int] = 18

    @property
    def findings(self) -> list[str]:
        """The verdict; the likeliest cause, with its remedy; the other rejections."""
        first, *others = self._findings
        if self.culprit:
            others[0] = reduce(Note.then, self._caveats, others[0])
        return [*map(str, [first, *others])]

    @property
    def _findings(self) -> list[Note]:
        found = self._general_findings
        return [*found[:2], *filter(None, [self._for_focus]), *found[2:]]

    @property
    def _general_findings(self) -> list[Note]:
        rows = self._rows.dropna()
        first = verdict(self._subject, self.pvalue, bool(rows["is_bound"].any()))
        if self.pvalue > ALPHA:
            call = "" if self._for_focus else self._default_call
            caveat = Note(
                "The model may still be wrong, since a check can miss a departure that "
                "matters.",
                call and f"{call} shows how much any outliers affect the estimates.",
            )
            return [first.then(caveat)]
        direct = _DIRECT_CHECKS.get(self.culprit, [self.culprit])
        others = [x for x in self._alarms(rows) if x not in direct]
        if not self.culprit:
            return [first, Note(f"The significant checks are: {listing(others)}.")]
        if not others:
            return [first, self._cause]
        or_all = (
            self._all_call
            and f", or allow for all the departures at once with {self._all_call}"
        )
        symptoms = Note(
            f"The adjusted p-value is also small for {listing(others, len(others))}, "
            "possibly for the same reason.",
            self._cause.advice
            and f"Check again after applying the remedy{or_all or ''}.",
        )
        return [first, self._cause, symptoms]

    @property
    def _caveats(self) -> list[Note]:
        """The assumptions that the culprit's check had to make."""
        notes = self._rows["notes"].dropna().get(self.culprit, ())
        return [note for note in as_notes(notes) if note.is_caution]

    @property
    def _main_notes(self) -> list[Note]:
        """The verdict with the culprit, and then its provisos."""
        return [reduce(Note.then, self._findings[:2]), *self._caveats]

    def summary_frame(self) -> pd.DataFrame:
        return self._rows[["statistic", "pvalue", "pvalue_adjusted", "where"]].copy()

    def summary(self) -> Summary:
        rows = self._rows.dropna()
        is_bound = bool(rows["is_bound"].any())
        headline = {
            "Overall p-value": probability(self.pvalue, is_bound),
            "No. Checks": str(len(rows)),
            "Likeliest Cause": _CAUSES.get(self.culprit, str(self.culprit)),
        }
        headings = "type", "statistic", "p-value", "adj. p", "null dist.", "where"
        body = [["", *headings]] + [
            [
                str(row.Index),
                row.symbol if row.Index in rows.index else "",
                figure(row.statistic),
                probability(row.pvalue, row.is_bound),
                probability(row.pvalue_adjusted, row.is_bound),
                row.reference if row.Index in rows.index else MISSING,
                row.where.replace("the intercept", "intercept")
                if row.pvalue <= ALPHA
                else "",
            ]
            for row in self._rows.itertuples()
        ]
        notes: list[Note | str] = [self._main_notes[0], *self._findings[2:]]
        for name, row_notes in rows["notes"].items():
            notes += [x.on(str(name)) for x in as_notes(row_notes)]
        if (name := self.culprit) in rows.index and (place := rows["where"][name]):
            text = (
                f"The table shows the test with the smallest p-value ({place}), and "
                "the first note the explanation with the largest Bayes factor."
            )
            if name == "outlier":
                text = f"The table names only the most extreme residual, in {place}."
            if self.evidence["where"][name] not in (place, ""):
                notes.append(Note(text).on(name))
        notes += self._not_applicable_notes()
        if len(rows) > 1:
            notes.append(
                "Each p-value comes from its statistic's own null distribution, and "
                "allows for any search over terms. The overall p-value and adj. p are "
                "also adjusted for multiple testing."
            )
        bodies = [body]
        if "prior_coefficients" in rows.index and len(self.coefficients):
            bodies.append(self._priors_and_estimates())
            if self.coefficients["estimate"].isna().any():
                notes.append("An estimate is n/a if the data alone do not identify it.")
        return self._summary("Predictive Check", headline, bodies, notes)

    def _panels(self) -> dict[str, Panel]:
        rows = self._rows.dropna().sort_values("pvalue", kind="stable")
        return {str(row.Index): partial(_plot_null, row) for row in rows.itertuples()}

    def _priors_and_estimates(self) -> list[list[str]]:
        rows = [["", "prior mean", "prior sd", "estimate", "std err", "t", "P>|t|"]]
        for name, mean, sd, estimate, se, t, pvalue in self.coefficients.itertuples():
            pairs = figure(mean, sd), figure(sd, sd), figure(estimate, se)
            test = figure(se, se), figure(t, decimals=3), probability(pvalue)
            rows.append([str(name), *pairs, *test])
        return rows

    def _not_applicable_notes(self) -> list[Note]:
        return [
            why.after(f"{and_list(x)} {'are' if x[1:] else 'is'} not applicable.")
            for why, x in by_reason(self._reasons).items()
        ]

    def _finds(self, check: str, where: str | None = None) -> bool:
        """Return whether a check is significant; at this place, if one is given."""
        row = self._rows.reindex([check]).iloc[0]
        if not row["pvalue_adjusted"] <= ALPHA:
            return False
        if where in (None, row["where"]):
            return True
        pvalue = self.details["pvalue"].get((check, where), 1)
        return bool(pvalue * len(self.details) <= ALPHA)

    def _alarms(self, rows: pd.DataFrame) -> pd.Index:
        """Return the significant checks, or those behind a significant overall test."""
        suspect = rows["pvalue_adjusted"] <= ALPHA
        if not suspect.any():
            suspect = rows["pvalue"] <= max(ALPHA, rows["pvalue"].min())
        return rows.index[suspect]


def _plot_null(row: Any, canvas: Canvas) -> None:
    name = "observed -log10(min p)" if row.is_family else "observed"
    axis = canvas.histogram(row.draws, row.observed, name)
    title = f"{row.Index}: {p_equals(row.pvalue, row.is_bound)}"
    canvas.finish(title, axis, "null density")
