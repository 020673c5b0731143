"""The result of ``robustness()``: its sentence, its table and its forest plot."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from boxdiag.models.robustness.focus import Estimate
from boxdiag.models.robustness.omitted import Benchmark
from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.wording import Note, listing, percent

_NAMED = 5  # rows or groups, in a note
_MARK = " *"
_FEW = 1 / 3  # of the removals that normal data would need
_MOST_DIGITS, _MOST_PLACES = 5, 9


class Analysis(NamedTuple):
    """One row. `differs` completes "It ...", if its estimand is not the fit's."""

    name: str
    estimate: Estimate
    differs: str = ""


class Overturning(NamedTuple):
    """The `labels` of the fewest "rows" or "groups" found, among the `total`.

    `typical` is the number for well-behaved data; None if it is over half.
    """

    kind: str
    labels: pd.Index
    total: int
    estimate: Estimate
    typical: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Robustness(Result):
    """The result of ``robustness()``.

    Attributes
    ----------
    focus : str
    robustness_value : float
        Cinelli and Hazlett's: the share of the residual variance, of both the focus's
        regressor and the response, that an omitted variable must explain to bring the
        estimate to zero.
    robustness_value_alpha : float
        The same, to bring zero into the 95% interval.
    """

    focus: str
    robustness_value: float
    robustness_value_alpha: float
    _analyses: list[Analysis]
    _overturnings: list[Overturning]
    _benchmark: Benchmark | None
    _errors: str
    _is_effect: bool
    _is_conditional: bool
    _too_narrow: Note

    @property
    def rows_to_overturn(self) -> pd.Index:
        """The smallest set found that changes whether the 95% interval excludes zero.

        It is empty if no set of up to half the rows was found.
        """
        return self._overturnings[0].labels.copy()

    @property
    def groups_to_overturn(self) -> pd.Index:
        """The same for the first of ``groups``, or for the fit's clusters."""
        _, *groups = self._overturnings
        return groups[0].labels.copy() if groups else pd.Index([])

    @property
    def survives(self) -> bool:
        """Whether every analysis has the fit's conclusion."""
        return not self._dissenting

    @property
    def finding(self) -> str:
        """The estimate and whether its conclusion survives, in words to be quoted."""
        (_, fitted, _), *others = self._analyses
        response = self._about.subject["Dep. Variable"]
        subject = (
            f"average effect of {self.focus} on"
            if self._is_effect
            else f"estimate of {self.focus} in the model of"
        )
        sentence = f"The {subject} {response} is {self._with_interval(fitted)}"
        coefs = [x.estimate.coef for x in others]
        conclusion = {1: "positive", -1: "negative", 0: "not significant"}[fitted.sign]
        if dissenting := self._dissenting:
            total, named = f"{len(coefs)} alternative analyses", "; ".join(dissenting)
            if not fitted.sign:
                count = f"{len(dissenting)} of {total}"
                return f"{sentence}, but it becomes significant in {count}: {named}."
            return (
                f"{sentence}, and the conclusion that it is {conclusion} holds in "
                f"{len(coefs) - len(dissenting)} of {total}. The analyses that "
                f"disagree are: {named}."
            )
        sentence += f", and the conclusion that it is {conclusion}"
        if len(coefs) < 2:
            return (
                f"{sentence} could be checked by fewer than two alternative analyses."
            )
        low, high = (self._number(x) for x in (min(coefs), max(coefs)))
        every = "both" if len(coefs) == 2 else f"all {len(coefs)}"
        return (
            f"{sentence} holds in {every} alternative analyses, whose "
            f"estimates range from {low} to {high}."
        )

    def summary_frame(self) -> pd.DataFrame:
        """A row for each analysis.

        It has ``coef``, ``sd``, ``lower`` and ``upper``; its shift ``moved``, in the
        fit's standard errors; whether it ``agrees`` with the fit's conclusion; and
        whether it has the ``same_estimand``.
        """
        names, estimates, differs = zip(*self._analyses, strict=True)
        frame, fitted = pd.DataFrame(estimates, [*names]), estimates[0]
        return frame.assign(
            moved=(frame["coef"] - fitted.coef) / fitted.sd,
            agrees=[x.sign == fitted.sign for x in estimates],
            same_estimand=[not x for x in differs],
        )

    def summary(self) -> Summary:
        headline = {
            "Focus": self.focus,
            "Conclusion": "holds" if self.survives else "does not hold",
            "Covariance Type": self._errors,
        }
        body = [["", "coef", "sd", "[0.025", "0.975]", "shift", "agrees"]]
        frame = self.summary_frame()
        for name, (*values, moved, agrees, _) in zip(
            self._labels, frame.values, strict=True
        ):
            cells = (self._number(x, 3) for x in values)
            body.append([name, *cells, f"{moved:z.2f}", "yes" if agrees else "no"])
        notes: list[Note | str] = [self.finding, self._too_narrow]
        notes += *self._hazards, self._key
        notes += (
            f"{_MARK.strip()} The model {x.name} estimates a different quantity: it "
            f"{x.differs}."
            for x in self._analyses
            if x.differs
        )
        if self._is_conditional:
            notes.append(
                Note(
                    "This coefficient applies only where certain other regressors are "
                    "zero.",
                    "For an average effect, give a variable's name as the focus.",
                )
            )
        return self._summary("Robustness of a Conclusion", headline, [body], notes)

    @property
    def _key(self) -> str:
        return (
            "Here shift = (coef - original coef) / original standard error. An "
            "analysis agrees if its 95% interval lies on the same side of zero as the "
            "original, or if both include zero."
        )

    @property
    def _hazards(self) -> list[str]:
        """The two that no check of the residuals can see."""
        return [" ".join(map(self._overturning, self._overturnings)), self._confounding]

    def _overturning(self, found: Overturning) -> str:
        kind, labels, count, estimate, typical = found
        named = f"{kind if len(labels) > 1 else kind[:-1]} {listing(labels, _NAMED)}"
        kind = "observations" if kind == "rows" else kind
        usual = f"about {typical:,}" if typical else "over half"
        usual = f"For normal data with the same t statistic, it would take {usual}"
        is_few = 0 < len(labels) < _FEW * (typical or count / 2)
        if is_few:
            usual += f", so a few {kind} drive this result"
        elif typical and len(labels) >= typical:
            usual += ", so this result is no more fragile than usual"
        usual += "."
        if not len(labels):
            return (
                f"No set of up to half the {kind} was found whose removal changes the "
                f"conclusion. {usual}"
            )
        outcome = "significant" if estimate.sign else "non-significant"
        return (
            f"Removing {len(labels):,} of the {count:,} {kind} "
            f"({named}) makes the effect {outcome}, at "
            f"{self._with_interval(estimate)}. {usual}"
        )

    @property
    def _confounding(self) -> str:
        text = (
            f"To bring the estimate to zero, an omitted variable would have to explain "
            f"{percent(self.robustness_value)} of the residual variance of both the "
            f"regressor ({self.focus}) and the response"
        )
        if self.robustness_value_alpha:
            share = percent(self.robustness_value_alpha)
            text += f"; {share} would bring zero into the interval"
        if not (term := self._benchmark):
            return f"{text}. The model has no separate covariate to compare that with."
        bias = (
            f"by up to {self._number(term.bias)}"
            if term.bias < np.inf
            else "without limit"
        )
        of_focus, of_response = (
            percent(x) if x > 1e-4 else "under 0.01%" for x in term[1:3]
        )
        return (
            f"{text}. The strongest measured covariate, {term.name}, explains "
            f"{of_focus} of the first and {of_response} of the second; an "
            f"omitted variable as strong could change the estimate {bias}."
        )

    @property
    def _dissenting(self) -> list[str]:
        (_, fitted, _), *others = self._analyses
        dissenting = (x for x in others if x.estimate.sign != fitted.sign)
        return [
            x.name + " (which estimates a different quantity)" * bool(x.differs)
            for x in dissenting
        ]

    @property
    def _labels(self) -> list[str]:
        return [x.name + _MARK * bool(x.differs) for x in self._analyses]

    @property
    def _sd(self) -> float:
        return self._analyses[0].estimate.sd

    def _number(self, value: float, digits: int = 2) -> str:
        """Round to the place that gives the fit's standard error so many digits."""
        places = digits - 1 - int(np.floor(np.log10(self._sd)))
        if abs(places) > _MOST_PLACES:
            return f"{value:.{digits}e}"
        return f"{round(value, places):z,.{max(places, 0)}f}"

    def _with_interval(self, estimate: Estimate) -> str:
        # An end that is near zero needs enough digits to show its side.
        nearest = min(abs(estimate.lower), abs(estimate.upper)) / self._sd
        digits = int(np.clip(1 - np.floor(np.log10(nearest or 1)), 2, _MOST_DIGITS))
        coef, _, lower, upper = (self._number(x, digits) for x in estimate)
        return f"{coef} (95% interval {lower} to {upper})"

    def _panels(self) -> dict[str, Panel]:
        return {"analyses": self._plot}

    def _plot(self, canvas: Canvas) -> None:
        frame = self.summary_frame()
        canvas.vline(0)
        canvas.intervals(
            frame["coef"], frame[["lower", "upper"]].to_numpy(), self._labels
        )
        answer = "holds" if self.survives else "does not hold"
        response = self._about.subject["Dep. Variable"]
        axis = f"effect on {response}, with its 95% interval"
        if not frame["same_estimand"].all():
            axis += f"\n{_MARK.strip()} estimates a different quantity"
        canvas.finish(f"The conclusion about {self.focus} {answer}", axis, "")
