"""The two models of bad rows: Box's with eps and kappa fixed, and one that learns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.semiconjugate import SemiConjugate
from boxdiag.core.validation import valid_kappa, whole_number
from boxdiag.estimation.choose import box_posterior, outliers_alone
from boxdiag.estimation.exact.matching import matched, with_matched_prior
from boxdiag.estimation.model.compose import Request
from boxdiag.estimation.model.contaminated import (
    Contamination,
    beyond_kappa,
    chance_bad,
    stated_eps,
)
from boxdiag.estimation.model.exact_fit import other_estimate
from boxdiag.estimation.model.outlier_prior import DIRECTIONS, Model
from boxdiag.estimation.model.trimmed_squares import plane_in
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.results import faults
from boxdiag.estimation.results.bad_rows import BadRowsPosterior, Description
from boxdiag.estimation.results.cautions import MANY_BAD
from boxdiag.estimation.results.draws import parameter_draws
from boxdiag.estimation.results.prediction import RowReader
from boxdiag.estimation.results.sensitivity import (
    Sensitivity,
    learnt_sensitivity,
    sensitivity,
)
from boxdiag.tables.cells import figure, share
from boxdiag.wording import Note, caution, listing


@dataclass(frozen=True, eq=False, repr=False)
class FixedPosterior(BadRowsPosterior):
    """The result of ``robust_posterior(eps, kappa)``; see `BadRowsPosterior`.

    Attributes
    ----------
    max_bad : int or None
    """

    max_bad: int | None
    _beyond_kappa: pd.Index

    def _sensitivity(self, eps: Iterable[float] | None) -> Sensitivity:
        return sensitivity(self._base, eps, self.kappa, self.max_bad, self._seed)

    def _model(self) -> Description:
        headline = {
            "Eps": f"{self.eps:.4g}",
            "Prior P(bad)": f"{self.contamination:.4g}",
            "Kappa": f"{self.kappa:g}",
        }
        notes = _kappa_cautions(self, self._beyond_kappa)
        if self.max_bad is not None and self.max_bad < len(self.prob_bad):
            notes.append(
                caution(
                    f"Sets of more than {self.max_bad} bad rows are left out.",
                    "Omit max_bad for the full posterior.",
                )
            )
        return headline, [], notes


@dataclass(frozen=True, eq=False, repr=False)
class LearntPosterior(BadRowsPosterior):
    """The result of ``robust_posterior(against="outlier")``; see `BadRowsPosterior`.

    Attributes
    ----------
    discrepancy : pandas.DataFrame
        The ``median`` and the 95% ``lower`` and ``upper`` limits of ``contamination``
        and of ``kappa``, which has no mean.
    prob_kind : pandas.Series
        The chances that bad rows are scattered, shifted up or shifted down.
    """

    discrepancy: pd.DataFrame
    prob_kind: pd.Series
    _alone: pd.Index
    _can_shift: bool
    _kappa: float | None
    _beyond_kappa: pd.Index

    def _sensitivity(self, eps: Iterable[float] | None) -> Sensitivity:
        base = self._base
        if isinstance(base, SemiConjugate):  # Box's model needs a conjugate prior
            base = matched(
                base, self._posterior.sigma, self.params.fillna(0).to_numpy()
            )
        if self._kappa:
            return sensitivity(base, eps, self._kappa, None, self._seed)
        if eps is None:
            shares = self.discrepancy.loc["contamination", ["median", "upper"]]
            return learnt_sensitivity(self._base, shares, self.kappa, self._seed)
        table = sensitivity(base, eps, None, None, self._seed)
        note = Note(
            "This is Box's model, in which bad rows scatter with a fixed kappa, and "
            "not the one that was learnt.",
            "For that, call .sensitivity() with no eps.",
        )
        return replace(table, _about=table._about.noting(note))

    @property
    def _misfit(self) -> Note:
        if self._kappa or self.prob_bad.mean() <= MANY_BAD:
            return Note("")
        return caution(
            f"The model may not fit: {self.prob_bad.mean():.0%} of the rows count as "
            "bad.",
            "Call robust_posterior(), which weighs other explanations.",
        )

    def _model(self) -> Description:
        names = ["share", "size (kappa)"][: 1 if self._kappa else 2]
        body = [["bad rows", "median", "[0.025", "0.975]"]] + [
            [name, *(figure(x, decimals=3) for x in values)]
            for name, values in zip(names, self.discrepancy.to_numpy(), strict=False)
        ]
        if self._kappa:
            notes = _kappa_cautions(self, self._beyond_kappa)
            return {"Kappa": f"{self.kappa:g}"}, [body], notes
        headline = {f"P({kind})": share(p) for kind, p in self.prob_kind.items()}
        notes = []
        if not self._can_shift:
            headline = {"Kind of bad row": "scattered"}
            notes.append(
                "There are too few rows a coefficient to look for a shared shift."
            )
        if len(self._alone):
            notes.append(
                Note(
                    "Cannot be judged, as each decides its own fit: row "
                    f"{listing(self._alone)}.",
                    "If a regressor holds a code, correct it.",
                )
            )
        if self.n_bad < 1:
            notes.append(
                "With so few bad rows, their size and kind are mostly the prior's."
            )
        return headline, [body], notes


def _kappa_cautions(result: BadRowsPosterior, beyond: pd.Index) -> list[Note | str]:
    notes: list[Note | str] = []
    if result.prob_bad.mean() > 0.5:
        notes.append(
            caution(
                "Most rows count as bad, because the rest fit so closely.",
                "If that is only rounding or ties, use "
                f"{other_estimate(result._base)}.",
            )
        )
    if len(beyond):
        remedy = "Correct the data, or call robust_posterior() with no arguments."
        pulling = caution(
            f"Further out than kappa = {result.kappa:g} allows, and so still pulling "
            f"on the estimates: row {listing(beyond)}."
        )
        notes.append(pulling.then(plane_in(result._base) or Note("", remedy)))
    return notes


def bad_rows_posterior(
    base: Conjugate,
    rows: RowReader,
    seed: int,
    eps: float | None = None,
    kappa: float | None = None,
    contamination: float | None = None,
    max_bad: int | None = None,
) -> BadRowsPosterior:
    """Find the posterior, learning whatever the user has not stated."""
    if eps is None and contamination is None:
        if max_bad is not None:
            raise ValueError(
                "max_bad needs eps or contamination. Give one, or omit it."
            )
        kappa = None if kappa is None else valid_kappa(kappa)
        return _learnt(base, rows, seed, kappa)

    kappa = valid_kappa(kappa)
    eps = stated_eps(eps, contamination, kappa)
    if max_bad is not None:
        max_bad = whole_number("max_bad", max_bad, 0)
    posterior = with_matched_prior(
        base, lambda fit: box_posterior(Contamination(fit, eps, kappa), seed, max_bad)
    )
    alpha = chance_bad(eps, kappa)
    return FixedPosterior.of(
        posterior,
        contamination=alpha,
        kappa=kappa,
        max_bad=max_bad,
        **_shared(posterior, kappa, [alpha] * 3),
        _rows=rows,
        _seed=seed,
    )


def _shared(
    posterior: Posterior, kappa: float | None, share: Iterable[float]
) -> dict[str, Any]:
    """The fields that both models fill alike."""
    base, (median, lower, upper) = posterior.base, share
    stated = median if lower == upper else None
    request = Request({"outlier": 1.0}, share=stated, kappa=kappa)
    about, suspect = base.about, posterior.prob_bad > faults.LIKELY
    if isinstance(base, SemiConjugate) and not posterior.joint:
        about = about.noting(
            "The prior is taken as the conjugate one with the same SDs at sigma = "
            f"{base.prior.matched_at:.3g}, which is approximate."
        )
    where = faults.place("outlier", request, posterior)
    finding = faults.Finding(1.0, where, median, lower, upper)
    return {
        "_about": about,
        "diagnosis": faults.diagnosis({"outlier": finding}),
        "_beyond_kappa": beyond_kappa(base, kappa, suspect) if kappa else pd.Index([]),
        "_request": request,
    }


def _learnt(
    base: Conjugate, rows: RowReader, seed: int, kappa: float | None
) -> LearntPosterior:
    posterior, model = outliers_alone(base, kappa, None, seed), Model(base, kappa)
    assert posterior.joint
    drawn = parameter_draws(posterior.joint)
    discrepancy = pd.DataFrame(
        np.quantile([drawn["outlier"], drawn["kappa"]], [0.5, 0.025, 0.975], axis=1).T,
        ["contamination", "kappa"],
        ["median", "lower", "upper"],
    )
    prob_kind = pd.Series(
        {name: np.mean(drawn["direction"] == way) for way, name in DIRECTIONS.items()}
    )
    return LearntPosterior.of(
        posterior,
        contamination=float(discrepancy.loc["contamination", "median"]),
        kappa=float(discrepancy.loc["kappa", "median"]),
        discrepancy=discrepancy,
        prob_kind=prob_kind,
        _alone=base.regression.labels[model.alone],
        _can_shift=model.can_shift,
        _kappa=kappa,
        **_shared(posterior, kappa, discrepancy.iloc[0]),
        _rows=rows,
        _seed=seed,
    )
