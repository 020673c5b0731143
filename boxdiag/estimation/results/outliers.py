"""The result of allowing for outliers alone, of a given or estimated size."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.conjugate.semiconjugate import SemiConjugate
from boxdiag.estimation.exact.matching import matched, with_matched_prior
from boxdiag.estimation.fitted import FittedModel
from boxdiag.estimation.model.constraints import unit_leverage_rows
from boxdiag.estimation.model.contaminated import beyond_kappa
from boxdiag.estimation.model.exact_fit import fallback_estimate
from boxdiag.estimation.model.outlier_prior import DIRECTIONS, OutlierSettings
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.model.trimmed_squares import find_exact_fit
from boxdiag.estimation.posterior.draws import LIKELY
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.results import departures
from boxdiag.estimation.results.by_row import Body
from boxdiag.estimation.results.cautions import MANY_BAD, mistyped_notes
from boxdiag.estimation.results.draws import parameter_draws
from boxdiag.estimation.results.eps_profile import box_profile, learnt_profile
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.estimation.results.sensitivity import Sensitivity
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import figure, share
from boxdiag.tables.paragraph import rows_named
from boxdiag.tables.summary import Summary
from boxdiag.wording import Note, caution

Description = tuple[dict[str, str], list[Body], list[Note | str]]


@dataclass(frozen=True, eq=False, repr=False)
class BadRowsPosterior(RobustPosterior):
    """The result of ``robust_posterior`` for outliers alone; see `RobustPosterior`.

    Attributes
    ----------
    log_bayes_factor, log_bayes_factor_mcse : float
        For this model against one with no outliers, and its Monte Carlo error.
    contamination, kappa : float
        The prior probability of an outlier, and an outlier's size in units of sigma.
        For one that was estimated, the posterior median.
    max_bad : int or None
        The most outliers in any set that was summed over, if that was limited.
    """

    contamination: float
    kappa: float
    _most_panels: ClassVar[int] = 2

    @property
    def log_bayes_factor(self) -> float:
        return self._posterior.log_bayes_factor

    @property
    def log_bayes_factor_mcse(self) -> float:
        return self._posterior.error.log_total

    @property
    def eps(self) -> float:
        """Box's eps: the odds that a row is an outlier, over kappa."""
        return self.contamination / (1 - self.contamination) / self.kappa

    @property
    def max_bad(self) -> int | None:
        return self._request.max_bad

    def sensitivity(self, eps: Iterable[float] | None = None) -> Sensitivity:
        """The estimates and the likelihood at each of several eps: Box's Table 1.

        Parameters
        ----------
        eps : iterable of float, optional
            By default six values for which 0 to 9% of rows are outliers; at kappa = 5
            they are Box's. `kappa` and `max_bad` stay as they are. If the size and
            kind of the outliers were estimated, they are estimated again at each value,
            and the proportion's median and upper limit are added to the values; but
            giving `eps` then selects Box's model, with kappa = 5.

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
        table = self._sensitivity(eps)
        return replace(
            table, _about=table._about.noting(*mistyped_notes(self._mistyped))
        )

    def summary(self) -> Summary:
        headline, bodies, notes = self._model()
        headline["Expected Outliers"] = f"{self.n_bad:.2f}"
        headline["Log Bayes Factor"] = figure(self.log_bayes_factor, decimals=3)
        beside, moves = self._beside()
        suspects, finding = self._suspects()
        if self.fits:
            bodies.insert(0, self._both_fits())
        advice = (
            ".sensitivity() shows how the estimates depend on the proportion of "
            "outliers."
        )
        left_out = mistyped_notes(self._mistyped)
        notes[:0] = finding.then(self._misfit), *left_out, *self._two_fits_notes()
        key = (
            "A positive log Bayes factor favours this model over one with no outliers."
        )
        notes += [*self._pattern_notes(), Note(moves, advice), key, *self._last_notes()]
        bodies = [beside, *bodies, *suspects]
        return self._summary("Robust Posterior", headline, bodies, notes)

    @property
    def _misfit(self) -> Note:
        """A caution, if the model does not fit."""
        return Note("")

    def _panels(self) -> dict[str, Panel]:
        return {"chances": self._probs, "weights": self._weights} | super()._panels()

    @property
    def _without_outliers(self) -> None:
        """It estimates what the default does, so there is nothing to compare."""

    def _sensitivity(self, eps: Iterable[float] | None) -> Sensitivity:
        return box_profile(self._base, self._request, self._seed, eps)

    def _model(self) -> Description:
        """What the header, further bodies and the notes say of the outliers' model."""
        headline = {
            "Box's eps": f"{self.eps:.4g}",
            "Prior P(outlier)": f"{self.contamination:.4g}",
            "Outlier SD Ratio (kappa)": f"{self.kappa:g}",
        }
        notes = self._kappa_cautions()
        if self.max_bad is not None and self.max_bad < len(self.prob_bad):
            finding = (
                f"The posterior ignores sets of more than {self.max_bad} outliers."
            )
            notes.append(caution(finding, "Omit max_bad for the full posterior."))
        return headline, [], notes

    def _kappa_cautions(self) -> list[Note | str]:
        notes: list[Note | str] = []
        if self.prob_bad.mean() > LIKELY:
            advice = (
                "If that is due only to rounding or ties, use "
                f"{fallback_estimate(self._base)}."
            )
            finding = (
                "Most observations are treated as outliers, because the rest fit so "
                "closely."
            )
            notes.append(caution(finding, advice))
        suspect = self._posterior.prob_bad > LIKELY
        if len(beyond := beyond_kappa(self._base, self.kappa, suspect)):
            remedy = "Correct the data, or call robust_posterior() with no arguments."
            pulling = caution(
                "The estimates are still influenced by outliers more extreme than "
                f"kappa = {self.kappa:g} allows: {rows_named(beyond)}."
            )
            notes.append(pulling.then(find_exact_fit(self._base) or Note("", remedy)))
        return notes


@dataclass(frozen=True, eq=False, repr=False)
class LearntPosterior(BadRowsPosterior):
    """The result of ``robust_posterior(against="outlier")``; see `BadRowsPosterior`.

    Attributes
    ----------
    discrepancy : pandas.DataFrame
        The ``median`` and the 95% ``lower`` and ``upper`` limits of ``contamination``
        and of ``kappa``, which has no mean.
    prob_kind : pandas.Series
        The probabilities that outliers are scattered, shifted up or shifted down.
    """

    discrepancy: pd.DataFrame
    prob_kind: pd.Series

    def _sensitivity(self, eps: Iterable[float] | None) -> Sensitivity:
        base = self._base
        if isinstance(base, SemiConjugate):  # Box's model needs a conjugate prior
            base = matched(
                base, self._posterior.sigma, self.params.fillna(0).to_numpy()
            )
        if eps is None and not self._request.kappa:
            return learnt_profile(
                self._posterior, self._request, self._seed, self.kappa
            )
        table = box_profile(base, self._request, self._seed, eps)
        if self._request.kappa:
            return table
        note = Note(
            "This table uses Box's model, in which outliers have a fixed SD ratio "
            "kappa. The posterior itself estimated their size and kind.",
            "For that model, call .sensitivity() with no eps.",
        )
        return replace(table, _about=table._about.noting(note))

    @property
    def _misfit(self) -> Note:
        proportion = self._posterior.prob_bad.mean()
        if self._request.kappa or proportion <= MANY_BAD:
            return Note("")
        return caution(
            f"The model may not fit: {proportion:.0%} of the observations are treated "
            "as outliers.",
            "Call robust_posterior(), which considers other explanations.",
        )

    def _model(self) -> Description:
        names = ["proportion", "size in error SDs (kappa)"][
            : 1 if self._request.kappa else 2
        ]
        body = [["outliers", "median", "[0.025", "0.975]"]] + [
            [name, *(figure(x, decimals=3) for x in values)]
            for name, values in zip(names, self.discrepancy.to_numpy(), strict=False)
        ]
        if self._request.kappa:
            return (
                {"Outlier SD Ratio (kappa)": f"{self.kappa:g}"},
                [body],
                self._kappa_cautions(),
            )
        headline = {f"P({kind})": share(p) for kind, p in self.prob_kind.items()}
        notes: list[Note | str] = []
        if not OutlierSettings(self._base, None).can_shift:
            headline = {"Kind of Outlier": "scattered"}
            notes.append(
                "There are too few observations per coefficient to consider outliers "
                "that share a shift in the mean."
            )
        if len(alone := self._base.regression.labels[unit_leverage_rows(self._base)]):
            notes.append(
                "An observation with leverage 1 cannot be assessed as an outlier. This "
                f"applies to {rows_named(alone)}."
            )
        if self._mistyped:
            notes.append(
                "The Bayes factor and the outliers' proportion, size and kind describe "
                "the observations that were not left out."
            )
        if self.n_bad < 1:
            notes.append(
                "With so few outliers, the estimates of their size and kind mostly "
                "reflect the prior."
            )
        return headline, [body], notes


def outlier_posterior(
    base: Conjugate, request: Request, seed: int, **fields: Any
) -> BadRowsPosterior:
    """Find the posterior, learning whatever the user has not stated."""

    def find(fit: Conjugate) -> Posterior:
        return FittedModel.of(fit, request, seed).posterior

    share = request.share
    fields |= {"_request": request, "_seed": seed}
    posterior = find(base) if share is None else with_matched_prior(base, find)
    where, about = departures.place("outlier", request, posterior), posterior.base.about
    if share is not None:
        is_summed = not posterior.draws.model.pilot.learnt
        if isinstance(base, SemiConjugate) and is_summed:
            about = about.noting(
                "The prior is approximated by the conjugate prior that has the same "
                f"SDs at sigma = {posterior.base.prior.matched_at:.3g}."
            )
        finding = departures.Finding(1.0, where, share, share, share)
        return BadRowsPosterior.of(
            posterior,
            diagnosis=departures.diagnosis({"outlier": finding}),
            contamination=share,
            kappa=request.kappa,
            _about=about,
            **fields,
        )

    drawn = parameter_draws(posterior.draws)
    sizes = np.quantile(
        [drawn["outlier"], drawn["kappa"]], departures.QUANTILES, axis=1
    ).T
    kinds = {
        name: np.mean(drawn["direction"] == way) for way, name in DIRECTIONS.items()
    }
    return LearntPosterior.of(
        posterior,
        diagnosis=departures.diagnosis(
            {"outlier": departures.Finding(1.0, where, *sizes[0])}
        ),
        contamination=float(sizes[0, 0]),
        kappa=float(sizes[1, 0]),
        discrepancy=pd.DataFrame(
            sizes, ["contamination", "kappa"], ["median", "lower", "upper"]
        ),
        prob_kind=pd.Series(kinds),
        **fields,
    )
