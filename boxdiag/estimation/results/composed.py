"""The result of allowing for several discrepancies at once, and its table."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.covariance.cov_types import CovType
from boxdiag.estimation.adjusted import Adjusted, adjust
from boxdiag.estimation.fitted import FittedModel
from boxdiag.estimation.model.request import Request
from boxdiag.estimation.posterior.draws import LIKELY, Draws
from boxdiag.estimation.posterior.posterior import Posterior
from boxdiag.estimation.results import cautions, departures, describing
from boxdiag.estimation.results.by_row import Body
from boxdiag.estimation.results.departures import DOUBTFUL, Finding
from boxdiag.estimation.results.fit import rival_fits
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.estimation.results.sensitivity import LeftOut, effect
from boxdiag.plots.figure import Panel
from boxdiag.tables.comparison import Allowances
from boxdiag.tables.paragraph import Paragraph, rows_named
from boxdiag.tables.summary import Summary
from boxdiag.wording import Note, by_reason, listing

_WITH_PARAMETERS = {"cluster", "slopes", "lags", "spatial", "censored"}
_GROSS_STATES = 8  # from which to count the gross errors
_FAINT = 0.05  # a row's weight
_LATENT = (
    "those of a latent response: each tied value is treated as interval-censored, with "
    "an open interval at a floor or a ceiling"
)


@dataclass(frozen=True, eq=False, repr=False)
class ComposedPosterior(RobustPosterior):
    """The posterior of a model with several departures; see `RobustPosterior`."""

    _fitted: FittedModel
    _most_panels: ClassVar[int] = 2

    def sensitivity(self) -> LeftOut:
        """The estimates with each likely departure left out in turn.

        A departure from the model can be certain and yet hardly change the estimates.
        Each column is a refit without one departure whose probability is above 0.25.
        Outliers, heavy tails and skewness can mimic each other, so they are left out
        together unless they were named in ``against``. But the default keeps its
        outliers when it leaves out heavy tails or skewness.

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
        base, probs = self._given, self.diagnosis["prob"]
        likely = [x for x in probs.index[probs > DOUBTFUL] if x in self._request.probs]
        columns = {"posterior": (self.params, self.bse)}
        columns |= {
            f"no {departure}": self._estimates_without(departure)
            for departure in likely
        }
        plain = base.mixture.marginals
        name = "normal" if base.prior.is_stated else "least squares"
        columns[name] = base.by_name(plain.mean), base.by_name(plain.sd)
        first, *others = columns.values()
        subjects = [
            *(self._leaving_out(departures.WORDS[x].noun) for x in likely),
            "Assuming independent normal errors of equal variance",
        ]
        notes = [effect(x, first, y) for x, y in zip(subjects, others, strict=True)]
        notes.append(
            "The table shows estimates, with their SDs in parentheses. A column such "
            'as "no outlier" is the fit whose model omits that departure, along with '
            "any heavy tails or skewness that could mimic it."
        )
        return LeftOut.of(
            self._about_with_cautions,
            self._method_name,
            columns,
            None,
            _title="Each Departure from the Model",
            _headline={"No. Departures": str(len(likely))},
            _notes=notes,
        )

    @property
    def finding(self) -> str:
        """What the data show, as a sentence or two that can be quoted."""
        return departures.sentence(
            self.diagnosis, self._named, self._fitted.is_discrete
        )

    @property
    def _model_draws(self) -> Draws:
        return self._fitted.draws

    def summary(self) -> Summary:
        frame, named = self.diagnosis, self._named
        bodies = [departures.body(frame, named), *self._estimate_bodies()]
        if self.fits:
            bodies.append(self._both_fits())
        if {*named} & _WITH_PARAMETERS:
            bodies.append(departures.parameter_body(self.parameters))
        if frame["prob"].get("outlier", 0) > 0 or "sign" in frame.index:
            bodies += self._suspects()[0]
        notes = self._notes(self._difference_notes())
        headline = {"Departures Considered": str(frame["prob"].count() - len(named))}
        headline["Departures with P > 0.5"] = str((frame["prob"] > LIKELY).sum())
        if len(named) == frame["prob"].count():
            headline = {"Departures Assumed": str(len(named))}
        if "outlier" in frame.dropna(subset="prob").index:
            headline["Expected Outliers"] = f"{self.n_bad:.2f}"
        headline["Covariance Type"] = self._cov_type.label
        return self._summary("Robust Posterior", headline, bodies, notes)

    def _table_notes(self) -> list[Note | str]:
        """The notes without Hausman's test, which is slow and is no caution."""
        return [*self._notes([]), *self._about.notes]

    def _notes(self, differences: list[Note]) -> list[Note | str]:
        frame, notes = self.diagnosis, [*self._leading_notes, *self._estimand_notes()]
        has_departures = (frame["prob"] > DOUBTFUL).any()
        advice = (
            ".sensitivity() shows which departures affect the estimates."
            if has_departures
            else ""
        )
        notes += [*differences, *self._pattern_notes(), *self._model_notes()]
        notes.append(Note(self._beside()[1], advice))
        if has_departures and len(self._named) < frame["prob"].count():
            notes.append(
                "A departure's posterior probability allows for all the others. Its "
                "median and interval assume that it is present."
            )
        for reason, names in by_reason(self._fitted.reasons).items():
            notes.append(
                reason.without_advice().after(f"Not considered ({listing(names)}):")
            )
        return notes + self._last_notes()

    def _estimates_without(self, departure: str) -> tuple[pd.Series, pd.Series]:
        estimates = self._fitted_without(departure).widened.estimates
        return estimates.params, estimates.bse

    def _fitted_without(self, departure: str) -> FittedModel:
        base, request = self._base, self._request.without(departure)
        if self._mistyped and departure == "outlier":
            base, request = self._given, self._mistyped.request.without(departure)
        return FittedModel.of(base, request, self._seed)

    def _estimate_bodies(self) -> list[Body]:
        return [self._beside()[0]]

    def _estimand_notes(self) -> list[Note | str]:
        meanings = [_LATENT] * self._fitted.is_discrete
        if self._fitted.draws.model.censoring:
            meanings = [departures.MEANINGS["censored"]]
        latent = [f"The coefficients and predictions are {x}." for x in meanings]
        return [*latent, *cautions.interval_notes(self._fitted)]

    @property
    def _is_latent(self) -> bool:
        return self._fitted.is_discrete or "censored" in self._request.probs

    @property
    def _cov_type(self) -> CovType:
        asked = self._request.dependence
        return asked.sandwich if asked else CovType("posterior")

    @property
    def _allowances(self) -> Allowances:
        allowances = super()._allowances.with_errors(*self._cov_type.claims)
        imputation = [_LATENT] if self._fitted.is_discrete else []
        return allowances._replace(meanings=(*allowances.meanings, *imputation))

    @property
    def _leading_notes(self) -> list[Note]:
        first = Note(self.finding).then(self._misfit)
        return [first, *self._mistyped_notes, *self._two_fits_notes()]

    @property
    def _mistyped_notes(self) -> list[Note]:
        return cautions.mistyped_notes(self._mistyped)

    @property
    def _misfit(self) -> Note:
        share = self._posterior.prob_bad.mean()
        return cautions.misfit(self._fitted, self.diagnosis, share)

    def _adjusted(self) -> Adjusted:
        fitted = self._fitted
        model = fitted.draws.model
        is_recorded = fitted.imputation and not model.censoring
        recorded = replace(model, resid=model.pilot.observed_resid)
        draws = replace(fitted.draws, model=recorded) if is_recorded else fitted.draws
        prob_bad = fitted.posterior.prob_bad
        return adjust(self._base.regression, prob_bad, draws, fitted.is_discrete)

    @staticmethod
    def _leaving_out(noun: str) -> str:
        return f"Not allowing for {noun}"

    def _describe_model(self, text: Paragraph) -> None:
        super()._describe_model(text)
        if self._fitted.imputation:
            text.add(describing.ties(self._request))

    def _serial_notes(self) -> list[Note | str]:
        serial = self._fitted.draws.model.correlation
        if not serial:
            return []
        return departures.serial_notes(serial.time_order)

    def _model_notes(self) -> list[Note | str]:
        model, notes = self._fitted.draws.model, self._serial_notes()
        is_faint = (self.weights < _FAINT) & (self.prob_bad <= LIKELY)
        if self.diagnosis["prob"].get("tails", 0) > LIKELY and is_faint.any():
            rows = rows_named(self.weights[is_faint].sort_values().index)
            notes.append(f"The heavy tails give almost no weight to {rows}.")
        power = model.transform
        if power and self.diagnosis.loc["boxcox", "prob"] > DOUBTFUL:
            *others, meaning = departures.power_notes(
                power.powers, self._base.regression.response_name
            )
            notes += [
                f"{meaning} Shifts from the {self._baseline} estimates include the "
                "effect of this transformation.",
                *others,
            ]
        return notes

    def _panels(self) -> dict[str, Panel]:
        return super()._panels() | {
            "estimates": self._moves,
            "chances": self._probs,
            "weights": self._weights,
        }


def composed_posterior(
    base: Conjugate, request: Request, seed: int, **fields: Any
) -> ComposedPosterior:
    """Find the posterior, and say what it makes of each departure."""
    fitted = FittedModel.of(base, request, seed)
    return ComposedPosterior.of(
        fitted.widened, **findings(fitted), **fields, _seed=seed
    )


def findings(fitted: FittedModel) -> dict[str, Any]:
    """The fields of a result that come from its error model."""
    posterior, request, draws = fitted.posterior, fitted.request, fitted.draws
    found = {
        departure: Finding(note=str(why)) for departure, why in fitted.reasons.items()
    }
    found |= {departure: Finding(prob) for departure, prob in fitted.screened.items()}
    for departure, sizes in draws.sizes().items():
        is_known = len(sizes) >= departures.FEWEST_DRAWS
        if departure == "outlier" and is_known:
            sizes = sizes + _gross_share(posterior)
        median, lower, upper = np.quantile(
            sizes if is_known else [np.nan], departures.QUANTILES
        )
        prob = 1.0 if request.is_named(departure) else draws.prob(departure)
        where = departures.place(departure, request, posterior)
        found[departure] = Finding(prob, where, median, lower, upper)
    return {
        "diagnosis": departures.diagnosis(found),
        "fits": rival_fits(posterior),
        "_fitted": fitted,
        "_request": request,
    }


def _gross_share(posterior: Posterior) -> float:
    """The share of rows that are gross errors, which the outliers' own share omits."""
    draws, outliers = posterior.draws, posterior.draws.model.outliers
    assert outliers
    states = draws.states[draws.has("outlier")][:_GROSS_STATES]
    component = outliers.given(*draws.model.variables(outliers, states))
    errors = draws.model.standardised(states)[0].errors
    return float(np.mean(component.prob_gross(errors) * posterior.prob_bad))
