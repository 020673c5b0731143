"""Good's weight of evidence: the log Bayes factor, and a leave-one-out counterpart."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from boxdiag.core.arrays import Array
from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.linalg.deletion import Deletion
from boxdiag.core.linalg.regression import Regression
from boxdiag.evidence.jacobian import log_jacobian
from boxdiag.plots.canvas import Canvas
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import figure, frame_rows
from boxdiag.tables.paragraph import rows_named
from boxdiag.tables.result import Result
from boxdiag.tables.summary import Summary
from boxdiag.wording import About, Note, listing

DECIBANS = 10 / math.log(10)
METHODS = ("exact", "quadrature", "approximate")
SLIGHT = 5  # decibans, below which a weight hardly favours a model


@dataclass(frozen=True, eq=False, repr=False)
class WeightOfEvidence(Result):
    """The result of `weight_of_evidence`. Positive values favour the first model.

    Attributes
    ----------
    log_bayes_factor, decibans : float
        In natural units, and as ten times the common logarithm. NaN if a flat prior
        would make them arbitrary.
    log_loo_ratio, loo_decibans : float
        Geisser and Eddy's leave-one-out ratio, in the same two units.
    not_applicable : dict
        The reason for each measure that is NaN.
    """

    log_bayes_factor: float
    decibans: float
    log_loo_ratio: float
    loo_decibans: float
    not_applicable: dict[str, str]
    _reasons: dict[str, Note]
    _by_row: pd.Series
    _models: list[str]

    def summary_frame(self) -> pd.DataFrame:
        columns = {
            "natural": [self.log_bayes_factor, self.log_loo_ratio],
            "decibans": [self.decibans, self.loo_decibans],
        }
        return pd.DataFrame(columns, index=["Bayes factor", "leave-one-out ratio"])

    def summary(self) -> Summary:
        frame = self.summary_frame()
        body = frame_rows(frame, {"natural log": figure, "decibans": figure})
        headline, notes = {}, list[Note | str]()
        for name, natural, decibans in frame.dropna().iloc[:1].itertuples():
            side = "first" if natural > 0 else "second"
            if abs(decibans) < SLIGHT:
                side, finding = "neither", f"The {name} hardly favours either model"
            else:
                odds = f"{np.exp(min(abs(natural), 14)):,.{int(abs(natural) < 3)}f}"
                odds = odds if abs(natural) < 14 else "over a million"
                finding = f"The {name} favours the {side} model, by {odds} to 1"
            headline = {"Favours": side, "Criterion": name}
            finding += ". This is only a comparison, and both models may be wrong."
            notes.append(Note(finding, "Check each with predictive_check()."))
        notes.append(
            "Positive values favour the first model. Decibans are 10 log10 of the "
            "ratio, so 10 decibans is odds of 10 to 1."
        )
        notes += [why.after(f"There is no {k}.") for k, why in self._reasons.items()]
        notes += self._models
        return self._summary("Weight of Evidence", headline, [body], notes)

    def _panels(self) -> dict[str, Panel]:
        return {"rows": self._plot_rows}

    def _plot_rows(self, canvas: Canvas) -> None:
        values, positions = self._by_row.to_numpy(), np.arange(len(self._by_row)) + 1
        canvas.residuals(positions, values)
        count = min(3, self._by_row.count())
        canvas.name_largest(positions, values, self._by_row.index, values, count)
        canvas.finish(
            "Which observations favour the first model?",
            "observation, in row order",
            "leave-one-out ratio, in decibans",
        )


def compare_pair(a: Conjugate, b: Conjugate) -> WeightOfEvidence:
    """Compare two fits to the same rows, on the first one's scale."""
    for fit in (a, b):
        fit.require_df(0, "The weight of evidence")
    order = _align_rows(a.regression, b.regression)
    log_slopes = log_jacobian(a.regression.response, b.regression.response[order])
    if log_slopes is None:
        raise ValueError(
            "The fits have different responses, so their likelihoods cannot "
            "be compared. One may be a power, the logarithm or the logit of the "
            "other, but only if that is positive and has five or more distinct values."
        )
    reasons = {}
    models = [
        f"The {which} model has {listing(fit.regression.names)}."
        for which, fit in {"first": a, "second": b}.items()
    ]
    notes = list(dict.fromkeys(a.about.notes + b.about.notes))

    (flat_a, volume_a), (flat_b, volume_b) = map(_flat_part, (a, b))
    log_factor = np.nan
    if log_slopes.any():
        names = a.regression.response_name, b.regression.response_name
        notes.append(
            f"The likelihood of {names[1]} is converted to the scale of {names[0]} by "
            "its Jacobian."
        )
        log_factor = a.log_marginal_likelihood - b.log_marginal_likelihood
        log_factor -= log_slopes.sum()
        if np.isnan(log_factor):
            reasons["Bayes factor"] = Note(
                "A flat prior on two different scales makes it arbitrary.",
                "Give every coefficient and sigma a prior.",
            )
    elif bool(a.sigma.prior_df) != bool(b.sigma.prior_df):
        reasons["Bayes factor"] = Note(
            "Only one model has a prior on sigma, which makes it arbitrary.",
            "Give both a sigma_df above zero, or neither.",
        )
    elif not _same_span(flat_a, flat_b[order]):
        reasons["Bayes factor"] = Note(
            "A flat prior on a term that the models do not share makes it arbitrary.",
            "Give such terms a prior in bayes_lm, so that the same ones are flat.",
        )
    else:
        log_factor = a.log_evidence + volume_a - b.log_evidence - volume_b

    ratios = Deletion.of(a).log_cpo - Deletion.of(b).log_cpo[order] - log_slopes
    unpredictable = a.regression.labels[np.isnan(ratios)]
    loo = float(np.nansum(ratios))
    if len(unpredictable) == len(ratios):
        loo = np.nan
        reason = Note("No observation can be predicted from the others.")
        reasons["leave-one-out ratio"] = reason
    elif len(unpredictable):
        notes.append(
            "The leave-one-out ratio omits observations that the others cannot "
            f"predict: {rows_named(unpredictable)}."
        )
    subject = {"Dep. Variable": a.regression.about.subject["Dep. Variable"]}
    return WeightOfEvidence(
        _about=About(subject, {"No. Observations": str(a.nobs)}, tuple(notes)),
        method=max(a.method, b.method, key=METHODS.index),
        log_bayes_factor=log_factor,
        decibans=log_factor * DECIBANS,
        log_loo_ratio=loo,
        loo_decibans=loo * DECIBANS,
        not_applicable={name: str(why) for name, why in reasons.items()},
        _reasons=reasons,
        _by_row=pd.Series(ratios * DECIBANS, a.regression.labels),
        _models=models,
    )


def _align_rows(a: Regression, b: Regression) -> Array:
    """Return the position in `b` of each row of `a`."""
    order = np.arange(b.nobs)
    if not a.labels.equals(b.labels):
        if b.labels.is_unique:
            order = b.labels.get_indexer(a.labels)
        if not (b.labels.is_unique and np.array_equal(np.sort(order), range(b.nobs))):
            raise ValueError(
                f"The fits are to different rows: their row labels differ ({a.nobs:,} "
                f"and {b.nobs:,} observations). So their likelihoods cannot be "
                "compared. Fit both to one frame, after dropping rows with any missing "
                "value."
            )
    return order


def _flat_part(fit: Conjugate) -> tuple[Array, float]:
    """Return an orthonormal basis of the flat-prior directions, and its log volume.

    Taking the density as 1 in that basis gives a shared term the same flat prior in
    both models, whatever its units and their weights.
    """
    raw = fit.flat_basis / fit.regression.root_weights[:, None]
    basis, r = linalg.qr(raw, mode="economic")
    return basis, float(np.log(np.abs(np.diag(r))).sum())


def _same_span(a: Array, b: Array) -> bool:
    return a.shape == b.shape and linalg.norm(a - b @ (b.T @ a)) < 1e-6
