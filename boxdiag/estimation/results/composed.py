"""The result of allowing for several discrepancies at once, and its table."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from boxdiag.core.conjugate import Conjugate
from boxdiag.estimation import skewed
from boxdiag.estimation.adjusted import Adjusted, adjust
from boxdiag.estimation.compose import Request
from boxdiag.estimation.discrepancies.power import Power
from boxdiag.estimation.discrepancies.serial import Serial
from boxdiag.estimation.elaborate import Answer, elaborate
from boxdiag.estimation.results import cautions, faults
from boxdiag.estimation.results.faults import DOUBTFUL, LIKELY, Finding
from boxdiag.estimation.results.fit import rival_fits
from boxdiag.estimation.results.left_out import LeftOut
from boxdiag.estimation.results.mixture import RobustPosterior
from boxdiag.estimation.results.prediction import RowReader
from boxdiag.plots.figure import Panel
from boxdiag.tables.comparison import Allowances
from boxdiag.tables.summary import Summary
from boxdiag.wording import listing

_FEWEST_DRAWS = 20  # with a fault, from which to give its size
_FAINT = 0.05  # a row's weight
_QUANTILES = [0.5, 0.025, 0.975]


@dataclass(frozen=True, eq=False, repr=False)
class ComposedPosterior(RobustPosterior):
    """The result of the default, or of several faults; see `RobustPosterior`."""

    _answer: Answer
    _most_panels: ClassVar[int] = 2

    def sensitivity(self) -> LeftOut:
        """The estimates with each likely discrepancy left out in turn.

        A fault can be certain and still not matter. Each column is a new fit without
        one of those whose chance is above a quarter, in which the others adapt. Bad
        rows, tails and skew can pass for each other, so unless named they go together.

        Returns
        -------
        LeftOut

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("cycles ~ x1 + x2 + x3", bd.datasets.load("wool")).fit()
        >>> post = res.robust_posterior(against=["boxcox", "curvature"])
        >>> list(post.sensitivity().params)
        ['posterior', 'no boxcox', 'no curvature', 'least squares']
        """
        base, chances = self._base, self.diagnosis["prob"]
        columns = {"posterior": (self.params, self.bse)}
        for fault in chances.index[chances > DOUBTFUL]:
            answer = elaborate(base, self._request.without(fault), self._seed)
            estimates = answer.posterior.estimates
            columns[f"no {fault}"] = estimates.params, estimates.bse
        plain = base.mixture.marginals
        name = "least squares" if base.prior.is_flat else "normal"
        columns[name] = base.by_name(plain.mean), base.by_name(plain.sd)
        return LeftOut.of(self._about, self.method, columns)

    def summary(self) -> Summary:
        frame, named = self.diagnosis, self._named
        beside, moves = self._beside()
        caution = cautions.caution(self._answer, self._request, frame)
        notes = [f"{self.finding} {caution}".strip()]
        has_faults = (frame["prob"] > DOUBTFUL).any()
        if self._answer.working == "ties" and not (has_faults or caution):
            notes = []  # since most faults could not be weighed
        notes += cautions.interval_notes(self._answer, self._request)
        advice = " .sensitivity() shows which faults matter." if has_faults else ""
        notes.append(moves + advice)
        bodies = [faults.body(frame, named), beside]
        if frame["prob"].get("outlier", 0) > 0 or "sign" in frame.index:
            bodies += self._suspects()[0]
        if self.fits:
            bodies.insert(2, self._both_fits())
            notes.insert(1, self._two_fits_note())
        if has_faults and len(named) < frame["prob"].count():
            notes.append(
                "Each chance allows for all the other faults. A size is the median, if "
                "that fault is there."
            )
        notes += self._model_notes()
        for reason, rows in frame[frame["note"] != ""].groupby("note", sort=False):
            notes.append(f"Left out, {listing(rows.index)}: {reason}")
        notes += self._last_notes()
        headline = {"No. Faults Weighed": str(frame["prob"].count() - len(named))}
        headline["No. Faults Likely"] = str((frame["prob"] > LIKELY).sum())
        if len(named) == frame["prob"].count():
            headline = {"No. Faults Named": str(len(named))}
        if "outlier" in frame.dropna(subset="prob").index:
            headline["Expected No. Bad"] = f"{self.n_bad:.2f}"
        headline["Intervals"] = cautions.interval_kind(self._answer, self._request)
        return self._summary("Robust Posterior", headline, bodies, notes)

    @property
    def _allowances(self) -> Allowances:
        own, kind = (
            super()._allowances,
            cautions.interval_kind(self._answer, self._request),
        )
        return (
            own.with_errors(kind)
            if self._request.dependence
            else own._replace(errors=kind)
        )

    @property
    def _gist(self) -> str:
        """The first note has any caution, and the next any word of two fits."""
        return " ".join(self.notes[: 2 if self.fits else 1])

    def _adjusted(self) -> Adjusted:
        weighed, is_tied = self._answer.weighed, self._answer.working == "ties"
        return adjust(self._base.regression, weighed.prob_bad, weighed.joint, is_tied)

    def _model_notes(self) -> list[str]:
        assert self._joint
        model, notes = self._joint.model, []
        if serial := model.find(Serial):
            notes += faults.serial_notes(serial.neighbours)
        is_faint = (self.weights < _FAINT) & (self.prob_bad <= LIKELY)
        if self.diagnosis["prob"].get("tails", 0) > LIKELY and is_faint.any():
            rows = listing(self.weights[is_faint].sort_values().index)
            notes.append(f"So far out in the tails as hardly to count: row {rows}.")
        power = model.find(Power)
        if power and self.diagnosis.loc["boxcox", "prob"] > DOUBTFUL:
            notes.append("The moves from least squares include the change of scale.")
            notes += faults.power_notes(
                power.powers, self._base.regression.response_name
            )
        return notes

    def _panels(self) -> dict[str, Panel]:
        return super()._panels() | {
            "estimates": self._moves,
            "chances": self._chances,
            "weights": self._weights,
        }


def composed_posterior(
    base: Conjugate, request: Request, rows: RowReader, seed: int
) -> ComposedPosterior:
    """Find the posterior, and say what it makes of each fault."""
    answer = elaborate(base, request, seed)
    posterior = answer.weighed
    findings = {fault: Finding(note=why) for fault, why in answer.reasons.items()}
    assert posterior.joint
    if answer.working == "ties" and "outlier" in findings:  # no value is off the scale
        findings["outlier"] = Finding(prob=0.0)
    for fault, sizes in posterior.joint.sizes().items():
        is_known = len(sizes) >= _FEWEST_DRAWS
        median, lower, upper = np.quantile(sizes if is_known else [np.nan], _QUANTILES)
        where = faults.place(fault, request, posterior)
        findings[fault] = Finding(
            posterior.joint.chance(fault), where, median, lower, upper
        )
    frame = faults.diagnosis(findings)
    is_trimmed = answer.working == "weights" or skewed.is_skewed(posterior)
    if is_trimmed and "outlier" in frame.index:  # less the tail's rows
        frame.loc["outlier", "prob"] = np.minimum(
            frame.loc["outlier", "prob"], posterior.n_bad
        )
    named = [x for x in frame["prob"].dropna().index if request.chances[x] == 1]
    frame.loc[named, "prob"] = 1.0
    return ComposedPosterior.of(
        answer.posterior,
        diagnosis=frame,
        fits=() if answer.working else rival_fits(posterior),
        _answer=answer,
        _request=request,
        _rows=rows,
        _seed=seed,
    )
